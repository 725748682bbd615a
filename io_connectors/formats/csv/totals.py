"""Tells a spreadsheet's closing row of totals from a last row that only starts with the word."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.errors import DataError
from recordmill.io_connectors.codecs.cell_inference import Reading

_WORDS = (
    r"(?:(?:grand|overall|sub)[ -]?)?totals?|sum|summe|gesamt\w*|insgesamt|totaal|totale|totalt"
    r"|somme|suma|razem|итого|всего|合计|总计|合計|総計|합계"
)
_LABEL = re.compile(rf"\W*(?:{_WORDS})\b.{{0,30}}", re.IGNORECASE)
_BARE_LABEL = re.compile(rf"\W*(?:{_WORDS})\W*", re.IGNORECASE)
_LABEL_IN_RECORD = re.compile(rf"(?:^|\W)(?:{_WORDS})\b", re.IGNORECASE)
MAX_NOTES = 3
"""How many rows of one cell, such as a source, may follow the totals."""
LEFT_OUT = "Left out the closing totals of {count} file(s). `total_row` overrules this."


def may_hold_label(record: bytes) -> bool:
    """A quick look, which spares most records the splitting into cells."""
    return bool(_LABEL_IN_RECORD.search(record[:200].decode(errors="replace")))


def footer_size(last_rows: Sequence[Sequence[str | None]]) -> int:
    """How many of these rows are one that is labelled as a total, and the notes below it."""
    for size, row in enumerate(reversed(last_rows), 1):
        filled = [cell for cell in row if cell and cell.strip()]
        if len(filled) > 1:
            return size if any(map(_LABEL.fullmatch, filled[:2])) else 0
    return 0


@dataclass
class _ColumnSum:
    """Of one column's numbers, as one decimal mark reads them."""

    stated: float
    rounding: float
    """How far the stated total may lie from the true one."""
    total: float = 0
    least: float = np.inf
    most: float = -np.inf
    terms: int = 0

    def add(self, values: NDArray[np.float64]) -> None:
        values = values[np.isfinite(values)]
        self.total, self.terms = (
            self.total + values.sum(),
            self.terms + int(np.count_nonzero(values)),
        )
        self.least, self.most = values.min(initial=self.least), values.max(initial=self.most)

    @property
    def adds_up(self) -> bool:
        return abs(self.total - self.stated) <= max(self.rounding, abs(self.total) * 1e-9)

    @property
    def is_usual(self) -> bool:
        """Whether a row of data might hold it, or a mean."""
        return self.least <= self.stated <= self.most or 0 <= self.stated <= self.most


def are_totals(
    row: Sequence[str | None], above: Iterable[Sequence[pa.Array]], file: str, line: int
) -> bool:
    """Whether a labelled row sums the batches of columns `above` it. Raises where it only may."""
    sums: dict[int, dict[str, _ColumnSum]] = {}
    for mark in ".,":
        for index, stated in enumerate(_numbers(pa.array(row, pa.string()), mark)):
            if np.isfinite(stated):
                digits = len(re.sub(r"\D", "", (row[index] or "").partition(mark)[2]))
                # Each term of a sum of fractions may have been rounded by itself.
                rounding = 2 * 10.0**-digits if digits else 0.499
                sums.setdefault(index, {})[mark] = _ColumnSum(stated, rounding)
    # Columns that every row above has filled, and this one leaves empty.
    gaps = {index for index, cell in enumerate(row) if not (cell and cell.strip())}
    for columns in above if sums else ():
        gaps = {index for index in gaps if not columns[index].null_count}
        for index, by_mark in sums.items():
            for mark, column_sum in by_mark.items():
                column_sum.add(_numbers(columns[index], mark))
    readings = [list(by_mark.values()) for by_mark in sums.values()]
    if not any(column_sum.terms for column in readings for column_sum in column):
        return False
    # A title such as Total Recall is data, unless the sums leave no doubt.
    is_bare = bool(_BARE_LABEL.fullmatch(next(cell for cell in row if cell and cell.strip())))
    terms = 2 if is_bare else 3
    summed = [any(t.adds_up and t.terms >= terms for t in column) for column in readings]
    usual = [any(column_sum.is_usual for column_sum in column) for column in readings]
    if any(summed) and all(map(max, summed, usual)):
        return True
    if not (any(summed) or gaps) and (any(usual) or not is_bare):
        return False
    raise DataError(
        "this row is labelled as a total, but its numbers do not settle whether it is one. Set "
        "`total_row: true` to leave it out, or `total_row: false` to read it as data.",
        file=file,
        line=line,
    )


def _numbers(cells: pa.Array, mark: str) -> NDArray[np.float64]:
    """NaN for a cell that is none."""
    # Arrow's compute functions are slow to import, and few files get this far.
    import pyarrow.compute as pc

    from recordmill.io_connectors.codecs.cell_conversion import convert

    bare = pc.replace_substring_regex(cells, "[$€£¥%]", "")
    values, _ = convert(bare, pa.field("", pa.float64()), Reading(mark), ",")
    return np.asarray(values.to_numpy(zero_copy_only=False), np.float64)
