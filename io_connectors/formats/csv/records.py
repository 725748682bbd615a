"""Turns a stream into blocks of sound records, and those into columns of text."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from recordmill import resources
from recordmill.io_connectors.codecs.text_lines import (
    FENCE,
    LINE_END,
    BadRow,
    refill,
    too_long,
)
from recordmill.io_connectors.formats.csv import totals
from recordmill.io_connectors.formats.csv._columns import cut
from recordmill.io_connectors.formats.csv._records import Fault, scan
from recordmill.io_connectors.formats.csv.blocks import Block, without_headers, without_undecodable
from recordmill.io_connectors.formats.csv.joined_rows import are_whole_rows
from recordmill.io_connectors.formats.csv.layout import Layout
from recordmill.io_connectors.formats.csv.options import CsvOptions

_LOOKAHEAD_BYTES = 64 << 10
_MAX_BOUNDARY_TRIES = 200
_QUOTE_ADVICE = 'Mend it ("" stands for a quote), or set `quoting: false` if quotes are plain text.'


class Scanner:
    """Reads the records of files that have one layout."""

    def __init__(self, layout: Layout, options: CsvOptions, wanted_bytes: int = 0) -> None:
        self._block_bytes = max(resources.sizes().text_block, wanted_bytes)
        self._layout = layout
        self._options = options
        repeats = layout.has_header and not layout.verbatim and len(layout.names) > 1
        self._header = (layout.cell_end.join(layout.names) + "\n").encode() if repeats else b""
        self._scan = functools.partial(
            scan,
            separator=layout.delimiter.encode(),
            cell_end=ord(layout.cell_end),
            quoting=layout.quoting,
            skip_space=layout.skip_space,
            keep_blank=layout.verbatim,
            width=len(layout.names),
            spare=layout.spare,
            max_line=options.max_line_bytes,
            max_cell=options.max_cell_bytes,
        )

    def blocks(
        self, stream: BinaryIO, held: bytes, line: int, limit: int | None, expected: int
    ) -> Iterator[Block]:
        """The records that start in the first `limit` bytes of `held` and then the stream.

        `line` is the first one's line. `expected` is about how many bytes the stream has left.
        """
        left = limit if limit is not None else 1 << 62
        window = np.empty(0, np.uint8)
        while left > 0:
            # A record longer than a block doubles the next read, so rescanning stays linear.
            usual = min(self._block_bytes, min(left, max(expected, 0) or left) + 4096)
            wanted = len(held) + max(usual - len(held), len(held), 4096)
            if len(window) < wanted:
                window = np.empty(wanted, np.uint8)
            view = window.data
            filled = refill(view[:wanted], held, stream)
            expected -= filled - len(held)
            block = self._block(view[:filled], line, left, final=filled < wanted)
            held = bytes(view[block.size : filled])
            if footer_rows := self.footer_rows(block):
                held, is_last = self._read_past_blanks(held, stream)
                block = dataclasses.replace(block, footer_rows=footer_rows if is_last else 0)
            yield block
            if filled < wanted or any(bad.fatal for bad in block.bad_rows):
                return
            line, left = int(block.lines[-1]), left - block.size

    def footer_rows(self, block: Block) -> int:
        """How many rows might be a footer, if the file ended with this block."""
        if self._layout.verbatim or self._options.total_row is False or not block.rows:
            return 0
        first, size = max(block.rows - totals.MAX_NOTES - 1, 0), 0
        if any(totals.may_hold_label(block.record(row)) for row in range(first, block.rows)):
            size = totals.footer_size(row_texts(block.part(first, block.rows), self._layout))
        return size or int(bool(self._options.total_row))

    def _read_past_blanks(self, held: bytes, stream: BinaryIO) -> tuple[bytes, bool]:
        """`held` with enough of the stream to tell whether no row follows, and whether so."""
        blanks = b" \t\r\n" + self._layout.delimiter.encode()
        while not held.strip(blanks) and len(held) <= self._options.max_line_bytes:
            if not (more := stream.read(max(len(held), _LOOKAHEAD_BYTES))):
                return held, True
            held += more
        return held, False

    def _block(self, data: memoryview, line: int, stop: int, final: bool) -> Block:
        output = pa.allocate_buffer(len(data) + 1)
        size, rows, faults, valueless, is_ascii = self._scan(
            data, memoryview(output).cast("B"), stop=stop, final=final
        )
        lines, starts = rows[:, 0] + line, np.ascontiguousarray(rows[:, 1])
        text = output[: int(starts[-1])]
        reasons = {key: self._reason(*key) for key in {(fault[0], fault[4]) for fault in faults}}
        bad_rows = [
            BadRow(
                line + line_offset,
                FENCE
                if cells == 1 and bytes(data[start:end][:3]) == b"```"
                else reasons[fault, cells],
                b"" if fault == Fault.LONG_LINE else bytes(data[start:end]),
                fatal=fault in (Fault.LONG_LINE, Fault.MAYBE_MERGED),
            )
            for fault, line_offset, start, end, cells in faults
            if fault != Fault.MAYBE_MERGED or self._joins_rows(data[start:end])
        ]
        block = Block(text, starts, lines, size, bad_rows, valueless)
        block = block if is_ascii else without_undecodable(block)
        return without_headers(block, self._header) if self._header else block

    def _joins_rows(self, record: memoryview) -> bool:
        if self._options.quoting or self._layout.verbatim:
            return False
        # Tab-separated text is seldom quoted, and prose holds no tabs.
        return self._layout.delimiter == "\t" or are_whole_rows(bytes(record), self._layout)

    def _reason(self, fault: Fault, cells: int) -> str:
        options = self._options
        if fault == Fault.WRONG_WIDTH:
            width = len(self._layout.names)
            advice = "A cell that holds the delimiter needs quotes. " if cells > width else ""
            return (
                f"the row has {cells} cell(s), but the table has {width} column(s). "
                f"{advice}Mend the row, or set `max_bad_rows` to leave such rows out."
            )
        return {
            Fault.STRAY_QUOTE: f"a cell opens with a quote that does not close it. {_QUOTE_ADVICE}",
            Fault.OPEN_QUOTE: "a cell opens with a quote that is not closed before the file "
            f"ends or the row passes `max_line_bytes`. {_QUOTE_ADVICE}",
            Fault.LONG_CELL: f"a cell is longer than {options.max_cell_bytes:,} bytes. "
            "If that is meant, raise `max_cell_bytes`.",
            Fault.HOLDS_CELL_END: "a cell holds the control character 0x1F, which it cannot beside "
            "a delimiter of several bytes. Put the cell in quotes, or remove the character.",
            Fault.LONG_LINE: too_long(options.max_line_bytes),
            Fault.MAYBE_MERGED: "a quote joins this line to the next, but each is a whole row by "
            "itself. Set `quoting: false` to keep them apart, or `quoting: true` to join them.",
        }[fault]

    def likely_boundary(self, stream: BinaryIO, offset: int) -> int:
        """A line start at or after `offset` from which the records look sound.

        Only a scan from the top can tell that it is outside quotes, so the caller must check.
        """
        stream.seek(offset - 1)
        data = stream.read(_LOOKAHEAD_BYTES)
        while not (line_end := LINE_END.search(data)):
            more = stream.read(len(data)) if len(data) <= self._options.max_line_bytes else b""
            if not more:
                return offset - 1 + len(data)
            data += more
        first = line_end.end()
        if self._layout.quoting and b'"' in data:
            output = bytearray(len(data) + 1)
            for _, end in zip(range(_MAX_BOUNDARY_TRIES), LINE_END.finditer(data), strict=False):
                rest = memoryview(data)[end.end() :]
                size, _, faults, _, _ = self._scan(rest, output, stop=8192, final=False)
                if size and all(fault[0] == Fault.MAYBE_MERGED for fault in faults):
                    return offset - 1 + end.end()
        return offset - 1 + first


def all_cells(block: Block, layout: Layout) -> list[pa.Array]:
    return split_cells(block, layout, tuple(range(len(layout.names))))


def row_texts(block: Block, layout: Layout) -> list[tuple[str | None, ...]]:
    """For a block of a few rows."""
    return list(zip(*(cells.to_pylist() for cells in all_cells(block, layout)), strict=True))


def split_cells(block: Block, layout: Layout, indices: tuple[int, ...]) -> list[pa.Array]:
    """The columns at `places` as text. A bare empty cell is null."""
    width, delimiter = len(layout.names), ord(layout.cell_end)
    columns = cut(block.text, delimiter, layout.quoting, block.rows, width, indices)
    return parse_cells(block.text, layout, indices) if columns is None else columns


def parse_cells(text: pa.Buffer, layout: Layout, indices: tuple[int, ...]) -> list[pa.Array]:
    """As `split_cells`, by Arrow's parser, which knows quotes."""
    if bytes(text[:3]) == b"\xef\xbb\xbf":
        # Arrow would take these bytes of the first cell for a byte order mark.
        text = pa.py_buffer(b"\xef\xbb\xbf" + text.to_pybytes())
    block_bytes = max(text.size, 4 * resources.sizes().text_block)
    options = _arrow_options(
        len(layout.names), layout.cell_end, layout.quoting, indices, block_bytes
    )
    table = pyarrow.csv.read_csv(pa.BufferReader(text), *options)
    return [
        column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        for column in table.columns
    ]


@functools.lru_cache(maxsize=32)
def _arrow_options(
    width: int, delimiter: str, quoting: bool, indices: tuple[int, ...], block_size: int
) -> tuple[object, object, object]:
    names = [str(index) for index in range(width)]
    wanted = [names[index] for index in indices]
    return (
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=block_size),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, quote_char='"' if quoting else False, ignore_empty_lines=False
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(wanted, pa.string()),
            include_columns=wanted,
            check_utf8=False,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
