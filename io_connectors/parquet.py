"""`read_parquet` and `write_parquet`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pydantic

from recordmill.batches import BATCH_BYTES, coalesce
from recordmill.contracts import Context, SourcePlan
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.file_sink import FileSink
from recordmill.io_connectors.file_source import FileSource, FileSplit, open_input
from recordmill.io_connectors.listing import InputFile, Listing
from recordmill.io_connectors.staged import ChecksummedStream
from recordmill.schema import (
    DeclaredSchema,
    first_repeat,
    is_list,
    parse_schema,
    parse_type,
    require_column,
    standard_schema,
    type_name,
)

# Field metadata that names a column's true type. pyarrow cannot read back a null list of fixed
# size, so such lists are stored as ordinary ones.
_TRUE_TYPE = b"recordmill.type"
_PROBE_ROWS = 64
_MAX_BATCH_ROWS = 65_536


@dataclass(frozen=True, kw_only=True)
class ParquetSplit(FileSplit):
    """`start` and `end` count row groups."""


@contextlib.contextmanager
def _open(file: InputFile) -> Iterator[pq.ParquetFile]:
    with open_input(file, "none") as stream:
        try:
            # Reading through a small buffer keeps a huge row group out of memory.
            yield pq.ParquetFile(
                stream,
                buffer_size=256 << 10,
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",
                page_checksum_verification=True,
            )
        except (pa.ArrowException, OSError) as damage:
            if getattr(damage, "errno", None):
                raise
            cause = str(damage).partition("\n")[0][:200]
            reason = f"this is not Parquet, or it is damaged ({cause}). Check or restore the file."
            raise DataError(reason, file=file.name) from damage


class ParquetSource(FileSource):
    """Reads Parquet files, and of each only the columns that the job uses."""

    format: ClassVar[str] = "parquet"

    compression: Literal["none"] | None = None
    """Not needed: Parquet records the compression of its pages."""
    declared: DeclaredSchema | None = pydantic.Field(None, alias="schema")
    """Types to cast columns to. Declaring `timestamp` allows nanoseconds to be cut off."""

    def plan_files(self, listing: Listing) -> SourcePlan:
        size = self.split_size(listing)
        found = storage.in_parallel(lambda file: _plan(file, size), listing.files, self.path[0])
        declared = parse_schema(self.declared or {})
        kinds: dict[str, pa.DataType] = {}
        for file, (own, _) in zip(listing.files, found, strict=True):
            for field in own:
                if field.name in declared.names:
                    kinds[field.name] = _castable(field, declared.field(field.name).type)
                else:
                    kinds[field.name] = _common(kinds.get(field.name, field.type), field, file)
        schema = pa.schema(kinds)
        for name in declared.names:
            require_column(schema, name, ("schema", name))
        everywhere = set(kinds).intersection(*(own.names for own, _ in found))
        return SourcePlan(
            schema=schema,
            splits=[split for _, splits in found for split in splits],
            inputs={},
            warnings=[
                f"column '{name}' is missing from some files, and is null in their rows."
                for name in kinds
                if name not in everywhere
            ],
        )

    def read_split(
        self, split: Any, schema: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        declared = set(parse_schema(self.declared or {}).names)
        with _open(split.input) as file:
            present = set(file.schema_arrow.names)
            end = file.num_row_groups if split.end is None else split.end
            groups = [i for i in range(split.start, end) if file.metadata.row_group(i).num_rows]
            if not groups:
                return
            columns = [name for name in schema.names if name in present]
            reading = {"row_groups": groups, "columns": columns, "use_threads": False}
            # Stored sizes say little about dictionary-encoded values, so measure a few rows.
            probe = next(file.iter_batches(_PROBE_ROWS, **reading))
            row_bytes = max(probe.nbytes / len(probe), 1)
            if len(columns) == len(present):
                row_bytes = max(row_bytes, split.size / split.rows)
            rows = max(1, min(int(BATCH_BYTES / row_bytes), _MAX_BATCH_ROWS))
            for batch in file.iter_batches(rows, **reading):
                arrays = [
                    _cast(batch.column(field.name), field, field.name in declared, split)
                    if field.name in present
                    else pa.nulls(len(batch), field.type)
                    for field in schema
                ]
                context.advance(split.size * len(batch) // split.rows)
                yield pa.RecordBatch.from_arrays(arrays, schema=schema)


def _plan(file: InputFile, split_bytes: int) -> tuple[pa.Schema, list[ParquetSplit]]:
    """The file's schema, and its row groups packed into splits."""
    with _open(file) as parquet:
        schema, metadata = parquet.schema_arrow, parquet.metadata
    if repeated := first_repeat(schema.names):
        reason = "two columns have this name. Write the file again with distinct names."
        raise DataError(reason, file=file.name, column=repeated)
    splits, start, size, rows = [], 0, 0, 0
    for index in range(metadata.num_row_groups):
        group, last = metadata.row_group(index), index == metadata.num_row_groups - 1
        # However well a value is encoded, it takes about a word once it is read.
        size += max(group.total_byte_size, 8 * group.num_rows * group.num_columns)
        rows += group.num_rows
        if size >= split_bytes or last:
            end = None if last else index + 1
            splits.append(
                ParquetSplit(input=file, file=file.name, start=start, end=end, size=size, rows=rows)
            )
            start, size, rows = index + 1, 0, 0
    return standard_schema(pa.schema(map(_true_field, schema))), splits


