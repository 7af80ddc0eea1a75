"""How long a run will take, from the time of a model call and of one retrieval."""

import loky

from ..display import counted

# The calls that a verdict takes beyond the retrievals of its search for modes, if the Gaussian passes and if it fails.
_CALLS_TO_PASS, _CALLS_TO_SAMPLE = 200, 15_000
_RETRIEVALS_IN_A_SEARCH = 8
# What inversa itself spends on a sounding in those two cases.
_SECONDS_TO_PASS, _SECONDS_TO_SAMPLE = 0.02, 0.5
_SECONDS_TO_START_AND_REPORT = 5.0


def forecast(call_seconds: float, retrieval_seconds: float, soundings: int | None) -> str:
    """The estimate in sentences, for this many soundings or for 1,000."""
    count = soundings or 1000
    cores = min(loky.cpu_count(), count)
    search = _RETRIEVALS_IN_A_SEARCH * retrieval_seconds
    plain, low, high = (
        duration(_SECONDS_TO_START_AND_REPORT + seconds * count / cores)
        for seconds in (
            retrieval_seconds,
            search + _CALLS_TO_PASS * call_seconds + _SECONDS_TO_PASS,
            search + _CALLS_TO_SAMPLE * call_seconds + _SECONDS_TO_SAMPLE,
        )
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
