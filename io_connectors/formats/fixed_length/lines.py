"""Reading fixed-width text, whose records end in line breaks and may be short."""

from __future__ import annotations

import codecs
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recordmill.contracts import Context
from recordmill.errors import DataError

_BLOCK_BYTES = 1 << 20


def read_lines(
    stream: BinaryIO, start: int, end: int | None, limit: int, file: str | None, context: Context
) -> Iterator[tuple[pa.BinaryArray, NDArray[np.int64]]]:
    """The lines that start in a range of bytes, without their line breaks, and their offsets."""

    def rest_of_line(offset: int) -> bytes:
        line = stream.readline(limit + 2)
        if len(line) == limit + 2 and not line.endswith(b"\n"):
            reason = f"a line is longer than {limit:,} bytes. Raise `max_line_bytes`."
            raise DataError(reason, file=file, offset=offset)
        return line

    position = start
    if start:
        stream.seek(start - 1)
        position += len(rest_of_line(start)) - 1
    while end is None or position < end:
        block = stream.read(_BLOCK_BYTES if end is None else min(_BLOCK_BYTES, end - position))
        if not block:
            return
        if not block.endswith(b"\n"):
            block += rest_of_line(position + block.rfind(b"\n") + 1)
        context.advance(len(block))
        skipped = 3 if not position and block.startswith(codecs.BOM_UTF8) else 0
        text = block[skipped:].removesuffix(b"\n")
        lines = pc.split_pattern(pa.array([text], pa.binary()), "\n").flatten()
        sizes = pc.binary_length(lines).to_numpy().astype(np.int64) + 1
        if b"\r" in text:
            lines = pc.if_else(pc.ends_with(lines, "\r"), pc.binary_slice(lines, 0, -1), lines)
        yield lines, position + skipped + np.cumsum(sizes) - sizes
        position += len(block)