def _stored_field(field: pa.Field) -> pa.Field:
    stored = _variable_lists(field.type)
    if stored != field.type:
        with contextlib.suppress(ValueError):
            parse_type(name := type_name(field.type))
            return pa.field(field.name, stored, metadata={_TRUE_TYPE: name})
    return pa.field(field.name, stored)


def _variable_lists(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct(field.with_type(_variable_lists(field.type)) for field in kind)
    return pa.list_(_variable_lists(kind.value_type)) if is_list(kind) else kind


def _true_field(field: pa.Field) -> pa.Field:
    with contextlib.suppress(KeyError, ValueError):
        return field.with_type(parse_type((field.metadata or {})[_TRUE_TYPE].decode()))
    return field


def _common(earlier: pa.DataType, field: pa.Field, file: InputFile) -> pa.DataType:
    if earlier == field.type:
        return earlier
    both = [pa.schema([(field.name, kind)]) for kind in (earlier, field.type)]
    try:
        return pa.unify_schemas(both, promote_options="permissive").field(0).type
    except pa.ArrowException:
        raise DataError(
            f"it is {type_name(field.type)} here, but {type_name(earlier)} in an earlier file. "
            "Declare one type in `schema`.",
            file=file.name,
            column=field.name,
        ) from None


def _castable(field: pa.Field, kind: pa.DataType) -> pa.DataType:
    try:
        pa.array([], field.type).cast(kind)
    except pa.ArrowException:
        reason = f"{type_name(field.type)} cannot be cast to {type_name(kind)}."
        raise ConfigError(reason, key=("schema", field.name)) from None
    return kind


def _cast(array: pa.Array, field: pa.Field, declared: bool, split: ParquetSplit) -> pa.Array:
    try:
        if array.type != field.type:
            array = pc.cast(array, options=pc.CastOptions(field.type, allow_time_truncate=declared))
        if field.type == pa.string():
            array.validate(full=True)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise DataError(
            f"a stored {array.type} value does not fit {type_name(field.type)} exactly. "
            "Declare the column's type in `schema`.",
            file=split.file,
            column=field.name,
        ) from None
    return array


class ParquetSink(FileSink):
    """Writes Parquet shards, with a checksum on every page."""

    format: ClassVar[str] = "parquet"
    suffix: ClassVar[str] = ".parquet"

    compression: Literal["none", "snappy", "gzip", "zstd", "lz4", "brotli"] = "snappy"  # type: ignore[assignment]
    """How pages are compressed: `none`, `snappy`, `gzip`, `zstd`, `lz4` or `brotli`."""
    row_group_bytes: pydantic.PositiveInt = 32 << 20
    """About how much goes into a row group, before compression. A worker holds one in memory."""

    def check(self, schema: pa.Schema) -> None:
        for field in schema:
            try:
                pq.ParquetWriter(pa.BufferOutputStream(), pa.schema([field])).close()
            except pa.ArrowException:
                raise ConfigError(
                    f"column '{field.name}' has type {type_name(field.type)}, which Parquet "
                    "cannot hold. Cast it, or leave it out with `select`."
                ) from None

    def write_file(
        self,
        stream: ChecksummedStream,
        schema: pa.Schema,
        batches: Iterable[pa.RecordBatch],
        context: Context,
    ) -> int:
        schema = pa.schema(map(_stored_field, schema))
        options = {"compression": self.compression, "write_page_checksum": True}
        rows = 0
        with pq.ParquetWriter(stream, schema, **options) as writer:
            for group in coalesce(batches, self.row_group_bytes):
                writer.write_batch(group.cast(schema), row_group_size=len(group))
                rows += len(group)
        return rows
