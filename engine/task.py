"""One unit of work on a worker: its counts, its clock and its failures."""

from __future__ import annotations

import contextlib
import json
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from recordmill.contracts import Context
from recordmill.engine.ledger import REJECTED, Tally
from recordmill.engine.workspace import CancelledError, Workspace
from recordmill.errors import DataError, RecordmillError
from recordmill.io_connectors import storage
from recordmill.version import VERSION

_Item = TypeVar("_Item")
_KEPT_BYTES = 4096


class Task:
    def __init__(self, workspace: Workspace, label: str) -> None:
        self.workspace = workspace
        self.label = label
        self.tally = Tally()
        self.memo: dict[str, Any] = {}
        """What one origin or step keeps for the next in the same task."""
        self.stops_early = False
        """Whether a later step may leave rows unread, so that none should read ahead."""
        self.wanted_bytes = 0
        """How large a later step makes its batches. A source may spare it the copy."""
        self._working_on = label
        self._since = time.perf_counter()

    def scope(self, label: str | None = None) -> Scope:
        return Scope(self, label or self.label)

    def work_on(self, label: str) -> str:
        """Charges the time from now to `label`, and returns whose it was until now."""
        now, previous = time.perf_counter(), self._working_on
        self.tally.seconds[previous] += now - self._since
        self._working_on, self._since = label, now
        return previous

    def timed(self, label: str, items: Iterable[_Item]) -> Iterator[_Item]:
        """Charges `label` with the time that it takes to produce the items."""
        consumer = self.work_on(label)
        for item in items:
            self.work_on(consumer)
            yield item
            consumer = self.work_on(label)
        self.work_on(consumer)


class Scope(Context):
    """One step's view of the task that runs it."""

    def __init__(self, task: Task, label: str) -> None:
        self.task = task
        self.label = label

    @property
    def wanted_bytes(self) -> int:
        return self.task.wanted_bytes

    def count(self, kind: str, rows: int) -> None:
        self.task.tally.counts[self.label, kind] += rows

    def warn(self, message: str, count: int = 1) -> None:
        self.task.tally.warnings[self.label, message] += count

    def advance(self, size: int) -> None:
        self.task.workspace.pulse(bytes_read=size)


class RejectingScope(Scope, contextlib.ExitStack):
    """A scope that keeps up to `budget` bad rows in a file. `part` orders it among the others."""

    def __init__(self, task: Task, label: str, budget: int, part: int) -> None:
        Scope.__init__(self, task, label)
        contextlib.ExitStack.__init__(self)
        self._budget = budget
        self._part = part
        self._writer: storage.Writer | None = None

    def reject(self, error: DataError, content: bytes = b"") -> None:
        self.count(REJECTED, 1)
        if self.task.tally.counts[self.label, REJECTED] > self._budget:
            if self._budget:
                error.reason += f" More than max_bad_rows ({self._budget:,}) rows are bad."
            raise error
        if self._writer is None:
            path = self.task.workspace.new_spill()
            self.task.tally.rejects[self.label, self._part] = path
            self._writer = self.enter_context(storage.create(path))
        facts = {key: getattr(error, key) for key in ("file", "line", "record", "offset", "column")}
        kept = bytes(content[:_KEPT_BYTES]).decode(errors="backslashreplace")
        facts |= {"reason": error.reason, "content": kept or None}
        known = {key: value for key, value in facts.items() if value is not None}
        self._writer.write(json.dumps(known).encode() + b"\n")


@contextlib.contextmanager
def guarded(workspace: Workspace, label: str) -> Iterator[Task]:
    """A new task. Its failure is passed to the driver, and stops the job's other tasks."""
    task = Task(workspace, label)
    try:
        workspace.pulse()
        if workspace.version != VERSION:
            raise RecordmillError(
                f"a worker has recordmill {VERSION}, and the driver {workspace.version}."
            )
        yield task
    except CancelledError:
        raise
    except Exception as failure:
        error = failure
        if not isinstance(error, RecordmillError):
            step = task.work_on(label)
            error = RecordmillError(f"step '{step}' failed: {type(failure).__name__}: {failure}")
        error.add_note("On the worker:\n" + "".join(traceback.format_exception(failure)))
        workspace.record_failure(error)
        raise


def run_task(
    item: Any,
    *,
    workspace: Workspace,
    stage: str,
    label: str,
    work: Callable[[Any, Task], Any],
    reusable: Callable[[Any], bool] | None,
) -> tuple[int, Any]:
    """Runs `work` on an item with an `index`, unless an earlier attempt has."""
    with guarded(workspace, label) as task:
        saved = workspace.saved_result(stage, item.index)
        if saved and (reusable is None or reusable(saved[0])):
            return item.index, saved[0]
        result = work(item, task)
        task.work_on(label)
        workspace.save_result(stage, item.index, result, task.tally)
        workspace.report_progress()
        return item.index, result
