"""`read_fixed_length`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from recordmill.contracts import Context, SourcePlan
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.file_source import FileSource, FileSplit, open_input
from recordmill.io_connectors.datasets.inputs import InputFile, Listing
from recordmill.io_connectors.formats.fixed_length import values
from recordmill.io_connectors.formats.fixed_length.fields import (
    Placed,
    RecordField,
    RecordSize,
    place,
)
from recordmill.io_connectors.formats.fixed_length.lines import read_lines
from recordmill.io_connectors.formats.fixed_length.records import Layout, as_binary, read_records
from recordmill.schema import require_new_column, type_name

_RAW_COLUMN = "record"


@dataclass(frozen=True, kw_only=True)
class FixedLengthSplit(FileSplit):
    """`start` and `end` count records, or for lines, bytes."""

    layout: Layout | None
    """None for lines."""
    fields: tuple[Placed, ...]


class _BadRecordError(ValueError):
    def __init__(self, reason: str, column: str | None = None) -> None:
        self.reason, self.column = reason, column


class FixedLengthSource(FileSource):
    """Reads fixed-length binary records, or fixed-width text."""

    _wire_name = "FixedLengthSource"
    format: ClassVar[str] = "fixed_length"

    record_bytes: RecordSize | None = None
    """The size of a record. Not needed with a manifest. With `lines`, the longest line."""
    header_bytes: pydantic.NonNegativeInt = 0
    """How much to skip at the start of each file."""
    footer_bytes: pydantic.NonNegativeInt = 0
    """How much to skip at the end of each file."""
    hop_bytes: pydantic.NonNegativeInt = 0
    """From the start of one record to the start of the next. 0 means `record_bytes`."""
    partial_record: Literal["error", "drop"] = "error"
    """What to do with bytes that are left over after the last whole record."""
    fields: list[RecordField] = pydantic.Field(default_factory=list)
    """Each `name`, `type`, `offset`, `length`, `byte_order` and `text`. With none, the whole
    record is one bytes column named `record`."""
    allow_gaps: bool = False
    """Accept bytes of a binary record that no field claims."""
    allow_overlaps: bool = False
    """Accept fields that share bytes."""
    key: str | None = None
    """The name of an added column that holds `file:index`, counted from 0 in each file."""
    lines: bool = False
    """Records are lines of UTF-8 text, which may be short. Offsets count characters."""
    skip_rows: pydantic.NonNegativeInt = 0
    """With `lines`, how many to skip at the start of each file."""
    max_line_bytes: RecordSize = 16 << 20
    """With `lines`, where to give up looking for a line break."""

    @property
    def _reads_by_index(self) -> bool:
        return not (self.record_bytes or self.fields or self.key)

    def _rows_in(
        self, split: Any, parts: Sequence[Any], schema: pa.Schema
    ) -> Iterator[pa.RecordBatch]:
        footer = bytes(split.layout.footer_bytes if split.layout else 0)
        return super()._rows_in(split, [*parts, footer], schema)

    def plan_files(self, listing: Listing) -> SourcePlan:
        source = self
        if listing.manifest and not (self.record_bytes or self.fields):
            given = {name: getattr(self, name) for name in self.model_fields_set}
            stored = {"compression": listing.manifest.compression, **listing.manifest.options}
            source = FixedLengthSource(**stored | given)
        fields, size = source._placed(), self.split_size(listing)
        columns = [(field.name, field.kind) for field in fields] or [(_RAW_COLUMN, pa.binary())]
        require_new_column(dict(columns), self.key, "key")
        schema = pa.schema([(self.key, pa.string())] * bool(self.key) + columns)
        by_file = storage.in_parallel(
            lambda file: source._split(file, fields, size), listing.files, self.path[0]
        )
        return SourcePlan(schema=schema, splits=[s for part in by_file for s in part], inputs={})

    def _placed(self) -> tuple[Placed, ...]:
        binary_only = ("header_bytes", "footer_bytes", "hop_bytes")
        for name in binary_only if self.lines else ("skip_rows",):
            if getattr(self, name):
                raise ConfigError(f"needs `lines: {str(not self.lines).lower()}`.", key=name)
        if not self.lines and not self.record_bytes:
            raise ConfigError("this key is required.", key="record_bytes")
        slack = {"gaps": self.allow_gaps or self.lines, "overlaps": self.allow_overlaps}
        return tuple(place(self.fields, self.record_bytes, lines=self.lines, **slack))

    def _split(
        self, file: InputFile, fields: tuple[Placed, ...], split_bytes: int
    ) -> list[FixedLengthSplit]:
        codec, layout = self.codec_of(file), None
        if not self.lines:
            layout = Layout(
                record_bytes=self.record_bytes or 1,
                header_bytes=self.header_bytes,
                footer_bytes=self.footer_bytes,
                hop_bytes=self.hop_bytes,
                drop_partial=self.partial_record == "drop",
            )
        size = self.content_size(file, codec)
        whole = FixedLengthSplit(
            input=file, file=file.name, codec=codec, size=size, layout=layout, fields=fields
        )
        if codec != "none" or (self.key and self.lines):
            return [whole]
        if layout is None:
            unit, total, step, first = 1, file.size, split_bytes, self._data_start(file)
        else:
            if not self.max_bad_rows:
                layout.check_size(file.size, file.name, Context())
            unit, total, first = layout.stride, layout.count(file.size), 0
            step = max(1, split_bytes // unit)
        starts = [0, *range(first + step, total, step)]
        return [
            dataclasses.replace(
                whole,
                start=start,
                end=None if start == starts[-1] else stop,
                size=(stop - start) * unit,
                rows=stop - start if layout and not self.max_bad_rows else None,
            )
            for start, stop in zip(starts, [*starts[1:], total], strict=True)
        ]

    def _data_start(self, file: InputFile) -> int:
        with open_input(file, "none") as stream:
            for _ in range(min(self.skip_rows, file.size)):
                stream.readline(self.max_line_bytes + 2)
            return stream.tell()

    def read_split(
        self, split: Any, schema: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        read = self._read_lines if split.layout is None else self._read_records
        with open_input(split.input, split.codec) as stream:
            yield from read(stream, split, schema, context)

    def _read_records(
        self, stream: Any, split: Any, schema: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        def convert(records: Any, indexes: Any) -> pa.RecordBatch:
            def column(field: Placed | None) -> pa.Array:
                return values.decode(field, records) if field else as_binary(records)

            return self._batch(split, schema, column, indexes)

        first = split.start
        span = {"first": first, "stop": split.end}
        for records in read_records(stream, split.layout, file=split.file, context=context, **span):
            indexes = np.arange(first, first + len(records))
            first += len(records)
            for part in _halving(convert, records, indexes):
                if isinstance(part, pa.RecordBatch):
                    yield part
                    continue
                bad, record, index = part
                where = {"record": index + 1, "offset": split.layout.start_of(index)}
                error = DataError(bad.reason, file=split.file, column=bad.column, **where)
                context.reject(error, record.tobytes())

    def _read_lines(
        self, stream: Any, split: Any, schema: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        convert = functools.partial(self._convert_lines, split, schema)
        skip, seen, first = 0 if split.start else self.skip_rows, 0, 0
        limit = self.max_line_bytes
        for lines, offsets in read_lines(
            stream, split.start, split.end, limit, split.file, context
        ):
            rows = np.flatnonzero(pc.binary_length(lines).to_numpy())
            rows = rows[rows + seen >= skip]
            for part in _halving(convert, lines.take(rows), np.arange(first, first + len(rows))):
                if isinstance(part, pa.RecordBatch):
                    yield part
                    continue
                bad, content, index = part
                row = int(rows[index - first])
                # A later split cannot know how many lines come before it.
                line = None if split.start else seen + row + 1
                where = {"line": line, "offset": int(offsets[row])}
                error = DataError(bad.reason, file=split.file, column=bad.column, **where)
                context.reject(error, content.as_py())
            seen, first = seen + len(lines), first + len(rows)

    def _convert_lines(
        self, split: Any, schema: pa.Schema, lines: pa.Array, indexes: Any
    ) -> pa.RecordBatch:
        try:
            text = lines.cast(pa.string())
        except pa.ArrowInvalid:
            raise _BadRecordError("the line is not UTF-8. Convert the file first.") from None
        if pc.any(pc.match_substring(text, "\r")).as_py():
            raise _BadRecordError("the line holds a lone CR. Save the file with LF or CRLF.")
        if self.record_bytes and pc.max(pc.utf8_length(text)).as_py() > self.record_bytes:
            raise _BadRecordError("the line is longer than `record_bytes`. Check that option.")
        ascii_only = pc.all(pc.string_is_ascii(text)).as_py()

        def column(field: Placed | None) -> pa.Array:
            if field is None:
                return lines
            if ascii_only:
                cells = pc.binary_slice(lines, field.start, field.stop).view(pa.string())
            else:
                cells = pc.utf8_slice_codeunits(text, field.start, field.stop)
            return values.parse_text(cells, field.kind)

        return self._batch(split, schema, column, indexes)

    def _batch(
        self, split: Any, schema: pa.Schema, column: Callable[[Placed | None], Any], indexes: Any
    ) -> pa.RecordBatch:
        fields = {field.name: field for field in split.fields}
        arrays = []
        for name, kind in zip(schema.names, schema.types, strict=True):
            if name == self.key:
                numbers = pa.array(indexes).cast(pa.string())
                arrays.append(pc.binary_join_element_wise(split.file, numbers, ":"))
                continue
            try:
                arrays.append(column(fields.get(name)))
            except ValueError:
                reason = f"the field is not {type_name(kind)}. Check its offset, length and type."
                raise _BadRecordError(reason, name) from None
        return pa.RecordBatch.from_arrays(arrays, schema=schema)


def _halving(
    convert: Callable[[Any, Any], pa.RecordBatch], records: Any, indexes: Any
) -> Iterator[pa.RecordBatch | tuple[_BadRecordError, Any, int]]:
    """Batches of the records that convert and, in their places, those that do not."""
    if not len(indexes):
        return
    try:
        batch = convert(records, indexes)
    except _BadRecordError as bad:
        if len(indexes) == 1:
            yield bad, records[0], int(indexes[0])
            return
        half = len(indexes) // 2
        yield from _halving(convert, records[:half], indexes[:half])
        yield from _halving(convert, records[half:], indexes[half:])
    else:
        yield batch
