"""The columns of a planned table: finding them in each file and reading them from its blocks."""

from __future__ import annotations

import dataclasses
import datetime
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.errors import ConfigError, DataError, WrongGuessError, suggestion
from recordmill.io_connectors.csv import kinds
from recordmill.io_connectors.csv._cells import classify, parse_plain_integers
from recordmill.io_connectors.csv.inference import (
    Evidence,
    Judge,
    Reading,
    keeps_text,
    needs_evidence,
    shown,
)
from recordmill.io_connectors.csv.layout import Layout
from recordmill.io_connectors.csv.options import CsvOptions, name_key
from recordmill.io_connectors.csv.records import BadRow, Block, split_cells
from recordmill.schema import BASE64, is_list, type_name

_AS_IT_IS = Reading()
_DAY_AND_MONTH = re.compile(r"%([dm])[-/.]%[dm][-/.]%Y([ T]%H:%M(:%S)?)?")


@dataclass(frozen=True, kw_only=True)
class Table:
    """What every split of one plan shares."""

    layout: Layout
    """Of the first file."""
    names: tuple[str, ...]
    """In the first file's order, and spelt as in `schema` where it names them."""
    declared: Mapping[str, pa.Field]
    markers: Mapping[str, Sequence[str]]
    date_formats: Mapping[str, str]
    list_delimiter: str
    guarded: bool = False
    """Whether `write_csv` put an apostrophe before text that looked like a formula."""
    readings: Mapping[str, Reading] = field(default_factory=dict)
    guessed: bool = False

    @classmethod
    def of(cls, layout: Layout, options: CsvOptions) -> Table:
        names, declared = list(layout.names), {}
        for column in options.declared_schema:
            if is_list(column.type) and is_list(column.type.value_type):
                raise ConfigError("a cell cannot hold nested lists.", key=("schema", column.name))
            names[_place(column.name, layout.names, "schema")] = column.name
            declared[column.name] = column

        def by_column(value: object, key: str) -> dict[str, object]:
            if not isinstance(value, dict):
                return dict.fromkeys(names, value) if value else {}
            return {names[_place(name, names, key)]: item for name, item in value.items()}

        return cls(
            layout=layout,
            names=tuple(names),
            declared=declared,
            markers=by_column(options.null_values, "null_values"),  # type: ignore[arg-type]
            date_formats=by_column(options.date_format, "date_format"),  # type: ignore[arg-type]
            list_delimiter=options.list_delimiter,
        )

    def places(self, layout: Layout, file: str) -> dict[str, int]:
        """Where each column stands in a file, whose header may differ in order or case."""
        if layout.names == self.layout.names:
            return {name: place for place, name in enumerate(self.names)}
        found = {name: _find(name, layout.names) for name in self.names}
        places = {name: place for name, place in found.items() if place is not None}
        extra = [name for place, name in enumerate(layout.names) if place not in places.values()]
        if missing := [name for name in self.names if name not in places]:
            difference = f"has no column '{missing[0]}', which the first file has"
        elif extra:
            difference = f"has a column '{extra[0]}', which the first file lacks"
        else:
            return places
        raise DataError(
            f"the file {difference}. Read files with other columns in a step of their own.",
            file=file,
            line=max(layout.first_line - 1, 1),
        )

    def undecided(self) -> list[str]:
        """The columns whose type or spelling depends on their values."""
        if self.layout.verbatim:
            return []
        declared = self.declared
        return [n for n in self.names if n not in declared or needs_evidence(declared[n].type)]

    def observe(self, block: Block, layout: Layout, file: str, into: dict[str, Evidence]) -> None:
        places, names = self.places(layout, file), self.undecided()
        if block.rows and names:
            columns = split_cells(block, layout, tuple(places[name] for name in names))
            for name, cells in zip(names, columns, strict=True):
                evidence = into.setdefault(name, Evidence())
                evidence.observe(self.prepared(name, cells), file, block.lines)

    def decide(
        self, evidence: Mapping[str, Evidence], decimal: str | None, complete: bool
    ) -> tuple[Table, pa.Schema, list[str]]:
        """The table with its readings, its schema and any warnings."""
        evidence = {name: evidence.get(name) or Evidence() for name in self.names}
        judge = Judge(
            evidence,
            semicolons=self.layout.delimiter == ";",
            decimal="." if self.layout.verbatim else decimal,
            month_first=self._month_first,
            complete=complete,
        )
        fields, readings = [], {}
        for name in self.names:
            declared = self.declared.get(name)
            kind, reading = judge.decide(name, declared and declared.type)
            if complete:
                reading = dataclasses.replace(reading, expected=None, maybe_text=False)
            if reading != _AS_IT_IS:
                readings[name] = reading
            fields.append(pa.field(name, kind))
        table = dataclasses.replace(self, readings=readings, guessed=not complete)
        return table, pa.schema(fields), judge.warnings

    def _month_first(self, name: str) -> bool | None:
        order = _DAY_AND_MONTH.fullmatch(self.date_formats.get(name, ""))
        return order[1] == "m" if order else None

    def prepared(self, name: str, cells: pa.Array) -> pa.Array:
        """The cells with the user's null markers and date format applied."""
        if not (self.markers or self.date_formats or self.guarded):
            return cells
        import pyarrow.compute as pc

        if self.guarded:
            cells = pc.replace_substring_regex(cells, "^'", "", max_replacements=1)
        if markers := self.markers.get(name):
            marked = pc.is_in(pc.ascii_trim_whitespace(cells), pa.array(markers, pa.string()))
            cells = pc.if_else(marked, pa.scalar(None, pa.string()), cells)
        pattern = self.date_formats.get(name)
        if not pattern or self._month_first(name) is not None:
            return cells
        declared = self.declared.get(name)
        if declared is not None and not pa.types.is_temporal(declared.type):
            return cells
        # Under a format for all columns, 20240131 is a date only where the type says so.
        if declared is None and len(self.date_formats) == len(self.names) > 1:
            numbers = kinds.among(classify(cells), kinds.NUMBERS)
            dates = pc.if_else(numbers, pa.scalar(None, pa.string()), cells)
        else:
            dates = cells
        # Arrow's strptime turns 31 February into March, so Python's reads each distinct cell.
        coded = dates.dictionary_encode()
        iso = pa.array([_iso(pattern, text) for text in coded.dictionary.to_pylist()], pa.string())
        return pc.coalesce(iso.take(coded.indices), cells)


