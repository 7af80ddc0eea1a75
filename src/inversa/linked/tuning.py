"""`tune`: chooses the settings of a problem by their evidence (type-II maximum likelihood, or empirical Bayes)."""

import warnings
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from ..arrays import Array
from ..display import Printable, Summary, Table, counted, listed, plus_minus
from ..errors import ConvergenceWarning, InputError, InversaWarning, UndefinedError
from ..solver.status import Status

# The search works in the logs of the values. It keeps within a factor of e to this power of the start: about 10⁸.
_REACH = 18.5
# Differences span this many sds of a log, within these limits, so that a solver's tolerance is lost in them.
_STENCIL, _LEAST_STEP, _MOST_STEP = 0.25, 1e-3, 0.2
# The search ends when the next step promises less log evidence than this, which is 0.015 sd. That step is still taken.
_CLOSE = 1e-4
# A value whose log has a larger sd than this is not determined: the evidence levels off in some direction.
_UNDETERMINED = 10.0
_MOST_ITERATIONS = 60
# The evidence of a large joint batch changes by about 1 within the usual tolerance of its mode, and needs this one.
_JOINT_TOLERANCE = 1e-4
#: The tolerance of a joint batch that is given none. `tune` sets it while it calls the user's function.
JOINT_TOLERANCE: ContextVar[float | None] = ContextVar("joint_tolerance", default=None)


@dataclass(frozen=True, repr=False)
class Tuning(Printable):
    """The values of greatest evidence.

    Attributes:
        values: By name.
        sd: Their sds, from the curvature of the log evidence in their logs. Infinite where it levels off.
        result: What the function returned at those values.
        log_evidence: That of `result`.
        log_cov: The covariance of the logs of the values, in their order.
        converged: Whether the search reached a maximum or a level.
        evaluations: How often the function was called.
    """

    values: dict[str, float]
    sd: dict[str, float]
    result: Any
    log_evidence: float
    log_cov: Array
    converged: bool
    evaluations: int
    _evidence: "_Evidence" = field(compare=False)

    def curve(self, name: str, values: Any = None) -> tuple[Array, Array]:
        """Values of one setting, by default 21 within about 4 sds, and the log evidence at each.

        The other settings follow along the ridge of the Gaussian. Each value takes one call of the function.
        """
        if name not in self.values:
            raise InputError(f"{name!r} was not tuned. There are {listed([repr(name) for name in self.values])}.")
        i, best = list(self.values).index(name), np.log(list(self.values.values()))
        if values is None:
            values = np.exp(best[i] + np.linspace(-1, 1, 21) * min(4 * np.sqrt(self.log_cov[i, i]), _UNDETERMINED))
        ridge = np.nan_to_num(self.log_cov[i] / self.log_cov[i, i], posinf=0.0) if self.sd[name] < np.inf else 0 * best
        ridge[i], values = 1.0, np.asarray(values, float)
        found = np.array([self._evidence(best + ridge * (np.log(value) - best[i])) for value in values])
        return values, np.where(np.isfinite(found), found, np.nan)

    def summary(self) -> Summary:
        rows = [
            [name, plus_minus(value, sd), f"{value / factor:.3g} to {value * factor:.3g}"]
            if (sd := self.sd[name]) < np.inf and (factor := np.exp(1.96 * sd / value))
            else [name, f"{value:.3g}", "not determined"]
            for name, value in self.values.items()
        ]
        parts: list[str | Table] = [Table(["name", "value", "95% interval"], rows)]
        if np.isinf(list(self.sd.values())).any():
            parts.append("The evidence levels off where a value is not determined: those beyond it do as well.")
        state = "Tuned" if self.converged else "NOT CONVERGED"
        return Summary(
            f"{state} in {counted(self.evaluations, 'evaluation')}: log evidence {self.log_evidence:.2f}", parts
        )


class _Evidence:
    """The log evidence as a function of the logs of the values. It is −∞ where the function gives no answer."""

    def __init__(self, function: Callable[..., Any], names: list[str]) -> None:
        self._function, self._names, self.evaluations = function, names, 0
        self._failures = np.inf

    def result(self, logs: Array) -> Any:
        self.evaluations += 1
        token = JOINT_TOLERANCE.set(_JOINT_TOLERANCE)
        try:
            return self._function(**dict(zip(self._names, np.exp(logs).tolist(), strict=True)))
        finally:
            JOINT_TOLERANCE.reset(token)

    def __call__(self, logs: Array) -> float:
        first = not self.evaluations
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", InversaWarning)
            try:
                value, failures = _log_evidence(self.result(logs))
            except InputError:
                if first:
                    raise
                return -np.inf
        # The evidence of fewer soundings is not comparable.
        self._failures = failures if first else self._failures
        return value if np.isfinite(value) and failures <= self._failures else -np.inf


def _log_evidence(result: Any) -> tuple[float, int]:
    """That of a result, or the sum over a list of them or over a batch, and how many soundings did not converge."""
    if isinstance(result, list | tuple):
        values, failures = zip(*map(_log_evidence, result), strict=True)
        return sum(values), sum(failures)
    if not hasattr(result, "log_evidence"):
        raise InputError(
            f"The function must return something with a `log_evidence`, but it gave a {type(result).__name__}. Return "
            "a Retrieval, a Posterior, a batch with `shared` or `linked`, or a list of those."
        )
    if getattr(result, "converged", True) is False:
        return np.nan, 1
    each, status = np.asarray(result.log_evidence, float), getattr(result, "status", Status.CONVERGED)
    failed = ~np.isin(status, (Status.CONVERGED, Status.FILLED, Status.OUTLIER))
    return float(np.nansum(each)) if np.isfinite(each).any() else np.nan, int(failed.sum())


