"""Comparing a column's values across datasets that store it in different types."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordmill.batches import list_items, map_entries, value_offsets, with_values
from recordmill.engine.compute.fields import FieldPath
from recordmill.engine.compute.hashing import key_hash
from recordmill.randomness import Hashes
from recordmill.schema import TIMESTAMP, is_list, is_number

NULL_HASH = np.uint64(0)


@dataclass(frozen=True)
class SharedColumn:
    train: FieldPath
    other: FieldPath
    kind: pa.DataType
    """What the values of both are compared as."""


def common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    """A type in which a value and its copy are equal, even if the copy was narrowed."""
    first, second, types = _plain(first), _plain(second), pa.types
    both = first, second
    if pa.null() in both:
        kind = second if first == pa.null() else first
        return kind if kind == pa.null() else common_type(kind, kind)
    if all(map(is_list, both)):
        item = common_type(first.value_type, second.value_type)
        return None if item is None else pa.list_(item)
    if all(map(types.is_struct, both)):
        names = [name for name in first.names if name in second.names]
        kinds = {name: common_type(first[name].type, second[name].type) for name in names}
        return pa.struct(kinds) if kinds and None not in kinds.values() else None
    return first if first == second else _common_scalar(first, second)


def _common_scalar(*both: pa.DataType) -> pa.DataType | None:
    types = pa.types
    if all(types.is_integer(kind) or kind == pa.bool_() for kind in both):
        return pa.int64()
    if all(is_number(kind) or kind == pa.bool_() for kind in both):
        return pa.float32() if pa.float32() in both else pa.float64()
    if all(types.is_timestamp(kind) or types.is_date(kind) for kind in both):
        return TIMESTAMP
    if set(both) == {TIMESTAMP, pa.int64()}:
        # TFRecord stores a time as its microseconds.
        return pa.int64()
    texts = [kind in (pa.string(), pa.binary()) for kind in both]
    spelt = [types.is_integer(kind) or types.is_date(kind) for kind in both]
    return pa.binary() if all(texts) or (any(texts) and any(spelt)) else None


def _plain(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(kind.storage_type)
    if pa.types.is_map(kind):
        return pa.list_(pa.struct({"key": kind.key_type, "value": kind.item_type}))
    return kind


def conformed(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """The values in a type that `common_type` gave."""
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if pa.types.is_map(values.type):
        values = map_entries(values)
    if values.type == kind:
        return values
    if values.type == pa.null():
        return pa.nulls(len(values), kind)
    if is_list(kind):
        return with_values(values, conformed(list_items(values), kind.value_type))
    if pa.types.is_struct(kind):
        fields = dict(zip(values.type.names, values.flatten(), strict=True))
        children = [conformed(fields[field.name], field.type) for field in kind]
        return pa.StructArray.from_arrays(children, kind.names, mask=values.is_null())
    # Arrow's own way from a decimal may miss the nearest float.
    if kind == pa.binary() or pa.types.is_decimal(values.type):
        values = values.cast(pa.string())
    return values.cast(kind, safe=False)


def value_hashes(values: pa.Array, kind: pa.DataType) -> Hashes:
    """NaN and the empty text count as null, since pandas and CSV do not tell them apart."""
    values = conformed(values, kind)
    hashes = key_hash([_rounded(values) if kind == pa.float64() else values], len(values))
    hashes[np.asarray(values.is_null(nan_is_null=True))] = NULL_HASH
    if kind in (pa.string(), pa.binary()):
        hashes[np.diff(value_offsets(values)) == 0] = NULL_HASH
    return hashes


def _rounded(floats: pa.Array) -> pa.Array:
    """Fractions without their last 8 bits, on which parsers of the same digits may disagree."""
    numbers = np.asarray(floats.fill_null(0))
    rounded = ((numbers.view(np.uint64) + np.uint64(128)) & ~np.uint64(255)).view(np.float64)
    return pa.array(np.where(numbers == np.floor(numbers), numbers, rounded))
