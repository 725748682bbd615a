"""One unit of work on a worker: its counts, its clock and its failures."""

from __future__ import annotations

import contextlib
import json
import re
import time
import traceback
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from recordmill.contracts import Context
from recordmill.engine.compute.batch import Batch
from recordmill.engine.runtime.metrics import REJECTED, Metrics
from recordmill.engine.runtime.staging_area import CancelledError, StagingArea
from recordmill.errors import DataError, RecordmillError, StorageError
from recordmill.io_connectors import storage
from recordmill.io_connectors.storage.retries import is_transient, retrying
from recordmill.version import VERSION

if TYPE_CHECKING:
    from recordmill.engine.runtime.process_pool import ProcessPool

WAITING = ""
"""The label for time that a task spends waiting for its subtasks, which is no step's."""
_Item = TypeVar("_Item")
_KEPT_BYTES = 4096
_TASKS_PER_FOLDER = 512
# A reason that quotes a value begins with it.
_QUOTED_VALUE = re.compile(r"""^b?('([^'\\]|\\.)*'|"([^"\\]|\\.)*")""")


class Task:
    """One attempt at one item of a stage, on whichever worker.

    It collects the metrics that are saved with its result, names its spill files, and knows
    which step it is in, for timing and for error messages. Steps see it through a `TaskContext`.
    """

    def __init__(self, staging_area: StagingArea, label: str, stage: str = "") -> None:
        self.staging_area = staging_area
        self.label = label
        self.stage = stage
        self.number = 0
        """Its index among the tasks of its stage."""
        self.threads = 1
        """How many threads may compute the inputs of its partition."""
        self.pool: ProcessPool | None = None
        """Where it may send the batches of an operator that holds the GIL."""
        self.reject_budgets: dict[str, int] = {}
        self.start_again()

    def start_again(self) -> None:
        self.metrics = Metrics()
        self.memo: dict[str, Any] = {}
        """A cache that lasts for the task, such as the last cell that was sorted."""
        self.working_on = self.label
        self._since = time.perf_counter()

    def new_spill(self) -> str:
        """A name for a file that is removed with the others of this stage."""
        return f"{self.stage}-{self.number // _TASKS_PER_FOLDER}-{uuid.uuid4().hex[:24]}"

    def context(self, label: str | None = None) -> TaskContext:
        return TaskContext(self, label or self.label)

    def work_on(self, label: str) -> str:
        """Charges the time from now on to the step `label`. Returns the previous step."""
        now, previous = time.perf_counter(), self.working_on
        self.metrics.seconds[previous] += now - self._since
        self.working_on, self._since = label, now
        return previous

    def timed(self, label: str, items: Iterable[_Item]) -> Iterator[_Item]:
        """Charges `label` with the time that it takes to produce the items."""
        consumer = self.work_on(label)
        for item in items:
            self.work_on(consumer)
            yield item
            consumer = self.work_on(label)
        self.work_on(consumer)


class TaskContext(Context):
    """What a step, a source or a sink is given while a task runs it.

    Counts, warnings and facts are filed under the step's `label`. They reach the driver with
    the task's result, and count once however often the task runs.
    """

    wanted_bytes = 0
    """For a source: the batch size that a later step wants. Matching it saves a copy."""

    def __init__(self, task: Task, label: str, reads_ahead: bool = True) -> None:
        self.task = task
        self.label = label
        self.reads_ahead = reads_ahead
        """False if a later step may leave rows unread, so that none should be pulled early."""

    def count(self, kind: str, rows: int) -> None:
        self.task.metrics.counts[self.label, kind] += rows

    def warn(self, message: str, count: int = 1) -> None:
        self.task.metrics.warnings[self.label, message] += count

    def note(self, key: str, fact: Any) -> None:
        """Leaves a fact for the step's check. Only one task may note each key."""
        self.task.metrics.facts[self.label, key] = fact

    def advance(self, size: int) -> None:
        self.task.staging_area.heartbeat(bytes_read=size)


