"""One run's change to an index, which is committed with the job's outputs."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from recordmill.engine.commit.pending_write import PendingWrite
from recordmill.engine.compute.hashing import digest
from recordmill.engine.runtime.metrics import Metrics
from recordmill.engine.runtime.staging_area import StagingArea
from recordmill.errors import OutputConflictError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets import output_lock
from recordmill.io_connectors.datasets.checksums import checksum_of
from recordmill.sink_protocols import KeepsManifest, folder_of
from recordmill.transforms.duplicates.index_state import (
    IndexedRun,
    IndexFile,
    IndexState,
    Pending,
    read_state,
    write_state,
)

# The second is what a killed write leaves.
_OUR_FILE = re.compile(r"(hashes|ids)-[0-9a-f]{16}-[0-9a-f]{8}\.parquet|\.[0-9a-f]{32}\.tmp")


@dataclass(frozen=True)
class IndexUpdate:
    """A `StoreUpdate`. Only the `earlier` runs are consulted, so a rerun gives the same rows."""

    step: str
    folder: str
    found: IndexState | None
    """As it was when the job was planned."""
    state: IndexState
    earlier: Sequence[IndexedRun]
    replaced: Sequence[IndexedRun]
    new: IndexedRun
    later: Sequence[IndexedRun]
    is_trial: bool
    staged: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @property
    def version(self) -> str:
        return digest(self.new.name, [run.fingerprint for run in self.earlier])

    def tables(self, kind: str) -> list[str]:
        return [f"{self.folder}/{run.files[kind].path}" for run in self.earlier]

    def is_made(self) -> bool:
        if self.is_trial:
            return True
        if self.state.pending or [run.fingerprint for run in self.replaced] != [
            self.new.fingerprint
        ]:
            return False
        sizes = {name: facts["size"] for name, facts in storage.children(self.folder).items()}
        return all(sizes.get(file.path) == file.bytes for file in self.replaced[0].files.values())

    @contextlib.contextmanager
    def committing(
        self, staging_area: StagingArea, writes: Sequence[PendingWrite], metrics: Metrics
    ) -> Iterator[None]:
        if self.is_trial:
            metrics.warnings[self.step, "a trial adds nothing to the index."] = 1
            yield
            return
        output_lock.acquire(self.folder, staging_area.run_id)
        try:
            if read_state(self.folder) != self.found:
                raise OutputConflictError(
                    f"another run has added to the index {storage.display(self.folder)} since "
                    "this one began. Run this one again."
                )
            files = {
                kind: self._place(kind, staging_area.file(f)) for kind, f in self.staged.items()
            }
            runs = [*self.earlier, dataclasses.replace(self.new, files=files), *self.later]
            datasets = {
                folder: write.ticket.run.fingerprint
                for write in writes
                if isinstance(write.sink, KeepsManifest) and (folder := folder_of(write.sink))
            }
            has_tables = len(datasets) < len(writes)
            pending = Pending(
                name=self.new.name, runs=runs, datasets=datasets, has_tables=has_tables
            )
            write_state(self.folder, dataclasses.replace(self.state, pending=pending))
            yield
            write_state(self.folder, IndexState(hashing=self.state.hashing, runs=runs))
            listed = {file.path for run in runs for file in run.files.values()}
            for name in filter(_OUR_FILE.fullmatch, storage.children(self.folder).keys() - listed):
                storage.remove(f"{self.folder}/{name}")
        finally:
            output_lock.release(self.folder, staging_area.run_id)
        if self.later and self.replaced[0].fingerprint != self.new.fingerprint:
            outputs = dict.fromkeys(output for run in self.later for output in run.outputs)
            message = (
                f"{self.new.name} of the index has changed, and later runs were compared with it. "
                f"Make these again, in this order: {', '.join(outputs)}."
            )
            metrics.warnings[self.step, message] = 1

    def _place(self, kind: str, staged: str) -> IndexFile:
        size, checksum = checksum_of(staged)
        name = f"{kind}-{self.new.fingerprint[:16]}-{checksum}.parquet"
        storage.copy(staged, f"{self.folder}/{name}", durable=True)
        return IndexFile(name, size)
