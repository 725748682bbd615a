"""A block of scanned records, and leaving some of them out."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.batches import edges_of, joined_bytes, value_offsets
from recordmill.io_connectors.codecs.text_lines import ENCODING_ADVICE, BadRow


@dataclass(frozen=True)
class Block:
    text: pa.Buffer
    """The sound records, each ended by LF."""
    starts: NDArray[np.int64]
    """Where each record starts in `text`, and then where the last one ends."""
    lines: NDArray[np.int64]
    """Each record's line, and then the line that follows the block."""
    size: int
    """The bytes of input that it stands for."""
    bad_rows: list[BadRow]
    valueless_rows: int
    repeated_headers: int = 0
    footer_rows: int = 0
    """How many rows at its end, which is the file's, may be totals and notes on them."""
    lost_totals: bool = False
    """Whether they were totals, and have been left out."""

    @property
    def rows(self) -> int:
        return len(self.starts) - 1

    def record(self, row: int) -> bytes:
        return bytes(self.text[int(self.starts[row]) : int(self.starts[row + 1]) - 1])

    def part(self, start: int, stop: int) -> Block:
        """These of its rows, standing for the same input."""
        first, end = int(self.starts[start]), int(self.starts[stop])
        return dataclasses.replace(
            self,
            text=self.text[first:end],
            starts=self.starts[start : stop + 1] - first,
            lines=np.append(self.lines[start:stop], self.lines[-1]),
        )


def without_undecodable(block: Block) -> Block:
    buffers = [None, pa.py_buffer(block.starts), block.text]
    try:
        pa.Array.from_buffers(pa.large_string(), block.rows, buffers).validate(full=True)
        return block
    except pa.ArrowInvalid:
        pass
    kept, records, bad_rows = [], [], list(block.bad_rows)
    for row in range(block.rows):
        record = block.record(row)
        try:
            record.decode()
        except UnicodeDecodeError:
            reason = f"this is not UTF-8 text. {ENCODING_ADVICE}"
            bad_rows.append(BadRow(int(block.lines[row]), reason, record))
        else:
            kept.append(row)
            records.append(record + b"\n")
    starts = edges_of([len(record) for record in records])
    text, lines = pa.py_buffer(b"".join(records)), block.lines[[*kept, block.rows]]
    return Block(text, starts, lines, block.size, bad_rows, block.valueless_rows)


def without_headers(block: Block, header: bytes) -> Block:
    """Files that were joined end to end repeat their header."""
    text, rows = np.frombuffer(block.text, np.uint8), np.diff(block.starts) == len(header)
    repeats = np.flatnonzero(rows)
    for offset, byte in enumerate(header):
        if not len(repeats := repeats[text[block.starts[repeats] + offset] == byte]):
            return block
    buffers = [None, pa.py_buffer(block.starts), block.text]
    kept = np.delete(np.arange(block.rows), repeats)
    records = pa.Array.from_buffers(pa.large_binary(), block.rows, buffers).take(kept)
    return dataclasses.replace(
        block,
        text=pa.py_buffer(joined_bytes(records)),
        starts=value_offsets(records),
        lines=block.lines[np.append(kept, block.rows)],
        repeated_headers=len(repeats),
    )
