"""Writes Thrift's compact protocol, as far as Parquet's headers and footer need it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

I32, I64, BINARY, LIST, STRUCT = 5, 6, 8, 9, 12
Value = tuple[int, bytes]
"""A type and its bytes."""


def _varint(number: int) -> bytes:
    parts = []
    while number > 127:
        parts.append(number & 127 | 128)
        number >>= 7
    parts.append(number)
    return bytes(parts)


def i32(number: int) -> Value:
    if not -(1 << 31) <= number < 1 << 31:
        raise OverflowError("a page would hold more than 2 GiB")
    return I32, _varint(number << 1 ^ number >> 63)


def i64(number: int) -> Value:
    return I64, _varint(number << 1 ^ number >> 63)


def binary(content: bytes) -> Value:
    return BINARY, _varint(len(content)) + content


def list_of(items: Sequence[Value]) -> Value:
    """Of one or more values of one type."""
    kind, size = items[0][0], len(items)
    head = bytes([size << 4 | kind]) if size < 15 else bytes([0xF0 | kind]) + _varint(size)
    return LIST, head + b"".join(content for _, content in items)


def struct(fields: Mapping[int, Value | None]) -> Value:
    """The fields' numbers rise, by at most 15 at a time."""
    content, last = bytearray(), 0
    for number, value in fields.items():
        if value:
            content.append((number - last) << 4 | value[0])
            content += value[1]
            last = number
    content.append(0)
    return STRUCT, bytes(content)
