"""The copies of one model in a run. All tasks of a process share them, through one queue."""

from __future__ import annotations

import contextvars
import queue
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from recordmill import machine, resources
from recordmill.engine.runtime.replica import Replica
from recordmill.engine.runtime.shipping import Shipper
from recordmill.engine.runtime.staging_area import StagingArea

_Result = TypeVar("_Result")
_THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS")


class Replicas:
    def __init__(
        self,
        staging_area: StagingArea,
        build: Callable[[str | None], Any],
        concurrency: int | None,
        devices: Sequence[str],
    ) -> None:
        self.count = concurrency or len(devices) or resources.current().slots(in_processes=True)
        # One thread each, unless the user has chosen: a sum's last digit may follow the threads.
        threads = max(1, machine.cores() // self.count) if concurrency or devices else 1
        environment = dict.fromkeys(_THREAD_LIMITS, str(threads))
        shipment = Shipper(staging_area).pack(build)
        # The last used goes first, so that a process starts only when the others are busy.
        self._idle: queue.LifoQueue[Replica] = queue.LifoQueue()
        for number in reversed(range(self.count)):
            device = devices[number % len(devices)] if devices else None
            self._idle.put(Replica(shipment, device, environment))
        self._threads = ThreadPoolExecutor(self.count, "replica")

    def submit(self, work: Callable[[Replica], _Result]) -> Future[_Result]:
        """`work` has a replica to itself."""
        return self._threads.submit(contextvars.copy_context().run, _with_one, self._idle, work)


def _with_one(idle: queue.LifoQueue[Replica], work: Callable[[Replica], _Result]) -> _Result:
    replica = idle.get()
    try:
        return work(replica)
    finally:
        idle.put(replica)
