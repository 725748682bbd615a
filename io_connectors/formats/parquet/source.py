"""`read_parquet`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import pyarrow as pa
import pyarrow.parquet as pq
import pydantic

from recordmill.contracts import Context, SourcePlan
from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.codecs._soundness import is_sound_ascii
from recordmill.io_connectors.codecs.spark_times import SparkTimes
from recordmill.io_connectors.codecs.stored_columns import (
    as_planned,
    require_castable,
    revision_of_declared,
)
from recordmill.io_connectors.codecs.typed_files import common_features, joined_schema
from recordmill.io_connectors.datasets.file_source import FileSource, FileSplit, open_input
from recordmill.io_connectors.datasets.inputs import InputFile, Listing
from recordmill.io_connectors.formats.parquet import other_writers
from recordmill.io_connectors.formats.parquet.bounds import stored_bounds
from recordmill.io_connectors.formats.parquet.row_groups import (
    open_parquet,
    packed_groups,
    page_codecs,
    read_groups,
    with_plain_lists,
)
from recordmill.io_connectors.formats.parquet.stored_types import true_field
from recordmill.schema import (
    DeclaredSchema,
    first_repeat,
    is_json,
    parse_schema,
    parts,
    standard_schema,
)
from recordmill.source_protocols import Columnar

_LARGE_FOOTER_BYTES = 64 << 10
_last_large_footer: dict[tuple[str, str], pq.FileMetaData] = {}


@dataclass(frozen=True, kw_only=True)
class ParquetSplit(FileSplit):
    """`start` and `end` count row groups."""

    first_row: int = 0
    page_codecs: Sequence[str] = ()


@dataclass(frozen=True)
class _PlannedFile:
    schema: pa.Schema
    splits: list[ParquetSplit]


@contextlib.contextmanager
def _open(file: InputFile) -> Iterator[tuple[pq.ParquetFile, Any]]:
    with open_input(file, "none", hops=True) as stream:
        try:
            yield _opened(file, stream), stream
        except (pa.ArrowException, OSError) as failure:
            if storage.is_the_stores(failure):
                raise
            raise DataError(_why_unreadable(failure), file=file.name) from failure


def _opened(file: InputFile, stream: Any) -> pq.ParquetFile:
    """A large footer is kept, or each of a large file's splits would parse it again."""
    key = file.path, file.version
    parquet = open_parquet(stream, metadata=(footer := _last_large_footer.get(key)))
    is_large = parquet.metadata.serialized_size >= _LARGE_FOOTER_BYTES
    # A version that ends in a colon says nothing about the content.
    if footer is None and is_large and not file.version.endswith(":"):
        _last_large_footer.clear()
        _last_large_footer[key] = parquet.metadata
    return parquet


def _why_unreadable(failure: Exception) -> str:
    cause = str(failure).partition("\n")[0][:200]
    if "more than 64 bits" in cause:
        return "a column has 128-bit integers, as from Polars. Write it as Decimal or String."
    if "encrypt" in cause.lower():
        return "this Parquet file is encrypted. Write it again without encryption."
    if isinstance(failure, pa.ArrowNotImplementedError):
        return f"Arrow cannot read this kind of Parquet ({cause}). Write it with plainer types."
    return f"this is not Parquet, or it is damaged ({cause}). Check or restore the file."


