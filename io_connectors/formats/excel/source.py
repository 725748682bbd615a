"""`read_excel`."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic
from numpy.typing import NDArray

from recordmill import resources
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
from recordmill.io_connectors.formats.excel._texts import Stored
from recordmill.io_connectors.formats.excel.column_types import StoredColumn
from recordmill.io_connectors.formats.excel.sheet import MergedCells, Sheet, find_table
from recordmill.io_connectors.formats.excel.workbook import Cells, read_cells
from recordmill.options import require_extra
from recordmill.schema import DeclaredSchema, type_name

# Planning parses every sheet. Up to this much is kept, so that reading need not parse it again.
_KEPT_BYTES = 512 << 20
_kept: dict[tuple[InputFile, str], Sheet] = {}
_keeping = threading.Lock()
_IF_MISSING = "If it means a missing value, add it to `null_values`."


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
    units_row: bool | None = None
    """Whether a row of units or other notes follows the header, and is left out. By default, one
    that seems so stops the run."""
    total_row: bool | None = None
    """Whether the sheet ends in a row of totals, which is left out. By default it must be labelled
    as one, and add up."""
    merged_cells: MergedCells | None = None
    """Whether a merged range's value goes to each of its cells (`fill`) or to the `first` alone.
    By default such a range stops the run."""
    allow_uncalculated: bool = False
    """Take a formula that was never calculated as it is stored, which is null or 0."""
    null_values: str | list[str] | dict[str, list[str] | str] = pydantic.Field(default_factory=list)
    """Values that mean null: a list for all columns, or a map of column to list."""
    decimal: Literal[".", ","] | None = None
    """Read numbers that are stored as text, with this decimal mark."""
    date_format: str | dict[str, str] | None = None
    """Read dates that are stored as text, by a `strptime` format, or a map of column to format."""

    @pydantic.model_validator(mode="after")
    def _has_extra(self) -> Self:
        require_extra("excel", "python_calamine", "openpyxl")
        return self

    def _revision(self, *schemas: pa.Schema) -> int:
        # Cells lost their stored types, and those with no value became null.
        return 2

    def _as_csv(self) -> CsvOptions:
        of_sheets = {"sheet", "merged_cells", "allow_uncalculated"}
        return CsvSource(**self.model_dump(by_alias=True, exclude=of_sheets), delimiter=",")

    def _parse(self, file: InputFile) -> Sheet:
        most = resources.sizes().largest_workbook
        with open_input(file, self.codec_of(file)) as stream:
            content = read_up_to(stream, most + 1) if file.size <= most else None
        if content is None or len(content) > most:
            raise package.too_large(file.name)
        cells = read_cells(content, self.sheet, self.decimal or ".", file.name)
        sheet = find_table(cells, self._as_csv(), self.merged_cells, file.name)
        if not self.allow_uncalculated:
            self._require_results(cells, sheet, file.name)
        return sheet

    def _require_results(self, cells: Cells, sheet: Sheet, file: str) -> None:
        """Formulas in a title do not matter, nor those in totals that were left out."""
        title = sheet.layout.title_lines if sheet.layout else 0
        top = max(self.skip_rows or 0, title)
        for row in cells.notes.uncalculated:
            if row is None or (row >= top and row not in sheet.footer):
                raise DataError(
                    "a formula was never calculated, so the file does not hold its value. Open "
                    "the workbook in a spreadsheet program and save it, or set "
                    "`allow_uncalculated: true` to read such cells as null, or as a stored 0.",
                    file=file,
                    line=None if row is None else row + 1,
                )

    def plan_files(self, listing: Listing) -> SourcePlan:
        options, table = self._as_csv(), None
        evidence: dict[str, Evidence] = {}
        stored: dict[str, StoredColumn] = {}
        sizes, warnings = {}, []
        for file in listing.files:
            sheet = self._parse(file)
            warnings += [f"{file.name}: {warning}" for warning in sheet.warnings]
            if sheet.layout is None:
                continue
            table = table or Table.of(sheet.layout, options)
            indices = table.column_indices(sheet.layout, file.name)
            for batch, types, lines in _batches(sheet):
                for name in table.undecided():
                    index = indices[name]
                    cells, _ = _without_errors(table, name, batch.column(index), types[:, index])
                    evidence.setdefault(name, Evidence()).observe(cells, file.name, lines)
                    stored.setdefault(name, StoredColumn()).observe(cells, types[:, index])
            sizes[file] = sheet.rows.nbytes, None if self.max_bad_rows else len(sheet.rows)
            _keep((file, repr(self)), sheet)
        if table is None:
            schema = options.declared_schema
            return SourcePlan(schema=schema, splits=[], inputs={}, warnings=warnings)
        table, kept_texts = self._with_stored_types(table, stored)
        table, schema, doubts = table.decide(evidence, self.decimal, complete=True)
        splits = [
            ExcelSplit(input=file, file=file.name, size=size, rows=rows, table=table)
            for file, (size, rows) in sizes.items()
        ]
        warnings += [*kept_texts, *doubts]
        return SourcePlan(schema=schema, splits=splits, inputs={}, warnings=warnings)

    def _with_stored_types(
        self, table: Table, stored: dict[str, StoredColumn]
    ) -> tuple[Table, list[str]]:
        """The table as if those types had been declared, and warnings."""
        declared, warnings = dict(table.declared), []
        for name, column in stored.items():
            kind = column.stored_type(bool(self.decimal), name in table.date_formats)
            if kind is None or name in declared:
                continue
            declared[name] = pa.field(name, kind)
            if kind == pa.string() and column.looks_typed:
                warnings.append(
                    f"column '{name}' is text, since its cells are stored as text. For numbers or "
                    "dates, declare its type in `schema`."
                )
        return dataclasses.replace(table, declared=declared), warnings

    def read_split(
        self, split: Any, schema: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        with _keeping:
            kept = _kept.pop((split.input, repr(self)), None)
        sheet = kept or self._parse(split.input)
        indices = split.table.column_indices(sheet.layout, split.file)
        wanted = [indices[name] for name in schema.names]
        for batch, types, lines in _batches(sheet):
            typed, errors = _typed(batch.select(wanted), types[:, wanted], lines, schema, split)
            for row in sorted(errors):
                texts = (text or "" for text in batch.slice(row, 1).to_pylist()[0].values())
                context.reject(errors[row], "\t".join(texts).encode())
            yield typed.filter(~np.isin(np.arange(len(typed)), [*errors])) if errors else typed
        context.advance(split.size)


def _keep(key: tuple[InputFile, str], sheet: Sheet) -> None:
    with _keeping:
        _kept[key] = sheet
        sizes = {key: sheet.rows.get_total_buffer_size() for key, sheet in _kept.items()}
        while len(_kept) > 1 and sum(sizes.values()) > _KEPT_BYTES:
            oldest = next(iter(_kept))
            del _kept[oldest], sizes[oldest]


def _batches(sheet: Sheet) -> Iterator[tuple[pa.RecordBatch, NDArray[np.uint8], NDArray[np.int64]]]:
    start = 0
    for batch in filter(len, sheet.rows.to_batches()):
        rows = slice(start, start + len(batch))
        yield batch, sheet.types[rows], sheet.lines[rows]
        start += len(batch)


def _without_errors(
    table: Table, name: str, texts: pa.Array, types: NDArray[np.uint8]
) -> tuple[pa.Array, list[int]]:
    """The prepared cells, and the rows of errors that `null_values` does not list."""
    cells = table.prepared(name, texts)
    if not (is_error := types == Stored.ERROR).any():
        return cells, []
    rows = np.flatnonzero(is_error & np.asarray(cells.is_valid())).tolist()
    return pc.if_else(is_error, pa.scalar(None, pa.string()), cells), rows


def _typed(
    batch: pa.RecordBatch,
    types: NDArray[np.uint8],
    lines: NDArray[np.int64],
    schema: pa.Schema,
    split: ExcelSplit,
) -> tuple[pa.RecordBatch, dict[int, DataError]]:
    """The columns with their types, and the first error of each row that does not fit."""
    table, columns, errors = split.table, [], dict[int, DataError]()
    for field, texts, stored in zip(schema, batch.columns, types.T, strict=True):
        cells, failed = _without_errors(table, field.name, texts, stored)
        reading = table.readings.get(field.name, AS_IT_IS)
        column = table.declared.get(field.name) or field
        values, unfit = convert(cells, column, reading, table.list_delimiter)
        columns.append(values)
        reasons = {
            row: f"{shown(cells, row)} is not a valid {type_name(field.type)}. {_IF_MISSING} "
            "Otherwise mend it, or set `max_bad_rows` or another type in `schema`."
            for row in ([] if unfit is None else unfit.nonzero()[0].tolist())
        } | {
            row: f"the cell holds the error {shown(texts, row)}, and no value. {_IF_MISSING} "
            "Otherwise mend it, or set `max_bad_rows`."
            for row in failed
        }
        for row, reason in reasons.items():
            error = DataError(reason, file=split.file, line=int(lines[row]), column=field.name)
            errors.setdefault(row, error)
    return pa.RecordBatch.from_arrays(columns, schema=schema), errors
