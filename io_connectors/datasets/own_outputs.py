"""What a job itself writes, so that listing its input can leave that out."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from recordmill.contracts import Sink
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.hive import is_partition_folder
from recordmill.sink_protocols import KeepsManifest, folder_of

SHARD_NAME = re.compile(r"part-\d{5,}-of-\d{5,}-[0-9a-f]{8}\b")


@dataclass(frozen=True)
class OwnOutputs:
    datasets: frozenset[str] = frozenset()
    """Folders in which the shards are the job's. Other files there may still be its input."""
    others: frozenset[str] = frozenset()
    """Tables and single files."""

    @classmethod
    def of(cls, paths: Sequence[str], sinks: Sequence[Sink]) -> OwnOutputs:
        folders = [
            (_real(folder), isinstance(sink, KeepsManifest))
            for sink in sinks
            if (folder := folder_of(sink))
        ]
        return cls(
            frozenset(folder for folder, is_dataset in folders if is_dataset),
            frozenset(
                [*map(_real, paths), *(folder for folder, is_dataset in folders if not is_dataset)]
            ),
        )

    def is_dataset(self, folder: str) -> bool:
        return bool(self.datasets) and _real(folder) in self.datasets

    def holds(self, path: str, below: str) -> bool:
        """Whether the job writes `path`. A table that holds the folder `below` does not count."""
        if self.holds_shard(path):
            return True
        real = _real(path) if self.others else path
        return any(
            _is_within(real, output) and not _is_within(storage.parent_of(_real(below)), output)
            for output in self.others
        )

    def holds_shard(self, path: str) -> bool:
        if not (self.datasets and SHARD_NAME.match(storage.name_of(path))):
            return False
        folder = storage.parent_of(_real(path))
        return folder in self.datasets or self.is_partition(folder)

    def is_partition(self, folder: str) -> bool:
        while is_partition_folder(storage.name_of(folder)):
            folder = storage.parent_of(folder)
            if self.is_dataset(folder):
                return True
        return False


NO_OUTPUTS = OwnOutputs()


def _is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(f"{folder}/")


def _real(path: str) -> str:
    return os.path.realpath(path) if storage.is_local(path) else storage.display(path)
