"""Every cast of a user's values, at any depth.

A cast keeps each value or raises `LossError`. By default the only exception is a cast to a float,
which gives the nearest one. `scalar_casts.RULES` is the table for the innermost values. Text that
cannot be parsed raises `pa.ArrowInvalid`, and a pair of types with no rule raises
`pa.ArrowNotImplementedError`, whatever the values.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordmill.batches import list_items, list_offsets, map_entries, with_nulls
from recordmill.scalar_casts import RULES, Allow, LossError, family
from recordmill.schema import is_list, standard_type, type_name

__all__ = ["Allow", "KeyPath", "LossError", "NullError", "cast", "cast_batch", "cast_revision"]

KeyPath = tuple[str | None, ...]
"""The fields that lead into a value, with None for the items of a list or a map."""
Codec = Callable[[pa.Array, pa.DataType, KeyPath], "pa.Array | None"]
"""Casts what needs a parser or a printer, such as JSON. It gives None for all else."""

_REVISED = {
    *((number, "bool") for number in ("integer", "float", "decimal")),
    *((source, "decimal") for source in ("float", "string", "bytes")),
    *((source, "float") for source in ("decimal", "string", "bytes")),
    ("integer", "time"),
    ("timestamp", "date"),
    ("timestamp", "time"),
}


class NullError(LossError):
    """A field that is not nullable would get a null."""


def cast(
    values: pa.Array,
    kind: pa.DataType,
    allow: Allow = Allow.NEAREST_FLOAT,
    codec: Codec | None = None,
) -> pa.Array:
    return values if values.type == kind else _Caster(allow, codec).cast(values, kind, ())


def cast_batch(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """For types that may only have been inferred, so that no integer is rounded unasked."""
    pairs = zip(batch.columns, schema.types, strict=True)
    columns = [cast(values, kind, Allow.ROUNDED_FRACTIONS) for values, kind in pairs]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def cast_revision(source: pa.DataType, target: pa.DataType) -> int:
    """2 if revision 1 of this cast could lose or misround a value. See `recordmill.wire_names`."""
    if pa.types.is_struct(source) and pa.types.is_struct(target):
        if not set(source.names) <= set(target.names):
            return 2
    elif family(source) == family(target) == "float":
        return 2 if target.bit_width < source.bit_width else 1
    elif (family(source), family(target)) in _REVISED:
        return 2
    return max((cast_revision(*pair) for pair in _inner_pairs(source, target)), default=1)


def _inner_pairs(
    source: pa.DataType, target: pa.DataType
) -> Iterator[tuple[pa.DataType, pa.DataType]]:
    if pa.types.is_struct(source) and pa.types.is_struct(target):
        yield from ((field.type, target.field(field.name).type) for field in source)
    elif source.num_fields == target.num_fields == 1:
        yield source.field(0).type, target.field(0).type


@dataclass(frozen=True)
class _Caster:
    allow: Allow
    codec: Codec | None

    def cast(self, values: pa.Array, kind: pa.DataType, key_path: KeyPath) -> pa.Array:
        source, types = values.type, pa.types
        if source == kind:
            return values
        if types.is_null(source):
            return pa.nulls(len(values), kind)
        if types.is_dictionary(source):
            # Arrow cannot look values up in a view, as Polars stores its categories.
            distinct = self.cast(values.dictionary, standard_type(source.value_type), key_path)
            return self.cast(distinct.take(values.indices), kind, key_path)
        if self.codec and (coded := self.codec(values, kind, key_path)) is not None:
            return coded
        if types.is_null(kind):
            if values.null_count < len(values):
                raise LossError("a column of unknown type can hold only nulls")
            return pa.nulls(len(values))
        if isinstance(source, pa.BaseExtensionType):
            return self.cast(values.storage, kind, key_path)
        if isinstance(kind, pa.BaseExtensionType):
            return kind.wrap_array(self.cast(values, kind.storage_type, key_path))
        if types.is_struct(source) and types.is_struct(kind):
            return self._struct(values, kind, key_path)
        if types.is_map(source) and types.is_map(kind):
            return self._map(values, kind, key_path)
        if is_list(kind) and (types.is_map(source) or is_list(standard_type(source))):
            return self._list(
                map_entries(values) if types.is_map(source) else values, kind, key_path
            )
        if (rule := RULES.get((family(source), family(kind)))) is None:
            reason = f"{type_name(source)} cannot be cast to {type_name(kind)}"
            raise pa.ArrowNotImplementedError(reason)
        if types.is_float16(source) or (types.is_string_view(source) and kind != pa.string()):
            # Few of Arrow's kernels take these.
            values = values.cast(standard_type(source))
        return rule(values, kind, self.allow)

    def _field(
        self, values: pa.Array, field: pa.Field, key_path: KeyPath, absent: int = 0
    ) -> pa.Array:
        """`absent` of the nulls only stand in for the fields of a null struct."""
        result = self.cast(values, field.type, key_path)
        if not field.nullable and result.null_count > absent:
            raise NullError(f"'{field.name}' cannot be null")
        return result

    def _struct(self, values: pa.Array, kind: pa.DataType, key_path: KeyPath) -> pa.Array:
        given = dict(zip(values.type.names, values.flatten(), strict=True))
        for name in () if Allow.DROPPED_FIELDS in self.allow else given:
            if name not in kind.names and given[name].null_count < len(values):
                raise LossError(
                    f"the field '{name}' would be lost. If that is meant, drop it with `select`"
                )
        nulls = pa.nulls(len(values))
        children = [
            self._field(
                given.get(field.name, nulls), field, (*key_path, field.name), values.null_count
            )
            for field in kind
        ]
        validity = values.is_valid().buffers()[1] if values.null_count else None
        return pa.Array.from_buffers(kind, len(values), [validity], children=children)

    def _map(self, values: pa.Array, kind: pa.DataType, key_path: KeyPath) -> pa.Array:
        entries = map_entries(values)
        keys, items = list_items(entries).flatten()
        return pa.MapArray.from_arrays(
            pa.array(list_offsets(entries), pa.int32()),
            self._field(keys, kind.key_field, (*key_path, None)),
            self._field(items, kind.item_field, (*key_path, None)),
            kind,
            mask=values.is_null() if values.null_count else None,
        )

    def _list(self, values: pa.Array, kind: pa.DataType, key_path: KeyPath) -> pa.Array:
        items = self._field(list_items(values), kind.value_field, (*key_path, None))
        offsets, nulls = list_offsets(values), values.is_null() if values.null_count else None
        if not pa.types.is_fixed_size_list(kind):
            layout = pa.LargeListArray if pa.types.is_large_list(kind) else pa.ListArray
            return layout.from_arrays(pa.array(offsets), items, kind, mask=nulls)
        valid = values.is_valid().to_numpy(zero_copy_only=False)
        if (np.diff(offsets)[valid] != kind.list_size).any():
            remedy = f"list_resize({{}}, {kind.list_size})"
            raise LossError(f"a list does not have {kind.list_size} item(s)", remedy)
        lists = pa.FixedSizeListArray.from_arrays(items, type=kind)
        # A null list of fixed size still takes up its room among the items.
        return lists if nulls is None else with_nulls(lists, valid)
