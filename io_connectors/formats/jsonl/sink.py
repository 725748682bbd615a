"""`write_jsonl`: one JSON object a line."""

from __future__ import annotations

import base64
import json
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from recordmill.contracts import Context
from recordmill.errors import ConfigError
from recordmill.io_connectors.codecs.value_text import (
    TEXT,
    has_text,
    joined,
    joined_items,
    literal,
    may_hold,
    scalar_text,
)
from recordmill.io_connectors.datasets.row_sink import RowSink
from recordmill.schema import is_list, is_number, standard_schema, standard_type, type_name

# The backslash comes first, since every escape adds one.
_ESCAPED = '\\"' + "".join(map(chr, range(32)))
_NOT_FINITE = {"nan": '"NaN"', "inf": '"Infinity"', "-inf": '"-Infinity"'}


class JsonlSink(RowSink):
    """Writes UTF-8. Bytes become base64, dates ISO text, and NaN the string `"NaN"`."""

    format: ClassVar[str] = "jsonl"
    suffix: ClassVar[str] = ".jsonl"

    def check(self, schema: pa.Schema) -> None:
        for field in standard_schema(schema):
            if not _reads_back(field.type):
                raise ConfigError(
                    f"column '{field.name}' is {type_name(field.type)}, which JSON Lines cannot "
                    "hold. Leave it out with `select`, cast it, or write Parquet."
                )

    def schema_options(self, schema: pa.Schema) -> dict[str, Any]:
        # The manifest's own type names have no form for a struct.
        serialized = standard_schema(schema).serialize()
        return {"arrow_schema": base64.b64encode(serialized).decode()}

    def encode(self, batch: pa.RecordBatch, context: Context) -> pa.Array:
        return json_lines(batch)


def _reads_back(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return all(_reads_back(field.type) for field in kind)
    return _reads_back(kind.value_type) if is_list(kind) else has_text(kind)


def json_lines(batch: pa.RecordBatch) -> pa.Array:
    """Each row as a line of JSON with its line end, in a `large_binary` array."""
    lines = _objects(batch.schema.names, batch.columns, batch.num_rows, "}\n")
    return lines.view(pa.large_binary())


def _objects(names: list[str], columns: list[pa.Array], rows: int, end: str) -> pa.Array:
    if not names:
        return pa.repeat(literal("{" + end), rows)
    parts: list[Any] = []
    for name, column in zip(names, columns, strict=True):
        key = json.dumps(name, ensure_ascii=False)
        parts += [f"{',' if parts else '{'}{key}:", _values(column)]
    return joined(*parts, end)


def _values(column: pa.Array) -> pa.Array:
    kind = column.type
    if pa.types.is_struct(kind):
        objects = _objects(kind.names, column.flatten(), len(column), "}")
        return pc.if_else(column.is_valid(), objects, literal("null"))
    if pa.types.is_map(kind):
        return _values(column.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    if is_list(kind):
        text = joined("[", joined_items(column, _values(column.flatten()), ","), "]")
    elif pa.types.is_dictionary(kind):
        return _values(column.dictionary_decode())
    else:
        text = _scalars(column.cast(standard_type(kind), safe=False))
    return text.fill_null(literal("null"))


def _scalars(column: pa.Array) -> pa.Array:
    kind = column.type
    text = scalar_text(column) if has_text(kind) else column.cast(TEXT)
    if pa.types.is_floating(kind) and may_hold(text, "n"):
        for arrow, quoted in _NOT_FINITE.items():
            text = pc.if_else(pc.equal(text, arrow), literal(quoted), text)
    if is_number(kind) or pa.types.is_boolean(kind):
        return text
    if pa.types.is_string(kind) and may_hold(text, _ESCAPED):
        for character in filter(lambda character: may_hold(text, character), _ESCAPED):
            text = pc.replace_substring(text, character, json.dumps(character)[1:-1])
    return joined('"', text, '"')
