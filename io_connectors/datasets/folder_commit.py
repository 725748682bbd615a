"""A file sink's commit, step by step. It holds the folder's lock from the first to the last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from recordmill.contracts import Output
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets import commit as commits
from recordmill.io_connectors.datasets import output_lock
from recordmill.io_connectors.datasets.manifest import read_manifest
from recordmill.io_connectors.datasets.staged import StagedFile
from recordmill.io_connectors.datasets.succession import Succession
from recordmill.sink_protocols import Commit

if TYPE_CHECKING:
    from recordmill.io_connectors.datasets.file_sink import FileSink, FileTicket


class FolderCommit(Commit):
    can_undo = True

    def __init__(
        self,
        sink: FileSink,
        ticket: FileTicket,
        receipts: Sequence[Any],
        attachments: Sequence[tuple[str, StagedFile]],
    ) -> None:
        self._sink, self._ticket = sink, ticket
        self._receipts, self._attachments = receipts, attachments
        self._replacement: commits.Replacement | None = None

    def place(self) -> None:
        sink, run, folder = self._sink, self._ticket.run, self._sink.path
        self._hold_lock()
        commits.recover(folder)
        old = read_manifest(folder)
        succession = Succession(sink, run, old)
        succession.check()
        new, staged = sink._assemble(self._ticket, self._receipts, self._attachments, succession)
        self.notes = succession.notes
        repeated = old is not None and (
            old == new or (bool(run.recipe) and old.fingerprint == run.fingerprint)
        )
        # Asked to overwrite, we replace even equal files: they may be damaged.
        if repeated and (run.overwrite or run.force):
            repeated = not all(storage.in_parallel(storage.exists, [*staged.values()], folder))
        if old is not None and repeated and commits.is_whole(folder, old):
            new = old
        else:
            self._replacement = commits.Replacement(folder, new, staged, self._ticket.parts)
            self._replacement.place()
        self._output = sink._output(new.written_by(run.fingerprint) or new)

    def switch(self) -> Output:
        if self._replacement:
            self._hold_lock()
            self._replacement.switch()
        return self._output

    def undo(self) -> None:
        if self._replacement:
            self._hold_lock()
            self._replacement.undo()

    def finish(self) -> None:
        if self._replacement:
            self._replacement.finish()
        storage.remove_tree(f"{self._sink.path}/{commits.STAGING}")
        output_lock.release(self._sink.path, self._ticket.run.id)

    def _hold_lock(self) -> None:
        output_lock.acquire(self._sink.path, self._ticket.run.id)
