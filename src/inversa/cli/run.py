"""`inversa run`: from a data file to results and a report."""

import warnings
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack
from typing import TextIO

import numpy as np

from ..arrays import Array
from ..display import MOST_ROWS, counted, listed
from ..errors import InversaWarning
from ..linked.errors import bias_finding
from ..plot.soundings import POOR, Batch
from ..report import write_report
from .console import Exit, tell
from .data import Contents, Request, read_data
from .folder import Folder
from .problem_file import loaded
from .rows import carrying, write_csv, write_json
from .work import Work

_MOST_NAMED = 5


def main(options: Namespace, out: TextIO) -> Exit:
    """Do what is left to do of the run, and say how it went."""
    with loaded(options.problem) as file, ExitStack() as stack, warnings.catch_warnings():
        # The summary says the same.
        warnings.simplefilter("ignore", InversaWarning)
        data = read_data(options.data, Request.of(file.problem, options), stack)
        folder = stack.enter_context(Folder(options.output, options.data, overwrite=options.overwrite))
        for note in data.notes:
            tell(note)
        work = Work(file, data, options)
        results, single = work.solve(folder)
        results = carrying(results, data.carried, tell)
        if single is None and folder.holds(results):
            tell(f"This run is already done in {folder.path}, and the model gives the same answers.")
        else:
            folder.finish(results)
        results = stack.enter_context(folder.open())
        batch = Batch(results)

        if not folder.csv.exists():
            write_csv(results, folder.csv)
        if not folder.report.exists():
            details = {} if single is not None else work.details(batch)
            title = listed([path.name for path in options.data], 3)
            notes = [f"From {options.problem.name}, with the data in {title}.", *data.notes]
            shown = results if single is None else single
            write_report(folder.report, shown, title=title, details=details, notes=notes)

        if options.json:
            write_json(results, out)
            if finding := bias_finding(results):
                tell(finding)
        else:
            shared = [f"Shared: {name} = {value} {units}".rstrip() for name, value, units in batch.shared_values()]
            lines = [results.attrs["summary"], *shared[:MOST_ROWS]] if single is None else [f"{single}\n"]
            print(*lines, sep="\n", file=out, flush=True)
        if single is None or options.json:
            _tell_troubles(batch, data)
        tell(f"The results are in {folder.netcdf} and {folder.csv}, and the report is {folder.report}.")
        return Exit.OK if batch.answered.all() else Exit.FAILED


def _tell_troubles(batch: Batch, data: Contents) -> None:
    """Name the first few soundings that have no answer, and the first few poor fits."""

    def name(finding: str, which: Array, why: Callable[[int], str], column: str) -> None:
        rows = np.flatnonzero(which).tolist()
        for i in rows[:_MOST_NAMED]:
            tell(f"{finding} for {data.name(i)}: {why(i)}")
        if more := len(rows[_MOST_NAMED:]):
            tell(f"{finding} for {counted(more, 'more sounding')}: see the column `{column}`.")

    def chance(i: int) -> str:
        return (
            f"the chance of one this bad is {batch.values('p_value')[i]:.1g}. Check its data, the model and the noise."
        )

    name("No answer", ~batch.answered, batch.reason_of, "reason")
    name("Poor fit", batch.troubles[POOR], chance, "poor_fit")
