"""The chunks of a Riegeli file with one record in each, so that a byte range can be read alone."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from typing import BinaryIO

import zstandard

from recordmill.errors import DataError
from recordmill.io_connectors.codecs.claimed_sizes import read_up_to
from recordmill.io_connectors.codecs.varints import read_varint

FILE_HEADER_BYTES = 64
# Each block of the file starts with a header, even in the middle of a chunk.
_BLOCK, _BLOCK_HEADER = 1 << 16, 24
_CHUNK_HEADER = struct.Struct("<8xQ24x")
_TRUSTED_BYTES = 16 << 20


def _stored_size(start: int, size: int) -> int:
    usable = _BLOCK - _BLOCK_HEADER
    return size + _BLOCK_HEADER * ((size + (start + usable - 1) % _BLOCK) // usable)


def _without_block_headers(stored: bytes, start: int) -> bytes:
    blocks = range(-(start % _BLOCK), len(stored), _BLOCK)
    return b"".join(stored[max(at + _BLOCK_HEADER, 0) : at + _BLOCK] for at in blocks)


def stored_chunks(stream: BinaryIO, count: int) -> Iterator[bytes]:
    for _ in range(count):
        start = stream.tell()
        head = stream.read(_stored_size(start, _CHUNK_HEADER.size))
        (size,) = _CHUNK_HEADER.unpack(_without_block_headers(head, start))
        yield head + stream.read(_stored_size(start, _CHUNK_HEADER.size + size) - len(head))


def record_in(stored: bytes, start: int, file: str | None = None) -> bytes:
    """After its header, a chunk has its codec, the records' sizes, and then the records."""
    chunk = io.BytesIO(_without_block_headers(stored, start))
    chunk.seek(_CHUNK_HEADER.size)
    try:
        codec = chunk.read(1)
        chunk.seek(read_varint(chunk), io.SEEK_CUR)
        return chunk.read() if codec == b"\0" else _decompressed(read_varint(chunk), chunk.read())
    except (EOFError, ValueError, OverflowError, zstandard.ZstdError) as damage:
        reason = f"this chunk is damaged ({damage}). Restore the file, or write it again."
        raise DataError(reason, file=file, offset=start) from None


def _decompressed(size: int, packed: bytes) -> bytes:
    if not size:
        return b""
    # In one call, zstandard allocates all that is claimed, here or in the frame.
    if max(size, zstandard.frame_content_size(packed)) <= _TRUSTED_BYTES:
        record = zstandard.decompress(packed, size)
    else:
        record = read_up_to(zstandard.ZstdDecompressor().stream_reader(packed), size)
    if len(record) != size:
        raise ValueError("its record has another size than it claims")
    return record
