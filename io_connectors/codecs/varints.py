"""Numbers of seven bits a byte, as protobuf, Avro, Snappy and Riegeli store them."""

from __future__ import annotations

from typing import Any


def read_varint(stream: Any, first: bytes = b"") -> int:
    """`first` is its first byte, if that has been read already."""
    value = 0
    for shift in range(0, 70, 7):
        byte, first = first or stream.read(1), b""
        if not byte:
            raise EOFError("it ends early")
        value |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return value
    raise ValueError("a number has more than 64 bits")
