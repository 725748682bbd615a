"""Tells rows that two stray quotes have joined from a cell that truly has several lines."""

from __future__ import annotations

import csv

import pyarrow as pa

from recordmill.io_connectors.codecs._cells import Kind, classify
from recordmill.io_connectors.formats.csv.layout import Layout


def are_whole_rows(record: bytes, layout: Layout) -> bool:
    """For a record whose lines each have a row's number of cells: whether they read as rows do.

    The cells beside the quoted text decide, since a line of prose has no number where they have.
    """
    delimiter, text = layout.cell_end, record.decode(errors="replace")
    text = text.replace(layout.delimiter, delimiter)
    lines = [line.split(delimiter) for line in text.replace("\r", "\n").split("\n") if line]
    try:
        joined = next(csv.reader([text], delimiter=delimiter, skipinitialspace=layout.skip_space))
    except csv.Error:
        return False
    if any(len(line) != len(joined) for line in lines):
        return False
    beside = [index for index, cell in enumerate(joined) if "\n" not in cell and "\r" not in cell]
    cells = [row[index].strip('"')[:80] for row in (joined, *lines) for index in beside]
    kinds = classify(pa.array(cells, pa.string())).reshape(len(lines) + 1, len(beside))
    is_typed = kinds[0] > Kind.WORD
    if (kinds[1:, is_typed] == Kind.WORD).any():
        return False
    is_prose = not layout.skip_space and any(f"{delimiter} " in cell for cell in joined)
    if is_typed.any() and (kinds[1:, is_typed] > Kind.WORD).all():
        return not (is_prose and layout.quotes_with_care)
    return not (is_prose or layout.quotes_with_care or '""' in text)
