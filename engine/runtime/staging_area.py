"""A job's staging folder: the one place where the driver and the workers meet outside Beam.

spill/      rows between stages, named after the stage that wrote them; broadcasts; rejected rows
done/       each finished task's result, which a repeat or a rerun takes instead of working
<run id>/   `running`, whose removal stops all tasks; each process's progress; errors; notes/
"""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import crc32c

from recordmill import resources
from recordmill.engine.runtime.metrics import Metrics
from recordmill.errors import RecordmillError, StorageError
from recordmill.io_connectors import storage
from recordmill.io_connectors.storage.retries import is_transient, no_retries
from recordmill.resources import Resources
from recordmill.version import VERSION

_Made = TypeVar("_Made")
_READ_TOGETHER = 256


class CancelledError(RecordmillError):
    """The job has failed or was stopped, so this task gave up."""


@dataclass(frozen=True)
class StagingArea:
    """A handle on the staging folder of one run, which is sent to every task.

    Through it a task names its files, saves its result, reports progress or a failure, and
    learns that the job was stopped. What a process keeps in memory for the run, such as loaded
    broadcasts, is found by this handle's value, so every copy of it shares that.
    """

    folder: str
    run_id: str
    version: str = VERSION
    """The driver's recordmill."""
    resources: Resources = field(default_factory=resources.current, compare=False)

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
        # An object store lists a folder whole, and a stage can write millions of files.
        if name[0].isdecimal() and not storage.is_local(self.folder):
            name = name.replace("-", "/")
        return f"{self.spills}/{name}"

    def new_note(self) -> str:
        """A path for what is too large to go through Beam."""
        return f"{self.folder}/{self.run_id}/notes/{uuid.uuid4().hex}"

    def remove_spills(self, stages: Sequence[int]) -> None:
        """Removes the files that tasks of these stages wrote."""
        if not storage.is_local(self.folder):
            for stage in stages:
                storage.remove_tree(f"{self.spills}/{stage}")
        else:
            for path in self.local_spills(stages):
                storage.remove(path)

    def local_spills(self, stages: Sequence[int]) -> list[str]:
        """The files that tasks of these stages wrote, if the staging area is on a local disk."""
        if not (stages and storage.is_local(self.folder)):
            return []
        prefixes = tuple(f"{stage}-" for stage in stages)
        with storage.reporting("list", self.spills), os.scandir(self.spills) as entries:
            return [entry.path for entry in entries if entry.name.startswith(prefixes)]

    def has_finished_tasks(self) -> bool:
        return bool(storage.children(f"{self.folder}/done"))

    def open(self) -> None:
        """Makes the folders, and stops the tasks that a killed run may have left on a cluster."""
        for name in storage.children(self.folder).keys() - {"spill", "done", self.run_id}:
            storage.remove_tree(f"{self.folder}/{name}")
        for name in ("spill", "done", f"{self.run_id}/notes"):
            storage.make_folder(f"{self.folder}/{name}")
        storage.write_bytes(self.marker, b"")

    def cancel(self) -> None:
        _process_of(self).cancelled = True
        _process_of(self).cache.clear()
        with contextlib.suppress(StorageError), no_retries():
            storage.remove(self.marker)

    def remove(self) -> None:
        self.cancel()
        # First, so that no result outlasts the files that it points to.
        storage.remove_tree(f"{self.folder}/done")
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
        with process.cache_lock:
            if name not in process.cache:
                process.cache[name] = make()
            made: _Made = process.cache[name]
            return made

    def progress(self) -> Counter[str]:
        total: Counter[str] = Counter()
        with no_retries():
            for _, content in self._read_all(self.run_id, "progress-"):
                total.update(json.loads(content))
        return total

    def record_failure(self, error: RecordmillError) -> None:
        """Keeps the error for the driver, which Beam would hand only a traceback as text.

        It stops the job, unless the runner's next try at the task may fare better.
        """
        process = _process_of(self)
        if process.cancelled:
            return
        process.failure, stops = error, not is_transient(error)
        name = f"error-{'lasting' if stops else 'passing'}-{time.time_ns()}"
        # If the error cannot be stored the others must run on, or their giving up would hide it.
        with contextlib.suppress(StorageError), contextlib.nullcontext() if stops else no_retries():
            storage.write_bytes(f"{self.folder}/{self.run_id}/{name}", pickle.dumps(error))
            if stops:
                storage.remove(self.marker)
        process.cancelled = stops

    def is_stopped(self) -> bool:
        with contextlib.suppress(StorageError), no_retries():
            return not storage.exists(self.marker)
        return False

    def failure(self) -> RecordmillError | None:
        if local := _process_of(self).failure:
            return local
        with contextlib.suppress(StorageError):
            for _, content in self._read_all(self.run_id, "error-"):
                return pickle.loads(content)
        return None

    def save_result(self, stage: str, index: int, result: Any, metrics: Metrics) -> None:
        record = pickle.dumps((metrics, pickle.dumps(result)))
        storage.write_bytes(f"{self.folder}/done/{stage}.{index}", _checksum(record) + record)

    def saved_result(self, stage: str, index: int) -> tuple[Any] | None:
        record = storage.read_if_present(f"{self.folder}/done/{stage}.{index}")
        # These are not flushed, so a loss of power can leave anything in one.
        if record is None or record[:4] != _checksum(record[4:]):
            return None
        return (pickle.loads(pickle.loads(record[4:])[1]),)

    def task_metrics(self) -> Iterator[tuple[str, Metrics]]:
        for name, record in self._read_all("done", ""):
            yield name.partition(".")[0], pickle.loads(record[4:])[0]

    def _read_all(self, subfolder: str, prefix: str) -> Iterator[tuple[str, bytes]]:
        folder = f"{self.folder}/{subfolder}"
        names = sorted(n for n in storage.children(folder) if n.startswith(prefix) and n[0] != ".")
        for start in range(0, len(names), _READ_TOGETHER):
            group = names[start : start + _READ_TOGETHER]
            paths = [f"{folder}/{name}" for name in group]
            yield from zip(
                group, storage.in_parallel(storage.read_bytes, paths, folder), strict=True
            )


