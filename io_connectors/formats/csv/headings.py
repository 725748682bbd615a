"""What stands at the top of a table: a title, lines of label and value, and the header."""

from __future__ import annotations

import itertools
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recordmill.errors import DataError
from recordmill.io_connectors.codecs._cells import Kind, classify
from recordmill.io_connectors.formats.csv.options import CsvOptions, name_key

_MAX_TITLE_ROWS = 20
_ADDRESS = re.compile(r"\S+@\S+\.\w+|\w+://\S+|\S+\.(jpe?g|png|webp|wav|mp[34]|flac|txt)", re.I)


class Row(NamedTuple):
    cells: list[str]
    first: int
    """Its first line, from 0."""
    after: int
    guessed: bool = False
    """Whether it could not be parsed, so that these are the cells of its first line."""

    @property
    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())

    @property
    def used(self) -> int:
        """The cell count, less the empty ones at the end."""
        return max((number for number, cell in enumerate(self.cells, 1) if cell.strip()), default=1)


def _kinds(cells: list[str]) -> list[int]:
    cleaned = [cell[:80].encode(errors="replace") for cell in cells]
    return list(classify(pa.array(cleaned, pa.string())).tolist())


def _is_value(kind: int) -> bool:
    return kind > Kind.WORD and kind != Kind.NOT_FINITE


def title_rows(rows: list[Row], options: CsvOptions) -> int:
    """How many rows stand above the header."""
    if options.skip_rows is not None or options.header is False or len(rows) < 2:
        return 0
    return _labelled_rows(rows) or _sparse_rows(rows)


def _is_names(row: Row) -> bool:
    return not any(map(_is_value, _kinds(row.cells)))


def _labelled_rows(rows: list[Row]) -> int:
    """Lines such as `Account:,123`, which a blank line parts from a header and typed rows."""
    is_labelled = is_apart = False
    for index, (row, below) in enumerate(itertools.pairwise(rows[:-1]), 1):
        if row.filled > 2 or _is_value(_kinds(row.cells)[0]):
            return 0
        is_labelled |= row.cells[0].rstrip().endswith(":") and (index == 1 or below.used > 2)
        is_labelled |= index == 1 and not _is_names(row)
        is_apart = below.first > row.after or (is_apart and row.filled == 1)
        if is_labelled and is_apart and below.filled > 1 and _is_names(below):
            is_wider = below.filled > 2 or rows[0].cells[0].rstrip().endswith(":")
            if is_wider and not all(map(_is_names, rows[index + 1 :][:5])):
                return index
    return 0


def refuse_lower_table(rows: list[Row], options: CsvOptions, file: str) -> None:
    """Stops where a wider table starts further down, since all its rows would count as bad."""
    if options.skip_rows is not None or options.header is False:
        return
    width = len(rows[0].cells)
    start = next((index for index, row in enumerate(rows) if row.used > width), len(rows))
    table = [row for row in rows[start:] if not row.guessed]
    if len(table) < 2 or not (_is_names(table[0]) or _is_series(table[0].cells)):
        return
    if sum(len(row.cells) == len(table[0].cells) for row in table) > max(1, 0.8 * len(table)):
        raise DataError(
            f"the row has {len(table[0].cells)} cell(s), as those below it do, but the first has "
            f"{width}. If the table starts here, set `skip_rows: {table[0].first}`. If the first "
            "row is its header, mend that or quote the cells, or set `skip_rows: 0`.",
            file=file,
            line=table[0].first + 1,
        )