RowFunction = Callable[[Batch, TaskContext], Batch]


class RejectingContext(TaskContext, contextlib.ExitStack):
    """A context that keeps up to `budget` bad rows in a file. Files are joined by `part`."""

    def __init__(
        self, task: Task, label: str, budget: int, part: int, keeps_content: bool = False
    ) -> None:
        TaskContext.__init__(self, task, label)
        contextlib.ExitStack.__init__(self)
        self._budget = task.reject_budgets[label] = budget
        self._part = part
        self._keeps_content = keeps_content
        self._writer: storage.Writer | None = None

    def reject(self, error: DataError, content: bytes = b"") -> None:
        self.count(REJECTED, 1)
        if self.task.metrics.counts[self.label, REJECTED] > self._budget:
            if self._budget:
                error.reason += f" More than max_bad_rows ({self._budget:,}) rows are bad."
            raise error
        if self._writer is None:
            path = self.task.staging_area.file(f"rejects-{uuid.uuid4().hex}")
            self.task.metrics.rejects[self.label, self._part] = path
            self._writer = self.enter_context(storage.create(path))
        facts = {key: getattr(error, key) for key in ("file", "line", "record", "offset", "column")}
        if self._keeps_content:
            kept = bytes(content[:_KEPT_BYTES]).decode(errors="backslashreplace")
            facts |= {"reason": error.reason, "content": kept or None}
        else:
            # The row may hold what the job drops or hashes, and this file is published.
            facts["reason"] = _QUOTED_VALUE.sub("the value", error.reason)
        known = {key: value for key, value in facts.items() if value is not None}
        self._writer.write(json.dumps(known).encode() + b"\n")


def is_final(failure: BaseException) -> bool:
    """Whether a task would fail in the same way in another process."""
    return isinstance(failure, DataError) or bool(getattr(failure, "is_resumable", False))


@contextlib.contextmanager
def guarded(
    staging_area: StagingArea, label: str, stage: str = "", has_fallback: bool = False
) -> Iterator[Task]:
    """A new task. Its failure is recorded for the driver, and stops the job.

    If it `has_fallback`, the driver will run it again itself, unless the failure `is_final`.
    """
    task = Task(staging_area, label, stage)
    try:
        staging_area.heartbeat()
        if staging_area.version != VERSION:
            raise RecordmillError(
                f"a worker has recordmill {VERSION}, and the driver {staging_area.version}."
            )
        with staging_area.resources.in_use():
            yield task
    except CancelledError:
        raise
    except Exception as failure:
        if has_fallback and not is_final(failure):
            raise
        error = failure
        if not isinstance(error, RecordmillError):
            step = task.work_on(label)
            error = RecordmillError(f"step '{step}' failed: {type(failure).__name__}: {failure}")
        error.add_note("On the worker:\n" + "".join(traceback.format_exception(failure)))
        staging_area.record_failure(error)
        raise
    finally:
        task.memo.clear()


def run_task(
    staging_area: StagingArea,
    stage: str,
    label: str,
    work: Callable[[Any, Task], Any],
    reusable: Callable[[Any], bool] | None,
    index: int,
    item: Any,
    *,
    threads: int = 1,
    pool: ProcessPool | None = None,
    has_fallback: bool = False,
) -> Any:
    """Runs `work` on an item and saves the result, or returns what an earlier attempt saved."""

    def attempt() -> Any:
        task.start_again()
        saved = staging_area.saved_result(stage, index)
        if saved and (reusable is None or reusable(saved[0])):
            return saved[0]
        try:
            result = work(item, task)
        except StorageError:
            # Once a twin of this task has finished, the spills that both read may be removed.
            if reusable is None and (saved := staging_area.saved_result(stage, index)):
                return saved[0]
            raise
        task.work_on(label)
        staging_area.save_result(stage, index, result, task.metrics)
        staging_area.report_progress()
        return result

    with guarded(staging_area, label, stage, has_fallback) as task:
        task.number, task.threads, task.pool = index, threads, pool
        return retrying(attempt, is_transient)
