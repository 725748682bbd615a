"""A job's staging folder: the one place where the driver and the workers meet outside Beam.

spill/      rows between stages, named after the stage that wrote them; broadcasts; rejected rows
done/       each finished task's result, which a repeat or a rerun takes instead of working
<run id>/   `running`, whose removal stops all tasks; each process's progress; errors
"""

from __future__ import annotations

import contextlib
import json
import pickle
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from recordmill.engine.tasks.ledger import Tally
from recordmill.errors import RecordmillError, StorageError
from recordmill.io_connectors import storage
from recordmill.version import VERSION

_Made = TypeVar("_Made")


class CancelledError(RecordmillError):
    """The job has failed or was stopped, so this task gave up."""


@dataclass(frozen=True)
class Workspace:
    folder: str
    run_id: str
    version: str = VERSION
    """The driver's recordmill."""

    @property
    def spills(self) -> str:
        return f"{self.folder}/spill"

    @property
    def marker(self) -> str:
        return f"{self.folder}/{self.run_id}/running"

    @property
    def heartbeat_seconds(self) -> float:
        return 0.25 if storage.is_local(self.folder) else 3.0

    def file(self, name: str) -> str:
        return f"{self.spills}/{name}"

    def remove_spills(self, stages: Iterable[str]) -> None:
        """Removes the files that tasks of these stages wrote."""
        if prefixes := tuple(f"{stage}-" for stage in stages):
            names = (name for name in storage.children(self.spills) if name.startswith(prefixes))
            storage.in_parallel(storage.remove, [self.file(name) for name in names], self.spills)

    def open(self) -> None:
        """Makes the folders, and stops the tasks that a killed run may have left on a cluster."""
        for name in storage.children(self.folder).keys() - {"spill", "done", self.run_id}:
            storage.remove_tree(f"{self.folder}/{name}")
        for name in ("spill", "done", self.run_id):
            storage.make_folder(f"{self.folder}/{name}")
        storage.write_bytes(self.marker, b"")

    def cancel(self) -> None:
        _process_of(self).cancelled = True
        _process_of(self).made.clear()
        with contextlib.suppress(StorageError):
            storage.remove(self.marker)

    def remove(self) -> None:
        self.cancel()
        storage.remove_tree(self.folder)

    def heartbeat(self, **progress: int) -> None:
        """Adds to this process's progress, and raises if the job has been stopped."""
        _process_of(self).beat(self, progress)

    def report_progress(self) -> None:
        """Writes this process's progress now, since it may have no more to do for a while."""
        # Google Cloud Storage takes about one write a second to a name.
        if storage.is_local(self.folder):
            _process_of(self).due = time.monotonic()
        self.heartbeat()

    def once(self, name: str, make: Callable[[], _Made]) -> _Made:
        """What `make` gives, made once in each process and shared by its threads."""
        process = _process_of(self)
        with process.making:
            if name not in process.made:
                process.made[name] = make()
            made: _Made = process.made[name]
            return made

    def progress(self) -> Counter[str]:
        total: Counter[str] = Counter()
        for content in self._read_all(self.run_id, "progress-").values():
            total.update(json.loads(content))
        return total

    def record_failure(self, error: RecordmillError) -> None:
        """Keeps the error for the driver, which Beam would hand only a traceback as text."""
        process = _process_of(self)
        if process.cancelled:
            return
        process.failure = error
        # If the error cannot be stored the others must run on, or their giving up would hide it.
        with contextlib.suppress(StorageError):
            path = f"{self.folder}/{self.run_id}/error-{time.time_ns()}"
            storage.write_bytes(path, pickle.dumps(error))
            storage.remove(self.marker)
        process.cancelled = True

    def failure(self) -> RecordmillError | None:
        if local := _process_of(self).failure:
            return local
        with contextlib.suppress(StorageError):
            for content in self._read_all(self.run_id, "error-").values():
                return pickle.loads(content)
        return None

    def save_result(self, stage: str, index: int, result: Any, tally: Tally) -> None:
        record = pickle.dumps((tally, pickle.dumps(result)))
        storage.write_bytes(f"{self.folder}/done/{stage}.{index}", record)

    def saved_result(self, stage: str, index: int) -> tuple[Any] | None:
        record = storage.read_if_present(f"{self.folder}/done/{stage}.{index}")
        return None if record is None else (pickle.loads(pickle.loads(record)[1]),)

    def tallies(self) -> Iterator[tuple[str, Tally]]:
        for name, record in self._read_all("done", "").items():
            yield name.partition(".")[0], pickle.loads(record)[0]

    def _read_all(self, subfolder: str, prefix: str) -> dict[str, bytes]:
        folder = f"{self.folder}/{subfolder}"
        names = sorted(n for n in storage.children(folder) if n.startswith(prefix) and n[0] != ".")
        paths = [f"{folder}/{name}" for name in names]
        return dict(zip(names, storage.in_parallel(storage.read_bytes, paths, folder), strict=True))


class _Process:
    """One process's part in one run."""

    def __init__(self) -> None:
        self.cancelled = False
        self.failure: RecordmillError | None = None
        self.made: dict[str, Any] = {}
        self.making = threading.Lock()
        self._name = f"progress-{uuid.uuid4().hex}"
        self._progress: Counter[str] = Counter()
        self.due = 0.0
        self._lock = threading.Lock()

    def beat(self, workspace: Workspace, progress: dict[str, int]) -> None:
        report = None
        with self._lock:
            self._progress.update(progress)
            if time.monotonic() >= self.due:
                self.due = time.monotonic() + workspace.heartbeat_seconds
                report = json.dumps(self._progress).encode()
        # No task fails for want of a progress report.
        with contextlib.suppress(StorageError):
            if report and not (self.cancelled or storage.exists(workspace.marker)):
                self.cancelled = True
            elif report and not self.cancelled:
                storage.write_bytes(f"{workspace.folder}/{workspace.run_id}/{self._name}", report)
        if self.cancelled:
            raise CancelledError(
                f"the job was stopped, or this worker cannot see the staging folder "
                f"{storage.display(workspace.folder)}."
            )


_RUNS_REMEMBERED = 64
_IDLE_SECONDS = 10
_processes: dict[Workspace, _Process] = {}


def _process_of(workspace: Workspace) -> _Process:
    if workspace not in _processes:
        for old in list(_processes)[:-_RUNS_REMEMBERED]:
            _processes.pop(old, None)
        # A cluster's worker is never told that a run is over, and a vocabulary can be large.
        for other in list(_processes.values()):
            if time.monotonic() > other.due + _IDLE_SECONDS:
                other.made.clear()
        _processes.setdefault(workspace, _Process())
    return _processes[workspace]
