"""Arrow columns of messages: as JSON, as plain text, and in one type for several inputs."""

from __future__ import annotations

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from recordmill.batches import edges_of, list_items, list_offsets
from recordmill.io_connectors.codecs.json_values import casting
from recordmill.io_connectors.codecs.json_values.encoding import to_json
from recordmill.io_connectors.codecs.json_values.spelling import ABSENT, Spelling, spelling_of
from recordmill.schema import JSON, is_json, is_list

MESSAGE_COLUMNS = ("messages", "conversations", "conversation")


def as_json(values: pa.Array, field: pa.Field) -> pa.Array:
    """A struct gives each object the keys of all, so a null is left out unless JSON had it."""
    return to_json(values, _sparse(field.type, spelling_of(field)).on(field))


def _sparse(kind: pa.DataType, spelling: Spelling) -> Spelling:
    if is_list(kind):
        return replace(spelling, items=_sparse(kind.value_type, spelling.of_items))
    if not pa.types.is_struct(kind):
        return spelling
    inner = {field.name: _sparse(field.type, spelling.of_key(field.name)) for field in kind}
    keys = {
        name: one if len(one.null_forms) == 1 else replace(one, null_forms=frozenset([ABSENT]))
        for name, one in inner.items()
    }
    return replace(spelling, keys=keys)


def _message_fields(kind: pa.DataType) -> dict[str, pa.DataType]:
    """Empty unless the type is a list of structs with a role."""
    if not (is_list(kind) and pa.types.is_struct(kind.value_type)):
        return {}
    fields = {field.name: field.type for field in kind.value_type}
    return fields if fields.keys() & {"role", "from"} else {}


def are_messages(kind: pa.DataType) -> bool:
    return bool(_message_fields(kind))


def common_messages(first: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    """The type for both, if they are messages that differ in their keys."""
    one, two = _message_fields(first), _message_fields(other)
    if not (one and two):
        rest = other if one else first
        return (
            pa.list_(JSON) if (one or two) and is_list(rest) and is_json(rest.value_type) else None
        )
    fields = {}
    for name in one | two:
        kinds = {side[name] for side in (one, two) if name in side} - {pa.null()} or {pa.null()}
        kind, *others = kinds
        fields[name] = JSON if others or pa.types.is_nested(kind) else kind
    return pa.list_(pa.struct(fields.items()))


def cast_messages(values: pa.Array, field: pa.Field, kind: pa.DataType) -> pa.Array:
    return casting.cast(as_json(values, field), pa.field(field.name, JSON), kind)


def has_plain_text(kind: pa.DataType) -> bool:
    fields = _message_fields(kind)
    return fields.get("content", fields.get("value")) == pa.string()


def plain_text(chats: pa.Array, with_system: bool) -> pa.Array:
    """Each conversation's reasoning and contents, as paragraphs."""
    messages, fields = list_items(chats), _message_fields(chats.type)
    names = (name for name in ("reasoning_content", "content", "value") if name in fields)
    texts = [pc.struct_field(messages, name) for name in names if fields[name] == pa.string()]
    joined = pc.binary_join_element_wise(*(text.fill_null("") for text in texts), "\n\n")
    joined = pc.utf8_trim(joined, "\n")
    kept = pc.not_equal(joined, "")
    if not with_system:
        roles = pc.struct_field(messages, "role" if "role" in fields else "from").cast(pa.string())
        kept = pc.and_not(kept, pc.is_in(roles, pa.array(["system", "developer"])))
    offsets = edges_of(kept.to_numpy(zero_copy_only=False))[list_offsets(chats)]
    lists = pa.ListArray.from_arrays(offsets.astype("int32"), joined.filter(kept))
    return pc.binary_join(lists, "\n\n")
