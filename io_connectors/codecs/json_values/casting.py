"""The casts that need JSON's parser or printer, beside those of `recordmill.casts`."""

from __future__ import annotations

import functools

import pyarrow as pa

from recordmill import casts
from recordmill.casts import Allow, KeyPath
from recordmill.io_connectors.codecs.json_values.decoding import from_json
from recordmill.io_connectors.codecs.json_values.encoding import to_json
from recordmill.io_connectors.codecs.json_values.inference import path_of
from recordmill.io_connectors.codecs.json_values.spelling import spelling_of
from recordmill.schema import JSON, is_json, standard_type


def cast(
    values: pa.Array, field: pa.Field, kind: pa.DataType, allow: Allow = Allow.NEAREST_FLOAT
) -> pa.Array:
    """The values of `field` as `kind`, with the errors of `casts.cast`.

    Text is parsed to become json or a nested type. Anything else becomes its JSON.
    """
    return casts.cast(values, kind, allow, functools.partial(_through_json, field))


def cast_batch(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    if batch.schema.equals(schema):
        return pa.RecordBatch.from_arrays(batch.columns, schema=schema)
    columns = map(cast, batch.columns, batch.schema, schema.types)
    return pa.RecordBatch.from_arrays(list(columns), schema=schema)


def _through_json(
    column: pa.Field, values: pa.Array, kind: pa.DataType, key_path: KeyPath
) -> pa.Array | None:
    source, types, path = values.type, pa.types, path_of((column.name, *key_path))
    if is_json(source) and is_json(kind):
        return None
    is_text = standard_type(source) == pa.string()
    if is_json(source) or (is_text and (is_json(kind) or types.is_nested(kind))):
        return _parsed(values if is_text else values.storage, pa.field(path, kind))
    if is_text and (kind == pa.uuid() or types.is_time(kind) or types.is_duration(kind)):
        return _parsed(to_json(values, pa.field(path, source)).storage, pa.field(path, kind))
    if isinstance(source, pa.BaseExtensionType) and source != pa.uuid():
        return None
    if is_json(kind) or (kind == pa.string() and (types.is_nested(source) or source == pa.uuid())):
        spelling = spelling_of(column)
        for key in key_path:
            spelling = spelling.of_items if key is None else spelling.of_key(key)
        text = to_json(values, spelling.on(pa.field(path, source)))
        return cast(text, pa.field(path, JSON), kind)
    return None


def _parsed(text: pa.Array, field: pa.Field) -> pa.Array:
    values, problems = from_json(text.cast(pa.string()), field, advice="")
    for path, reason in problems.values():
        raise pa.ArrowInvalid(f"in '{path}', {reason.rstrip('. ')}")
    return values
