"""Reading and writing the frames of a TFRecord stream. Both checksums are always verified."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill import resources
from recordmill.batches import joined_bytes, value_offsets
from recordmill.contracts import Context
from recordmill.errors import DataError
from recordmill.io_connectors.formats.tfrecord import _frames
from recordmill.io_connectors.storage import compression

HEADER_BYTES = 12
FRAME_BYTES = 16
MAX_RECORD_BYTES = 256 << 20
LARGEST_LIMIT = 2**31 - 1 - FRAME_BYTES
# Tiny records of a wide schema decode to far more than their own size.
_BATCH_RECORDS = 32_768
_SMALL_LENGTH = re.compile(rb"(?=.{4}\0{4}(?!\0{4}))", re.DOTALL)


@dataclass(frozen=True)
class Frames:
    """Neighbouring records whose checksums hold."""

    array: pa.BinaryArray
    """Each value is a whole frame, as it was read."""
    file: str | None
    record: int
    """How many records come before these in the file."""
    offset: int | None
    """Where in the file's content the array's data buffer starts, if the file holds frames."""

    def payloads(self) -> pa.BinaryArray:
        return _frames.unframe(self.array)

    def reject(self, row: int, reason: str, column: str | None, context: Context) -> None:
        start = memoryview(self.array.buffers()[1]).cast("B").cast("i")[self.array.offset + row]
        record, offset = self.record + row + 1, None if self.offset is None else self.offset + start
        error = DataError(reason, file=self.file, record=record, offset=offset, column=column)
        context.reject(error, self.array[row].as_py()[HEADER_BYTES:-4])


def frame(payloads: pa.Array) -> pa.LargeBinaryArray:
    """Each string or bytes value as a record stands in a file."""
    return _frames.frame(payloads.cast(pa.binary()))


def damaged_among(records: pa.Array) -> NDArray[np.bool_]:
    """Of `large_binary` values, those up to the first that is no whole frame are told exactly."""
    wanted = value_offsets(records)
    offsets, failing = _frames.scan(joined_bytes(records), LARGEST_LIMIT, len(records), True)
    ends, damaged = np.frombuffer(offsets, np.int32)[1:], np.ones(len(records), bool)
    damaged[: len(ends)] = ends != wanted[1 : len(ends) + 1] - wanted[0]
    damaged[failing] = True
    return damaged


def starts_with_frame(head: bytes) -> bool:
    """Whether `head` starts with a length and its checksum, even one that looks like gzip."""
    return _frames.payload_size(head) is not None


def find_header(data: bytes) -> int | None:
    """Where the first length with a right checksum starts."""
    starts = (match.start() for match in _SMALL_LENGTH.finditer(data))
    return next((at for at in starts if starts_with_frame(data[at : at + HEADER_BYTES])), None)


def read_payloads(stream: BinaryIO, **options: Any) -> Iterator[pa.BinaryArray]:
    """The verified payloads of a stream, in batches. Takes the options of `read_frames`."""
    return (frames.payloads() for frames in read_frames(stream, **options))


def read_frames(
    stream: BinaryIO,
    *,
    file: str | None = None,
    context: Context | None = None,
    max_record_bytes: int = MAX_RECORD_BYTES,
    record: int = 0,
    offset: int = 0,
    end: int | None = None,
    block_bytes: int | None = None,
) -> Iterator[Frames]:
    """The records of a decompressed stream, in batches that are not copied after the read.

    The stream stands at byte `offset`, after `record` records, and is read up to byte `end`.
    Damage goes to `context.reject`. After a damaged length, reading goes on at the next sound one.
    """
    context = context or Context()
    rest = memoryview(b"")
    size = block_bytes = block_bytes or resources.sizes().batch
    while True:
        if end is not None:
            size = min(size, end - offset)
        block = _read_block(stream, rest, size)
        exhausted = len(block) < size or offset + len(block) == end
        while True:
            view = memoryview(block).cast("B") if len(block) else memoryview(b"")
            offsets, damaged = _frames.scan(view, max_record_bytes, _BATCH_RECORDS, True)
            count, used = len(offsets) // 4 - 1, int.from_bytes(offsets[-4:], "little")
            array = pa.Array.from_buffers(pa.binary(), count, [None, offsets, block], 0)
            yield from _sound_runs(Frames(array, file, record, offset), damaged, context)
            context.advance(used)
            record, offset, block = record + count, offset + used, block[used:]
            if count < _BATCH_RECORDS:
                break
        rest = view[used:]
        if exhausted and not rest:
            return
        length = _frames.payload_size(rest)
        if length is not None and length > max_record_bytes:
            raise DataError(
                f"the record has {length:,} bytes, past the limit of {max_record_bytes:,}. "
                "Raise `max_record_bytes`.",
                file=file,
                record=record + 1,
                offset=offset,
            )
        if exhausted or (length is None and len(rest) >= HEADER_BYTES):
            reason = _why_lost(bytes(rest[: compression.HEAD_BYTES]), offset)
            context.reject(DataError(reason, file=file, record=record + 1, offset=offset))
            if length is not None:
                return
            rest, lost = _next_frame(stream, rest, None if end is None else end - offset)
            context.warn(f"{file}: {{count}} damaged bytes were passed over.", lost)
            context.advance(lost)
            if not rest:
                return
            record, offset = record + 1, offset + lost
        size = max(block_bytes, (length or 0) + FRAME_BYTES, len(rest))


def _next_frame(stream: BinaryIO, damaged: memoryview, left: int | None) -> tuple[memoryview, int]:
    """What has been read from the next sound length on, and how many bytes came before it."""
    data, lost = bytes(damaged), 0
    while (start := find_header(data)) is None:
        step = resources.sizes().batch
        wanted = step if left is None else min(step, left - lost - len(data))
        if not (more := stream.read(wanted)):
            return memoryview(b""), lost + len(data)
        kept = data[1 - HEADER_BYTES :]
        data, lost = kept + more, lost + len(data) - len(kept)
    return memoryview(data)[start:], lost + start


def _read_block(stream: Any, rest: memoryview, size: int) -> pa.Buffer:
    """`rest`, then as much of the stream as makes `size` bytes."""
    block = pa.allocate_buffer(max(size, 1))
    view = memoryview(block).cast("B")[:size]
    filled = len(rest)
    view[:filled] = rest
    while filled < size and (more := stream.readinto(view[filled:])):
        filled += more
    return block[:filled]


def _sound_runs(frames: Frames, damaged: list[int], context: Context) -> Iterator[Frames]:
    start = 0
    for stop in [*damaged, len(frames.array)]:
        if stop > start:
            yield Frames(
                frames.array[start:stop], frames.file, frames.record + start, frames.offset
            )
        if stop < len(frames.array):
            reason = (
                "the record fails its checksum. Restore the file, or skip such records with "
                "`max_bad_rows`."
            )
            frames.reject(stop, reason, None, context)
        start = stop + 1


def _why_lost(head: bytes, offset: int) -> str:
    if not offset and not starts_with_frame(head):
        codec = compression.detect(head)
        if codec != "none":
            return f"this looks like {codec} data, not a TFRecord. Set `compression: {codec}`."
        if len(head) >= HEADER_BYTES:
            return (
                "the first length fails its checksum, so this is not a TFRecord file, or it is "
                "damaged. Check the path and the format."
            )
    cut = len(head) < HEADER_BYTES or starts_with_frame(head)
    cause = "the file ends inside a record" if cut else "the record's length fails its checksum"
    return f"{cause}. Restore the file, or keep the other records with `max_bad_rows`."
