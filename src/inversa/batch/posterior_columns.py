"""The variables that `infer_many` gives, from a sampled posterior or from the check of a Gaussian answer."""

import numpy as np

from ..arrays import Array
from ..gaussian.estimate import Estimate
from ..posterior.batched_check import BatchedCheck
from ..posterior.moments import LEVELS
from ..posterior.result import Posterior
from ..problem.layout import Layout
from ..store.schema import Column, Columns
from .columns import quantities, scalar

# By suffix, in the order of `LEVELS`.
QUANTILES = {"median": "median", "lower": "2.5% quantile", "upper": "97.5% quantile"}


def posterior_variables(layout: Layout, common: dict[str, Column]) -> list[tuple[str, Column]]:
    """Those beyond the `common` ones that every batch has."""

    def quantile(name: str, words: str) -> Column:
        attrs = {key: value for key, value in common[name].attrs.items() if key != "ancillary_variables"}
        return common[name]._replace(attrs=attrs | {"long_name": f"posterior {words} of {name}"})

    return [
        *((f"{b.name}_{suffix}", quantile(b.name, words)) for b in layout for suffix, words in QUANTILES.items()),
        ("gaussian_ok", scalar(bool, "whether the Gaussian answer was shown to be adequate")),
        *((f"{b.name}_gaussian_ok", scalar(bool, f"the same for {b.name} alone")) for b in layout),
        ("reliable", scalar(bool, "whether the sample passed its own checks")),
        ("ess", scalar(float, "effective number of draws", units="1")),
        ("emulator_error", scalar(float, "measured error of the emulator, if one was used", units="1")),
        ("log_evidence", scalar(float, "log density of the measurement under the prior")),
        ("modes", scalar(np.int32, "number of modes")),
        ("calls", scalar(np.int64, "calls of the model")),
        ("seed", scalar(np.int64, "seed of this sounding's random numbers")),
    ]


def posterior_columns(posterior: Posterior, keep: list[str], *, controlled: bool = False) -> Columns:
    """The variables of one posterior.

    Args:
        posterior: It.
        keep: The optional variables.
        controlled: Whether to take the verdict's means and sds where the Gaussian answer passed. They are the more
            exact if few draws were made, since they have the Gaussian as a control variate.
    """
    layout, verdict, emulator = posterior.layout, posterior.verdict, posterior.emulator
    marginals = [posterior[block.name] for block in layout]
    mean, sd = (np.hstack([np.ravel(getattr(each, name)) for each in marginals]) for name in ("mean", "sd"))
    quantiles = np.hstack([np.reshape(each.quantile(LEVELS), (len(LEVELS), -1)) for each in marginals])
    if controlled and verdict.ok:
        checks, plain = verdict.checks, ~layout.logarithmic & (layout.period == 0)
        mean = np.where(plain, checks.gaussian_mean + checks.measures[0] * checks.gaussian_sd, mean)
        sd = np.where(plain, checks.measures[1] * checks.gaussian_sd, sd)
    figures = {
        "gaussian_ok": verdict.ok,
        **{f"{block.name}_gaussian_ok": verdict[block.name].ok for block in layout},
        **{name: getattr(posterior, name) for name in ("reliable", "ess", "log_evidence", "calls")},
        "emulator_error": emulator.error if emulator and emulator.outcome == "accepted" else np.nan,
        "modes": len(posterior.modes),
    }
    if "cov" in keep:
        rescale = np.nan_to_num(sd[: len(posterior.sd)] / posterior.sd, nan=1.0)
        figures["cov"] = posterior.cov * np.outer(rescale, rescale)
    rows = {name: np.asarray(value)[None] for name, value in figures.items()}
    return summaries(layout, mean[None], sd[None], quantiles[None]) | rows


def checked_columns(check: BatchedCheck, estimate: Estimate, keep: list[str]) -> Columns:
    """The variables of soundings whose Gaussian answers were checked. They hold only for those that passed."""
    layout, space, offset = estimate.layout, estimate.space, estimate.data.offset
    # The mass that bounds cut off depends on the prior's mean.
    offsets = offset if space.bounded and offset is not None else [None]
    constant = np.array([space.log_constant(each) for each in offsets]) + estimate.likelihood.log_constant(
        estimate.data
    )
    flags = ("gaussian_ok", *(f"{block.name}_gaussian_ok" for block in layout), "reliable", "modes")
    columns = summaries(layout, check.mean, check.sd, check.quantiles) | dict.fromkeys(flags, check.passed)
    if "cov" in keep:
        sd = check.sd[:, : estimate.n]
        columns["cov"] = _correlation(estimate) * sd[:, None] * sd[..., None]
    return columns | {"ess": check.ess, "log_evidence": check.log_mass + constant}


def summaries(layout: Layout, mean: Array, sd: Array, quantiles: Array) -> Columns:
    """From flat means and sds (k, e), and quantiles (k, 3, e)."""
    return quantities(layout, mean, sd) | {
        f"{block.name}_{suffix}": quantiles[:, i, block.index] for block in layout for i, suffix in enumerate(QUANTILES)
    }


def _correlation(estimate: Estimate) -> Array:
    """(k, n, n) that of the Gaussian answer, which is lognormal for a lognormal block."""
    n, sd = estimate.n, estimate.unknowns_sd[:, : estimate.n]
    gaussian = np.nan_to_num(estimate.cov / (sd[:, None] * sd[..., None]))
    # As the sd of its logarithm goes to zero, a lognormal becomes a Gaussian.
    log_sd = np.where(estimate.layout.logarithmic[:n], sd / estimate.slope[:, :n], 0.0) + 1e-9
    spread = np.sqrt(np.expm1(log_sd**2))
    return np.expm1(gaussian * log_sd[:, None] * log_sd[..., None]) / (spread[:, None] * spread[..., None])
