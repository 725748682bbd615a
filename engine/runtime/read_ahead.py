"""One task's rows, of which the next few partitions are computed on threads meanwhile."""

from __future__ import annotations

import itertools
import threading
from collections import deque
from dataclasses import dataclass

from recordmill import resources
from recordmill.engine.compute.batch import Batch, Stream
from recordmill.engine.runtime.partition_spec import PartitionSpec
from recordmill.engine.runtime.task import Task, guarded


@dataclass(frozen=True)
class ReadAhead:
    specs: tuple[PartitionSpec, ...]
    threads: int

    rows = None
    materialized = False

    @property
    def size(self) -> int:
        return sum(spec.size for spec in self.specs)

    def read(self, task: Task) -> Stream:
        readers = (_Reader(spec, task) for spec in self.specs)
        running = deque(itertools.islice(readers, self.threads))
        try:
            while running:
                yield from running[0].rows()
                task.metrics.absorb(running.popleft().metrics)
                running.extend(itertools.islice(readers, 1))
        finally:
            for reader in running:
                reader.stop()


class _Reader:
    def __init__(self, spec: PartitionSpec, task: Task) -> None:
        self._held: deque[Batch] = deque()
        self._held_bytes, self._has_ended = 0, False
        self._failure: BaseException | None = None
        self._changed = threading.Condition()
        threading.Thread(target=self._run, args=(spec, task), daemon=True).start()

    def _run(self, spec: PartitionSpec, parent: Task) -> None:
        try:
            with guarded(parent.staging_area, parent.label, parent.stage) as task:
                self.metrics = task.metrics
                for rows in spec.read(task):
                    if not self._hold(rows):
                        break
        except BaseException as failure:
            self._failure = failure
        self.stop()

    def _hold(self, rows: Batch) -> bool:
        with self._changed:
            self._held.append(rows)
            self._held_bytes += rows.nbytes
            self._changed.notify()
            self._changed.wait_for(
                lambda: self._has_ended or self._held_bytes < resources.sizes().read_ahead
            )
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
