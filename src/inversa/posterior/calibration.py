"""`calibrate`: whether the error bars hold, on truths that are simulated from the prior."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtr, ndtr

from ..arrays import Array
from ..display import Printable, Summary, Table, counted, listed
from ..errors import InputError, ReliabilityWarning, whole_number
from ..gaussian.api import require_problem
from ..gaussian.dataset import build_dataset, unit_attrs
from ..gaussian.quantity import require_probability
from ..model.budget import CallBudget
from ..model.derived import derived_layout, derived_values
from ..model.evaluator import BudgetExhausted, evaluator_for, without_data
from ..problem.layout import Layout, shortest
from ..problem.problem import Problem
from ..progress import Progress
from ..solver.objective import Objective
from ..solver.solve import solve
from .examine import examine, require_options, whole_seed
from .result import Posterior
from .thresholds import DEFAULT_BUDGET

# The chance that any quantity of a calibrated answer is said to be off.
_FALSE_ALARMS = 0.01


@dataclass(frozen=True, eq=False)
class Coverage:
    """How one kind of answer fared. Its figures have an entry for each element.

    Attributes:
        ranks: (runs, elements) the probability that the answer put below the truth. If the answer is right, these are
            uniform from 0 to 1. A run that gave no answer has NaN, and counts as a miss.
        p: The probability of the central intervals.
    """

    ranks: Array
    p: float

    @property
    def coverage(self) -> Array:
        """The share of the runs whose interval held the truth."""
        return self._hits / len(self.ranks)

    @property
    def error(self) -> Array:
        """Its binomial standard error, in Wilson's form, which is not zero when every run hits."""
        runs = len(self.ranks)
        return np.sqrt(self._hits * (1 - self.coverage) + 0.25) / (runs + 1)

    @property
    def p_value(self) -> Array:
        """The chance that right intervals would show a coverage this far from p, on either side."""
        runs = len(self.ranks)
        return (2 * np.minimum(bdtr(self._hits, runs, self.p), bdtr(runs - self._hits, runs, 1 - self.p))).clip(max=1)

    def histogram(self, bins: int = 10) -> Array:
        """(elements, bins) counts of the ranks. Flat is right, a U is too narrow, a hump too wide, a slope biased."""
        return np.array([np.histogram(column, bins, (0, 1))[0] for column in self.ranks.T])

    @property
    def _hits(self) -> Array:
        return (np.abs(self.ranks - 0.5) <= self.p / 2).sum(axis=0)


class Runs(NamedTuple):
    """What became of each simulated measurement: arrays (runs,), and (runs, elements) for the truths and the ranks."""

    truth: Array
    gaussian_rank: Array
    sampled_rank: Array
    converged: Array
    gaussian_ok: Array
    reliable: Array
    calls: Array


