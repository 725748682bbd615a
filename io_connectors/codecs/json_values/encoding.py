"""Arrow columns as JSON text."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordmill import resources
from recordmill.batches import list_items, map_entries, value_offsets
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.codecs.cell_inference import shown
from recordmill.io_connectors.codecs.json_values._spans import Value, compact, quoted
from recordmill.io_connectors.codecs.json_values.decoding import spans_of
from recordmill.io_connectors.codecs.json_values.spelling import (
    ABSENT,
    CANONICAL,
    INTEGER,
    NULL,
    Spelling,
    spelling_of,
)
from recordmill.io_connectors.codecs.value_text import (
    TEXT,
    has_text,
    joined,
    joined_items,
    literal,
    may_hold,
    scalar_text,
)
from recordmill.schema import JSON, is_json, is_list, is_number, named_type, parts, standard_type

_NOT_FINITE = {"nan": '"NaN"', "inf": '"Infinity"', "-inf": '"-Infinity"'}
_EXACT_IN_FLOAT64 = 2.0**53
_Member = tuple[str, pa.Array, Spelling]


def require_json_form(column: pa.Field) -> None:
    """Raises `ConfigError` for the few types that have none, such as Arrow's unions."""
    for kind in parts(named_type(column.type)):
        nests = is_list(kind) or pa.types.is_struct(kind) or pa.types.is_map(kind)
        if not (nests or is_json(kind) or has_text(kind)):
            raise ConfigError(
                f"column '{column.name}' holds {kind}, which has no form as text. "
                "Leave it out with `select`."
            )


def json_lines(batch: pa.RecordBatch) -> pa.Array:
    """Each row as a line of JSON with its line end, in a `large_binary` array."""
    members = list(
        zip(batch.schema.names, batch.columns, map(spelling_of, batch.schema), strict=True)
    )
    if len(members) == 1 and members[0][2].is_record and not batch.column(0).null_count:
        lines = joined(_values(batch.column(0), CANONICAL, members[0][0]), "\n")
    else:
        lines = _objects(members, batch.num_rows, "}\n", "")
    return lines.view(pa.large_binary())


def to_json(column: pa.Array, field: pa.Field) -> pa.Array:
    """The column as one of type `json`. A null stays null."""
    return _values(column, spelling_of(field), field.name).cast(pa.string()).cast(JSON)


def _objects(members: Sequence[_Member], rows: int, end: str, prefix: str) -> pa.Array:
    if not members:
        return pa.repeat(literal("{" + end), rows)
    pieces: list[Any] = []
    has_first = False
    for name, column, spelling in members:
        key = f"{',' if pieces else '{'}{json.dumps(name, ensure_ascii=False)}:"
        text = _values(column, spelling, prefix + name)
        null = ABSENT if is_json(column.type) and ABSENT in spelling.null_forms else spelling.null
        if null == ABSENT and text.null_count:
            pieces.append(joined("," + key[1:], text).fill_null(literal("")))
        else:
            has_first = has_first or not pieces
            pieces += [key, text if null == NULL else text.fill_null(literal(null))]
    if has_first:
        return joined(*pieces, end, null=NULL)
    return joined("{", pc.ascii_ltrim(joined(*pieces, null=NULL), ","), end)


def _values(column: pa.Array, spelling: Spelling, path: str) -> pa.Array:
    """Null where the column is."""
    kind = column.type
    if not len(column):
        return pa.array([], TEXT)
    if is_json(kind):
        return _checked(column.storage.cast(TEXT), path)
    if isinstance(kind, pa.BaseExtensionType) and kind != pa.uuid():
        return _values(column.storage, spelling, path)
    if pa.types.is_dictionary(kind):
        return _values(column.dictionary_decode(), spelling, path)
    if pa.types.is_struct(kind):
        members = zip(kind.names, column.flatten(), map(spelling.of_key, kind.names), strict=True)
        objects = _objects(list(members), len(column), "}", f"{path}.")
        return pc.if_else(column.is_valid(), objects, None) if column.null_count else objects
    if pa.types.is_map(kind):
        return _maps(map_entries(column), path)
    if is_list(kind):
        return joined("[", _items(column, spelling.of_items, f"{path}[]"), "]")
    return _scalars(column.cast(standard_type(kind), safe=False), spelling, path)


def _items(lists: pa.Array, spelling: Spelling, path: str) -> pa.Array:
    """Each list's items, with commas between them."""
    items = list_items(lists)
    step = resources.sizes().json_items_at_once
    if len(lists) == 1 and len(items) > step:
        # The text of all of them at once would take several times the room of the row.
        runs = (items.slice(start, step) for start in range(0, len(items), step))
        texts = (
            _items(pa.ListArray.from_arrays([0, len(run)], run), spelling, path) for run in runs
        )
        return joined(*texts, separator=",")
    return joined_items(lists, _values(items, spelling, path).fill_null(literal(NULL)), ",")


def _checked(text: pa.Array, path: str) -> pa.Array:
    """Other programs store what they please as JSON, line breaks included."""
    data, spans = spans_of(text)
    for row in (spans[:, 2] == Value.INVALID).nonzero()[0][:1].tolist():
        reason = f"{shown(text, row)} is not valid JSON. Declare the column as string in `schema`."
        raise DataError(reason, column=path)
    return compact(data, spans)


def _maps(entries: pa.Array, path: str) -> pa.Array:
    keys, items = list_items(entries).flatten()
    names = _values(keys, CANONICAL, path)
    if not pa.types.is_string(keys.type):
        is_bare = is_number(keys.type) or pa.types.is_boolean(keys.type)
        if is_bare or not has_text(standard_type(keys.type)):
            names = _quoted(pc.ascii_trim(names, '"') if is_bare else names)
    members = joined(names, ":", _values(items, CANONICAL, f"{path}[]").fill_null(literal(NULL)))
    return joined("{", joined_items(entries, members, ","), "}")


def _scalars(column: pa.Array, spelling: Spelling, path: str) -> pa.Array:
    kind = column.type
    if not has_text(kind):
        raise DataError(f"JSON has no form for {kind}. Leave it out with `select`.", column=path)
    text = scalar_text(column, path)
    if pa.types.is_floating(kind) and may_hold(text, "n"):
        for arrow, spelt in _NOT_FINITE.items():
            text = pc.if_else(pc.equal(text, arrow), literal(spelt), text)
    if kind == pa.float64() and spelling.integer_forms == {INTEGER}:
        is_small = pc.less_equal(pc.abs(column), _EXACT_IN_FLOAT64)
        is_whole = pc.and_(pc.equal(column, pc.floor(column)), is_small)
        text = pc.coalesce(pc.if_else(is_whole, column, None).cast(pa.int64()).cast(TEXT), text)
    if is_number(kind) or pa.types.is_boolean(kind):
        return text
    return _quoted(text) if pa.types.is_string(kind) else joined('"', text, '"')


def _quoted(text: pa.Array) -> pa.Array:
    buffers = quoted(np.frombuffer(text.buffers()[2] or b"", np.uint8), value_offsets(text))
    valid = pc.is_valid(text).buffers()[1] if text.null_count else None
    return pa.Array.from_buffers(TEXT, len(text), [valid, *buffers])
