"""What inversa raises and warns with. Each kind has its own class, so it can be silenced or escalated alone."""

from numbers import Real
from typing import Any


class InputError(ValueError):
    """An argument cannot be used. The message names it, the element and the remedy."""


class UndefinedError(InputError):
    """The quantity asked for does not exist for this problem. The message says why."""


class StoreMismatchError(InputError):
    """A store or a checkpoint holds another run, or something else altogether. It was left as it is."""


class InversaWarning(UserWarning):
    """The base of every warning that inversa gives."""


class ConvergenceWarning(InversaWarning):
    """A retrieval stopped short of a mode. The result holds the reason and the last state."""


class ReliabilityWarning(InversaWarning):
    """A sampled posterior did not pass its own checks, or a joint mode is biased. The result holds the reason."""


def whole_number(value: Any, name: str, least: int = 0) -> int:
    """An argument as an int. It may be written as a float, such as 1e6."""
    if not (isinstance(value, Real) and value >= least and float(value).is_integer()):  # type: ignore[operator]
        raise InputError(f"`{name}` must be a whole number from {least} up, but it is {value!r}.")
    return int(value)  # type: ignore[call-overload]
