"""A fork waits for the calls that other threads are in.

Native libraries have locks for the whole process, such as those of the time zones in DuckDB.
One that a fork copies while it is held is never freed, so the child would hang on it.
"""

from __future__ import annotations

import os
import threading
import time

# A call may itself be waiting for the fork, as one does that uses a pool of processes.
_MOST_SECONDS = 10


class _Gate:
    """Any number of threads may be inside. A fork closes it, and waits until they are out."""

    def __init__(self) -> None:
        self._closed = threading.RLock()
        self._inside: list[int] = []
        self._forking: set[int] = set()
        os.register_at_fork(
            before=self._close, after_in_parent=self._open, after_in_child=self._open_in_child
        )

    def __enter__(self) -> None:
        thread = threading.get_ident()
        # A call within a call must not wait for the fork that waits for it.
        if thread in self._inside:
            self._inside.append(thread)
            return
        with self._closed:
            self._inside.append(thread)

    def __exit__(self, *_: object) -> None:
        self._inside.remove(threading.get_ident())

    def _close(self) -> None:
        # A user's step may fork, on several threads at once.
        self._forking.add(threading.get_ident())
        self._closed.acquire()
        deadline = time.monotonic() + _MOST_SECONDS
        while not self._forking.issuperset(self._inside) and time.monotonic() < deadline:
            time.sleep(0.001)

    def _open(self) -> None:
        self._forking.discard(threading.get_ident())
        self._closed.release()

    def _open_in_child(self) -> None:
        self._inside = [thread for thread in self._inside if thread == threading.get_ident()]
        self._forking.clear()
        self._closed.release()


# Hooks run last first. So this is imported after `user_code.loading`, whose lock a call may need.
no_fork = _Gate()
