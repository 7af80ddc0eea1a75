"""The result of a retrieval: the Gaussian analysis at the mode, and how the search went."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..display import Summary, Table, counted, label_texts, listed
from ..errors import UndefinedError, whole_number
from ..limits import require_memory
from ..problem.likelihood import REJECTED
from ..solver.status import Status
from .dataset import ELEMENTS, unit_attrs
from .estimate import Estimate
from .evidence import log_evidence
from .findings import findings
from .information import Information
from .model_calls import second_derivatives
from .rodgers import gram

if TYPE_CHECKING:
    import pandas as pd

#: A fit with a smaller p-value is poor.
POOR_FIT = 0.01


def poor_fits(p_value: Array, count: int) -> Array:
    """Which fits are poor in a batch of `count`. By Bonferroni's bound, 1% of sound batches have any."""
    return p_value < POOR_FIT / max(count, 1)


class HistoryRow(NamedTuple):
    """One iterate of the solver, and the calls up to it."""

    u: Array
    cost: Array
    decrement: Array
    calls: int


def history_table(cost: Array, distance: Array, calls: Array, x: Array, elements: list[str]) -> "pd.DataFrame":
    """`Retrieval.history` from its columns."""
    import pandas as pd

    progress = pd.DataFrame({"cost": cost, "distance": distance, "calls": calls.astype(int)})
    return pd.concat([progress, pd.DataFrame(x, columns=elements)], axis=1).rename_axis("iteration")


