"""`write_fixed_length`."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from recordmill.contracts import Context
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.datasets.row_sink import RowSink
from recordmill.io_connectors.formats.fixed_length import values
from recordmill.io_connectors.formats.fixed_length.fields import (
    Placed,
    RecordField,
    RecordSize,
    place,
)
from recordmill.io_connectors.formats.fixed_length.records import as_binary
from recordmill.schema import require_column, standard_type, type_name

_Hex = Annotated[str, pydantic.Field(pattern=r"^( *[0-9a-fA-F]{2})*$")]


class FixedLengthSink(RowSink):
    """Writes fixed-length binary records, or fixed-width text."""

    _wire_name = "FixedLengthSink"
    format: ClassVar[str] = "fixed_length"
    suffix: ClassVar[str] = ".bin"
    indexed: ClassVar[bool] = True

    fields: list[RecordField] = pydantic.Field(default_factory=list)
    """As for the reader, one per column. By default the columns in order, as binary numbers."""
    record_bytes: RecordSize | None = None
    """The size of a record. By default where the last field ends."""
    hop_bytes: RecordSize | None = None
    """From the start of one record to the start of the next, if zeros are to fill a gap."""
    header_hex: _Hex = ""
    """The bytes that start each file, in hexadecimal."""
    footer_hex: _Hex = ""
    """The bytes that end each file, in hexadecimal."""
    allow_gaps: bool = False
    """Fill the bytes of a binary record that no field claims with zeros."""
    lines: bool = False
    """Write every field as padded text, and a line break after each record."""
    allow_trimming: bool = False
    """Write text that is empty or has outer spaces, though it reads back as null or trimmed."""

    def _revision(self, *schemas: pa.Schema) -> int:
        # Such text was written unasked.
        return 2 if any(pa.string() in schema.types for schema in schemas) else 1

    def _fields(self, schema: pa.Schema) -> list[RecordField]:
        if self.fields:
            return self.fields
        fields = []
        for column in schema:
            length = self.record_bytes if len(schema) == 1 else None
            try:
                fields.append(
                    RecordField(name=column.name, type=type_name(column.type), length=length)
                )
                place(fields[-1:], None, lines=self.lines, gaps=True, overlaps=False)
            except (ConfigError, pydantic.ValidationError):
                raise ConfigError(
                    f"column '{column.name}' ({type_name(column.type)}) has no fixed size. "
                    "List every column here, with a `length` for text and bytes.",
                    key="fields",
                ) from None
        return fields

    def _layout(self, schema: pa.Schema) -> tuple[list[Placed], int]:
        fields, gaps = self._fields(schema), self.allow_gaps or self.lines
        placed = place(fields, self.record_bytes, lines=self.lines, gaps=gaps, overlaps=False)
        return placed, self.record_bytes or max((field.stop for field in placed), default=1)

    def check(self, schema: pa.Schema) -> None:
        placed, size = self._layout(schema)
        for index, field in enumerate(placed):
            kind = standard_type(require_column(schema, field.name, ("fields", index)).type)
            if not _keeps_values(kind, field.kind):
                raise ConfigError(
                    f"column '{field.name}' is {type_name(kind)}. Cast it to "
                    f"{type_name(field.kind)} first.",
                    key=("fields", index, "type"),
                )
        names = {field.name for field in placed}
        if missing := [name for name in schema.names if name not in names]:
            reason = f"column '{missing[0]}' has no field. Add one, or drop it with `select`."
            raise ConfigError(reason, key="fields")
        if self.hop_bytes and self.hop_bytes < size:
            raise ConfigError(f"written records of {size:,} bytes cannot overlap.", key="hop_bytes")
        if self.lines and (self.hop_bytes or self.header_hex or self.footer_hex):
            raise ConfigError("lines have no hop, header or footer.", key="lines")

    def header(self, schema: pa.Schema) -> bytes:
        return bytes.fromhex(self.header_hex)

    def footer(self, schema: pa.Schema) -> bytes:
        return bytes.fromhex(self.footer_hex)

    def shard_suffix(self) -> str:
        suffix = super().shard_suffix()
        return suffix.replace(self.suffix, ".txt") if self.lines else suffix

    def schema_options(self, schema: pa.Schema) -> dict[str, Any]:
        return {
            "record_bytes": self._layout(schema)[1],
            "header_bytes": len(self.header(schema)),
            "footer_bytes": len(self.footer(schema)),
            "hop_bytes": self.hop_bytes or 0,
            "fields": [field.model_dump(exclude_defaults=True) for field in self._fields(schema)],
            "allow_gaps": self.allow_gaps,
            "lines": self.lines,
        }

    def encode(self, batch: pa.RecordBatch, context: Context) -> pa.Array:
        placed, size = self._layout(batch.schema)
        records = np.zeros((0 if self.lines else len(batch), self.hop_bytes or size), np.uint8)
        pieces, position = [], 0
        for field in sorted(placed, key=lambda field: field.start):
            column = batch.column(field.name)
            try:
                if self.lines:
                    text = values.padded_text(field, column, True, self.allow_trimming)
                    pieces += [" " * (field.start - position), text]
                else:
                    records[:, field.start : field.stop] = values.encode(
                        field, column, self.allow_trimming
                    )
            except ValueError as misfit:
                # Arrow's own messages quote the value.
                has_reason = not isinstance(misfit, pa.ArrowInvalid)
                cause = misfit if has_reason else f"a value does not fit {type_name(field.kind)}"
                reason = f"{cause}. Change the field, or mend the column in an earlier step."
                raise DataError(reason, column=field.name) from None
            position = field.stop
        if not self.lines:
            return as_binary(records).cast(pa.large_binary())
        ending = " " * (size - position) + "\n"
        return pc.binary_join_element_wise(*pieces, ending, "").cast(pa.large_binary())


def _keeps_values(source: pa.DataType, target: pa.DataType) -> bool:
    """Whether Arrow's cast either keeps every value or fails."""
    if pa.types.is_fixed_size_list(target) and hasattr(source, "value_type"):
        return _keeps_values(source.value_type, target.value_type)
    if source == target or pa.types.is_null(source):
        return True
    if pa.types.is_integer(source) and pa.types.is_integer(target):
        return True
    return (source, target) in [(pa.float32(), pa.float64()), (pa.string(), pa.binary())]
