"""Reads many tiny files as one block, which costs far less than setting up for each."""

from __future__ import annotations

import io
from collections.abc import Sequence

import pyarrow as pa

from recordmill.io_connectors.formats.csv import totals
from recordmill.io_connectors.formats.csv.batch_maker import BatchMaker
from recordmill.io_connectors.formats.csv.opened import starts_alike
from recordmill.io_connectors.formats.csv.options import CsvOptions
from recordmill.io_connectors.formats.csv.records import Scanner
from recordmill.io_connectors.formats.csv.table import Table


def read_together(
    contents: Sequence[bytes], table: Table, options: CsvOptions, schema: pa.Schema
) -> tuple[pa.RecordBatch, list[int]] | None:
    """Their rows and each one's count, if every line is a sound row that draws no warning."""
    layout = table.layout
    if layout.title_lines or not all(starts_alike(content, layout) for content in contents):
        return None
    bodies = [content[len(layout.preamble) :].removesuffix(b"\n") for content in contents]
    ends = (line for body in bodies for line in body[-2000:].split(b"\n")[-totals.MAX_NOTES - 1 :])
    if options.total_row or (options.total_row is None and any(map(totals.may_hold_label, ends))):
        return None
    text, counts = b"\n".join([*bodies, b""]), [body.count(b"\n") + 1 for body in bodies]
    scanner = Scanner(layout, options, wanted_bytes=2 * len(text))
    block = next(scanner.blocks(io.BytesIO(text), b"", 0, None, len(text) + 1))
    if block.bad_rows or not block.rows == block.lines[-1] == sum(counts):
        return None
    maker = BatchMaker(table, layout, schema, "")
    batch, unfit = maker.batch(block)
    if unfit or block.size < len(text):
        return None
    maker.finish()
    return batch, counts
