"""`inversa run`: from a data file to results and a report."""

import hashlib
import json
import warnings
from argparse import Namespace
from contextlib import ExitStack
from typing import TextIO

import numpy as np

from ..display import counted
from ..errors import InputError, InversaWarning
from ..plot.soundings import Batch
from ..problem.problem import Problem
from ..report import write_report
from ..store.fingerprint import fingerprint
from .console import Exit, tell
from .data import Soundings, Wanted, read_soundings
from .folder import Folder
from .problem_file import loaded
from .rows import carrying, write_csv, write_json
from .work import Work

_MOST_FAILURES_TOLD = 5


def main(options: Namespace, out: TextIO) -> Exit:
    """Do what is left to do of the run, and say how it went."""
    with loaded(options.problem) as file, ExitStack() as stack, warnings.catch_warnings():
        # The summary says the same.
        warnings.simplefilter("ignore", InversaWarning)
        run = _identity(file.problem, options)
        soundings = read_soundings(options.data, Wanted(file.problem, dict(options.inputs), options.measurement), stack)
        for note in soundings.notes:
            tell(note)
        folder = stack.enter_context(Folder(options.output, run, options.data, overwrite=options.overwrite))
        work, single = Work(file.problem, soundings, options), None

        if folder.finished:
            tell(f"This run is already done in {folder.path}. To do it again, add --overwrite.")
        else:
            results, single = work.solve(folder)
            folder.finish(carrying(results, soundings.carried, tell))
        results = stack.enter_context(folder.open())
        batch = Batch(results)

        if not folder.csv.exists():
            write_csv(results, folder.csv)
        if not folder.report.exists():
            details = {} if single is not None else work.details(batch)
            notes = [f"From {options.problem.name} and {options.data.name}.", *soundings.notes]
            shown = results if single is None else single
            write_report(folder.report, shown, title=options.data.name, details=details, notes=notes)

        if options.json:
            write_json(results, out)
        else:
            print(results.attrs["summary"] if single is None else f"{single}\n", file=out, flush=True)
        if single is None or options.json:
            _tell_failures(batch, soundings, options)
        tell(f"The results are in {folder.netcdf} and {folder.csv}, and the report is {folder.report}.")
        return Exit.OK if batch.answered.all() else Exit.FAILED


def _identity(problem: Problem, options: Namespace) -> dict[str, str]:
    """Digests of all that the results depend on. It is taken before the model can change what it holds."""
    try:
        with options.data.open("rb") as stream:
            data = hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"Cannot read {options.data}: {error.strerror}.") from None
    sampling = () if options.method == "oe" else (options.ess, options.max_calls, options.seed)
    return fingerprint(problem) | {
        "data": data,
        "options": json.dumps([options.method, *sampling, options.measurement, dict(options.inputs)], sort_keys=True),
    }


def _tell_failures(batch: Batch, soundings: Soundings, options: Namespace) -> None:
    failed = np.flatnonzero(~batch.answered).tolist()
    for i in failed[:_MOST_FAILURES_TOLD]:
        tell(f"No answer for {options.data}, {soundings.name(i)}: {batch.reason_of(i)}")
    if more := len(failed[_MOST_FAILURES_TOLD:]):
        tell(f"And {counted(more, 'more sounding')} without an answer: see the column `reason`.")