def _checksum(record: bytes) -> bytes:
    return crc32c.crc32c(record).to_bytes(4)


class _ProcessState:
    """What one process keeps for one run: its progress, its failure and its cached values."""

    def __init__(self) -> None:
        self.cancelled = False
        self.failure: RecordmillError | None = None
        self.cache: dict[str, Any] = {}
        self.cache_lock = threading.Lock()
        self._name = f"progress-{uuid.uuid4().hex}"
        self._progress: Counter[str] = Counter()
        self.due = 0.0
        self._lock = threading.Lock()

    def beat(self, staging_area: StagingArea, progress: dict[str, int]) -> None:
        report = None
        with self._lock:
            self._progress.update(progress)
            if time.monotonic() >= self.due:
                self.due = time.monotonic() + staging_area.heartbeat_seconds
                report = json.dumps(self._progress).encode()
        # No task fails for want of a progress report.
        with contextlib.suppress(StorageError), no_retries():
            if report and not (self.cancelled or storage.exists(staging_area.marker)):
                self.cancelled = True
            elif report and not self.cancelled:
                storage.write_bytes(
                    f"{staging_area.folder}/{staging_area.run_id}/{self._name}", report
                )
        if self.cancelled:
            raise CancelledError(
                f"the job was stopped, or this worker cannot see the staging folder "
                f"{storage.display(staging_area.folder)}."
            )


_RUNS_REMEMBERED = 64
_IDLE_SECONDS = 10
_processes: dict[StagingArea, _ProcessState] = {}


def _process_of(staging_area: StagingArea) -> _ProcessState:
    if staging_area not in _processes:
        for old in list(_processes)[:-_RUNS_REMEMBERED]:
            _processes.pop(old, None)
        # A cluster's worker is never told that a run is over, and a vocabulary can be large.
        for other in list(_processes.values()):
            if time.monotonic() > other.due + _IDLE_SECONDS:
                other.cache.clear()
        _processes.setdefault(staging_area, _ProcessState())
    return _processes[staging_area]
