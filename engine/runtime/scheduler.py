"""Running the tasks of a job on this machine, from one shared queue."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import logging
import queue
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from recordmill import resources
from recordmill.engine.runtime.placement import Layout, Placement, Processes, TaskTraits
from recordmill.engine.runtime.process_pool import ProcessPool, WorkerDiedError
from recordmill.engine.runtime.shipping import copy_of
from recordmill.engine.runtime.stages import Deferred, Stages
from recordmill.engine.runtime.staging_area import CancelledError
from recordmill.engine.runtime.task import guarded, is_final, run_task
from recordmill.io_connectors import storage

_log = logging.getLogger(__name__)
# With this much input, a GIL-bound operator will get several batches.
_EAGER_START_BYTES = 4 << 20
# A task that was stopped may be stuck in a user's function.
_JOIN_SECONDS = 2.0
_started_early = contextvars.ContextVar[ProcessPool | None]("started_early", default=None)


@contextlib.contextmanager
def head_start(input_bytes: int, holds_gil: bool) -> Iterator[None]:
    """Starts the processes that a local job in this block will want, while Beam is imported."""
    layout = Layout.choose(resources.current(), input_bytes, holds_gil, None)
    pool = ProcessPool(layout.slots)
    token = _started_early.set(pool)
    try:
        if _starts_at_once(layout, input_bytes):
            pool.start()
        yield
    finally:
        _started_early.reset(token)
        pool.close(kill=True)


def _starts_at_once(layout: Layout, input_bytes: int) -> bool:
    if layout.processes is Processes.GIL_BOUND:
        return input_bytes >= _EAGER_START_BYTES
    return layout.processes is Processes.ALL


class Scheduler:
    """The workers of a local run, and the results of the stages that they have finished.

    Beam calls `run_wave` with stages whose inputs are ready. Their tasks go into one queue, from
    which each of `Layout.slots` threads takes the next as soon as it is free. A thread runs the
    task itself, or hands it to a worker process and waits: `placement.py` says which.

    Unless the user has `forced` processes, a task that fails in one is run again in the driver.
    It may need what only the driver has, such as a password or a file system that was registered.
    """

    def __init__(self, stages: Stages, forced: Processes | None = None) -> None:
        self.results: dict[int, Sequence[Any]] = {}
        self._stages = stages
        self._forced = forced
        self._queue: _TaskQueue | None = None
        self._pool: ProcessPool | None = None
        self._driver_only: set[int] = set()
        self._closing: threading.Thread | None = None

    def start(self, input_bytes: int) -> None:
        """Chooses the layout. Call it once all stages are known."""
        staging_area, holds_gil = self._stages.staging_area, self._stages.holds_gil
        self.layout = Layout.choose(
            staging_area.resources, input_bytes, holds_gil, self._forced, len(self._stages.all)
        )
        self._queue = _TaskQueue(self.layout.slots)
        if self.layout.processes is not Processes.NONE:
            early = _started_early.get()
            fits = early and early.size == self.layout.slots and early.is_unused
            self._pool = early if early and fits else ProcessPool(self.layout.slots)
            self._pool.serve(staging_area)
            if _starts_at_once(self.layout, input_bytes):
                self._pool.start()

    def compute(self, items: Deferred, label: str) -> list[Any]:
        """Runs the barriers that lead to `items`."""
        with guarded(self._stages.staging_area, label):
            return items.compute(self.results)

    def run_wave(
        self, numbers: Sequence[int], spent: Mapping[int, Sequence[int]], skipped: Collection[int]
    ) -> None:
        """Runs stages that do not depend on each other, and raises the first failure.

        `skipped` stages are spills whose one reader computes the rows itself.
        """
        assert self._queue
        self.remove_spills([stage for number in numbers for stage in spent.get(number, ())])
        planned = {}
        for number in numbers:
            stage = self._stages.all[number]
            items = self.compute(stage.items, stage.label)
            with self._stages.staging_area.resources.in_use():
                traits = [TaskTraits.of(item) for item in items]
            if number in skipped and not any(task.holds_gil for task in traits):
                assert stage.bypass
                self.results[number] = [stage.bypass(item) for item in items]
            else:
                planned[number] = items, traits
        futures: dict[int, list[Future[Any]]] = {}
        # A stage of few tasks goes first, so that the others fill the workers beside it.
        for number in sorted(planned, key=lambda number: len(planned[number][0])):
            items, traits = planned[number]
            if self._pool and sum(task.holds_gil for task in traits) > 1:
                self._pool.start()
            futures[number] = [
                self._queue.put(functools.partial(self._run, number, index, item, at), at.threads)
                for index, (item, at) in enumerate(
                    zip(items, self.layout.place(traits), strict=True)
                )
            ]
        self._queue.join()
        for number, tasks in futures.items():
            self.results[number] = [future.result() for future in tasks]

    def _run(self, number: int, index: int, item: Any, placement: Placement) -> Any:
        stage, staging_area = self._stages.all[number], self._stages.staging_area
        assert stage.work
        task = functools.partial(
            run_task,
            staging_area,
            str(number),
            stage.label,
            stage.work,
            stage.reusable,
            index,
            item,
            threads=placement.threads,
        )
        if self._pool and placement.in_process and number not in self._driver_only:
            has_fallback = not self._forced
            if shipment := self._pool.pack(functools.partial(_in_worker, task, has_fallback)):
                try:
                    return self._pool.submit(shipment)()
                except Exception as failure:
                    if self._forced or isinstance(failure, WorkerDiedError) or is_final(failure):
                        raise
                    _log.info("'%s' failed in a worker process", stage.label, exc_info=True)
            self._driver_only.add(number)
        return copy_of(task)(pool=self._pool if placement.sends_batches else None)

    def remove_spills(self, stages: Sequence[int]) -> None:
        """On all workers, because the kernel takes seconds to free gigabytes of cached pages."""
        assert self._queue
        staging_area = self._stages.staging_area
        if storage.is_local(staging_area.folder):
            for path in staging_area.local_spills(stages):
                self._queue.put(functools.partial(storage.remove, path), 1)
            self._queue.join()
        else:
            staging_area.remove_spills(stages)

    def release(self) -> None:
        """Lets the workers end while the driver commits."""
        if self._pool:
            self._closing = threading.Thread(target=self._pool.close, args=(False,), daemon=True)
            self._closing.start()

    def close(self) -> None:
        """No process is left once this returns."""
        if self._closing:
            self._closing.join()
        elif self._pool:
            self._pool.close(kill=True)
        if self._queue:
            self._queue.close()
        self.results.clear()


def _in_worker(task: Callable[..., Any], has_fallback: bool, _: None) -> Any:
    return task(has_fallback=has_fallback)


class _TaskQueue:
    """First in, first out, on daemon threads. A call waits until enough slots are free.

    After a failure, the calls that have not begun are dropped.
    """

    def __init__(self, slots: int) -> None:
        self._calls: queue.Queue[tuple[Callable[[], Any], int, Future[Any]] | None] = queue.Queue()
        self._free_slots = threading.Semaphore(slots)
        self._taking = threading.Lock()
        self._failure: BaseException | None = None
        self._slots = slots
        self._threads: list[threading.Thread] = []

    def put(self, call: Callable[[], Any], slots: int) -> Future[Any]:
        future: Future[Any] = Future()
        self._calls.put((call, slots, future))
        if len(self._threads) < min(self._slots, self._calls.unfinished_tasks):
            thread = threading.Thread(target=self._work, name="worker", daemon=True)
            thread.start()
            self._threads.append(thread)
        return future

    def join(self) -> None:
        self._calls.join()
        if self._failure:
            raise self._failure

    def close(self) -> None:
        self._failure = CancelledError("the job was stopped.")
        for _ in self._threads:
            self._calls.put(None)
        # One that is still freeing its DuckDB connection as Python exits would abort the process.
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def _work(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        with self._taking:
            if (entry := self._calls.get()) is None:
                self._calls.task_done()
                return False
            call, slots, future = entry
            for _ in range(slots):
                self._free_slots.acquire()
        try:
            if not self._failure:
                future.set_result(call())
        except BaseException as failure:
            self._failure = self._failure or failure
        self._free_slots.release(slots)
        self._calls.task_done()
        return True
