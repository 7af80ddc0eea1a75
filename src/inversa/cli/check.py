"""`inversa check`: tries a model before a long run."""

import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from typing import Any, NamedTuple, TextIO

import numpy as np

from ..arrays import Array
from ..batch.joint.coupling import coupling
from ..batch.soundings import Soundings
from ..display import counted, listed
from ..errors import InputError, InversaWarning, UndefinedError
from ..gaussian.api import information, retrieve
from ..gaussian.information import Information
from ..gaussian.jacobian_check import check_jacobian
from ..gaussian.retrieval import POOR_FIT
from ..linked.partition import Partition
from ..model.differences import generic
from ..model.evaluator import ModelEvaluator, without_data
from ..progress import timed
from .console import Exit
from .data import Contents, Request, read_data
from .forecast import forecast
from .problem_file import ProblemFile, loaded

# A trial retrieval that is likely to take longer than this is left out.
_TRIAL_SECONDS = 20.0
_JACOBIANS_IN_A_RETRIEVAL = 5


class Finding(NamedTuple):
    """One line of the answer. Its level is `ok`, `note` or `FAIL`."""

    level: str
    topic: str
    text: str


def main(options: Namespace, out: TextIO) -> Exit:
    """Print each finding as it is made."""
    with loaded(options.problem) as file, ExitStack() as files, warnings.catch_warnings():
        warnings.simplefilter("ignore", InversaWarning)
        request = Request.of(file.problem, options)
        data = read_data(options.data, request, files) if options.data else None
        if data is None:
            request.require_inputs([], "there is no data file to take it from. Name one")
        failures = []
        for level, topic, text in chain(ProblemCheck(request, data).findings(), _joint(file, data)):
            print(f"{level:6}{topic:13}" + text.replace("\n", "\n" + " " * 19), file=out, flush=True)
            failures += [topic] if level == "FAIL" else []
    print(
        f"\nMend before a run: {listed(failures)}." if failures else f"\n{options.problem} is ready to run.", file=out
    )
    return Exit.FAILED if failures else Exit.OK


def _joint(file: ProblemFile, data: Contents | None) -> Iterator[Finding]:
    """Whether what the file shares and links fits its problem, and the data."""
    shared, linked = file.shared, file.linked
    if not (shared or linked):
        return
    try:
        if data is None:
            Partition(file.problem, shared, list(linked))
        else:
            soundings = Soundings(file.problem, data.y, data.inputs, None, None, None)
            coupling(soundings.problem, soundings, shared, data.with_times(linked))
    except InputError as error:
        yield Finding("FAIL", "joint", str(error))
        return
    lines = [f"All soundings share {listed(shared)}."] * bool(shared)
    lines += [f"{name} is linked in time by {link!r}." for name, link in linked.items()]
    yield Finding("ok", "joint", "\n".join([*lines, "Solving the soundings together takes a few times as long."]))


