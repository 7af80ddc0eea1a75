"""Where the measurement lies in a file, and how the channels' labels decide that."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from ...data import Axis, matches, shown
from ...display import listed
from ...errors import InputError
from .request import Request
from .variables import DataFile, Variable

_USUAL_NAMES = ["y", "measurement", "measured", "observation", "obs", "signal", "spectrum", "value"]
# Beyond these, vectors are taken to run along the soundings, and are not searched for the channels' labels.
_MOST_BESIDE_A_SPECTRUM = 50
_MOST_OTHER_CHANNELS = 20_000

T = TypeVar("T")


class FileLayout(NamedTuple):
    """Where the measurement is.

    Attributes:
        measurement: Its variable, or if `stacked` one for each channel.
        dimensions: Those of that variable along which the channels lie.
        label: The variable that lists the channels, if there is one.
        order: Where the problem's channels lie in that list.
    """

    measurement: list[Variable]
    dimensions: tuple[str, ...] = ()
    label: Variable | None = None
    order: list[int] | slice = slice(None)
    stacked: bool = False


def layout_by_labels(file: DataFile, request: Request, channels: Axis, free: list[Variable]) -> FileLayout | None:
    """The layout if the file has a variable for each channel, or a vector that lists the channels. Else None."""
    each = (
        [] if request.measurement or 2 * len(file.variables) <= channels.size else file.find(channels.labels.tolist())
    )
    if not (each and all(each)) and (label := _label_variable(file, request, channels)):
        return _along(file, request, channels, label, free)
    if 2 * sum(map(bool, each)) > len(each):
        return FileLayout(one_each(each, channels, file.place, file), stacked=True)
    return None


def _label_variable(file: DataFile, request: Request, channels: Axis) -> list[Variable]:
    """The vectors that list most of the channels, the shortest first, or else any with their dimension's name."""
    vectors = [each for each in file.variables if len(each.sizes) == 1]
    if chosen := request.measurement_in(file):
        vectors = [each for each in vectors if each.sizes.items() <= chosen.sizes.items()]
    named = [each for each in file.find([request.dimension])[0] if each in vectors]
    crowds = Counter(tuple(each.sizes.items()) for each in vectors)

    def is_candidate(vector: Variable) -> bool:
        crowded = crowds[tuple(vector.sizes.items())] > _MOST_BESIDE_A_SPECTRUM
        if not chosen and (crowded or vector.size > channels.size + _MOST_OTHER_CHANNELS):
            return False
        # A count of the soundings would match channels that are labelled 1, 2, 3.
        return vector.size == channels.size or not vector.is_counter

    found = {each: each.axis().count_of(channels) for each in vectors if each in named or is_candidate(each)}
    best = [each for each, count in found.items() if count == max(found.values()) and 2 * count > channels.size]
    best = [each for each in best if each in named] or best or [each for each in named if not each.is_counter]
    return sorted(chosen.nearest(best) if chosen else best, key=lambda each: each.size)


def _along(
    file: DataFile, request: Request, channels: Axis, labels: list[Variable], free: list[Variable]
) -> FileLayout:
    """The layout of a measurement that lies along `labels[0]`. The others are such vectors in other groups."""
    label = labels[0]
    ((dimension, size),) = label.sizes.items()
    order = places_in(label, channels, file)
    along = [each for each in free if each not in labels and each.sizes.get(dimension) == size]
    if request.measurement is None:
        along = [each for each in along if any(each in vector.nearest(along) for vector in labels)]
    measurement = measurement_among(file, request, [each for each in along if each.picked(dimension, order).numeric])
    if dimension.startswith("axis_") and f"{dimension}_1" in measurement.sizes:
        raise InputError(f"{file.place} names no dimensions, and two of those of {measurement} fit the channels.")
    return FileLayout([measurement], (dimension,), label, order)


def places_in(label: Variable, channels: Axis, file: DataFile) -> list[int]:
    """Where each channel is in a vector of labels."""
    found = matches(label.axis().labels_in(channels.units), channels.labels)
    return one_each(found, channels, f"{file.place}, {file.kind} {label},", file)


def one_each(found: list[list[T]], channels: Axis, place: str, file: DataFile) -> list[T]:
    """The one match of each channel at a `place` in a file."""
    if (lacking := channels.labels[[not each for each in found]]).size:
        raise InputError(
            f"{place} lacks the channel {shown(lacking)}. Give one that was not measured no value. {file.contents}"
        )
    if (repeated := channels.labels[[len(each) > 1 for each in found]]).size:
        raise InputError(f"{place} has the channel {shown(repeated)} more than once. Give each channel once.")
    return [each[0] for each in found]


def measurement_among(file: DataFile, request: Request, variables: Sequence[Variable]) -> Variable:
    """Which of the variables of numbers that fit the channels is the measurement."""
    fitting = [each for each in variables if not each.is_index]
    if not fitting:
        raise InputError(f"{file.place} has no {file.kind} of numbers to be the measurement. {file.contents}")
    if chosen := request.measurement_in(file):
        if chosen not in fitting:
            raise InputError(f"In {file.place}, {chosen} does not fit the channels. {listed(fitting, 12)} would.")
        return chosen
    fitting = [each for each in fitting if len(each.sizes) == max(len(each.sizes) for each in fitting)]
    usual = fitting if len(fitting) == 1 else named_as_measurement(file, fitting)
    if len(usual) != 1:
        raise InputError(
            f"In {file.place}, any of {listed(fitting, 12)} could be the measurement. Name its {file.kind} with "
            "--measurement."
        )
    return usual[0]


def named_as_measurement(file: DataFile, variables: Sequence[Variable]) -> list[Variable]:
    """The variables with names such as `y` and `signal`."""
    return [each for found in file.find(_USUAL_NAMES) for each in found if each in variables]