class Retrieval(Information):
    """The optimal-estimation answer: everything in `Information`, at the mode.

    Attributes:
        status: How the search ended. If it did not converge, the other fields describe its last state.
        cost: J, with the posterior proportional to exp(−J / 2).
        iterations: The steps taken.
        calls: The calls of the model, those for differences included.
        error: The last exception that the model raised, if any.
    """

    def __init__(
        self,
        estimate: Estimate,
        status: Status,
        iterations: int,
        calls: int,
        error: Exception | None,
        iterates: list[HistoryRow],
        known: dict[str, Any] | None = None,
    ) -> None:
        """`known` has the values of fields that are otherwise computed when first asked for."""
        super().__init__(estimate)
        self.status, self.iterations, self.calls, self.error = status, iterations, calls, error
        self.cost: float = estimate.cost.item()
        self._iterates = iterates
        if known:
            vars(self).update(known)

    @property
    def converged(self) -> bool:
        """Whether `x` was shown to be a mode."""
        return self.status is Status.CONVERGED

    @cached_property
    def reason(self) -> str:
        """Why the search ended, in words."""
        raised = (
            f" The model raised {type(self.error).__name__}: {self.error}" if self.error and not self.converged else ""
        )
        cause = self.estimate.data.missing_inputs(0) if self.status is Status.MODEL_FAILED else ""
        return cause + self.status.explanation + raised

    @cached_property
    def y(self) -> Array:
        """The measurement in the order of the channels, with NaN where one is missing."""
        data = self.estimate.data
        return data.y[0].copy() if data.present is None else np.where(data.present[0], data.y[0], np.nan)

    @property
    def residual(self) -> Array:
        """y − F(x)."""
        return self.y - self.prediction

    @property
    def channel_weights(self) -> Array:
        """The share of its expected information that each channel keeps. It is 1 unless the noise allows outliers."""
        return self.estimate.channel_weights[0]

    @property
    def rejected(self) -> Array:
        """Which channels are outliers, with a weight below a half. `sd`, the kernel and `dofs` allow for that."""
        return self.channel_weights < REJECTED

    @cached_property
    def at_bound(self) -> Array:
        """Which elements lie on a bound. `cov` ignores the bound."""
        return self.estimate.at_bound[0]

    @cached_property
    def degrees_of_freedom(self) -> int:
        """Those of the fit test: the present channels, less the prior's flat directions."""
        return int(self.estimate.degrees_of_freedom[0])

    @cached_property
    def p_value(self) -> float:
        """The chance of so bad a fit if the model, prior and noise are right. NaN where that has no meaning."""
        return float(self.estimate.p_value[0])

    @cached_property
    def log_evidence(self) -> float:
        """The log density of the measurement under the prior, by Laplace's method at this mode and within the bounds.

        Under an improper prior it holds up to a constant, which does not depend on the prior's scale. It is NaN if
        the retrieval did not converge.
        """
        self._require_covariance()
        with np.errstate(all="ignore"):
            return log_evidence(self.estimate) if self.status in (Status.CONVERGED, Status.NO_DATA) else np.nan

    @property
    def log_evidence_error(self) -> float:
        """Its standard error from estimating a determinant. It does not cover the error of Laplace's method."""
        return float(self.estimate.error_of("log_determinant")[0] / 2)

    def draws(self, k: int, seed: int | np.random.Generator | None = 0) -> Array:
        """(k, n) states from the Gaussian answer, which is on the working scale. Like `cov`, they ignore bounds."""
        self._require_covariance(finite=True)
        k, estimate = whole_number(k, "k"), self.estimate
        if np.any(estimate.unconstrained_count):
            loose = self._along(1.0 * np.isinf(self.sd))
            raise UndefinedError(f"Neither the data nor the prior determine {loose}, so there are no draws.")
        require_memory(4 * k * estimate.z.size, f"{k:,} draws of {estimate.n:,} unknowns", "Ask for fewer.")
        z = estimate.z + estimate.covariance.draws(np.random.default_rng(seed), k)[0]
        return estimate.space.natural(z)[:, : estimate.n]

    @cached_property
    def history(self) -> "pd.DataFrame":
        """A row per iterate: its cost, its estimated distance to the mode in posterior sds, the calls so far, and x.

        Off the dense route it leaves out x.
        """
        *columns, calls = zip(*self._iterates, strict=True)
        cost, decrement = map(np.concatenate, columns[1:])
        progress = cost, np.sqrt(decrement.clip(0)), np.array(calls)
        if self._is_large:
            return history_table(*progress, np.empty((len(cost), 0)), [])
        x = self.estimate.space.state(np.concatenate(columns[0]), self.estimate.data.offset)[:, : self.estimate.n]
        return history_table(*progress, x, self.elements)

    @property
    def knows_second_derivatives(self) -> bool:
        """Whether the Laplace fields need no further calls of the model."""
        return not vars(self).keys().isdisjoint(("_second_derivatives", "laplace_precision", "laplace_cov"))

    @cached_property
    def _second_derivatives(self) -> Array:
        self._require_covariance(finite=True)
        excess = second_derivatives(self.estimate)
        if not np.isfinite(excess).all():
            raise UndefinedError("The model fails too near this state for its second derivatives to be found.")
        return excess

    @cached_property
    def laplace_precision(self) -> Array:
        """The observed curvature of J / 2. It adds the model's second derivatives, at about n² / 2 further calls."""
        estimate, n = self.estimate, self.estimate.n
        count = estimate.space.size - estimate.problem.state_coordinates
        excess = estimate.by_state(estimate.by_state(self._second_derivatives[None]).mT)[0]
        observed = excess + estimate.whitened[0] @ estimate.whitened[0].T
        result = observed[:n, :n] + self.prior_precision
        if count:
            parameters = estimate.in_units(np.eye(estimate.space.size)[None, -count:])[0]
            cross = parameters @ observed[:, :n]
            result -= cross.T @ np.linalg.solve(parameters @ observed @ parameters.T + np.eye(count), cross)
        return result

    @cached_property
    def _laplace_root(self) -> Array:
        estimate = self.estimate
        estimate.require_square()
        axes = estimate.space.apply_root(estimate.cov_root.root[0])
        values, vectors = np.linalg.eigh(np.eye(len(axes)) + axes @ self._second_derivatives @ axes.T)
        directions = vectors.T @ estimate.root[0, :, : estimate.n]
        if values[0] < 1e-6:
            raise UndefinedError(
                "The observed curvature is not positive definite, so it is no covariance: the cost is flat or curves "
                f"down mostly along {self._along(np.nan_to_num(directions[0] / self.sd.clip(1e-300)))}. Use `infer`."
            )
        return directions / np.sqrt(values)[:, None]

    @cached_property
    def laplace_cov(self) -> Array:
        """The inverse of `laplace_precision`."""
        estimate, free = self.estimate, self.estimate.factored.unconstrained
        free = None if free is None else estimate.space.change_in_state(estimate.z, free)[..., : estimate.n]
        return gram(self._laplace_root[None], free)[0]

    @property
    def laplace_sd(self) -> Array:
        """The standard deviations by `laplace_cov`."""
        return np.sqrt(self.laplace_cov.diagonal())

    @cached_property
    def laplace_gap(self) -> float:
        """The largest relative difference between the Laplace and the Fisher sd, over all directions of the state."""
        self._require_covariance(finite=True)
        scale = np.where((self.sd > 0) & np.isfinite(self.sd), self.sd, self.estimate.space.scale[: len(self.x)])
        fisher = self.estimate.root[0, :, : len(self.x)] / scale
        _, spread, axes = np.linalg.svd(fisher, full_matrices=False)
        kept = spread > 1e-12 * spread[0]
        ratios = np.linalg.svd(self._laplace_root / scale @ axes[kept].T / spread[kept], compute_uv=False)
        return float(np.abs(ratios - 1).max(initial=0))

    def curvatures(self) -> "pd.DataFrame":
        """The Fisher and Laplace sds side by side, and their ratio. Far from 1, the posterior is not Gaussian."""
        import pandas as pd

        table = pd.DataFrame({"fisher_sd": self.sd, "laplace_sd": self.laplace_sd}, index=self.elements)
        return table.assign(ratio=table.laplace_sd / table.fisher_sd)

    @property
    def fit(self) -> str:
        """The fit test in words, with any assumption about units that it rests on."""
        return f"{self._fit_test()} {self.problem.assumed_units}".rstrip()

    def _fit_test(self) -> str:
        cost = f"The cost is {self.cost:.5g}"
        if np.isnan(self.p_value):
            return f"{cost}. The fit cannot be tested."
        test = f"the fit test gives p = {self.p_value:.2g} on {counted(self.degrees_of_freedom, 'degree')} of freedom"
        if self.p_value < POOR_FIT:
            return f"Poor fit. {cost}, and {test}: the model, noise or prior is wrong, or this is not the best mode."
        return f"{cost}, and {test}, which is acceptable."

    def _fields(self) -> dict[str, Any]:
        return super()._fields() | {
            "measurement": (self.channels.dimension, self.y, unit_attrs(self.channels.units)),
            "rejected": (self.channels.dimension, self.rejected),
            **(self._by_block("at_bound") if self._is_large else {"at_bound": (ELEMENTS[0], self.at_bound)}),
            "converged": self.converged,
            "status": ((), np.int8(self.status), {"meaning": self.status.name}),
            "cost": self.cost,
            "p_value": self.p_value,
        }

    def summary(self) -> Summary:
        effort = f"{counted(self.iterations, 'iteration')} and {counted(self.calls, 'model call')}"
        parts: list[str | Table] = [] if self.converged else [self.reason, "This is the last state, and not an answer."]
        parts += [*findings(self), *([self.fit] if np.isfinite(self.cost) else [])]
        if missing := int(np.isnan(self.y).sum()):
            parts.append(f"Missing: {missing} of {counted(len(self.y), 'channel')}.")
        if (outliers := np.flatnonzero(self.rejected)).size:
            labels = outliers if self.channels.coords is None else self.channels.coords[outliers]
            names = label_texts(labels.tolist())
            parts.append(f"Rejected as outliers: {counted(len(names), 'channel')}, at {listed(names)}.")
        if self.at_bound.any():
            parts.append(f"At a bound: {self.problem.state.listed(self.at_bound)}. The sd ignores the bound.")
        if self.converged:
            parts.append("This is the local Gaussian answer. `infer` checks whether it is true.")
        outcome = "converged in" if self.converged else f"NOT converged ({self.status.name}) after"
        return Summary(f"Retrieval: {outcome} {effort}", parts)
