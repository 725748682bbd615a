"""A long list in the staging area, from which each task reads only its own item."""

from __future__ import annotations

import pickle
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from recordmill.engine.runtime.staging_area import StagingArea
from recordmill.io_connectors import storage

_OFFSET = struct.Struct("<q")


@dataclass(frozen=True)
class TaskListFile:
    """The file holds the pickled items, and then where each begins and the last ends."""

    path: str
    offsets_at: int

    @classmethod
    def of(cls, staging_area: StagingArea, items: Sequence[Any]) -> TaskListFile:
        path, offsets = staging_area.new_note(), [0]
        with storage.create(path) as writer:
            for item in items:
                writer.write(pickle.dumps(item))
                offsets.append(writer.size)
            writer.write(b"".join(map(_OFFSET.pack, offsets)))
        return cls(path, offsets[-1])

    def __getitem__(self, number: int) -> Any:
        at = self.offsets_at + number * _OFFSET.size
        start, end = struct.unpack("<2q", storage.read_bytes(self.path, at, at + 2 * _OFFSET.size))
        return pickle.loads(storage.read_bytes(self.path, start, end))
