"""The command line."""

import argparse
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from .console import Exit

DEMOS = ("square", "co2", "satellite", "radiometer", "blood-samples", "flux")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(Exit.BAD_INPUT, f"{self.prog}: error: {message}. See `{self.prog} --help`.\n")


def parser() -> argparse.ArgumentParser:
    """The parser of the whole command."""
    root = _Parser(
        prog="inversa",
        description="Bayesian nonlinear inverse problems: optimal estimation, checked against the true posterior. "
        "Start with `inversa demo`, then `inversa new`.",
        epilog="exit codes: 0 success, 1 some retrievals or checks failed, 2 bad input, 3 a fault of the system or of "
        "inversa, 130 interrupted",
    )
    root.add_argument("--version", action="version", version=f"inversa {version('inversa')}")
    root.set_defaults(json=False)
    commands = root.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (summary, add_arguments) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        add_arguments(command)
        command.add_argument("--traceback", action="store_true", help="show the traceback of an error")
    return root


def _run(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    _add_problem(command)
    _add_data(command, required=True)
    _add_output(command, "out", "for results.nc, results.csv and report.html (default: out)")
    add(
        "--method",
        choices=("auto", "oe", "mcmc"),
        default="auto",
        help="auto checks the Gaussian answer and samples where it is in doubt (default); oe only retrieves; "
        "mcmc runs plain chains",
    )
    add("--ess", type=_at_least(1), metavar="N", help="effective draws to reach (default: 1000)")
    add("--max-calls", type=_at_least(1), metavar="N", help="the most model calls to spend on checking a sounding")
    add("--seed", type=_at_least(0), default=0, metavar="N", help="of the samplers (default: 0)")
    text = "more variables for the results, such as last_state, cov or residual; may be repeated"
    add("--keep", action="append", default=[], metavar="NAME", help=text)
    add("--timeout", type=_seconds, metavar="SECONDS", help="stop a sounding that takes longer (default: no limit)")
    text = "check only N of the folder's answers against the model before they are reused (default: all)"
    add("--recheck", type=_at_least(0), metavar="N", help=text)
    where = command.add_mutually_exclusive_group().add_argument
    where("--workers", type=_at_least(1), metavar="N", help="processes that call the model (default: one a core)")
    where("--scheduler", metavar="ADDRESS", help="a Dask scheduler to run on, such as tcp://head:8786")
    add("--json", action="store_true", help="print one object a line per sounding, and nothing else on standard output")
    command.epilog = "After an interruption, the same command without --overwrite resumes and retries what failed."


def _new(command: argparse.ArgumentParser) -> None:
    command.add_argument("folder", type=Path, nargs="?", default=Path(), help="where to write them (default: here)")


def _check(command: argparse.ArgumentParser) -> None:
    _add_problem(command)
    _add_data(command, required=False)


def _design(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    _add_problem(command)
    add("--target", metavar="NAME", help="the block or derived quantity to measure best (default: the whole state)")
    add("--select", type=_at_least(1), metavar="K", help="how many channels to choose (default: up to 10)")
    add("--draws", type=_at_least(0), default=0, metavar="N", help="also average over N states from the prior")
    _add_output(command, None, "also write design.html there")
    command.epilog = "Scenarios are compared if the file defines `scenarios`, a dict of problems by name."


def _demo(command: argparse.ArgumentParser) -> None:
    text = f"one of {', '.join(DEMOS)}. With none, a short tour is printed and nothing is written"
    command.add_argument("name", nargs="?", choices=DEMOS, metavar="NAME", help=text)
    _add_output(command, None, "for the example's report.html (default: demo-NAME)")


def _add_problem(command: argparse.ArgumentParser) -> None:
    command.add_argument("problem", type=Path, help="a Python file that defines `problem`")
    command.add_argument(
        "--input",
        type=_assignment,
        action="append",
        default=[],
        dest="inputs",
        metavar="NAME=VALUE",
        help="an input of the model that is the same for every sounding; may be repeated",
    )


def _add_data(command: argparse.ArgumentParser, *, required: bool) -> None:
    add = command.add_argument
    text = "CSV, Excel, netCDF, HDF5 or Zarr files, each with a row for each sounding or with one spectrum"
    add("data", type=Path, nargs="+" if required else "*", help=text)
    text = "the variable, or the column with the one spectrum, where several could be meant"
    add("--measurement", metavar="NAME", help=text)
    text = "take an input from a column or variable that has another name; may be repeated"
    add("--map", type=_pair, action="append", default=[], dest="mapped", metavar="INPUT=NAME", help=text)
    text = "let an input take the default that the model gives it; may be repeated"
    add("--default", action="append", default=[], dest="defaults", metavar="INPUT", help=text)
    text = "a number that stands for no value, such as -999, or `none` if no other does; may be repeated"
    add("--missing", type=_sentinel, action="append", default=[], metavar="NUMBER", help=text)
    add("--sheet", metavar="NAME", help="the sheet of a workbook, where several could be meant")


def _add_output(command: argparse.ArgumentParser, default: str | None, text: str) -> None:
    command.add_argument("-o", "--output", type=Path, default=default, metavar="FOLDER", help=text)
    command.add_argument("--overwrite", action="store_true", help="start afresh, and replace the results there")


def _at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not (text.isdecimal() and int(text) >= least):
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} up")
        return int(text)

    return whole_number


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")


def _sentinel(text: str) -> float | None:
    try:
        return None if text.lower() == "none" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a number nor `none`") from None


def _pair(text: str) -> tuple[str, str]:
    name, _, value = (part.strip() for part in text.partition("="))
    if not (name and value):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name, value


def _assignment(text: str) -> tuple[str, float | str]:
    name, value = _pair(text)
    try:
        return name, int(value) if value.isdecimal() else float(value)
    except ValueError:
        return name, value


_COMMANDS = {
    "run": ("retrieve every sounding in a data file, and write the results and a report", _run),
    "new": ("write a working problem.py and data.csv to edit", _new),
    "check": ("try a model before a long run", _check),
    "design": ("compare scenarios and rank channels, before any data exist", _design),
    "demo": ("run an example", _demo),
}