def _iso(pattern: str, text: str) -> str | None:
    try:
        moment = datetime.datetime.strptime(text.strip(), pattern)
    except (ValueError, re.error):
        return None
    return (moment if re.search("%[HIXc]", pattern) else moment.date()).isoformat()


def _find(name: str, names: Sequence[str]) -> int | None:
    if name in names:
        return names.index(name)
    alike = [place for place, other in enumerate(names) if name_key(other) == name_key(name)]
    return alike[0] if len(alike) == 1 else None


def _place(name: str, names: Sequence[str], key: str) -> int:
    place = _find(name, names)
    if place is None:
        reason = f"the file has no column '{name}'. {suggestion(name, names)}"
        if key == "schema":
            reason += " If it has no header, set `header: false`."
        raise ConfigError(reason, key=(key, name))
    return place


class BatchMaker:
    """Makes the wanted columns of one split's blocks into batches, checking any guess."""

    def __init__(self, table: Table, layout: Layout, schema: pa.Schema, file: str) -> None:
        self._table = table
        self._layout = layout
        self._schema = schema
        self._names = schema.names
        self._types = schema.types
        places = table.places(layout, file)
        self._places = tuple(places[name] for name in self._names)
        self._text_counts: dict[str, NDArray[np.int64]] = {}

    def batch(self, block: Block) -> tuple[pa.RecordBatch, list[BadRow]]:
        """The rows that fit their types, and the others."""
        table, columns = self._table, split_cells(block, self._layout, self._places)
        bad_rows: dict[int, BadRow] = {}
        for index, (name, kind) in enumerate(zip(self._names, self._types, strict=True)):
            cells = columns[index] = table.prepared(name, columns[index])
            reading = table.readings.get(name, _AS_IT_IS)
            if reading.maybe_text:
                counts = self._text_counts.get(name, 0)
                self._text_counts[name] = counts + kinds.tally(classify(cells))
            if kind.id == _STRING and reading.expected is None:
                continue
            if kind.id == _INT64 and reading.expected != frozenset():
                columns[index] = parse_plain_integers(cells)
                if columns[index] is not None:
                    continue
            columns[index] = self._converted(index, cells, reading, block, bad_rows)
        batch = pa.RecordBatch.from_arrays(columns, schema=self._schema)
        if bad_rows:
            kept = np.ones(block.rows, bool)
            kept[list(bad_rows)] = False
            batch = batch.filter(pa.array(kept))
        return batch, list(bad_rows.values())

    def _converted(
        self, index: int, cells: pa.Array, reading: Reading, block: Block, bad: dict[int, BadRow]
    ) -> pa.Array:
        # Plain integers and text need none of Arrow's compute functions, which are slow to import.
        from recordmill.io_connectors.csv.convert import convert

        name = self._names[index]
        column = self._table.declared.get(name) or self._schema.field(index)
        values, unfit = convert(cells, column, reading, self._table.list_delimiter)
        for row in [] if unfit is None else unfit.nonzero()[0].tolist():
            reason = f"{shown(cells, row)} {_complaint(column, reading)}"
            bad.setdefault(row, BadRow(int(block.lines[row]), reason, block.record(row), name))
        return values

    def finish(self) -> None:
        if not all(map(keeps_text, self._text_counts.values())):
            raise WrongGuessError("a column that the sample showed as text may not be")


_STRING, _INT64 = pa.string().id, pa.int64().id


def _complaint(column: pa.Field, reading: Reading) -> str:
    kind = type_name(column.type)
    if column.metadata == BASE64:
        return f"is not the base64 of {kind}. Mend it, or set `max_bad_rows`."
    if is_list(column.type):
        return f"is not a {kind}. Check the number of items, their type and `list_delimiter`."
    spelling = "date_format" if pa.types.is_temporal(column.type) else "decimal"
    return (
        f"is not a valid {kind}{', unlike the rest of the column' if reading.inferred else ''}. "
        "If it means a missing value, add it to `null_values`. Otherwise mend it, or set "
        f"`{spelling}`, `max_bad_rows` or another type in `schema`."
    )
