"""One task's work on several workers, with the results in the order that one worker gives.

`read_on_threads` computes a partition's inputs side by side, so that one shard keeps several
cores busy. `map_in_processes` sends the batches of an operator that holds the GIL to the worker
processes. Neither moves the end of a batch, so neither can change a row, an id or a count.
"""

from __future__ import annotations

import contextvars
import functools
import itertools
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from recordmill import machine, resources
from recordmill.engine.compute.batch import Batch, Stream
from recordmill.engine.runtime.metrics import REJECTED, Metrics
from recordmill.engine.runtime.process_pool import ProcessPool, WorkerDiedError
from recordmill.engine.runtime.staging_area import StagingArea
from recordmill.engine.runtime.task import WAITING, Task, TaskContext
from recordmill.randomness import Hashes

if TYPE_CHECKING:
    from recordmill.engine.runtime.partition_spec import Operation

_log = logging.getLogger(__name__)
# About what it takes to start the worker processes.
_START_SECONDS = 0.4
_SMALL_BYTES = 1 << 20
_QUEUED_PER_WORKER = 8


def read_on_threads(reads: Iterable[Callable[[Task], Stream]], task: Task) -> Stream:
    """The rows of each read in turn. Up to `task.threads` of the reads run at once."""
    readers = (_Reader(read, task) for read in reads)
    running = deque(itertools.islice(readers, task.threads))
    deadline = time.monotonic() + _START_SECONDS
    try:
        while running:
            # Each input may be a single batch, which by itself is no reason to start processes.
            if task.pool and len(running) > 1 and time.monotonic() > deadline:
                task.pool.start()
            yield from task.timed(WAITING, running[0].batches())
            running.popleft().finish(task)
            running.extend(itertools.islice(readers, 1))
    finally:
        for reader in running:
            reader.stop()


class _Reader:
    """A thread that computes one input into a queue of at most `Sizes.read_ahead` bytes."""

    def __init__(self, read: Callable[[Task], Stream], parent: Task) -> None:
        self._task = Task(parent.staging_area, parent.label, parent.stage)
        self._task.pool = parent.pool
        self._queue: deque[tuple[Batch, int]] = deque()
        self._queued_bytes, self._has_ended = 0, False
        self._failure: BaseException | None = None
        self._changed = threading.Condition()
        run = contextvars.copy_context().run
        self._thread = threading.Thread(target=run, args=(self._run, read), daemon=True)
        self._thread.start()

    def _run(self, read: Callable[[Task], Stream]) -> None:
        try:
            for batch in read(self._task):
                if not self._put(batch):
                    break
        except BaseException as failure:
            self._failure = failure
        self._task.memo.clear()
        self.stop()

    def _put(self, batch: Batch) -> bool:
        size, limit = batch.nbytes, resources.sizes().read_ahead
        with self._changed:
            self._queue.append((batch, size))
            self._queued_bytes += size
            self._changed.notify()
            self._changed.wait_for(lambda: self._has_ended or self._queued_bytes < limit)
            return not self._has_ended

    def stop(self) -> None:
        with self._changed:
            self._has_ended = True
            self._changed.notify()

    def batches(self) -> Stream:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._has_ended or self._queue)
                if not self._queue:
                    return
                batch, size = self._queue.popleft()
                self._queued_bytes -= size
                self._changed.notify()
            yield batch

    def finish(self, parent: Task) -> None:
        self._thread.join()
        if self._failure:
            # The message names the step that the task was in.
            parent.work_on(self._task.work_on(WAITING))
            raise self._failure
        parent.metrics.absorb(self._task.metrics)


def map_in_processes(operation: Operation, stream: Stream, context: TaskContext) -> Stream:
    """`operation(stream, context)`, for an operation that treats each batch by itself."""
    # Also where nothing is sent, so that a batch's buffers never depend on who computes it.
    parcels = map(Parcel.of, stream)
    if context.task.pool is None:
        return operation(map(Parcel.open, parcels), context)
    return _in_order(operation, _Lookahead(parcels, context.task), context, context.task.pool)


