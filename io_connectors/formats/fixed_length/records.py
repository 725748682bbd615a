"""Where the records of a fixed-length file are, and reading them as bytes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill import resources
from recordmill.contracts import Context
from recordmill.errors import DataError

MAX_RECORD_BYTES = 1 << 30
_BATCH_RECORDS = 65_536

Matrix = NDArray[np.uint8]
"""One row of bytes per record."""


@dataclass(frozen=True, kw_only=True)
class Layout:
    record_bytes: int
    header_bytes: int = 0
    footer_bytes: int = 0
    hop_bytes: int = 0
    drop_partial: bool = False

    @property
    def stride(self) -> int:
        return self.hop_bytes or self.record_bytes

    def start_of(self, record: int) -> int:
        return self.header_bytes + record * self.stride

    def count(self, size: int) -> int:
        """How many whole records a file of `size` bytes holds."""
        body = size - self.header_bytes - self.footer_bytes
        return max(0, (body - self.record_bytes) // self.stride + 1)

    def check_size(self, size: int, file: str | None, context: Context) -> None:
        """Reports a file that is too short, or that ends in part of a record."""
        body, count = size - self.header_bytes - self.footer_bytes, self.count(size)
        if body < 0:
            raise DataError(
                f"the file has {size:,} bytes, fewer than its header and footer. "
                "Check `header_bytes` and `footer_bytes`.",
                file=file,
            )
        used = count * self.stride + (max(0, self.record_bytes - self.stride) if count else 0)
        if body > used and self.drop_partial:
            context.warn("{count} leftover byte(s) of partial records were dropped.", body - used)
        elif body > used:
            reason = (
                f"{body - used:,} leftover bytes follow {count:,} records of "
                f"{self.record_bytes:,} bytes. Check `record_bytes`, `header_bytes` and "
                "`footer_bytes`, or set `partial_record: drop`."
            )
            offset = self.header_bytes + used
            context.reject(DataError(reason, file=file, record=count + 1, offset=offset))


def read_records(
    stream: BinaryIO,
    layout: Layout,
    *,
    file: str | None = None,
    context: Context | None = None,
    first: int = 0,
    stop: int | None = None,
) -> Iterator[Matrix]:
    """Records `first` up to `stop` of a decompressed stream that stands at its start.

    With no `stop`, reads to the end and checks it. A `first` above 0 needs a stream that seeks.
    """
    context = context or Context()
    position = stream.seek(layout.start_of(first)) if first else 0
    batch_bytes = resources.sizes().batch
    per_batch = max(1, min(_BATCH_RECORDS, batch_bytes // max(layout.stride, layout.record_bytes)))
    held = b""
    while stop is None or first < stop:
        wanted = per_batch if stop is None else min(per_batch, stop - first)
        start = layout.start_of(first)
        # A record counts only once the footer's worth of bytes has been seen behind it.
        end = layout.start_of(first + wanted - 1) + layout.record_bytes + layout.footer_bytes
        parts = [held[len(held) - (position - start) :]] if position > start else []
        before = position
        while position < end:
            part = stream.read(min((start if position < start else end) - position, batch_bytes))
            if not part:
                break
            if position >= start:
                parts.append(part)
            position += len(part)
        context.advance(position - before)
        held = b"".join(parts)
        if (count := min(wanted, layout.count(position) - first)) > 0:
            shape = (count, layout.record_bytes)
            yield np.ndarray(shape, np.uint8, held, strides=(layout.stride, 1))
        if position < end:
            layout.check_size(position, file, context)
            return
        first += wanted


def as_binary(records: Matrix) -> pa.BinaryArray:
    """Each row of the matrix as one value."""
    rows, width = records.shape
    offsets = np.arange(rows + 1, dtype=np.int32) * np.int32(width)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(np.ascontiguousarray(records))]
    return pa.Array.from_buffers(pa.binary(), rows, buffers)
