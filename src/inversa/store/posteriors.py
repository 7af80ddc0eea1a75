"""A `Posterior`: to the groups of a file, and back. Every stored key is written out here."""

import json

import xarray as xr

from ..posterior.checkpoint import NO_CALLS, Calls, Checkpoint
from ..posterior.checks import Checks
from ..posterior.emulation.record import Emulation
from ..posterior.modes import Mode
from ..posterior.result import Posterior
from ..posterior.verdict import Verdict
from ..sampling.sample import Sample
from .groups import Groups, group, numbered, values_of
from .problems import read_problem
from .results import gaussian_group, read_gaussian, result_groups


def posterior_groups(result: Posterior) -> Groups:
    """All the groups but the root."""
    groups, sample, verdict = result_groups(result.gaussian), result.sample, result.verdict
    groups["/sample"] = group(
        "sample",
        {
            "u": sample.u,
            "weights": sample.weights,
            "values": result.table,
            "basins": result.basins,
            "groups": sample.groups,
            "log_proposal": sample.log_proposal,
            "diverged": sample.diverged,
        },
        method=sample.method,
        ess=sample.ess,
        doubts=json.dumps(sample.doubts),
        log_mass=sample.log_mass,
        log_mass_error=sample.log_mass_error,
        bias=sample.bias,
        log_evidence=result.log_evidence,
        searched=result.searched,
        calls=result.calls,
        failed_share=result.failed_share,
    )
    groups["/verdict"] = group(
        "verdict",
        {
            "gaussian_mean": verdict.checks.gaussian_mean,
            "gaussian_sd": verdict.checks.gaussian_sd,
            "measures": verdict.checks.measures,
            "errors": verdict.checks.errors,
            "sd_error": verdict.checks.sd_error,
        },
        obstacles=json.dumps(list(verdict.obstacles)),
        causes=json.dumps(list(verdict.causes)),
        trusted=bool(verdict.trusted),
        poor_fit=verdict.poor_fit,
    )
    for i, mode in enumerate(result.modes):
        own = xr.Dataset() if mode.retrieval is result.gaussian else gaussian_group(mode.retrieval)
        groups[f"/modes/{i}"] = own.assign_attrs(weight=mode.weight, weight_error=mode.weight_error)
    if emulator := result.emulator:
        states, values = emulator.predictions if len(emulator.predictions.states) else (None, None)
        groups["/emulator"] = group(
            "predictions",
            {"states": states, "values": values},
            outcome=emulator.outcome,
            regression=emulator.regression,
            training_calls=emulator.training_calls,
            test_calls=emulator.test_calls,
            error=emulator.error,
        )
    if run := result.checkpoint:
        groups["/trail"] = group("trail", {"start": run.start[0]}, seed=str(run.seed), expensive=run.expensive)
        calls = {"predictions": run.predictions, "jacobians": run.jacobians}
        for kind, (states, values) in calls.items():
            if len(states):
                groups[f"/trail/{kind}"] = group(kind, {"states": states, "values": values})
    return groups


def read_posterior(groups: Groups) -> Posterior:
    """The reverse of `posterior_groups`."""
    statement = read_problem(groups)
    gaussian = read_gaussian(groups["/gaussian"], statement, groups.get("/jacobian"))
    draws, judged = groups["/sample"], groups["/verdict"]
    sample = Sample(
        u=draws["u"].values,
        weights=draws["weights"].values,
        groups=values_of(draws, "groups"),
        log_proposal=values_of(draws, "log_proposal"),
        diverged=values_of(draws, "diverged"),
        method=draws.attrs["method"],
        ess=float(draws.attrs["ess"]),
        doubts=tuple(json.loads(draws.attrs["doubts"])),
        log_mass=float(draws.attrs["log_mass"]),
        log_mass_error=float(draws.attrs["log_mass_error"]),
        bias=float(draws.attrs.get("bias", 0.0)),
    )
    checks = Checks(
        gaussian_mean=judged["gaussian_mean"].values,
        gaussian_sd=judged["gaussian_sd"].values,
        measures=judged["measures"].values,
        errors=judged["errors"].values,
        sd_error=judged["sd_error"].values,
    )
    verdict = Verdict(
        layout=gaussian.layout,
        checks=checks,
        obstacles=json.loads(judged.attrs["obstacles"]),
        causes=json.loads(judged.attrs["causes"]),
        trusted=bool(judged.attrs["trusted"]),
        poor_fit=judged.attrs.get("poor_fit"),
    )
    modes = [
        Mode(float(m.attrs["weight"]), float(m.attrs["weight_error"]), read_gaussian(m, statement) if m else gaussian)
        for m in numbered(groups, "/modes")
    ]
    posterior = Posterior(
        sample,
        draws["values"].values,
        draws["basins"].values,
        gaussian=gaussian,
        verdict=verdict,
        modes=modes,
        searched=draws.attrs["searched"],
        calls=int(draws.attrs["calls"]),
        failed_share=float(draws.attrs["failed_share"]),
        checkpoint=_read_checkpoint(groups),
    )
    posterior.log_evidence = float(draws.attrs["log_evidence"])
    posterior.emulator = _read_emulator(groups["/emulator"]) if "/emulator" in groups else None
    return posterior


def _read_emulator(stored: xr.Dataset) -> Emulation:
    return Emulation(
        outcome=stored.attrs["outcome"],
        regression=stored.attrs["regression"],
        training_calls=int(stored.attrs["training_calls"]),
        test_calls=int(stored.attrs["test_calls"]),
        error=float(stored.attrs["error"]),
        predictions=_read_calls(stored),
    )


def _read_calls(stored: xr.Dataset | None) -> Calls:
    return Calls(stored["states"].values, stored["values"].values) if stored and "states" in stored else NO_CALLS


def _read_checkpoint(groups: Groups) -> Checkpoint | None:
    if "/trail" not in groups:
        return None
    # Format 1 kept only hashes of the states, under /calls. They cannot be looked up, so `resume` uses the draws.
    predictions, jacobians = (_read_calls(groups.get(f"/trail/{kind}")) for kind in ("predictions", "jacobians"))
    stored = groups["/trail"]
    expensive = bool(stored.attrs.get("expensive", False))
    return Checkpoint(int(stored.attrs["seed"]), stored["start"].values[None], predictions, jacobians, expensive)
