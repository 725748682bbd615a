"""The frame of an Avro file: its header, and the blocks that start in a range of its bytes.

fastavro can neither start in the middle of a file nor bound a block's size.
"""

from __future__ import annotations

import bz2
import json
import lzma
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import pyarrow as pa
from isal import isal_zlib

from recordmill.errors import DataError
from recordmill.io_connectors.codecs.stored_columns import too_deep
from recordmill.io_connectors.codecs.varints import read_varint
from recordmill.io_connectors.storage import is_the_stores

MAX_BLOCK_BYTES = 256 << 20
_MAX_HEADER_BYTES = 16 << 20
_IsalError = cast(type[Exception], isal_zlib.error)
_MAGIC = b"Obj\x01"
_SYNC_BYTES = 16
_SEARCH_BYTES = 64 << 10


@dataclass(frozen=True)
class Header:
    schema: Any
    codec: str
    sync: bytes
    """Follows the header and every block."""


class Block(NamedTuple):
    offset: int
    rows: int
    content: bytes


def _exactly(stream: Any, size: int) -> bytes:
    if size < 0 or len(data := stream.read(size)) < size:
        raise EOFError("it ends early")
    return data


def _long(stream: Any, first: bytes = b"") -> int:
    value = read_varint(stream, first)
    return (value >> 1) ^ -(value & 1)


def read_header(stream: Any, file: str) -> Header:
    if stream.read(len(_MAGIC)) != _MAGIC:
        raise ValueError("not Avro")

    def text() -> bytes:
        if (size := _long(stream)) + stream.tell() > _MAX_HEADER_BYTES:
            reason = f"its header claims more than {_MAX_HEADER_BYTES >> 20} MiB. Check the file."
            raise DataError(reason, file=file)
        return _exactly(stream, size)

    notes: dict[bytes, bytes] = {}
    while count := _long(stream):
        if count < 0:
            _long(stream)
        notes |= {text(): text() for _ in range(abs(count))}
    codec = notes.get(b"avro.codec", b"null").decode()
    if codec not in _CODECS:
        reason = f"its codec '{codec[:40]}' is not one of Avro's own: {', '.join(_CODECS)}."
        raise DataError(f"{reason} Write it again with one of those.", file=file)
    try:
        schema = json.loads(notes.get(b"avro.schema", b""))
    except RecursionError:
        raise too_deep(file) from None
    return Header(schema, codec, _exactly(stream, _SYNC_BYTES))


def blocks(stream: Any, header: Header, start: int, end: int | None, file: str) -> Iterator[Block]:
    """The blocks whose first byte is in the range. The stream stands just after the header."""
    if start > stream.tell() and not _find_block(stream, header.sync, start):
        return
    while (offset := stream.tell()) < (end or offset + 1) and (first := stream.read(1)):
        try:
            rows, size = _long(stream, first), _long(stream)
            content = None
            if size <= MAX_BLOCK_BYTES:
                stored = _exactly(stream, size)
                if rows < 0 or _exactly(stream, _SYNC_BYTES) != header.sync:
                    raise ValueError("the block does not end where it should")
                content = _CODECS[header.codec](stored)
        except (ValueError, EOFError, OSError, lzma.LZMAError, _IsalError) as failure:
            if is_the_stores(failure):
                raise
            raise damaged(file, offset, failure) from failure
        if content is None or max(len(content), rows) > MAX_BLOCK_BYTES:
            reason = f"this block claims more than {MAX_BLOCK_BYTES >> 20} MiB."
            raise DataError(f"{reason} Write the file with smaller ones.", file=file, offset=offset)
        yield Block(offset, rows, content)


def damaged(file: str, offset: int, failure: Exception) -> DataError:
    cause = str(failure)[:200] or type(failure).__name__
    reason = f"this block is cut short or damaged ({cause}). Check or restore the file."
    return DataError(reason, file=file, offset=offset)


def _find_block(stream: Any, sync: bytes, start: int) -> bool:
    """Moves to the first block at or after `start`."""
    position = start - _SYNC_BYTES
    while True:
        stream.seek(position)
        data = stream.read(_SEARCH_BYTES)
        if (offset := data.find(sync)) >= 0:
            stream.seek(position + offset + _SYNC_BYTES)
            return True
        if len(data) < _SEARCH_BYTES:
            return False
        position += _SEARCH_BYTES - _SYNC_BYTES


def _bounded(new_decompressor: Callable[[], Any]) -> Callable[[bytes], bytes]:
    def decompress(stored: bytes) -> bytes:
        decompressor = new_decompressor()
        content: bytes = decompressor.decompress(stored, MAX_BLOCK_BYTES + 1)
        if len(content) <= MAX_BLOCK_BYTES and not decompressor.eof:
            raise EOFError("its compressed stream ends early")
        return content

    return decompress


def _snappy(stored: bytes) -> bytes | None:
    if (size := read_varint(pa.BufferReader(stored))) > MAX_BLOCK_BYTES:
        return None
    content: bytes = pa.decompress(stored[:-4], size, "snappy", asbytes=True)
    if zlib.crc32(content) != int.from_bytes(stored[-4:]):
        raise ValueError("its checksum does not match")
    return content


def _zstandard(stored: bytes) -> bytes | None:
    stream, parts = pa.CompressedInputStream(pa.BufferReader(stored), "zstd"), []
    for _ in range((MAX_BLOCK_BYTES >> 20) + 1):
        parts.append(stream.read(1 << 20))
        if not parts[-1]:
            return b"".join(parts)
    return None


_CODECS: dict[str, Callable[[bytes], bytes | None]] = {
    "null": bytes,
    "deflate": _bounded(lambda: isal_zlib.decompressobj(-15)),
    "snappy": _snappy,
    "zstandard": _zstandard,
    "bzip2": _bounded(bz2.BZ2Decompressor),
    "xz": _bounded(lzma.LZMADecompressor),
}
