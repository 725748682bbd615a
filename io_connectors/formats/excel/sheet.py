"""Finds the table in a sheet: its header, and the rows and columns that hold something."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recordmill.io_connectors.formats.csv.layout import Layout, sniff
from recordmill.io_connectors.formats.csv.options import CsvOptions
from recordmill.io_connectors.formats.excel.workbook import Cells

_SAMPLE_ROWS = 60
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


@dataclass(frozen=True)
class Sheet:
    layout: Layout | None
    """None if the sheet holds nothing."""
    rows: pa.Table
    """Text, in the columns that `layout` names."""
    lines: NDArray[np.int64]
    """Each row's number in the sheet."""
    warnings: list[str]


def find_table(cells: Cells, options: CsvOptions, file: str) -> Sheet:
    table, warnings = cells.table, list(cells.warnings)
    filled = _filled_rows(table)
    filled = filled[filled >= (options.skip_rows or 0)]
    found = _layout(table, filled[:_SAMPLE_ROWS], options, file) if len(filled) else None
    if found is None:
        return Sheet(None, pa.table({}), filled[:0], [*warnings, "the sheet is empty."])
    layout, top = found
    body = filled[filled >= top]
    gaps = int(body[-1] - top + 1 - len(body)) if len(body) else 0
    rows = table.take(body) if gaps else table.slice(top, len(body))
    layout, rows = _used_columns(layout, rows)
    if layout.title_lines:
        warnings.append(
            f"took row {top} for the header, and skipped the title above it. "
            "`skip_rows` overrules this."
        )
    if gaps:
        warnings.append(f"skipped {gaps:,} row(s) that hold no value.")
    if merged := sum(row >= top - layout.has_header for row in cells.merged_rows):
        warnings.append(f"of {merged:,} merged range(s), only the first cell has the value.")
    if len(rows) and _TOTAL.fullmatch(rows.column(0)[-1].as_py() or ""):
        warnings.append("the last row looks like a total, but was read as data.")
    return Sheet(layout, rows, body + 1, warnings)


def _filled_rows(table: pa.Table) -> NDArray[np.int64]:
    if not table.num_columns:
        return np.zeros(0, np.int64)
    filled = functools.reduce(pc.or_, (column.is_valid() for column in table.columns))
    return np.flatnonzero(filled.to_numpy())


def _layout(
    table: pa.Table, sample: NDArray[np.int64], options: CsvOptions, file: str
) -> tuple[Layout, int] | None:
    """The layout that the top of the sheet would have as CSV, and how many rows it takes."""
    lines = [b"\n"] * int(sample[-1] + 1)
    for number in sample:
        texts = (text or "" for text in table.slice(number, 1).to_pylist()[0].values())
        quoted = ('"' + text.replace('"', '""') + '"' for text in texts)
        lines[number] = ",".join(quoted).encode() + b"\n"
    layout = sniff(b"".join(lines), options, file)
    if layout is None:
        return None
    ends = itertools.accumulate(map(len, lines))
    return layout, sum(end <= len(layout.preamble) for end in ends)


def _used_columns(layout: Layout, rows: pa.Table) -> tuple[Layout, pa.Table]:
    """Those with a name or a value."""
    numbered = [f"column_{place + 1}" for place in range(rows.num_columns)]
    names = [*layout.names, *numbered[len(layout.names) :]]
    used = [
        place
        for place, column in enumerate(rows.columns)
        if names[place] != numbered[place] or column.null_count < len(column)
    ]
    kept = tuple(names[place] for place in used)
    return dataclasses.replace(layout, names=kept), rows.select(used)
