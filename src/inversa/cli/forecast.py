"""How long a run will take, from the time of a model call and of one retrieval."""

import loky

from ..display import counted
from ..posterior.emulation.call_log import EXPENSIVE_SECONDS

# The calls of a sounding's verdict and the seconds that inversa itself adds, if the Gaussian passes and if it fails.
_CHEAP, _EXPENSIVE = ((60, 1e-4), (15_000, 0.5)), ((4, 0.02), (60, 1.0))
# What a pilot takes for each sounding, and at most: retrievals for a cheap model, and calls for an expensive one.
_PILOT_RETRIEVALS, _PILOT_CALLS = (64, 1000), (50, 600)
_SECONDS_TO_START_AND_REPORT = 2.0


def forecast(call_seconds: float, retrieval_seconds: float, soundings: int | None, expensive: bool | None) -> str:
    """The estimate in sentences, for this many soundings or for 1,000."""
    count = soundings or 1000
    cores = min(loky.cpu_count(), count)
    if call_seconds > EXPENSIVE_SECONDS if expensive is None else expensive:
        verdicts, (each, most), unit = _EXPENSIVE, _PILOT_CALLS, call_seconds
    else:
        verdicts, (each, most), unit = _CHEAP, _PILOT_RETRIEVALS, retrieval_seconds
    pilot = unit * min(each, most / count)
    plain, low, high = (
        duration(_SECONDS_TO_START_AND_REPORT + (retrieval_seconds + seconds) * count / cores)
        for seconds in (0, *(pilot + calls * call_seconds + own for calls, own in verdicts))
    )
    return (
        f"A call takes {duration(call_seconds)}. On {counted(cores, 'core')}, {counted(count, 'sounding')} will take:\n"
        f"up to {plain} with --method oe;\n"
        f"by default, about {low} if the Gaussian answer holds and {high} if it never does."
    )


def duration(seconds: float) -> str:
    """`3.2 ms`, `45 min`."""
    units = [("days", 86_400, 2), ("h", 3600, 2), ("min", 60, 2), ("s", 1, 0.1), ("ms", 1e-3, 1), ("µs", 1e-6, 0)]
    name, size = next((name, size) for name, size, least in units if seconds >= least * size)
    return f"{float(f'{seconds / size:.2g}'):,g} {name}"
