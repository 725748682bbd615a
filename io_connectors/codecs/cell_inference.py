"""Chooses each column's type from counts of what its cells are, so their order cannot matter."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.batches import value_offsets
from recordmill.errors import DataError
from recordmill.io_connectors.codecs import cell_kinds as kinds
from recordmill.io_connectors.codecs._cells import Kind, classify
from recordmill.io_connectors.codecs.cell_kinds import Kinds
from recordmill.io_connectors.codecs.disguised_numbers import Extent
from recordmill.schema import TIMESTAMP, is_number

# Up to this many odd cells, if they are also this rare, are mistakes in a typed column. A cap
# on the count lets a sample prove that a column is text, whatever the rest of the file holds.
MAX_STRAYS = 100
_STRAY_SHARE = 0.05
_FAMILIES = {"numbers": kinds.NUMBERS, "dates": kinds.MOMENTS, "true or false": kinds.BOOLS}


@dataclass(frozen=True)
class Example:
    file: str
    line: int
    text: str


@dataclass
class Evidence:
    """How many cells of each kind a column holds, and the first of each."""

    counts: NDArray[np.int64] = field(default_factory=lambda: np.zeros(len(kinds.ALL), np.int64))
    examples: dict[int, Example] = field(default_factory=dict)
    extent: Extent = field(default_factory=Extent)
    has_empty_text: bool = False

    def observe(self, cells: pa.Array, file: str, lines: NDArray[np.int64]) -> None:
        cell_kinds = classify(cells)
        counts = kinds.histogram(cell_kinds)
        self.counts += counts
        if counts[Kind.MARKER]:
            lengths = np.diff(value_offsets(cells))
            self.has_empty_text |= not lengths[cell_kinds == Kind.MARKER].all()
        if not keeps_text(counts):
            self.extent.observe(cells, cell_kinds)
        new = kinds.present(counts) - kinds.NULLS - self.examples.keys()
        for row in sorted(map(cell_kinds.tobytes().find, new)):
            self.examples[int(cell_kinds[row])] = Example(file, int(lines[row]), shown(cells, row))

    def absorb(self, later: Evidence, lines_before: int) -> None:
        self.counts += later.counts
        self.extent.absorb(later.extent)
        self.has_empty_text |= later.has_empty_text
        for kind, first in later.examples.items():
            if kind not in self.examples:
                self.examples[kind] = Example(first.file, first.line + lines_before, first.text)

    def first(self, wanted: Kinds) -> Example:
        return next(example for kind, example in self.examples.items() if kind in wanted)


@dataclass(frozen=True)
class Reading:
    """How to read one column's cells."""

    decimal: str = "."
    month_first: bool = False
    expected: Kinds | None = None
    """In a guess, the kinds of cell that leave it standing. None if all do."""
    maybe_text: bool = False
    """In a guess, whether each split must show that the column is text."""
    inferred: bool = False


def shown(cells: pa.Array, row: int) -> str:
    """The start of a cell, for a message."""
    text = cells[row].as_py() or ""
    return repr(text if len(text) <= 40 else text[:40] + "...")


def _odd_cells(counts: NDArray[np.int64]) -> tuple[str, int, int]:
    """The commonest family of values, how many cells are outside it, and how many there are."""
    sizes = {name: kinds.total(counts, family) for name, family in _FAMILIES.items()}
    family = max(sizes, key=sizes.__getitem__)
    values = kinds.total(counts, kinds.ALL - kinds.NULLS)
    return family, values - sizes[family], values


def _has_unit(example: Example) -> bool:
    return bool(
        re.fullmatch(r"'(-?[$€£¥] ?-?[\d.,]+|-?[\d.,]+( ?[%$€£]| [a-z]{1,2}))'", example.text)
    )


def are_strays(odd: int, values: int) -> bool:
    return odd <= MAX_STRAYS and odd <= values * _STRAY_SHARE


def keeps_text(counts: NDArray[np.int64]) -> bool:
    """Whether a text column stays text with these cells. If so for each part, so for the whole."""
    _, odd, values = _odd_cells(counts)
    return not values or bool(counts[Kind.DIGITS]) or not are_strays(odd, values)