class Calibration(Printable):
    """The result of `calibrate`. `result[name]` is the same for one block or derived quantity.

    Attributes:
        gaussian: The coverage and ranks of the Gaussian answer, for the state followed by the derived quantities.
        sampled: Those of the sampled posterior.
        layout: The names, units and coordinates of those quantities.
        runs: Each run's truth in the user's units, its ranks, and whether it converged and was reliable.
        p: The probability of the intervals.
        failed: The truths at which the model failed. They gave no measurement, so they are not among the runs.
    """

    def __init__(self, layout: Layout, runs: Runs, p: float, failed: int) -> None:
        self.layout, self.runs, self.p, self.failed = layout, runs, p, failed
        self.gaussian, self.sampled = Coverage(runs.gaussian_rank, p), Coverage(runs.sampled_rank, p)

    @property
    def elements(self) -> list[str]:
        """A name for each element."""
        return self.layout.elements

    @property
    def unconverged(self) -> int:
        """The runs whose retrieval did not converge. They count in the coverage."""
        return int((~self.runs.converged).sum())

    @property
    def unreliable(self) -> int:
        """The runs whose sample was not reliable. They count in the coverage."""
        return int((~self.runs.reliable).sum())

    def __getitem__(self, name: str) -> "Calibration":
        block = self.layout[name]
        runs = Runs(*(field[:, block.span] if field.ndim > 1 else field for field in self.runs))
        return Calibration(Layout([block]), runs, self.p, self.failed)

    def to_xarray(self) -> Any:
        """A `Dataset` along `run` and `answer`, with each quantity's truth, rank, coverage and its error."""
        data: dict[str, Any] = {name: ("run", field) for name, field in self.runs._asdict().items() if field.ndim == 1}
        for block in self.layout:
            dims, units = (block.dimension,) if block.shape else (), unit_attrs(block.units)
            data[f"{block.name}_truth"] = ("run", *dims), self.runs.truth[:, block.index], units
            for name, field, along in (
                ("rank", "ranks", ("run",)),
                ("coverage", "coverage", ()),
                ("coverage_error", "error", ()),
            ):
                both = np.array([getattr(answer, field) for answer in (self.gaussian, self.sampled)])
                data[f"{block.name}_{name}"] = ("answer", *along, *dims), both[..., block.index]
        coords = {"answer": ["gaussian", "sampled"]}
        return build_dataset(self.layout, {}, data, coords, {"p": self.p, "failed": self.failed})

    def summary(self) -> Summary:
        runs, answers = self.runs, {"Gaussian": self.gaussian, "sampled": self.sampled}
        columns, findings = [self.elements], []
        for name, answer in answers.items():
            columns.append([f"{c:.1%} ± {e:.1%}" for c, e in zip(answer.coverage, answer.error, strict=True)])
            columns.append([_sparkline(counts) for counts in answer.histogram()])
            findings.append(self._finding(name, answer))
        table = Table(["", "Gaussian", "ranks", "sampled", "ranks"], list(zip(*columns, strict=True)))
        counts = (
            f"The Gaussian answer was shown to be adequate in {runs.gaussian_ok.sum():,} of the runs. "
            f"{self.unconverged:,} did not converge and {self.unreliable:,} were not reliable; they are counted above, "
            f"as misses if they gave no answer. The runs took {counted(int(runs.calls.sum()), 'model call')}."
        )
        if self.failed:
            counts += f" At {counted(self.failed, 'further truth')} the model failed, and gave no measurement."
        title = (
            f"Calibration: how often {100 * self.p:g}% intervals held the truth in {counted(len(runs.calls), 'run')}"
        )
        return Summary(title, [table, *findings, counts])

    def _finding(self, name: str, answer: Coverage) -> str:
        off = [i for i in answer.p_value.argsort() if answer.p_value[i] < _FALSE_ALARMS / self.layout.size]
        if not off:
            return f"The coverage of the {name} intervals is consistent with {100 * self.p:g}%."
        worst = listed([f"{self.elements[i]} ({answer.coverage[i]:.0%})" for i in off])
        return f"The coverage of the {name} intervals is off for {worst}."


def calibrate(
    problem: Problem,
    n: int,
    *,
    inputs: Mapping[str, Any] | None = None,
    p: float = 0.95,
    method: str = "auto",
    ess: int = 200,
    max_calls: int | None = None,
    seed: int | np.random.Generator | None = 0,
    progress: bool = True,
) -> Calibration:
    """Simulate truths from the prior, measure and solve each, and see how often the intervals hold the truth.

    Args:
        problem: The model, noise and a proper prior. Its `parameters` are simulated too.
        n: The number of truths. A coverage of 95% is then known to 22%/√n.
        inputs: Known values for the model, the same in every run.
        p: The probability of the central intervals.
        method: As for `infer`.
        ess: The effective draws of each run. Fewer will do where the Gaussian answer is shown to be adequate.
        max_calls: The most calls of the model for each run.
        seed: The same seed gives the same result.
        progress: Whether to show a bar on standard error, after two seconds.

    Returns:
        The coverage and ranks of each quantity. If any run was not reliable there is a `ReliabilityWarning`.

    Raises:
        KeyboardInterrupt: On Ctrl-C, with the finished runs, if there are any, as its attribute `calibration`.
    """
    require_problem(problem)
    seed = whole_seed(seed)
    require_options(method, ess, max_calls, seed, problem)
    n = whole_number(n, "n", 1)
    require_probability(p)
    if not problem.space.proper:
        raise InputError("Truths cannot be drawn from a prior that is flat without end. Give a Uniform or a Gaussian.")

    simulation = _Simulation(problem, inputs, np.random.default_rng(int(seed)))
    finished: list[tuple[Any, ...]] = []

    def conclude() -> Calibration:
        runs = Runs(*map(np.array, zip(*finished, strict=True)))
        return Calibration(simulation.layout, runs, p, simulation.failed)

    try:
        with Progress("calibrating", "runs", n, show=progress) as bar:
            for done in range(1, n + 1):
                finished += simulation.run(method, ess, max_calls or DEFAULT_BUDGET)
                bar.update(done)
    except KeyboardInterrupt as interrupt:
        if finished:
            interrupt.calibration = conclude()  # type: ignore[attr-defined]
            interrupt.add_note("The finished runs are in sys.last_value.calibration.")
        raise
    if not finished:
        raise simulation.error()
    result = conclude()
    if result.unreliable:
        message = f"{result.unreliable:,} of {counted(len(finished), 'run')} were not reliable. {simulation.doubt}"
        warnings.warn(message, ReliabilityWarning, stacklevel=2)
    return result


