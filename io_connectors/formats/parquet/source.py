"""`read_parquet`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pydantic

from recordmill.contracts import Context, SourcePlan
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.file_source import FileSource, FileSplit, open_input
from recordmill.io_connectors.datasets.inputs import InputFile, Listing
from recordmill.io_connectors.formats.parquet.row_groups import (
    open_parquet,
    packed_groups,
    read_groups,
)
from recordmill.io_connectors.formats.parquet.stored_types import true_field
from recordmill.schema import (
    DeclaredSchema,
    first_repeat,
    parse_schema,
    require_column,
    standard_schema,
    type_name,
)


@dataclass(frozen=True, kw_only=True)
class ParquetSplit(FileSplit):
    """`start` and `end` count row groups."""


@contextlib.contextmanager
def _open(file: InputFile) -> Iterator[pq.ParquetFile]:
    with open_input(file, "none") as stream:
        try:
            yield open_parquet(stream)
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
            if not split.rows:
                return
            columns = [name for name in schema.names if name in present]
            for batch in read_groups(
                file, range(split.start, end), columns, split.size / split.rows
            ):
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
    splits = [
        ParquetSplit(
            input=file,
            file=file.name,
            start=groups.start,
            end=None if groups.stop == metadata.num_row_groups else groups.stop,
            size=size,
            rows=rows,
        )
        for groups, rows, size in packed_groups(metadata, split_bytes)
    ]
    return standard_schema(pa.schema(map(true_field, schema))), splits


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
