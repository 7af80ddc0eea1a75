"""What takes the place of the user's code in a stored result."""

import copy
from typing import Any, NoReturn

from ..errors import UndefinedError
from ..problem.forward import Forward
from ..problem.model import Model
from ..problem.noise import Noise


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise UndefinedError(
        "This needs the problem's own functions, which a file does not hold. Ask for it before saving the result, "
        "or retrieve again with start=result.x."
    )


class Absent:
    """A function or other object of the user's."""

    __call__ = logpdf = ppf = _refuse


class AbsentForward(Forward):
    """The calls of a model that is not there."""

    predict = differentiate = _refuse


class AbsentNoise(Noise):
    """A kind of noise that the user defined, with its scale and labels but not its formulas."""

    log_density = score = information = _refuse


def stand_in(value: Any) -> Any:
    """What to store for an object: itself, or a likeness that needs none of the user's code."""
    if isinstance(value, Model):
        return Model(Absent())
    if isinstance(value, Forward):
        return _recast(value, AbsentForward, compiled=None)
    if isinstance(value, Noise) and type(value).__module__ != Noise.__module__:
        return _recast(value, AbsentNoise)
    return value


def _recast(value: Any, kind: type, **changes: Any) -> Any:
    likeness = copy.copy(value)
    likeness.__class__ = kind
    vars(likeness).update(changes)
    return likeness
