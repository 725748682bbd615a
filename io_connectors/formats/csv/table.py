"""The columns of a planned table: finding them in each file, and deciding how they are read."""

from __future__ import annotations

import dataclasses
import datetime
import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from recordmill.errors import ConfigError, DataError, suggestion
from recordmill.io_connectors.codecs import cell_kinds as kinds
from recordmill.io_connectors.codecs._cells import classify
from recordmill.io_connectors.codecs.cell_inference import Evidence, Judge, Reading, needs_evidence
from recordmill.io_connectors.formats.csv.blocks import Block
from recordmill.io_connectors.formats.csv.layout import Layout
from recordmill.io_connectors.formats.csv.options import CsvOptions, name_key
from recordmill.io_connectors.formats.csv.records import split_cells
from recordmill.schema import is_json, is_list

AS_IT_IS = Reading()
_DAY_AND_MONTH = re.compile(r"%([dm])[-/.]%[dm][-/.]%Y([ T]%H:%M(:%S)?)?")


def holds_json(kind: pa.DataType, declared: bool = False) -> bool:
    """Whether a cell of this type is JSON text, and not one value or a plain list of them.

    A `declared` list of bytes has its items as they stand, but not all bytes can be written so.
    """
    item = (
        kind.value_type if is_list(kind) and (declared or kind.value_type != pa.binary()) else kind
    )
    return is_json(item) or pa.types.is_nested(item)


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

    def __repr__(self) -> str:
        return self._described

    @functools.cached_property
    def _described(self) -> str:
        # Each of a million splits is spelt out to name a job's work.
        return repr([getattr(self, field.name) for field in dataclasses.fields(self)])

    @classmethod
    def of(cls, layout: Layout, options: CsvOptions) -> Table:
        names, declared = list(layout.names), {}
        for column in options.declared_schema:
            names[_require_index(column.name, layout.names, "schema")] = column.name
            declared[column.name] = column

        def by_column(value: object, key: str) -> dict[str, object]:
            if not isinstance(value, dict):
                return dict.fromkeys(names, value) if value else {}
            return {names[_require_index(name, names, key)]: item for name, item in value.items()}

        return cls(
            layout=layout,
            names=tuple(names),
            declared=declared,
            markers=by_column(options.null_values, "null_values"),  # type: ignore[arg-type]
            date_formats=by_column(options.date_format, "date_format"),  # type: ignore[arg-type]
            list_delimiter=options.list_delimiter,
        )

    def column_indices(self, layout: Layout, file: str) -> dict[str, int]:
        """Where each column stands in a file, whose header may differ in order or case."""
        if layout.names == self.layout.names:
            return {name: index for index, name in enumerate(self.names)}
        positions = {name: _find(name, layout.names) for name in self.names}
        indices = {name: index for name, index in positions.items() if index is not None}
        extra = [name for index, name in enumerate(layout.names) if index not in indices.values()]
        if missing := [name for name in self.names if name not in indices]:
            difference = f"has no column '{missing[0]}', which the first file has"
        elif extra:
            difference = f"has a column '{extra[0]}', which the first file lacks"
        else:
            return indices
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
        indices, names = self.column_indices(layout, file), self.undecided()
        if block.rows and names:
            columns = split_cells(block, layout, tuple(indices[name] for name in names))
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
            if reading != AS_IT_IS:
                readings[name] = reading
            fields.append(pa.field(name, kind))
        table = dataclasses.replace(self, readings=readings, guessed=not complete)
        return table, pa.schema(fields), [*judge.warnings, *self._doubted_empties(evidence, fields)]

    def _doubted_empties(
        self, evidence: Mapping[str, Evidence], fields: list[pa.Field]
    ) -> list[str]:
        texts = [field.name for field in fields if field.type == pa.string()]
        doubted = [name for name in texts if evidence[name].has_empty_text]
        # Writers that quote only text leave a null bare, and so can tell the two apart.
        if not (doubted and self.layout.all_quoted and len(texts) < len(fields)):
            return []
        return [
            f"every cell is in quotes, so the empty ones of column '{doubted[0]}' are empty text, "
            'not null. If they are missing values, set `null_values: [""]`. If not, declare the '
            "column as string in `schema`."
        ]

    def _month_first(self, name: str) -> bool | None:
        order = _DAY_AND_MONTH.fullmatch(self.date_formats.get(name, ""))
        return order[1] == "m" if order else None

    def prepared(self, name: str, cells: pa.Array) -> pa.Array:
        """The cells with the user's null markers and date format applied."""
        if not (self.markers or self.date_formats or self.guarded):
            return cells
        import pyarrow.compute as pc

        from recordmill.io_connectors.codecs.cell_conversion import trimmed

        if self.guarded:
            cells = pc.replace_substring_regex(cells, "^'", "", max_replacements=1)
        if markers := self.markers.get(name):
            marked = pc.is_in(trimmed(cells), pa.array(markers, pa.string()))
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
    alike = [index for index, other in enumerate(names) if name_key(other) == name_key(name)]
    return alike[0] if len(alike) == 1 else None


def _require_index(name: str, names: Sequence[str], key: str) -> int:
    index = _find(name, names)
    if index is None:
        reason = f"the file has no column '{name}'. {suggestion(name, names)}"
        if key == "schema":
            reason += " If it has no header, set `header: false`."
        raise ConfigError(reason, key=(key, name))
    return index
