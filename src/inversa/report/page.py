"""Puts the page together, and writes it."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import xarray as xr

from ..atomic import replacing
from ..display import Table
from ..errors import InputError
from .batches import batch_account
from .drawing import images_of
from .parts import Account
from .single import single_account
from .studies import study_account
from .tables import folded

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"images": images_of, "folded": folded}
_TEMPLATES.tests["table"] = lambda part: isinstance(part, Table)


def write_report(
    path: str | os.PathLike[str],
    result: Any = None,
    *,
    title: str | None = None,
    details: Mapping[str, Any] | None = None,
    design: Mapping[str, Any] | None = None,
    notes: str | Sequence[str] = (),
) -> Path:
    """Write one HTML file that needs no network: the answer and the verdict, then the plots that explain them.

    Args:
        path: The file to write. One that is there is replaced only once the new one is complete.
        result: From `information`, `retrieve` or `infer`, or a batch from `retrieve_many` or `infer_many`.
            Leave it out for a design study alone.
        title: The heading of the page.
        details: Single results by name, such as a few soundings of a batch. Each opens on a click.
        design: Studies by heading: scenario comparisons, channel choices, error budgets, kernels or calibrations.
        notes: Paragraphs of plain text, such as where the data came from.

    Returns:
        The path.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"The first argument is the path to write to, but it is a {type(path).__name__}.")
    path = Path(path)
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"`path` must be a file in a folder that exists, such as report.html, but it is {path}.")
    for name, given in {"details": details, "design": design}.items():
        if not isinstance(given, Mapping | None):
            raise InputError(
                f'`{name}` must be a dict such as {{"heading": result}}, but it is a {type(given).__name__}.'
            )
    if result is None and not (details or design):
        raise InputError("There is nothing to report. Give `result`, `details` or `design`.")

    checked = isinstance(result, xr.Dataset) and "gaussian_ok" in result
    detail = partial(single_account, brief=result is not None, checked=checked)
    page = _TEMPLATES.get_template("report.html").render(
        title=title or ("Design study" if result is None and not details else "Retrieval report"),
        account=None if result is None else _account(result),
        studies={heading: study_account(heading, study) for heading, study in (design or {}).items()},
        details={name: detail(each) for name, each in (details or {}).items()},
        notes=[notes] if isinstance(notes, str) else notes,
        version=version("inversa"),
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")
    return path


def _account(result: Any) -> Account:
    return batch_account(result) if isinstance(result, xr.Dataset) else single_account(result)
