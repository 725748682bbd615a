"""One row by its number, through the offset index written with a shard."""

from __future__ import annotations

import bisect
import dataclasses
import itertools
import struct

from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.file_source import FileSplit
from recordmill.io_connectors.datasets.locating import Locator
from recordmill.io_connectors.datasets.row_index import MAGIC_BYTES
from recordmill.io_connectors.formats.tfrecord.source import TFRecordSplit


class RowFinder:
    """Makes splits of a single row."""

    def __init__(self, splits: list[FileSplit]) -> None:
        self._firsts = [split for split in splits if split.start == 0]
        indexes: dict[str, tuple[str, int]] = {}
        locator = Locator()
        for place in {storage.parent_of(split.input.path) for split in self._firsts}:
            folder, manifest = locator.find(place) or (place, None)
            for shard in manifest.shards if manifest and manifest.format == "tfrecord" else ():
                if shard.index and manifest and manifest.compression == "none":
                    indexes[f"{folder}/{shard.path}"] = f"{folder}/{shard.index.path}", shard.rows
        records = all(isinstance(split, TFRecordSplit) for split in splits)
        if not (splits and records) or any(
            split.input.path not in indexes for split in self._firsts
        ):
            raise ConfigError(
                "`data[i]` needs uncompressed TFRecord shards that recordmill wrote. "
                "Make them with `recordmill convert`, or use `batches`."
            )
        self._indexes = [indexes[split.input.path] for split in self._firsts]
        self._starts = list(itertools.accumulate((rows for _, rows in self._indexes), initial=0))

    def split_of(self, row: int) -> FileSplit:
        shard = bisect.bisect_right(self._starts, row) - 1
        record = row - self._starts[shard]
        path, at = self._indexes[shard][0], MAGIC_BYTES + 8 * record
        start, end = struct.unpack("<2Q", storage.read_bytes(path, at, at + 16).ljust(16, b"\0"))
        if not start < end <= self._firsts[shard].input.size:
            reason = "the offset index is damaged. Restore it or write the dataset again."
            raise DataError(reason, file=storage.display(path), offset=at)
        split = self._firsts[shard]
        assert isinstance(split, TFRecordSplit)
        return dataclasses.replace(
            split, start=start, end=end, size=end - start, rows=1, first_record=record
        )
