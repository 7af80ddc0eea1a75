"""The sections on design studies, error budgets and calibrations."""

from typing import Any

from ..display import Printable
from ..errors import InputError
from .parts import Picture, Section


def study_section(heading: str, study: Any) -> Section:
    """A study's summary and its plots."""
    if not isinstance(study, Printable):
        raise InputError(f"`design[{heading!r}]` must be a result of inversa, but it is a {type(study).__name__}.")
    summary = study.summary()
    return Section(heading, [summary.title, *summary.parts], [])


def error_pictures(gaussian: Any, elements: Any) -> list[Picture]:
    return []
