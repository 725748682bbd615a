"""Casts to and from `json`, at any depth, beside those that Arrow has."""

from __future__ import annotations

from collections.abc import Callable

import pyarrow as pa

from recordmill.batches import list_items, list_offsets, map_entries, recast, with_values
from recordmill.io_connectors.codecs.json_values.decoding import from_json
from recordmill.io_connectors.codecs.json_values.encoding import to_json
from recordmill.io_connectors.codecs.json_values.spelling import USUAL, Spelling, spelling_of
from recordmill.schema import JSON, is_json, is_list, parts

Cast = Callable[[pa.Array, pa.DataType], pa.Array]


def cast(values: pa.Array, field: pa.Field, kind: pa.DataType, others: Cast = recast) -> pa.Array:
    """The values of `field` as `kind`. Raises Arrow's errors. `others` casts what is not JSON.

    Text is parsed to become json or a nested type. Anything else becomes its JSON.
    """
    return _cast(values, kind, spelling_of(field), field.name, others)


def cast_batch(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    if batch.schema.equals(schema):
        return pa.RecordBatch.from_arrays(batch.columns, schema=schema)
    columns = map(cast, batch.columns, batch.schema, schema.types)
    return pa.RecordBatch.from_arrays(list(columns), schema=schema)


def _cast(
    values: pa.Array, kind: pa.DataType, spelling: Spelling, path: str, others: Cast
) -> pa.Array:
    own, types = values.type, pa.types
    if own == kind:
        return values
    if types.is_null(own):
        return pa.nulls(len(values), kind)
    if is_json(own) and is_json(kind):
        return values.storage.cast(pa.string()).cast(JSON)
    is_text = types.is_string(own) or types.is_large_string(own)
    if is_json(own) or (is_text and (is_json(kind) or types.is_nested(kind))):
        return _parsed(values if is_text else values.storage, pa.field(path, kind))
    if is_text and (kind == pa.uuid() or types.is_time(kind) or types.is_duration(kind)):
        return _parsed(to_json(values, pa.field(path, own)).storage, pa.field(path, kind))
    if isinstance(own, pa.BaseExtensionType) and own != pa.uuid():
        return _cast(values.storage, kind, spelling, path, others)
    if is_json(kind) or (types.is_string(kind) and (types.is_nested(own) or own == pa.uuid())):
        text = to_json(values, spelling.on(pa.field(path, own)))
        return _cast(text, kind, USUAL, path, others)
    if not any(map(_is_special, [*parts(own), *parts(kind)])) and not _has_text_of(own, kind):
        return others(values, kind)
    if is_list(own) and is_list(kind):
        items = _cast(list_items(values), kind.value_type, spelling.of_items, f"{path}[]", others)
        return recast(with_values(values, items), kind)
    if types.is_struct(own) and types.is_struct(kind) and set(own.names) == set(kind.names):
        given = dict(zip(own.names, values.flatten(), strict=True))
        fields = [
            _cast(given[f.name], f.type, spelling.of_key(f.name), f"{path}.{f.name}", others)
            for f in kind
        ]
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=values.is_null())
    if types.is_map(own) and types.is_map(kind):
        entries = map_entries(values)
        pairs = zip(list_items(entries).flatten(), (kind.key_type, kind.item_type), strict=True)
        halves = [_cast(half, wanted, USUAL, f"{path}[]", others) for half, wanted in pairs]
        offsets = pa.array(list_offsets(entries), pa.int32())
        return pa.MapArray.from_arrays(offsets, *halves, kind, mask=values.is_null())
    return others(values, kind)


def _is_special(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.BaseExtensionType)


def _has_text_of(own: pa.DataType, kind: pa.DataType) -> bool:
    """Whether the two differ in how they nest, as when a struct inside is to become text."""
    return [part.num_fields for part in parts(own)] != [part.num_fields for part in parts(kind)]


def _parsed(text: pa.Array, field: pa.Field) -> pa.Array:
    values, problems = from_json(text.cast(pa.string()), field, advice="")
    for path, reason in problems.values():
        raise pa.ArrowInvalid(f"in '{path}', {reason.rstrip('. ')}")
    return values
