"""What the formats that store their own types share: one schema from those of all files."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import pyarrow as pa
import pydantic

from recordmill.contracts import Context, SourcePlan
from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.codecs._soundness import is_sound_ascii
from recordmill.io_connectors.codecs.json_values.spelling import with_common_spelling
from recordmill.io_connectors.codecs.stored_columns import (
    conformed,
    planned_schema,
    require_castable,
    revision_of_declared,
    slices,
)
from recordmill.io_connectors.datasets import features
from recordmill.io_connectors.datasets.file_source import FileSource, FileSplit, open_input
from recordmill.io_connectors.datasets.inputs import InputFile, Listing
from recordmill.io_connectors.storage.compression import HEAD_BYTES, Codec
from recordmill.io_connectors.storage.signatures import signature_of
from recordmill.schema import DeclaredSchema, parse_schema, type_name, with_declared

_STRING = pa.string().id


class TypedFileSource(FileSource):
    """A format subclasses this with `plan_file` and `read_stored`."""

    title: ClassVar[str]
    """The format's name in messages."""
    _hops: ClassVar[bool] = False
    """Whether its library asks for large ranges, here and there."""

    declared: DeclaredSchema | None = pydantic.Field(None, alias="schema")
    """Types to cast columns or their fields to. `timestamp` allows nanoseconds to be cut off."""

    def _revision(self, *schemas: pa.Schema) -> int:
        return revision_of_declared(self.declared)

    @abc.abstractmethod
    def plan_file(
        self, stream: Any, file: InputFile, codec: Codec, split_bytes: int
    ) -> tuple[pa.Schema, Sequence[FileSplit]]:
        """The file's columns as `read_stored` gives them, and its splits."""

    @abc.abstractmethod
    def read_stored(
        self, stream: Any, split: Any, names: Sequence[str]
    ) -> Iterator[pa.RecordBatch]:
        """The split's rows, with at least those of the named columns that the file has."""

    def plan_files(self, listing: Listing) -> SourcePlan:
        size, declared = self.split_size(listing), parse_schema(self.declared or {})

        def plan(file: InputFile) -> tuple[pa.Schema, Sequence[FileSplit]]:
            codec = self.codec_of(file)
            with self._open(file, codec) as stream:
                stored, splits = self.plan_file(stream, file, codec, size)
            planned = planned_schema(stored, pa.schema([]), file.name)
            return planned.with_metadata(stored.metadata or {}), splits

        file_plans = storage.in_parallel(plan, listing.files, self.path[0])
        schemas = [file_schema for file_schema, _ in file_plans]
        schema, warnings = joined_schema(listing.files, schemas, declared)
        splits = [split for _, splits in file_plans for split in splits]
        return SourcePlan(
            schema=schema,
            splits=splits,
            inputs={},
            warnings=warnings,
            features=common_features(schemas),
        )

    def read_split(
        self, split: Any, schema: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        declared, unreported = set(parse_schema(self.declared or {}).names), split.size
        with self._open(split.input, split.codec) as stream:
            for stored in self.read_stored(stream, split, schema.names):
                yield from (
                    conformed(part, schema, declared, split.file) for part in slices(stored)
                )
                step = min(stored.get_total_buffer_size(), unreported)
                context.advance(step)
                unreported -= step
                del stored
        context.advance(unreported)

    @contextlib.contextmanager
    def _open(self, file: InputFile, codec: Codec) -> Iterator[Any]:
        """The content. What the library raises while it is open becomes a `DataError`."""
        with open_input(file, codec, hops=self._hops and codec == "none") as stream:
            # pyarrow reads a file of its own without the GIL or a copy.
            native = codec == "none" and storage.is_local(file.path)
            try:
                with pa.OSFile(file.path) if native else contextlib.nullcontext(stream) as opened:
                    yield opened
            except (pa.ArrowException, OSError, ValueError, EOFError) as failure:
                if storage.is_the_stores(failure):
                    raise
                raise DataError(self._reason(file, codec, failure), file=file.name) from failure

    def _reason(self, file: InputFile, codec: Codec, failure: Exception) -> str:
        with open_input(file, codec) as stream:
            head = stream.read(HEAD_BYTES)
        cause, signature = str(failure).partition("\n")[0][:200], signature_of(head)
        if not head:
            return "the file is empty. Remove it, or write it again."
        if signature is None:
            return f"this does not start as {self.title} does. Check the path and the format."
        if signature.format != self.format:
            return signature.complaint()
        if isinstance(failure, MemoryError):
            return f"a part of it is too large for memory ({cause}). Write it in smaller parts."
        if isinstance(failure, pa.ArrowNotImplementedError):
            return f"it uses a part of {self.title} that cannot be read here ({cause})."
        return f"the file is cut short or damaged ({cause}). Check or restore it."


def require_sound(batch: pa.RecordBatch) -> None:
    """Raises Arrow's errors. A damaged offset would send a kernel astray."""
    batch.validate()
    for column in batch.columns:
        if not (column.type.id == _STRING and is_sound_ascii(column)):
            column.validate(full=True)


def require_uncompressed(file: InputFile, codec: Codec, title: str) -> None:
    if codec != "none":
        reason = f"{title} is read from its end, so it cannot be inside {codec}. Unpack it first."
        raise DataError(reason, file=file.name)


def part_splits(
    file: InputFile, parts: int, size: int, split_bytes: int, rows: int | None = None
) -> list[FileSplit]:
    """Even runs of a file's parts, which hold about `size` bytes in all."""
    count = max(min(parts, -(-size // split_bytes)), 1)
    edges = [parts * number // count for number in range(count + 1)]
    return [
        FileSplit(
            input=file,
            file=file.name,
            start=edges[number],
            end=edges[number + 1] if number + 1 < count else None,
            size=size // count,
            rows=rows if count == 1 else None,
        )
        for number in range(count)
    ]


def joined_schema(
    files: Sequence[InputFile],
    schemas: Sequence[pa.Schema],
    declared: pa.Schema,
    check_cast: Callable[[pa.Field, pa.DataType], None] = require_castable,
) -> tuple[pa.Schema, list[str]]:
    """One schema for all the files, and warnings."""
    chosen = {field.name: field.type for field in declared}
    kinds: dict[str, pa.DataType] = {}
    stored: dict[str, list[pa.Field]] = {}
    for file, file_schema in zip(files, schemas, strict=True):
        for field in file_schema:
            stored.setdefault(field.name, []).append(field)
            earlier = kinds.get(field.name, field.type)
            kinds[field.name] = (
                earlier if field.name in chosen else _promoted_type(earlier, field, file)
            )
    fields, warnings = [], []
    for field in with_declared(pa.schema(kinds), chosen):
        for stored_field in dict.fromkeys(stored[field.name]) if chosen else ():
            check_cast(stored_field, field.type)
        spelt, loss = with_common_spelling(field, stored[field.name])
        fields.append(spelt)
        warnings += [loss] if loss else []
        if len(stored[field.name]) < len(files):
            warnings.append(f"column '{field.name}' is missing from some files, and is null there.")
    return pa.schema(fields), warnings


def common_features(schemas: Sequence[pa.Schema]) -> features.Features:
    """Those that the files' schemas have. Many files mostly have the same."""
    distinct = {(schema.metadata or {}).get(features.KEY): schema for schema in schemas}.values()
    return features.agreed(features.fitting(features.stored_in(one), one) for one in distinct)


def _promoted_type(earlier: pa.DataType, field: pa.Field, file: InputFile) -> pa.DataType:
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
