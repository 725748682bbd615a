"""Writing a shard of encoded rows, and with it its index."""

from __future__ import annotations

from typing import Any

import crc32c
import numpy as np
import pyarrow as pa

from recordmill import resources
from recordmill.batches import joined_bytes, value_offsets
from recordmill.io_connectors.datasets import row_index
from recordmill.io_connectors.datasets.staged import ChecksummedStream
from recordmill.io_connectors.storage.compression import Codec, Compressor

# Reading one row costs a block. Codecs with a long memory lose more by small ones.
_BLOCK_BYTES = {
    "gzip": 256 << 10,
    "zlib": 256 << 10,
    "zstd": 1 << 20,
    "bzip2": 800_000,
    "xz": 4 << 20,
}


class PlainWriter:
    def __init__(self, stream: ChecksummedStream, index: Any, magic: bytes, header: bytes) -> None:
        self._stream, self._index, self._is_summed = stream, index, magic != row_index.OFFSETS
        if index:
            index.write(magic)
        self.write(pa.array([header], pa.large_binary()))

    def write(self, records: pa.Array) -> None:
        if self._index:
            offsets = value_offsets(records)
            ends = offsets[1:] + (self._stream.size - offsets[0])
            self._index.write(row_index.summed_entries(records, ends) if self._is_summed else ends)
        self._stream.write(joined_bytes(records))

    def finish(self, footer: bytes) -> None:
        self._stream.write(footer)


class BlockWriter:
    """One stream to any other reader. Its blocks end with rows, wherever batches end."""

    def __init__(
        self, stream: ChecksummedStream, index: Any, codec: Codec, level: int | None, header: bytes
    ) -> None:
        self._stream, self._index = stream, index
        self._size = min(_BLOCK_BYTES[codec], resources.sizes().largest_compressed_block)
        self._compressor = Compressor(self._store, codec, level)
        self._rows = self._listed_rows = self._content = self._listed_content = self._checksum = 0
        if index:
            index.write(row_index.BLOCKS)
        self._compressor.write(header)
        self._end_block()

    def _store(self, data: bytes) -> None:
        self._checksum = crc32c.crc32c(data, self._checksum)
        self._stream.write(data)

    def _end_block(self) -> None:
        self._compressor.end_block()
        if self._index:
            size = self._content - self._listed_content
            self._index.write(
                row_index.block_entry(self._rows, self._stream.size, self._checksum, size)
            )
        self._checksum, self._listed_rows, self._listed_content = 0, self._rows, self._content

    def write(self, records: pa.Array) -> None:
        offsets, start = value_offsets(records), 0
        stretches = (offsets + (self._content - offsets[0])) // self._size
        for stop in (np.flatnonzero(np.diff(stretches)) + 1).tolist():
            self._add(records[start:stop])
            self._end_block()
            start = stop
        self._add(records[start:])

    def _add(self, records: pa.Array) -> None:
        if len(records):
            self._compressor.write(data := joined_bytes(records))
            self._rows, self._content = self._rows + len(records), self._content + len(data)

    def finish(self, footer: bytes) -> None:
        if self._rows > self._listed_rows:
            self._end_block()
        self._compressor.write(footer)
        self._compressor.finish()