def needs_evidence(kind: pa.DataType) -> bool:
    """Whether the values decide how a column of this declared type is read."""
    return bool(is_number(kind) or pa.types.is_date(kind) or pa.types.is_timestamp(kind))


class Judge:
    """Decides on the columns of one table together, since they share their spellings."""

    def __init__(
        self,
        evidence: Mapping[str, Evidence],
        *,
        semicolons: bool,
        decimal: str | None,
        month_first: Callable[[str], bool | None],
        complete: bool,
    ) -> None:
        self._evidence = evidence
        self._semicolons = semicolons
        self._decimal = decimal
        self._month_first = month_first
        self._complete = complete
        self._typed_kinds: Kinds = frozenset().union(
            *(
                kinds.present(column.counts)
                for column in evidence.values()
                if not keeps_text(column.counts)
            )
        )
        self.warnings: list[str] = []

    def decide(self, name: str, declared: pa.DataType | None) -> tuple[pa.DataType, Reading]:
        if declared is not None and not needs_evidence(declared):
            return declared, Reading(decimal=self._decimal or ".")
        counts = self._evidence[name].counts
        family, odd, values = _odd_cells(counts)
        if declared is not None:
            return (self._number if is_number(declared) else self._moment)(name, declared)
        if not kinds.total(counts, kinds.ALL - {Kind.EMPTY}):
            return pa.null(), Reading(expected=frozenset({Kind.EMPTY}))
        if counts[Kind.DIGITS]:
            return pa.string(), Reading()
        if keeps_text(counts):
            if odd * 2 < values:
                self._warn(name, _FAMILIES[family], f"most cells are {family}", "null_values")
            elif odd and _has_unit(first := self._evidence[name].first(kinds.ALL)):
                self.warnings.append(
                    f"{first.file}, line {first.line}: column '{name}' is text, since {first.text} "
                    "has a unit. If it should be a number, remove the unit with `derive`."
                )
            return pa.string(), Reading(maybe_text=odd <= MAX_STRAYS)
        if family == "true or false":
            return pa.bool_(), Reading(expected=kinds.NULLS | kinds.BOOLS, inferred=True)
        return (self._number if family == "numbers" else self._moment)(name, None)

    def _number(self, name: str, declared: pa.DataType | None) -> tuple[pa.DataType, Reading]:
        counts = self._evidence[name].counts
        seen = kinds.present(counts)
        decimal = self._decimal or self._decimal_mark(counts, declared is not None)
        if decimal is None:
            fix = "Set `decimal` to '.' or ',', or declare the column as string."
            return self._ambiguous(name, declared, {Kind.POINT_THREE, Kind.COMMA_THREE}, fix)
        readable = kinds.READS[decimal]
        expected = kinds.NULLS | {Kind.INT} | (seen & readable)
        whole = seen & readable <= kinds.WHOLE[decimal]
        if decimal == "." and (Kind.FLOAT in seen or not self._semicolons):
            expected |= kinds.PLAIN_FLOATS if declared is not None or not whole else frozenset()
        if declared is not None:
            expected |= kinds.ALL - kinds.NUMBERS | kinds.INTEGERS
            return declared, Reading(decimal, expected=None if self._decimal else expected)
        if not self._mostly(counts, readable):
            self._warn(name, readable, "its cells look like numbers", "decimal")
            return pa.string(), Reading(expected=frozenset())
        self._doubt(name, whole)
        if whole:
            return pa.int64(), Reading(decimal, expected=expected | kinds.INTEGERS, inferred=True)
        if Kind.WIDE_INT in seen:
            self._warn(
                name,
                kinds.ALL - {Kind.WIDE_INT},
                "it holds only numbers (a float64 would round this one)",
                "schema",
            )
            return pa.string(), Reading()
        return pa.float64(), Reading(decimal, expected=expected, inferred=True)

    def _doubt(self, name: str, whole: bool) -> None:
        """Warns of numbers that may stand for dates, or for integers."""
        evidence = self._evidence[name]
        extent = evidence.extent
        if extent.count < kinds.total(evidence.counts, kinds.NUMBERS - {Kind.NOT_FINITE}):
            return
        if extent.may_be_days(name):
            first = evidence.first(kinds.NUMBERS)
            date = f"""TIMESTAMP '1899-12-30' + to_seconds(round("{name}" * 86400))"""
            doubt = (
                f"is a number, but {first.text} may be a spreadsheet's count of days. If so, "
                f"derive {date}. If not, declare its type in `schema`."
            )
        elif extent.count and not whole and not extent.has_fraction and evidence.counts[Kind.FLOAT]:
            first = evidence.first(frozenset({Kind.FLOAT}))
            doubt = (
                f"is float64, since whole numbers are spelt as {first.text}, as pandas saves "
                "integers when some are missing. Declare it in `schema`: int64 for ids and counts."
            )
        else:
            return
        self.warnings.append(f"{first.file}, line {first.line}: column '{name}' {doubt}")

    def _decimal_mark(self, counts: NDArray[np.int64], declared: bool) -> str | None:
        """The column's decimal mark, or None if its values read differently with each."""
        points, commas = (kinds.total(counts, kinds.PROVES[mark]) for mark in ".,")
        # Elsewhere than between semicolons, 1,2 is as likely a list as a number.
        if commas > points and counts[Kind.COMMA_FLOAT] and (self._semicolons or declared):
            return ","
        marks = [mark for mark in ".," if self._typed_kinds & kinds.PROVES[mark]]
        point_may_group = self._semicolons or marks == [","]
        doubtful = counts[Kind.COMMA_THREE] or (counts[Kind.POINT_THREE] and point_may_group)
        if points or commas or not doubtful:
            return "."
        return marks[0] if marks == ["."] or (marks == [","] and self._semicolons) else None

    def _moment(self, name: str, declared: pa.DataType | None) -> tuple[pa.DataType, Reading]:
        counts = self._evidence[name].counts
        seen = kinds.present(counts)
        month_first = given = self._month_first(name)
        if given is None:
            days, months = (kinds.total(counts, k) for k in (kinds.DAY_FIRST, kinds.MONTH_FIRST))
            if not days and not months:
                days = bool(self._typed_kinds & kinds.DAY_FIRST)
                months = bool(self._typed_kinds & kinds.MONTH_FIRST)
            if days == months and seen & kinds.EITHER_FIRST:
                fix = "Set `date_format` to '%d/%m/%Y' or '%m/%d/%Y'."
                return self._ambiguous(name, declared, set(kinds.EITHER_FIRST), fix)
            month_first = months > days
        readable = kinds.MOMENTS - (kinds.DAY_FIRST if month_first else kinds.MONTH_FIRST)
        expected = kinds.NULLS | {Kind.DATE} | (seen & readable)
        if declared is not None:
            expected |= kinds.ALL - kinds.MOMENTS | {Kind.TIME}
            return declared, Reading(
                month_first=bool(month_first), expected=expected if given is None else None
            )
        if not self._mostly(counts, readable):
            self._warn(name, readable, "its dates have day and month in both orders", "date_format")
            return pa.string(), Reading(expected=frozenset())
        kind = TIMESTAMP if seen & readable & kinds.TIMES else pa.date32()
        return kind, Reading(month_first=bool(month_first), expected=expected, inferred=True)

    @staticmethod
    def _mostly(counts: NDArray[np.int64], readable: Kinds) -> bool:
        values = kinds.total(counts, kinds.ALL - kinds.NULLS)
        return are_strays(values - kinds.total(counts, readable), values)

    def _ambiguous(
        self, name: str, declared: pa.DataType | None, doubtful: set[int], fix: str
    ) -> tuple[pa.DataType, Reading]:
        if not self._complete:
            # A value further down may settle it.
            return declared or pa.string(), Reading(expected=frozenset())
        first = self._evidence[name].first(frozenset(doubtful))
        reason = f"{first.text} can be read in two ways, and no other value says which. {fix}"
        raise DataError(reason, file=first.file, line=first.line, column=name)

    def _warn(self, name: str, usual: Kinds, finding: str, option: str) -> None:
        first = self._evidence[name].first(kinds.ALL - usual)
        self.warnings.append(
            f"{first.file}, line {first.line}: {first.text} makes column '{name}' text, though "
            f"{finding}. If it is not text, mend the cell or set `{option}`."
        )
