"""The typed fields of a record: their options, and where each one lies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import pydantic

from recordmill.errors import ConfigError
from recordmill.io_connectors.formats.fixed_length.records import MAX_RECORD_BYTES
from recordmill.options import OPTION_RULES
from recordmill.schema import TypeName, first_repeat, is_list, parse_type

RecordSize = Annotated[int, pydantic.Field(ge=1, le=MAX_RECORD_BYTES)]


class RecordField(pydantic.BaseModel):
    model_config = OPTION_RULES | pydantic.ConfigDict(frozen=True)

    name: str
    """The column."""
    type: TypeName
    """A column type. `T[n]` is an array of binary numbers."""
    offset: pydantic.NonNegativeInt | None = None
    """Where it starts in the record, from 0. By default where the field above ends."""
    length: RecordSize | None = None
    """Its size in bytes. Binary numbers and arrays need none."""
    byte_order: Literal["little", "big"] = "little"
    """For binary numbers."""
    text: bool | None = None
    """Whether the value is spelt out and padded. By default only strings are, or with `lines`
    every field."""


@dataclass(frozen=True)
class Placed:
    """A field with its defaults filled in."""

    name: str
    kind: pa.DataType
    start: int
    stop: int
    text: bool
    dtype: np.dtype[Any] | None
    """The stored form of binary numbers."""


def place(
    fields: Sequence[RecordField],
    record_bytes: int | None,
    *,
    lines: bool,
    gaps: bool,
    overlaps: bool,
) -> list[Placed]:
    """Raises `ConfigError` unless the fields fit the record, with only the declared slack."""
    if repeated := first_repeat(field.name for field in fields):
        raise ConfigError(f"field '{repeated}' is declared twice.", key="fields")
    placed: list[Placed] = []
    for index, field in enumerate(fields):
        placed.append(_place_one(field, placed[-1].stop if placed else 0, lines, index))
        if placed[-1].stop > (limit := record_bytes or MAX_RECORD_BYTES):
            reason = f"it ends at byte {placed[-1].stop:,}, past the record's {limit:,}."
            raise ConfigError(reason, key=("fields", index))
    covered = 0
    for index, current in sorted(enumerate(placed), key=lambda pair: pair[1].start):
        if current.start < covered and not overlaps:
            reason = (
                f"'{current.name}' overlaps another field. If meant, set `allow_overlaps: true`."
            )
            raise ConfigError(reason, key=("fields", index))
        if current.start > covered and not gaps:
            raise _gap(covered, current.start)
        covered = max(covered, current.stop)
    if placed and record_bytes and covered < record_bytes and not gaps:
        raise _gap(covered, record_bytes)
    return placed


def _gap(start: int, stop: int) -> ConfigError:
    return ConfigError(
        f"no field claims the {stop - start:,} byte(s) at offset {start:,}. Check the offsets, or "
        "set `allow_gaps: true`.",
        key="fields",
    )


def _place_one(field: RecordField, default_start: int, lines: bool, index: int) -> Placed:
    kind = parse_type(field.type)
    text = lines or bool(field.text) or kind == pa.string()
    length, dtype = field.length, None
    if (is_list(kind) and text) or pa.types.is_null(kind) or (lines and field.text is False):
        raise ConfigError(f"{field.type} cannot be stored this way.", key=("fields", index, "type"))
    if not text and kind != pa.binary():
        item, count = (
            (kind.value_type, kind.list_size) if pa.types.is_fixed_size_list(kind) else (kind, 1)
        )
        if not (pa.types.is_integer(item) or pa.types.is_floating(item) or item == pa.bool_()):
            reason = f"{field.type} has no binary form. Use a number, T[n], or `text: true`."
            raise ConfigError(reason, key=("fields", index, "type"))
        letter = "f" if pa.types.is_floating(item) else "i" if str(item)[0] == "i" else "u"
        order = "<" if field.byte_order == "little" else ">"
        dtype = np.dtype(f"{order}{letter}{max(1, item.bit_width // 8)}")
        if length not in (None, dtype.itemsize * count):
            raise ConfigError(
                f"a binary {field.type} takes {dtype.itemsize * count:,} byte(s). For an array "
                "write T[n]; for digits set `text: true`.",
                key=("fields", index, "length"),
            )
        length = dtype.itemsize * count
    if length is None:
        raise ConfigError("text and bytes need a `length`.", key=("fields", index))
    start = default_start if field.offset is None else field.offset
    return Placed(field.name, kind, start, start + length, text, dtype)
