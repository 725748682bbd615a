"""One task's rows, of which the next few chunks are computed on threads meanwhile."""

from __future__ import annotations

import itertools
import threading
from collections import deque
from dataclasses import dataclass

from recordmill.engine.rows import Rows, Stream
from recordmill.engine.tasks.chunk import Chunk
from recordmill.engine.tasks.task import Task, guarded

_HELD_BYTES = 64 << 20


@dataclass(frozen=True)
class ReadAhead:
    chunks: tuple[Chunk, ...]
    threads: int

    rows = None
    at_rest = False

    @property
    def size(self) -> int:
        return sum(chunk.size for chunk in self.chunks)

    def read(self, task: Task) -> Stream:
        readers = (_Reader(chunk, task) for chunk in self.chunks)
        running = deque(itertools.islice(readers, self.threads))
        try:
            while running:
                yield from running[0].rows()
                task.tally.absorb(running.popleft().tally)
                running.extend(itertools.islice(readers, 1))
        finally:
            for reader in running:
                reader.stop()


class _Reader:
    def __init__(self, chunk: Chunk, task: Task) -> None:
        self._held: deque[Rows] = deque()
        self._held_bytes, self._has_ended = 0, False
        self._failure: BaseException | None = None
        self._changed = threading.Condition()
        threading.Thread(target=self._run, args=(chunk, task), daemon=True).start()

    def _run(self, chunk: Chunk, parent: Task) -> None:
        try:
            with guarded(parent.workspace, parent.label, parent.stage) as task:
                self.tally = task.tally
                for rows in chunk.read(task):
                    if not self._hold(rows):
                        break
        except BaseException as failure:
            self._failure = failure
        self.stop()

    def _hold(self, rows: Rows) -> bool:
        with self._changed:
            self._held.append(rows)
            self._held_bytes += rows.nbytes
            self._changed.notify()
            self._changed.wait_for(lambda: self._has_ended or self._held_bytes < _HELD_BYTES)
            return not self._has_ended

    def stop(self) -> None:
        with self._changed:
            self._has_ended = True
            self._changed.notify()

    def rows(self) -> Stream:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._has_ended or self._held)
                if not self._held:
                    break
                rows = self._held.popleft()
                self._held_bytes -= rows.nbytes
                self._changed.notify()
            yield rows
        if self._failure:
            raise self._failure
