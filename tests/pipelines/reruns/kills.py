"""A kill within a commit, without a process: the disk is put back as it was at that moment."""

import contextlib
import shutil
from pathlib import Path
from unittest import mock

from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets import commit
from recordmill.io_connectors.tables.delta.sink import DeltaSink
from recordmill.io_connectors.tables.iceberg.sink import IcebergSink


@contextlib.contextmanager
def killed_at(step, folder):
    """Gives a list, which is not empty if the run got as far as that step of its commits."""
    folder, left, reached = Path(folder), [step], []
    frozen = folder.with_name("frozen")

    def tick():
        left[0] -= 1
        if left[0] == -1:
            reached.append(shutil.copytree(folder, frozen))

    class Watched:
        def __getattr__(self, name):
            if name in ("move", "remove", "write_bytes"):
                tick()
            return getattr(storage, name)

    def watched(transact):
        def call(*arguments):
            tick()
            transact(*arguments)
            tick()

        return call

    with (
        mock.patch.object(commit, "storage", Watched()),
        mock.patch.object(DeltaSink, "transact", watched(DeltaSink.transact)),
        mock.patch.object(IcebergSink, "transact", watched(IcebergSink.transact)),
    ):
        try:
            yield reached
        finally:
            if reached:
                shutil.rmtree(folder, ignore_errors=True)
                frozen.rename(folder)
