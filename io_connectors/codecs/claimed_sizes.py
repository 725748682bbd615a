"""Reading as many bytes as a file claims to have, or as a limit allows."""

from __future__ import annotations

import io
from typing import Annotated, Any

import pydantic

from recordmill.sizes import Sizes

ValueLimit = Annotated[int, pydantic.Field(ge=1, le=2**31 - 2 * Sizes().batch)]
"""Of one value's bytes. With the rest of its batch, it must fit Arrow's 32-bit offsets."""
_PIECE_BYTES = 64 << 20


def read_up_to(stream: Any, size: int) -> bytes:
    """`stream.read(size)` would allocate all of `size` first, however little is there."""
    pieces = []
    while size > 0 and (piece := stream.read(min(size, _PIECE_BYTES))):
        pieces.append(piece)
        size -= len(piece)
    return b"".join(pieces)


class BoundedReader(io.RawIOBase):
    """A stream for a library that trusts the sizes in a file."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        return self._stream.read() if size < 0 else read_up_to(self._stream, size)
