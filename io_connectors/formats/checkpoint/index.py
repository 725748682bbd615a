"""A checkpoint's `.index` file: a sorted table of protobuf entries."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import Any

import crc32c
import pyarrow as pa

from recordmill.io_connectors.codecs.tf_messages import Message
from recordmill.io_connectors.codecs.varints import read_varint

_MAGIC = bytes.fromhex("57fb808b247547db")
_SNAPPY = 1
_MAX_BLOCK_BYTES = 256 << 20


def masked_crc(data: Any) -> int:
    return masked(crc32c.crc32c(data))


def masked(checksum: int) -> int:
    return (((checksum >> 15) | (checksum << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def read_table(content: bytes) -> dict[bytes, Message]:
    """Every entry. Raises `ValueError`, `EOFError` or `IndexError` if the table is damaged."""
    if len(content) < 48 or not content.endswith(_MAGIC):
        raise ValueError("it does not end as a V2 checkpoint index does")
    footer = io.BytesIO(content[-48:])
    read_varint(footer), read_varint(footer)  # The metaindex, which is empty.
    return {
        key: Message(value)
        for _, handle in _block(content, footer)
        for key, value in _block(content, io.BytesIO(handle))
    }


def _block(content: bytes, handle: io.BytesIO) -> Iterator[tuple[bytes, bytes]]:
    start = read_varint(handle)
    end = start + read_varint(handle)
    if masked_crc(content[start : end + 1]).to_bytes(4, "little") != content[end + 1 : end + 5]:
        raise ValueError(f"the block at byte {start} fails its checksum")
    block = _decompressed(content[start:end], content[end])
    if block is None:
        raise ValueError(f"the block at byte {start} cannot be decompressed")
    stop = len(block) - 4 - 4 * int.from_bytes(block[-4:], "little")
    stream, key = io.BytesIO(block), b""
    while stream.tell() < stop:
        shared, unshared, size = read_varint(stream), read_varint(stream), read_varint(stream)
        key = key[:shared] + stream.read(unshared)
        yield key, stream.read(size)


def _decompressed(block: bytes, codec: int) -> bytes | None:
    if not codec:
        return block
    if codec != _SNAPPY or (size := read_varint(io.BytesIO(block))) > _MAX_BLOCK_BYTES:
        return None
    try:
        return bytes(pa.decompress(block, size, codec="snappy", asbytes=True))
    except OSError:
        return None


def piece_key(name: bytes, extents: list[tuple[int, int]]) -> bytes:
    """The key of one piece of a partitioned tensor, from each dimension's start and length."""
    key = b"\0" + b"\0\xff".join(part.replace(b"\xff", b"\xff\0") for part in name.split(b"\0"))
    key += b"\0\1" + (bytes([1, len(extents)]) if extents else b"\0")
    for number in (number for extent in extents for number in extent):
        size = max(number, ~number).bit_length() // 7 + 1
        marked = (number % 256**size) ^ ((2**size - 1) << 7 * size)
        key += marked.to_bytes(size, "big")
    return key
