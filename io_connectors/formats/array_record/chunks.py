"""The chunks of a Riegeli file with one record in each, so that a byte range can be read alone."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import BinaryIO

import zstandard

FILE_HEADER_BYTES = 64
# Each block of the file starts with a header, even in the middle of a chunk.
_BLOCK, _BLOCK_HEADER = 1 << 16, 24
_CHUNK_HEADER = struct.Struct("<8xQ24x")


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


def record_in(stored: bytes, start: int) -> bytes:
    """After its header, a chunk has its codec, the records' sizes, and then the records."""
    chunk = _without_block_headers(stored, start)
    sizes, at = _varint(chunk, _CHUNK_HEADER.size + 1)
    if not chunk[_CHUNK_HEADER.size]:
        return chunk[at + sizes :]
    size, at = _varint(chunk, at + sizes)
    return zstandard.decompress(chunk[at:], size) if size else b""


def _varint(data: bytes, at: int) -> tuple[int, int]:
    end = next(place for place in range(at, at + 10) if data[place] < 128) + 1
    return sum((byte & 127) << (7 * n) for n, byte in enumerate(data[at:end])), end