class ParquetSource(FileSource, Columnar):
    """Reads Parquet files, and of each only the columns that the job uses."""

    _wire_name = "ParquetSource"
    format: ClassVar[str] = "parquet"

    compression: Literal["none"] | None = None
    """Not needed: Parquet records the compression of its pages."""
    declared: DeclaredSchema | None = pydantic.Field(None, alias="schema")
    """Types to cast columns or their fields to. `timestamp` allows nanoseconds to be cut off."""
    keep_legacy_calendar: bool = False
    """Read early dates and times in Spark's legacy calendar as they are stored, some days off."""

    def _revision(self, *schemas: pa.Schema) -> int:
        # Spark's legacy calendar was taken for today's.
        kinds = (part for schema in schemas for field in schema for part in parts(field.type))
        has_days = any(pa.types.is_date(kind) or pa.types.is_timestamp(kind) for kind in kinds)
        is_foreign = has_days and not self.list_files().manifest
        return 2 if is_foreign else revision_of_declared(self.declared)

    def plan_files(self, listing: Listing) -> SourcePlan:
        size = self.split_size(listing)
        file_plans = storage.in_parallel(
            lambda file: _plan(file, size), listing.files, self.path[0]
        )
        schemas = [file_plan.schema for file_plan in file_plans]
        declared = parse_schema(self.declared or {})
        try:
            schema, warnings = joined_schema(listing.files, schemas, declared, _require_castable)
        except DataError:
            # A writer gives a column of nulls whatever type it likes.
            schemas = storage.in_parallel(
                _with_nulls_untyped, [*zip(listing.files, schemas, strict=True)], self.path[0]
            )
            schema, warnings = joined_schema(listing.files, schemas, declared, _require_castable)
        return SourcePlan(
            schema=schema,
            splits=[split for file_plan in file_plans for split in file_plan.splits],
            inputs={},
            warnings=warnings,
            features=common_features([file_plan.schema for file_plan in file_plans]),
        )

    def bounds_of(self, split: Any, schema: pa.Schema) -> tuple[pa.RecordBatch, pa.RecordBatch]:
        if self.declared:
            unknown = pa.record_batch([pa.nulls(1, kind) for kind in schema.types], schema.names)
            return unknown, unknown
        with _open(split.input) as (file, _):
            groups = range(split.start, file.num_row_groups if split.end is None else split.end)
            least, greatest = zip(*(stored_bounds(file, groups, f) for f in schema), strict=True)
        return pa.record_batch([*least], schema.names), pa.record_batch([*greatest], schema.names)

    def read_split(
        self, split: Any, schema: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        if not split.rows:
            return
        with _open(split.input) as (file, stream):
            declared = parse_schema(self.declared or {}).names
            columns = _Columns(file, split, declared, self.keep_legacy_calendar)
            for name, reason in other_writers.opaque_columns(file).items():
                if name in schema.names and name not in declared:
                    raise DataError(reason, file=split.file, column=name)
            groups = range(split.start, file.num_row_groups if split.end is None else split.end)
            present = [name for name in schema.names if name in columns.stored]
            # Rows cannot be counted without a column.
            wanted, row = present or list(columns.stored)[:1], split.first_row
            plain = with_plain_lists(file, stream)
            for batch in read_groups(plain, groups, wanted, split.size / split.rows, stream):
                arrays = [columns.values(batch, row, field) for field in schema]
                row += len(batch)
                context.advance(split.size * len(batch) // split.rows)
                yield pa.RecordBatch.from_arrays(arrays, schema=schema)


class _Columns:
    """Gives one file's columns their planned types."""

    def __init__(
        self, file: pq.ParquetFile, split: ParquetSplit, declared: list[str], as_stored: bool
    ) -> None:
        self.stored = {field.name: field for field in file.schema_arrow}
        self._file = split.input.name
        self._declared = declared
        self._index = other_writers.range_index(file)
        self._intervals = other_writers.interval_columns(file)
        self._times = SparkTimes(file, self._file, as_stored)

    def values(self, batch: pa.RecordBatch, first_row: int, field: pa.Field) -> pa.Array:
        name = field.name
        if self._index and name == self._index.name:
            return self._cast(self._index.part(first_row, len(batch)), field, field)
        if name not in self.stored:
            return pa.nulls(len(batch), field.type)
        array = self._times.as_meant(batch.column(name), name)
        if array.null_count == len(array):
            return pa.nulls(len(array), field.type)
        if name in self._intervals and field.type != pa.binary():
            array = other_writers.as_durations(array, self._file, name)
        elif is_json(array.type) and field.type == pa.string():
            array = array.storage
        elif array.type != (meant := self.stored[name].type) and pa.types.is_integer(array.type):
            array = array.cast(meant)
        return self._cast(array, self.stored[name], field)

    def _cast(self, array: pa.Array, stored: pa.Field, field: pa.Field) -> pa.Array:
        array = as_planned(array, stored, field, self._declared, self._file)
        if field.type == pa.string() and not is_sound_ascii(array):
            try:
                array.validate(full=True)
            except pa.ArrowInvalid:
                reason = "a stored text is not UTF-8. Declare the column as bytes in `schema`."
                raise DataError(reason, file=self._file, column=field.name) from None
        return array


def _plan(file: InputFile, split_bytes: int) -> _PlannedFile:
    """The file's schema, and its row groups packed into splits."""
    with _open(file) as (parquet, _):
        schema, metadata = parquet.schema_arrow, parquet.metadata
        index, intervals = (
            other_writers.range_index(parquet),
            other_writers.interval_columns(parquet),
        )
    if repeated := first_repeat(schema.names):
        reason = "two columns have this name. Write the file again with distinct names."
        raise DataError(reason, file=file.name, column=repeated)
    splits, first_row, codecs = [], 0, page_codecs(metadata)
    for groups, rows, size in packed_groups(metadata, split_bytes):
        splits.append(
            ParquetSplit(
                input=file,
                file=file.name,
                start=groups.start,
                end=None if groups.stop == metadata.num_row_groups else groups.stop,
                size=size,
                rows=rows,
                first_row=first_row,
                page_codecs=codecs,
            )
        )
        first_row += rows
    fields = [
        field.with_type(other_writers.INTERVAL) if field.name in intervals else true_field(field)
        for field in schema
    ]
    fields += [pa.field(index.name, pa.int64())] if index else []
    return _PlannedFile(
        standard_schema(pa.schema(fields)).with_metadata(schema.metadata or {}), splits
    )


def _with_nulls_untyped(planned: tuple[InputFile, pa.Schema]) -> pa.Schema:
    """Going by the file's statistics."""
    with _open(planned[0]) as (parquet, _):
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        chunks = [group.column(number) for group in groups for number in range(group.num_columns)]
        empty = {chunk.path_in_schema for chunk in chunks} - {
            chunk.path_in_schema
            for chunk in chunks
            if not (chunk.is_stats_set and chunk.statistics.null_count == chunk.num_values)
        }
    return pa.schema(f.with_type(pa.null()) if f.name in empty else f for f in planned[1])


def _require_castable(field: pa.Field, kind: pa.DataType) -> None:
    if (field.type, kind) != (other_writers.INTERVAL, pa.binary()):
        require_castable(field, kind)
