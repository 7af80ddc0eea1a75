"""Times work, and shows its progress on standard error: as a bar on a terminal, and as plain lines in a log file."""

import math
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Self, TypeVar

T = TypeVar("T")

# Work that is over sooner shows nothing.
_QUIET_SECONDS = 2.0
# Lines in a log are this far apart, or a tenth of the time so far, so that a run of days leaves about a hundred.
_LINE_SECONDS = 10.0


class Progress:
    """The progress of one job. Use it as a context, or `close` it.

    Args:
        title: What is being done. It may be changed on the way.
        unit: What is counted, in the plural.
        total: The count at the end, if that is known.
        done: The count at the start.
        show: Whether to write anything.
    """

    def __init__(self, title: str, unit: str, total: int | None = None, *, done: int = 0, show: bool = True) -> None:
        self.title, self._unit, self._total, self._show = title, unit, total, show
        self._first = self._done = done
        self._began = time.monotonic()
        self._due = self._began + _QUIET_SECONDS if show else math.inf
        self._note, self._unwritten = "", False
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def update(self, done: int, note: str = "") -> None:
        """Set the count, and a few words to follow it. It is cheap enough to call after every step."""
        self._done, self._note = done, note
        if time.monotonic() >= self._due:
            self._write()
            self._unwritten = self._bar is not None
        elif self._due > self._began + _QUIET_SECONDS:
            self._unwritten = self._show

    def say(self, line: str) -> None:
        """Write a line of its own, above the bar. It is for what must be known, so `show` does not apply."""
        if self._bar is not None:
            self._bar.write(line, file=sys.stderr)
        else:
            print(line, file=sys.stderr, flush=True)

    def close(self) -> None:
        """Leave the last count standing, if any was shown."""
        if self._unwritten:
            self._write()
        if self._bar is not None:
            self._bar.close()
        self._bar, self._due, self._show, self._unwritten = None, math.inf, False, False

    def _write(self) -> None:
        now = time.monotonic()
        line = self._line(now - self._began)
        if not sys.stderr.isatty():
            print(line, file=sys.stderr, flush=True)
            self._due = now + max(_LINE_SECONDS, (now - self._began) / 10)
            return
        if self._bar is None:
            from tqdm import tqdm

            layout = "{percentage:3.0f}%|{bar:12}| {desc}" if self._total else "{desc}"
            self._bar = tqdm(desc=line, total=self._total, initial=self._done, bar_format=layout, dynamic_ncols=True)
        self._bar.n = self._done
        self._bar.set_description_str(line)
        self._due = now + 0.2

    def _line(self, seconds: float) -> str:
        """`retrieving: 300 of 1,000 soundings in 0:00:12, 25 a second, 0:00:28 to go; 2 failed`."""
        count = f"{self._done:,} of {self._total:,}" if self._total else f"{self._done:,}"
        text = f"{self.title}: {count} {self._unit} in {_clock(seconds)}"
        if self._done > self._first and seconds > 0:
            rate = (self._done - self._first) / seconds
            text += f", {rate:,.0f} a second" if rate >= 2 else f", {1 / rate:,.1f} s each"
            if self._total and self._done < self._total:
                text += f", {_clock((self._total - self._done) / rate)} to go"
        return f"{text}; {self._note}" if self._note else text


def timed(function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> tuple[T, float]:
    """What a call returns, and the seconds that it takes."""
    began = time.perf_counter()
    return function(*arguments, **keywords), time.perf_counter() - began


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
