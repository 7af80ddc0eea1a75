"""What the command says to the shell: exit codes, messages, and a standard output that only results reach."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from enum import IntEnum
from typing import TextIO


class Exit(IntEnum):
    """The exit codes."""

    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    FAULT = 3
    INTERRUPTED = 130
    CLOSED_PIPE = 141


def tell(message: str) -> None:
    """Write a line on standard error."""
    print(message, file=sys.stderr, flush=True)


@contextmanager
def reserved_stdout(*, give_back: bool) -> Iterator[TextIO]:
    """A stream to standard output, while all that Python, libraries and subprocesses print goes to standard error.

    Args:
        give_back: Whether to restore standard output afterwards. A process that is about to end should not, because C
            and Fortran empty their buffers only then.
    """
    sys.stdout.flush()
    with ExitStack() as stack:
        reserved = stack.enter_context(open(os.dup(1), "w", encoding="utf-8"))
        out = reserved if sys.stdout is sys.__stdout__ else sys.stdout
        os.dup2(2, 1)
        if give_back:
            stack.callback(os.dup2, reserved.fileno(), 1)
        stack.enter_context(redirect_stdout(sys.stderr))
        yield out
