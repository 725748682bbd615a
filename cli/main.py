"""The entry point: runs a command, and turns what it raises into a message and an exit code."""

from __future__ import annotations

import gc
import io
import logging
import os
import sys
import traceback

from recordmill import signals
from recordmill.errors import RecordmillError

_PIPE_CLOSED = 141


def main() -> None:
    # Imports make many objects and no garbage.
    gc.set_threshold(200_000, 20, 20)
    # NumPy's BLAS would start a thread for each core, and nothing here uses it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if sys.platform == "linux" and os.uname().machine == "x86_64":
        # There Arrow also has jemalloc, which holds some 60 MB less than its default.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "jemalloc")
    # Arrow's default allocator would give pages back between two tasks, and fault them in again.
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "10000")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding lacks must not fail a finished run.
        sys.stdout.reconfigure(errors="backslashreplace")
    if sys.argv[1:] and not {"-h", "--help", "--version"}.intersection(sys.argv):
        from recordmill.pandas_import import hide_from_arrow

        hide_from_arrow()
    signals.bound_interrupts()
    code = exit_code(sys.argv[1:])
    try:
        sys.stdout.flush()
    except BrokenPipeError:
        code = code or _PIPE_CLOSED
    sys.stderr.flush()
    # All is closed by now. Unloading Beam takes time, and after a failure its threads may hang.
    os._exit(code)


def exit_code(arguments: list[str]) -> int:
    from recordmill.cli.commands import app

    ours = arguments[: arguments.index("--")] if "--" in arguments else arguments
    debug = "--debug" in ours
    if not debug:
        logging.disable(logging.CRITICAL)
    try:
        app([word for word in ours if word != "--debug"] + arguments[len(ours) :], "recordmill")
    except SystemExit as finished:
        return finished.code if isinstance(finished.code, int) else int(bool(finished.code))
    except BrokenPipeError:
        return _PIPE_CLOSED
    except Exception as failure:
        if debug:
            traceback.print_exception(failure)
        known = isinstance(failure, RecordmillError)
        message = failure if known else f"{type(failure).__name__}: {failure} (--debug shows where)"
        print(f"error: {message}", file=sys.stderr)
        return failure.exit_code if isinstance(failure, RecordmillError) else 1
    return 0