def _sparse_rows(rows: list[Row]) -> int:
    """A title: rows of few cells, before a full row of names."""
    width = int(np.median([row.used for row in rows[len(rows) // 2 :]]))
    for index, (row, below) in enumerate(itertools.pairwise(rows[: _MAX_TITLE_ROWS + 1]), 1):
        set_apart = below.first > row.after
        lone = row.filled == 1 < width and (width > 2 or bool(row.cells[0].strip()))
        if not (lone or row.filled * 2 <= width or (set_apart and row.filled < width)):
            return 0
        if below.used < width or below.filled < max(2, width - 1):
            continue
        if not any(map(_is_value, _kinds(below.cells))):
            typed = any(_is_value(k) for row in rows[index + 1 :][:5] for k in _kinds(row.cells))
            # Without such a sign, this may be one column whose text holds the delimiter.
            return index if typed or set_apart or width > 2 or len(row.cells) > 1 else 0
        if _is_series(below.cells) and lone:
            return index
    return 0


def _is_series(cells: list[str]) -> bool:
    """Whether the numbers among the cells are names, as in `country,2019,2020` or `,0,1`."""
    values = [cell for cell, kind in zip(cells, _kinds(cells), strict=True) if _is_value(kind)]
    if not all(re.fullmatch(r"[0-9]{1,4}", value.strip()) for value in values):
        return False
    numbers = [int(value) for value in values]
    if numbers == list(range(len(numbers))) and len(numbers) >= len(cells) - 1:
        return len(numbers) > 2 or not cells[0].strip()
    years = len(numbers) > 1 and numbers[0] >= 1800 and numbers[-1] <= 2200
    return years and all(0 < late - early <= 10 for early, late in itertools.pairwise(numbers))


def has_header(top: Row, body: list[Row], options: CsvOptions, file: str) -> bool:
    if options.header is not None:
        return options.header
    declared = {name_key(name) for name in options.declared_schema.names}
    named = declared & {name_key(cell) for cell in top.cells}
    if isinstance(options.declared, str):
        return named == declared
    kinds = _kinds(top.cells)
    if named or _is_series(top.cells):
        return True
    has_values = any(map(_is_value, kinds))
    alike = None if has_values else _column_like_its_name(top, body)
    if not has_values and alike is None:
        return True
    below = [_kinds(row.cells) for row in body[:20] if len(row.cells) >= len(kinds)]
    for kind, column in zip(kinds, zip(*below, strict=False), strict=False):
        if kind == Kind.WORD and Kind.WORD not in column and any(map(_is_value, column)):
            return True
    if top.used <= len(declared) <= len(top.cells):
        return False
    sign = "holds values" if alike is None else f"is like those below it in cell {alike + 1}"
    raise DataError(
        f"the first row {sign}, so the file seems to have no header. Set `header: false`, "
        "with the column names in `schema`; or `header: true` if these are the names.",
        file=file,
        line=top.first + 1,
    )


def _column_like_its_name(top: Row, body: list[Row]) -> int | None:
    """The place of a supposed name that is one of its column's labels, or has their form."""
    # Files that were joined end to end repeat their header.
    rows = [row.cells for row in body if len(row.cells) >= top.used and row.cells != top.cells]
    for index, (name, *cells) in enumerate(zip(top.cells, *rows, strict=False)):
        values = [cell for cell in cells if cell.strip()]
        if not values or _kinds([name])[0] != Kind.WORD:
            continue
        is_label = name in values and len(set(values)) < 0.8 * (len(values) + 1)
        is_address = all(map(_ADDRESS.fullmatch, [name, *values]))
        forms = {re.sub(r"\d+", "0", text) for text in (name, *values)}
        if is_label or is_address or (len(forms) == 1 and len(values) > 1):
            return index
    return None


def has_units(body: list[Row], options: CsvOptions, file: str) -> bool:
    """Whether the first row below the header belongs to it."""
    if options.units_row is not None:
        return options.units_row and bool(body)
    # Among many rows its words are strays, which these options may be meant for.
    is_handled = options.null_values or (options.max_bad_rows and len(body) > _MAX_TITLE_ROWS)
    if is_handled or len(body) < 3 or not _is_names(body[0]):
        return False
    first, *below = (_kinds(row.cells) for row in body[:_MAX_TITLE_ROWS])
    over_values = sum(
        kind == Kind.WORD and Kind.WORD not in column and sum(map(_is_value, column)) > 1
        for kind, *column in zip(first, *below, strict=False)
    )
    if over_values > 1 or over_values == body[0].filled < len(body[0].cells):
        raise DataError(
            "this row has words where those below it have values, as a row of units does. Set "
            "`units_row: true` to leave it out, or `units_row: false` to read it as data.",
            file=file,
            line=body[0].first + 1,
        )
    return False