@dataclass(frozen=True)
class Parcel:
    """A batch in Arrow's IPC format. Pickling a slice would copy all that it is a slice of."""

    message: pa.Buffer
    ids: Hashes

    @classmethod
    def of(cls, batch: Batch) -> Parcel:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.data.schema) as writer:
            writer.write_batch(batch.data)
        return cls(sink.getvalue(), batch.ids)

    def open(self) -> Batch:
        return Batch(pa.ipc.open_stream(self.message).read_next_batch(), self.ids)


class _Lookahead:
    """Input that is read early. Its failure waits until the batches before it are through."""

    def __init__(self, parcels: Iterator[Parcel], task: Task) -> None:
        self._parcels, self._task = parcels, task
        self._failure: tuple[Exception, str] | None = None

    def __iter__(self) -> Iterator[Parcel]:
        label = self._task.working_on
        try:
            yield from self._parcels
        except Exception as failure:
            self._failure = failure, self._task.work_on(label)

    def raise_failure(self) -> None:
        if self._failure:
            self._task.work_on(self._failure[1])
            raise self._failure[0]


@dataclass(frozen=True)
class _Outcome:
    batches: list[Batch]
    metrics: Metrics
    reject_budget: int | None


def _in_order(
    operation: Operation, lookahead: _Lookahead, context: TaskContext, pool: ProcessPool
) -> Stream:
    task, source = context.task, iter(lookahead)
    deadline, first = time.monotonic() + _START_SECONDS, list(itertools.islice(source, 2))
    # Neither one batch nor a moment's work on small ones is a reason to start processes.
    while first and not pool.is_started:
        if first[1:] and (first[0].message.size > _SMALL_BYTES or time.monotonic() > deadline):
            break
        yield from operation(iter([first.pop(0).open()]), context)
        first += itertools.islice(source, 1)
    parcels = itertools.chain(first, source)
    subtask = functools.partial(_subtask, task.staging_area, context.label, task.stage, operation)
    shipment = pool.pack(subtask) if first else None
    pending: deque[tuple[Parcel, Callable[[], _Outcome]]] = deque()
    pool.clients.add(lookahead)
    try:
        while shipment:
            while _has_room(pending, pool) and (parcel := next(parcels, None)):
                pending.append((parcel, pool.submit(shipment, parcel)))
            if not pending or (outcome := _accepted(pending[0][1], context)) is None:
                break
            pending.popleft()
            task.metrics.absorb(outcome.metrics)
            task.staging_area.heartbeat()
            yield from outcome.batches
            machine.release_freed_memory()
    finally:
        pool.clients.discard(lookahead)
    # From a batch that failed on, the task works alone, and so fails just as it would have alone.
    rest = itertools.chain((parcel for parcel, _ in pending), parcels)
    if parcel := next(rest, None):
        yield from operation(map(Parcel.open, itertools.chain([parcel], rest)), context)
    lookahead.raise_failure()


def _has_room(pending: deque[tuple[Parcel, Callable[[], _Outcome]]], pool: ProcessPool) -> bool:
    """The queue is deep enough to keep the workers busy while the task writes a row group."""
    workers = -(-pool.size // len(pool.clients))
    held = sum(parcel.message.size for parcel, _ in pending)
    most_bytes = workers * resources.sizes().read_ahead // 4
    return len(pending) < workers * _QUEUED_PER_WORKER and held < max(most_bytes, 1)


def _accepted(wait: Callable[[], _Outcome], context: TaskContext) -> _Outcome | None:
    """None if the subtask failed, or if its bad rows take the task past its budget."""
    label = context.task.work_on(WAITING)
    try:
        outcome = wait()
    except WorkerDiedError:
        raise
    except Exception:
        _log.info("step '%s' failed in a worker process, and runs here", label, exc_info=True)
        return None
    finally:
        context.task.work_on(label)
    key = context.label, REJECTED
    rejected = context.task.metrics.counts[key] + outcome.metrics.counts[key]
    is_over = outcome.reject_budget is not None and rejected > outcome.reject_budget
    return None if is_over else outcome


def _subtask(
    staging_area: StagingArea, label: str, stage: str, operation: Operation, parcel: Parcel
) -> _Outcome:
    task = Task(staging_area, label, stage)
    with staging_area.resources.in_use():
        staging_area.heartbeat()
        batches = list(operation(iter([parcel.open()]), task.context()))
    task.work_on(label)
    machine.release_freed_memory()
    return _Outcome(batches, task.metrics, task.reject_budgets.get(label))
