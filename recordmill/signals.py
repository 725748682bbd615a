"""Ending a run cleanly, and in time, when a scheduler or a person asks."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any

# Schedulers commonly kill a process 30 s after they have asked it to end.
GRACE_SECONDS = 25.0
_bounded = {signal.SIGTERM}


class Terminated(KeyboardInterrupt):
    """SIGTERM, which ends a run the way that Ctrl-C does."""

    signal = signal.SIGTERM


def bound_interrupts() -> None:
    """For a process that is ours alone: Ctrl-C too ends it within the grace period."""
    _bounded.add(signal.SIGINT)


@contextlib.contextmanager
def ending_the_run() -> Iterator[None]:
    """SIGTERM raises in this block, unless the program has a handler of its own."""

    def interrupt(*_: Any) -> None:
        raise Terminated

    if not _is_main_thread() or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, interrupt)
    try:
        with _deadline():
            yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextlib.contextmanager
def held() -> Iterator[None]:
    """SIGTERM and Ctrl-C wait for the end of this block."""
    numbers = (signal.SIGTERM, signal.SIGINT) if _is_main_thread() else ()
    handlers = {number: handler for number in numbers if (handler := signal.getsignal(number))}
    arrived: list[int] = []
    for number in handlers:
        signal.signal(number, lambda number, _: arrived.append(number))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if arrived:
            signal.raise_signal(arrived[0])


@contextlib.contextmanager
def _deadline() -> Iterator[None]:
    """A thread keeps it, since the main one may be within a library that waits for its store."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    ended = threading.Event()

    def watch() -> None:
        with open(reader, "rb", buffering=0) as signals:
            while (number := signals.read(1)) and number[0] not in _bounded:
                pass
            if number and not ended.wait(GRACE_SECONDS):
                os.write(2, b"stopped before all was tidied up. A rerun completes it.\n")
                os._exit(128 + number[0])

    global _is_watching
    previous = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    _is_watching = previous == -1
    if not _is_watching:
        # An event loop needs it.
        signal.set_wakeup_fd(previous)
    threading.Thread(target=watch, name="deadline", daemon=True).start()
    try:
        yield
    finally:
        _stop_watching()
        ended.set()
        os.close(writer)


def _stop_watching() -> None:
    global _is_watching
    if _is_watching:
        _is_watching = False
        signal.set_wakeup_fd(-1)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


_is_watching = False
# A signal to a child that the user's code has forked is none to the run.
os.register_at_fork(after_in_child=_stop_watching)
