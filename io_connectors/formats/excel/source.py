"""`read_excel`."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
import pydantic
from numpy.typing import NDArray

from recordmill.contracts import Context, SourcePlan
from recordmill.errors import DataError
from recordmill.io_connectors.codecs.cell_conversion import convert
from recordmill.io_connectors.codecs.cell_inference import Evidence, shown
from recordmill.io_connectors.codecs.claimed_sizes import read_up_to
from recordmill.io_connectors.datasets.file_source import FileSource, FileSplit, open_input
from recordmill.io_connectors.datasets.inputs import InputFile, Listing
from recordmill.io_connectors.formats.csv.options import CsvOptions
from recordmill.io_connectors.formats.csv.source import CsvSource
from recordmill.io_connectors.formats.csv.table import AS_IT_IS, Table
from recordmill.io_connectors.formats.excel import package
from recordmill.io_connectors.formats.excel.sheet import Sheet, find_table
from recordmill.io_connectors.formats.excel.workbook import read_cells
from recordmill.options import require_extra
from recordmill.schema import DeclaredSchema, type_name

# Planning parses every sheet. Up to this much is kept, so that reading need not parse it again.
_KEPT_BYTES = 512 << 20
_kept: dict[tuple[InputFile, str], Sheet] = {}
_keeping = threading.Lock()


@dataclass(frozen=True, kw_only=True)
class ExcelSplit(FileSplit):
    table: Table


class ExcelSource(FileSource):
    """Reads one sheet of each workbook: xlsx, xlsm, xlsb, xls or ods. Needs the `excel` extra."""

    _wire_name = "ExcelSource"
    format: ClassVar[str] = "excel"
    _infers_types: ClassVar[bool] = True

    sheet: str | None = None
    """A sheet's name, or else its number from 0. By default the first visible one."""
    declared: DeclaredSchema | None = pydantic.Field(default=None, alias="schema")
    """Types by column name. Other columns are inferred."""
    header: bool | None = None
    """Whether the first row names the columns. By default it must look as if it does."""
    skip_rows: pydantic.NonNegativeInt | None = None
    """Rows to skip at the top of each sheet. By default, a title above the header."""
    null_values: str | list[str] | dict[str, list[str] | str] = pydantic.Field(default_factory=list)
    """Values that mean null: a list for all columns, or a map of column to list."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of numbers that are stored as text."""
    date_format: str | dict[str, str] | None = None
    """For dates that are stored as text: a `strptime` format, or a map of column to format."""

    @pydantic.model_validator(mode="after")
    def _has_extra(self) -> Self:
        require_extra("excel", "python_calamine")
        return self

    def _as_csv(self) -> CsvOptions:
        own = self.model_dump(by_alias=True, exclude={"sheet"})
        return CsvSource(**own, delimiter=",")

    def _parse(self, file: InputFile) -> Sheet:
        most = package.MAX_BYTES
        with open_input(file, self.codec_of(file)) as stream:
            content = read_up_to(stream, most + 1) if file.size <= most else None
        if content is None or len(content) > most:
            raise package.too_large(file.name)
        cells = read_cells(content, self.sheet, self.decimal or ".", file.name)
        return find_table(cells, self._as_csv(), file.name)

    def plan_files(self, listing: Listing) -> SourcePlan:
        options, table = self._as_csv(), None
        evidence: dict[str, Evidence] = {}
        sizes, warnings = {}, []
        for file in listing.files:
            sheet = self._parse(file)
            warnings += [f"{file.name}: {warning}" for warning in sheet.warnings]
            if sheet.layout is None:
                continue
            table = table or Table.of(sheet.layout, options)
            places = table.places(sheet.layout, file.name)
            for batch, lines in _batches(sheet):
                for name in table.undecided():
                    cells = table.prepared(name, batch.column(places[name]))
                    evidence.setdefault(name, Evidence()).observe(cells, file.name, lines)
            sizes[file] = sheet.rows.nbytes, None if self.max_bad_rows else len(sheet.rows)
            _keep((file, repr(self)), sheet)
        if table is None:
            schema = options.declared_schema
            return SourcePlan(schema=schema, splits=[], inputs={}, warnings=warnings)
        table, schema, doubts = table.decide(evidence, self.decimal, complete=True)
        splits = [
            ExcelSplit(input=file, file=file.name, size=size, rows=rows, table=table)
            for file, (size, rows) in sizes.items()
        ]
        return SourcePlan(schema=schema, splits=splits, inputs={}, warnings=[*warnings, *doubts])

    def read_split(
        self, split: Any, schema: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        with _keeping:
            kept = _kept.pop((split.input, repr(self)), None)
        sheet = kept or self._parse(split.input)
        places = split.table.places(sheet.layout, split.file)
        for batch, lines in _batches(sheet):
            cells = batch.select([places[name] for name in schema.names])
            typed, errors = _typed(cells, lines, schema, split)
            for row in sorted(errors):
                texts = (text or "" for text in batch.slice(row, 1).to_pylist()[0].values())
                context.reject(errors[row], "\t".join(texts).encode())
            yield typed.filter(~np.isin(np.arange(len(typed)), [*errors])) if errors else typed
        context.advance(split.size)


def _keep(key: tuple[InputFile, str], sheet: Sheet) -> None:
    with _keeping:
        _kept[key] = sheet
        sizes = {own: one.rows.get_total_buffer_size() for own, one in _kept.items()}
        while len(_kept) > 1 and sum(sizes.values()) > _KEPT_BYTES:
            oldest = next(iter(_kept))
            del _kept[oldest], sizes[oldest]


def _batches(sheet: Sheet) -> Iterator[tuple[pa.RecordBatch, NDArray[np.int64]]]:
    start = 0
    for batch in filter(len, sheet.rows.to_batches()):
        yield batch, sheet.lines[start : start + len(batch)]
        start += len(batch)


def _typed(
    batch: pa.RecordBatch, lines: NDArray[np.int64], schema: pa.Schema, split: ExcelSplit
) -> tuple[pa.RecordBatch, dict[int, DataError]]:
    """The columns with their types, and the first error of each row that does not fit."""
    table, columns, errors = split.table, [], dict[int, DataError]()
    for field, texts in zip(schema, batch.columns, strict=True):
        cells, reading = table.prepared(field.name, texts), table.readings.get(field.name, AS_IT_IS)
        column = table.declared.get(field.name) or field
        values, unfit = convert(cells, column, reading, table.list_delimiter)
        columns.append(values)
        for row in [] if unfit is None else unfit.nonzero()[0].tolist():
            reason = (
                f"{shown(cells, row)} is not a valid {type_name(field.type)}. If it means a "
                "missing value, add it to `null_values`. Otherwise mend it, or set `max_bad_rows` "
                "or another type in `schema`."
            )
            error = DataError(reason, file=split.file, line=int(lines[row]), column=field.name)
            errors.setdefault(row, error)
    return pa.RecordBatch.from_arrays(columns, schema=schema), errors