class _Simulation:
    """Draws a truth, measures it and solves for it, again and again.

    Attributes:
        failed: The truths so far that gave no measurement.
        doubt: Why the latest unreliable run was so.
    """

    def __init__(self, problem: Problem, inputs: Mapping[str, Any] | None, rng: np.random.Generator) -> None:
        centre = problem.space.state(problem.space.centre[None])
        problem, data = without_data(problem, centre, inputs)
        self._problem, self._rng, self.failed, self.doubt = problem, rng, 0, ""
        self._nature = Objective(problem, data)
        self.layout = derived_layout(problem, centre[0], data.inputs)

    def error(self) -> Exception:
        """What to raise if no truth gave a measurement."""
        fallback = InputError("At every truth drawn from the prior, the model gave values that cannot be measured.")
        return self._nature.errors.get(0, fallback)

    def run(self, method: str, ess: int, max_calls: int) -> Iterator[tuple[Any, ...]]:
        """One row of `Runs`, or none if the model fails at the truth."""
        problem, nature, (rng,) = self._problem, self._nature, self._rng.spawn(1)
        with np.errstate(all="ignore"):
            u = problem.space.draw(rng, 1)
            outputs = nature.outputs(u)
            if not np.isfinite(outputs).all() or np.isnan(nature.cost_of(u, outputs)).any():
                self.failed += 1
                return
            data = nature.data._replace(y=nature.likelihood.sample(rng, outputs, nature.data))
            x = problem.space.state(u)
            truth = np.r_[x[0, : problem.state.size], derived_values(problem, self.layout, x, data.inputs)[0]]
            objective = Objective(problem, data, CallBudget(evaluator_for(problem, data), max_calls))
            try:
                solution = solve(objective, problem.space.centre[None])
            except BudgetExhausted:
                self.doubt = "The budget ran out before the mode was found. Raise `max_calls`."
                yield truth, truth * np.nan, truth * np.nan, False, False, False, objective.calls
                return
            posterior = examine(objective, solution, method=method, ess=ess, seed=int(rng.integers(2**32)))
            ranks = _ranks(posterior, truth, rng)
        self.doubt = " ".join(posterior.doubts) or self.doubt
        yield truth, *ranks, posterior.gaussian.converged, posterior.verdict.ok, posterior.reliable, posterior.calls


def _ranks(posterior: Posterior, truth: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """The probability below the truth, under the Gaussian answer and under the sample.

    Mass that lies on the truth itself, as for a fixed or a whole-numbered quantity, is split at random.
    """
    truth = np.log(truth, out=truth.copy(), where=posterior.layout.logarithmic)
    checks, split, rounding = posterior.verdict.checks, rng.random(len(truth)), 1e-14 * np.abs(truth)
    offset = shortest(truth - checks.gaussian_mean, posterior.layout.period)
    truth = np.where(posterior.layout.period > 0, checks.gaussian_mean + offset, truth)
    exact = (checks.gaussian_sd <= rounding) & (np.abs(offset) <= rounding)
    offsets = posterior.table - truth
    sampled = posterior.sample.average(np.where(np.abs(offsets) <= rounding, split, np.heaviside(-offsets, 0)))
    return np.where(exact, split, ndtr(offset / checks.gaussian_sd)), sampled.clip(0, 1)


def _sparkline(counts: Array) -> str:
    """Bars that are half high if all counts are equal."""
    return "".join("▁▂▃▄▅▆▇█"[min(int(3.5 * count / max(counts.mean(), 0.1)), 7)] for count in counts)
