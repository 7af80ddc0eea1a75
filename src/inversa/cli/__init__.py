"""The `inversa` command. Each subcommand is a module, imported only when it runs so that `--help` is quick."""

import gc
import importlib
import io
import os
import signal
import sys
import traceback
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext

from ..errors import InputError
from ..limits import require_address_space, spare_address_space
from ..processes import import_for_good
from .arguments import parser
from .console import Exit, reserved_stdout, tell

# What the libraries, their threads and a small run take of the address space, and what each thread of BLAS adds.
_RUN_BYTES, _BLAS_THREAD_BYTES = 8e8, 2e8


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, by default the process's own, and return its exit code."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    options = parser().parse_args(argv)
    if argv is None:
        # A job scheduler ends a run this way, and what is finished should be kept as on Ctrl-C.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    reserve = reserved_stdout(give_back=argv is not None) if options.json else nullcontext(sys.stdout)
    try:
        with reserve as out, warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: tell(f"inversa: warning: {message}")
            _fit_address_space()
            with _own_process(options) if argv is None else nullcontext():
                code = importlib.import_module(f".{options.command}", __name__).main(options, out)
            out.flush()
            return code
    except KeyboardInterrupt as interrupt:
        tell(f"inversa: interrupted. {interrupt}".rstrip())
        return Exit.INTERRUPTED
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return Exit.CLOSED_PIPE
    except Exception as error:
        if options.traceback:
            traceback.print_exception(error)
        code, message = _explained(error)
        tell(f"inversa: error: {message}")
        return code


@contextmanager
def _own_process(options: Namespace) -> Iterator[None]:
    """Save time at both ends of a process that is there only for the command."""
    with ExitStack() as stack:
        if options.command == "run" and options.scheduler is None:
            from ..processes.executor import started_early

            job = "retrieval" if options.method == "oe" else "inference"
            stack.enter_context(started_early(options.workers, f"inversa.batch.{job}"))
        import_for_good(f"{__name__}.{options.command}")
        yield
    # Python's last collection would walk through all that has been imported since.
    gc.freeze()


def _fit_address_space() -> None:
    """Under `ulimit -v`, start no more threads of BLAS than there is room for. This is before NumPy is imported."""
    require_address_space(_RUN_BYTES, "The command")
    if spare_address_space() < _RUN_BYTES + _BLAS_THREAD_BYTES * (os.cpu_count() or 1):
        os.environ["OPENBLAS_NUM_THREADS"] = "1"


def _explained(error: Exception) -> tuple[Exit, str]:
    if isinstance(error, InputError):
        return Exit.BAD_INPUT, str(error)
    if isinstance(error, MemoryError) or spare_address_space() < _BLAS_THREAD_BYTES:
        remedy = "Raise its limit (`ulimit -v`) if there is one, or keep fewer variables."
        return Exit.FAULT, f"The memory has run out ({type(error).__name__}: {error}). {remedy}"
    if isinstance(error, OSError) and error.strerror:
        return Exit.FAULT, f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return Exit.FAULT, f"{type(error).__name__}: {error} (--traceback shows where)."