class ProblemCheck:
    """A problem tried on the first sounding that has data, or else on a simulated one."""

    def __init__(self, request: Request, data: Contents | None) -> None:
        self.data, space = data, request.problem.space
        self._notes = request.notes_on_other_inputs() if data is None else data.notes
        self.y: Any
        self.inputs: dict[str, Any]
        self.y, self.inputs = (None, request.fixed) if data is None else data.first_usable()
        if self.y is None:
            self.problem, measurement = without_data(request.problem, space.state(space.centre[None]), self.inputs)
        else:
            self.problem = request.problem.adapted(self.y, self.inputs)
            measurement = self.problem.measurement(self.y, self.inputs)
        self.size = measurement.y.size
        # Errors hide at the prior's centre, where values are round or zero.
        self.state = space.state(space.nearest_inside(space.centre[None] + 0.3 * generic(space.size)))[0]
        self.centre = space.state(space.centre[None])[0]

    def findings(self) -> Iterator[Finding]:
        """The findings in order. They stop at a failure that leaves nothing more to try."""
        if self.data is not None:
            size = f"{counted(len(self.data), 'sounding')} of {counted(self.size, 'channel')}."
            yield Finding("ok", "data", "\n".join([size, *self._notes]))
        elif self._notes:
            yield Finding("ok", "inputs", "\n".join(self._notes))
        first = self._predict(self.centre)
        if (bad := np.flatnonzero(~np.isfinite(first))).size:
            labels = bad if self.problem.noise.channels is None else self.problem.noise.channels[bad]
            yield Finding(
                "FAIL", "model", f"At the prior's centre it is not finite in channel {listed(labels.tolist())}."
            )
            return
        try:
            nearby = self._predict(self.state)
        except Exception as error:
            nearby = np.full(self.size, np.nan)
            yield Finding("note", "model", f"Near the prior's centre it raises {type(error).__name__}: {error}")
        if not np.isfinite(nearby).all():
            yield Finding(
                "note", "model", "It fails 0.3 prior sd from the centre. State its limits as bounds of the prior."
            )
            self.state, nearby = self.centre, first
        again, call_seconds = timed(self._predict, self.centre)

        jacobian = self._jacobian()
        yield jacobian
        if jacobian.level == "FAIL":
            return
        try:
            analysis = information(self.problem, inputs=self.inputs)
        except InputError as error:
            yield Finding("FAIL", "precision", str(error))
            return
        yield self._shapes(analysis)
        yield self._precision(analysis, nearby, again - first)
        yield self._covariances()
        yield self._information(analysis)
        yield from self._timing(nearby if self.y is None else self.y, call_seconds)

    def _predict(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            values, failures = ModelEvaluator(self.problem, self.size).predict(
                x[None].copy(), self.problem.inputs(self.inputs)
            )
        if failures:
            raise failures[0]
        return values[0]

    def _shapes(self, analysis: Information) -> Finding:
        def sized(blocks: Any) -> str:
            return listed([f"{block.name} ({block.size})" if block.size > 1 else block.name for block in blocks])

        state, derived = self.problem.state, [block for block in analysis.layout if block.name in self.problem.derived]
        text = f"{counted(state.size, 'unknown')} in {sized(state)}; {counted(self.size, 'channel')}."
        return Finding("ok", "shapes", text + (f" Derived: {sized(derived)}." if derived else ""))

    def _jacobian(self) -> Finding:
        model, n = self.problem.forward, self.problem.state.size
        if model.jacobian is None and model.backend != "jax":
            return Finding(
                "ok", "Jacobian", f"By finite differences, at {counted(self.problem.unknowns.size, 'call')} each."
            )
        check = check_jacobian(self.problem, self.state[:n], inputs=self.inputs)
        return Finding("ok" if check.ok else "FAIL", "Jacobian", str(check))

    def _precision(self, analysis: Information, prediction: Array, change: Array) -> Finding:
        learnt = analysis.estimate.accuracy
        roughness = max(
            learnt.roughness if learnt else 0.0, float(np.sqrt(np.mean((change / analysis.noise_sd) ** 2) / 2))
        )
        if change.any() and roughness > 1e-9:
            fault = "Two calls at the same state differ"
        elif np.array_equal(prediction, prediction.astype(np.float32)) and np.any(prediction * 1024 % 1):
            fault = "The output is in single precision"
        elif roughness > 1e-7:
            fault = "The output is rounded or rough"
        else:
            return Finding("ok", "precision", "The output is repeatable, and smooth enough for short steps.")
        size = f", by {roughness:.1g} of the noise" if roughness else ""
        return Finding("note", "precision", f"{fault}{size}. Differences adapt their steps to that, at more calls.")

    def _covariances(self) -> Finding:
        rank, n = self.problem.state_coordinates, self.problem.state.size
        correlated = self.problem.likelihood(self.size).correlations
        noise = f"The noise is {'correlated, and positive definite' if correlated else 'independent between channels'}."
        if rank < n:
            return Finding(
                "note", "covariances", f"The prior is singular: it lets {rank} of {n} directions vary. {noise}"
            )
        return Finding("ok", "covariances", f"The prior has full rank. {noise}")

    def _information(self, analysis: Information) -> Finding:
        names = np.array(analysis.elements)
        try:
            loose = names[np.isinf(analysis.sd)].tolist()
        except UndefinedError as error:
            return Finding("note", "information", f"At the prior's centre: {error}")
        text = f"At the prior's centre the data give {analysis.dofs:.3g} of {len(names)} degrees of freedom."
        if idle := names[~analysis.jacobian.any(axis=0)].tolist():
            text += f" No channel responds to {listed(idle)} there."
        if loose:
            text += f" Neither the data nor the prior determine {listed(loose)}."
        return Finding("note" if idle or loose else "ok", "information", text)

    def _timing(self, y: Any, call_seconds: float) -> Iterator[Finding]:
        calls = _JACOBIANS_IN_A_RETRIEVAL * (2 if self.problem.differentiate else self.problem.unknowns.size + 1)
        seconds = calls * call_seconds / self.problem.forward.workers
        if seconds > _TRIAL_SECONDS:
            yield Finding("note", "trial", f"Left out, since it would take about {calls:,} calls of a slow model.")
        else:
            result, seconds = timed(retrieve, self.problem, y, inputs=self.inputs)
            if seconds < 2:
                # The first retrieval also pays for compiling and for starting workers.
                _, seconds = timed(retrieve, self.problem, y, inputs=self.inputs)
            which = "A simulated sounding" if self.y is None else "The first sounding with data"
            if not result.converged:
                yield Finding("FAIL", "trial", f"{which} did not converge. {result.reason}")
                return
            poor = result.p_value < POOR_FIT
            text = f"{which} converged in {counted(result.calls, 'call')}." + (
                f" {result.fit}" if self.y is not None else ""
            )
            yield Finding("note" if poor and self.y is not None else "ok", "trial", text)
        count = None if self.data is None else len(self.data)
        yield Finding("ok", "time", forecast(call_seconds, seconds, count, self.problem.forward.expensive))
