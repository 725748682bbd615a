"""Finds the table in a sheet: its header, and the rows and columns that hold something."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recordmill.errors import DataError
from recordmill.io_connectors.formats.csv import totals
from recordmill.io_connectors.formats.csv.layout import Layout, sniff
from recordmill.io_connectors.formats.csv.options import CsvOptions
from recordmill.io_connectors.formats.excel.workbook import Cells

MergedCells = Literal["fill", "first"]
_SAMPLE_ROWS = 60


@dataclass(frozen=True)
class Sheet:
    layout: Layout | None
    """None if the sheet holds nothing."""
    rows: pa.Table
    """Text, in the columns that `layout` names."""
    types: NDArray[np.uint8]
    """The `Stored` of each of those cells."""
    lines: NDArray[np.int64]
    """Each row's number in the sheet."""
    warnings: list[str]
    footer: frozenset[int] = frozenset()
    """The rows of totals that were left out, from 0."""


def find_table(
    cells: Cells, options: CsvOptions, merged_cells: MergedCells | None, file: str
) -> Sheet:
    table = cells.table
    filled = _filled_rows(table)
    filled = filled[filled >= (options.skip_rows or 0)]
    detected = _layout(table, filled[:_SAMPLE_ROWS], options, file) if len(filled) else None
    if detected is None:
        warnings = [*_other_sheets(cells, None, file), "the sheet is empty."]
        return Sheet(None, pa.table({}), cells.types[:0], filled[:0], warnings)
    layout, top = detected
    body = filled[filled >= top]
    gaps = int(body[-1] - top + 1 - len(body)) if len(body) else 0
    rows = table.take(body) if gaps else table.slice(top, len(body))
    layout, used = _used_columns(layout, rows)
    warnings = _other_sheets(cells, layout.names if len(body) else None, file)
    if layout.title_lines:
        warnings.append(
            f"took row {top} for the header, and skipped the title above it. "
            "`skip_rows` overrules this."
        )
    if gaps:
        warnings.append(f"skipped {gaps:,} row(s) that hold no value.")
    rows = rows.select(used)
    kept = len(body) - _footer_rows(rows, body, options.total_row, file)
    rows, body, footer = rows[:kept], body[:kept], frozenset(body[kept:].tolist())
    if footer:
        warnings.append("left out the closing totals. `total_row` overrules this.")
    sheet = Sheet(layout, rows, cells.types[body][:, used], body + 1, warnings, footer)
    if merged_cells == "first" or not cells.notes.merged:
        return sheet
    return _unmerged(sheet, cells, np.array(used), top, merged_cells, file)


def _other_sheets(cells: Cells, names: tuple[str, ...] | None, file: str) -> list[str]:
    """A warning that names them. Raises where the table may be on one, or go on there."""
    for other, top in cells.other_tops.items():
        if names is None and len(top) > 1:
            sign = f"the sheet '{cells.name}' has no rows, but '{other}' has"
        elif names and set(names) in top:
            sign = f"the sheets '{cells.name}' and '{other}' have the same columns"
        elif names and len(names) == 1 and sum(len(row) > 1 for row in top) > 2:
            sign = f"the sheet '{cells.name}' has one column, and '{other}' holds a table"
        else:
            continue
        reason = f"{sign}. Choose one with `sheet`, and read others in steps of their own."
        raise DataError(reason, file=file)
    unread = ", ".join(f"'{name}'" for name in cells.other_tops)
    return [f"read the sheet '{cells.name}', and not {unread}. `sheet` chooses."] * bool(unread)


def _footer_rows(rows: pa.Table, body: NDArray[np.int64], total_row: bool | None, file: str) -> int:
    if total_row is False or not len(rows):
        return 0
    last = [[*row.values()] for row in rows[max(len(rows) - totals.MAX_NOTES - 1, 0) :].to_pylist()]
    size = totals.footer_size(last)
    if total_row or not size:
        return size or int(bool(total_row))
    above = (batch.columns for batch in rows[:-size].to_batches())
    return size * totals.are_totals(last[-size], above, file, int(body[-size]) + 1)


def _unmerged(
    sheet: Sheet,
    cells: Cells,
    used: NDArray[np.int64],
    top: int,
    merged_cells: MergedCells | None,
    file: str,
) -> Sheet:
    """Gives each cell of a merged range its value. A range that only widens one cell is none."""
    assert sheet.layout
    body, indices = sheet.lines - 1, used + cells.first_column
    columns, types = [column.combine_chunks() for column in sheet.rows.columns], sheet.types.copy()
    origins: dict[int, NDArray[np.int64]] = {}
    for (first_row, first_column), (last_row, last_column) in sorted(cells.notes.merged):
        start, stop = np.searchsorted(body, [first_row, last_row + 1])
        left, right = np.searchsorted(indices, [first_column, last_column + 1])
        in_header = sheet.layout.has_header and first_row < top <= last_row + 1
        if (stop - start + in_header) * (right - left) <= 1:
            continue
        if not in_header and not columns[left][start].is_valid:
            continue
        if in_header or not merged_cells:
            raise DataError(
                "a merged range joins cells of the header. Set `skip_rows` to the rows above the "
                "names, or `merged_cells: first` to name only the range's first column."
                if in_header
                else "a merged range has one value for several cells. Set `merged_cells: fill` "
                "to give it to each, or `merged_cells: first` to leave the others null.",
                file=file,
                line=first_row + 1,
                column=sheet.layout.names[left],
            )
        types[start:stop, left:right] = types[start, left]
        for index in range(left, right):
            if index not in origins:
                origins[index] = np.arange(len(body)) + index * len(body)
            origins[index][start:stop] = left * len(body) + start
    texts = pa.chunked_array(columns, pa.string())
    for index, origin in origins.items():
        columns[index] = texts.take(origin)
    return dataclasses.replace(sheet, rows=pa.table(columns, sheet.rows.column_names), types=types)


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


def _used_columns(layout: Layout, rows: pa.Table) -> tuple[Layout, list[int]]:
    """Those with a name or a value."""
    numbered = [f"column_{index + 1}" for index in range(rows.num_columns)]
    names = [*layout.names, *numbered[len(layout.names) :]]
    used = [
        index
        for index, column in enumerate(rows.columns)
        if names[index] != numbered[index] or column.null_count < len(column)
    ]
    kept = tuple(names[index] for index in used)
    return dataclasses.replace(layout, names=kept), used