def tune(function: Callable[..., Any], start: Mapping[str, float]) -> Tuning:
    """The positive values at which `function(**values)` has the greatest `log_evidence`.

    Use it for a smoothness strength, a correlation time or a noise level. The search is Newton's method in the logs of
    the values, with a trust region and derivatives by central differences, so it suits up to about five of them.

    Args:
        function: Builds the problem from the values, and returns its `Retrieval`, `Posterior` or batch, or a list of
            them, whose evidences multiply.
        start: A first guess of each value, by name.

    Raises:
        UndefinedError: If there is no evidence at the start.
    """
    logs = _logs(start)
    evidence = _Evidence(function, list(start))
    if not np.isfinite(first := evidence(logs)):
        raise UndefinedError(f"There is no log evidence at {dict(start)}, as when a retrieval does not converge.")
    logs, curvature, converged = _maximise(evidence, logs, first)
    if not converged:
        warnings.warn(
            "`tune` did not reach a maximum of the evidence. Plot its curve.", ConvergenceWarning, stacklevel=2
        )

    strengths, axes = np.linalg.eigh(curvature)
    level = strengths < _UNDETERMINED**-2
    log_cov = axes[:, ~level] / strengths[~level] @ axes[:, ~level].T
    loose = np.flatnonzero((np.abs(axes[:, level]) > 0.1).any(axis=1))
    log_cov[loose, loose] = np.inf
    values, result = np.exp(logs), evidence.result(logs)
    best, sd = (dict(zip(start, each.tolist(), strict=True)) for each in (values, values * np.sqrt(log_cov.diagonal())))
    return Tuning(best, sd, result, _log_evidence(result)[0], log_cov, converged, evidence.evaluations, evidence)


def _logs(start: Any) -> Array:
    if not (isinstance(start, Mapping) and start):
        raise InputError("`start` must be a dict with a first guess of each value, such as {'length': 2.0}.")
    for name, value in start.items():
        if not (np.ndim(value) == 0 and np.asarray(value).dtype.kind in "fiu" and 0 < value < np.inf):
            raise InputError(f"`start` of {name!r} must be one positive number, but it is {value!r}.")
    return np.log([float(value) for value in start.values()])


def _maximise(evidence: _Evidence, start: Array, value: float) -> tuple[Array, Array, bool]:
    """The best logs, the negative Hessian there, and whether the search arrived."""
    logs, steps, radius = start, np.full(len(start), _MOST_STEP), 2.0
    for _ in range(_MOST_ITERATIONS):
        gradient, curvature = _derivatives(evidence, logs, value, steps)
        if not np.isfinite(curvature).all():
            if steps.max() <= _LEAST_STEP:
                break
            steps = np.maximum(steps / 4, _LEAST_STEP)
            continue
        fitting = (_STENCIL / np.sqrt(np.abs(curvature.diagonal()) + 1e-300)).clip(_LEAST_STEP, _MOST_STEP)
        while True:
            trial, promised = _step(logs, gradient, curvature, radius, start)
            if promised < _CLOSE or (ahead := evidence(trial)) > value:
                break
            radius /= 4
        if promised >= _CLOSE:
            logs, value, radius = trial, ahead, min(2 * radius, 4.0)
        elif (steps < 2 * fitting).all():
            # A skewed peak biases the differences, which Richardson's extrapolation undoes.
            gradient = (4 * _slopes(evidence, logs, steps / 2)[0] - gradient) / 3
            trial, promised = _step(logs, gradient, curvature, _MOST_STEP, start)
            return (trial, curvature, True) if promised < 0.01 else (logs, curvature, False)
        else:
            radius = 1.0
        steps = fitting
    return logs, np.nan_to_num(curvature, posinf=0.0, neginf=0.0), False


def _step(logs: Array, gradient: Array, curvature: Array, radius: float, start: Array) -> tuple[Array, float]:
    """Where Newton's step leads, and what it promises. Where the evidence curves upwards it goes the whole radius."""
    strengths, axes = np.linalg.eigh(curvature)
    pull = gradient @ axes
    trial = logs + axes @ (pull / np.maximum(strengths, np.abs(pull) / radius + 1e-300))
    move = trial.clip(start - _REACH, start + _REACH) - logs
    return logs + move, float(gradient @ move - move @ curvature @ move / 2)


@np.errstate(invalid="ignore")
def _slopes(evidence: _Evidence, logs: Array, steps: Array) -> tuple[Array, Array]:
    """The gradient by central differences, and the sum of the two values along each axis."""
    up, down = (np.array([evidence(logs + sign * move) for move in np.diag(steps)]) for sign in (1, -1))
    return (up - down) / (2 * steps), up + down


@np.errstate(invalid="ignore")
def _derivatives(evidence: _Evidence, logs: Array, value: float, steps: Array) -> tuple[Array, Array]:
    """The gradient and the negative Hessian."""
    (gradient, sums), moves = _slopes(evidence, logs, steps), np.diag(steps)
    bends = np.diag(2 * value - sums)
    for i, j in combinations(range(len(logs)), 2):
        both = 2 * value - evidence(logs + moves[i] + moves[j]) - evidence(logs - moves[i] - moves[j])
        bends[i, j] = bends[j, i] = (both - bends[i, i] - bends[j, j]) / 2
    return gradient, bends / np.outer(steps, steps)
