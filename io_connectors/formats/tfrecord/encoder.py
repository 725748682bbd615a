"""Arrow batches to framed tf.Example and tf.SequenceExample records."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordmill.batches import list_items, with_values
from recordmill.contracts import Context
from recordmill.errors import DataError
from recordmill.io_connectors.codecs.flattening import flatten
from recordmill.io_connectors.codecs.value_text import scalar_text
from recordmill.io_connectors.formats.tfrecord import _encode
from recordmill.io_connectors.formats.tfrecord.features import FEATURE_LIST_PREFIX
from recordmill.io_connectors.formats.tfrecord.nesting import storable
from recordmill.schema import TIMESTAMP, is_json, is_list, standard_type

_SCALARS = frozenset([pa.int64(), pa.float32(), pa.binary()])
_ITEMS = _SCALARS | {pa.int8(), pa.int16(), pa.int32(), pa.uint8(), pa.uint16(), pa.uint32()}
_STRING = pa.string()
_READY = frozenset(kind.id for kind in (*_SCALARS, _STRING))
# float32 holds every whole number up to this.
_EXACT_IN_FLOAT32 = 2**24


def encode_examples(batch: pa.RecordBatch, context: Context | None = None) -> pa.LargeBinaryArray:
    """One framed record per row. Lists of lists make it a SequenceExample's feature lists."""
    context = context or Context()
    features: dict[bytes, pa.Array] = {}
    feature_lists: dict[bytes, pa.Array] = {}
    for index, (column_name, column) in enumerate(
        zip(batch.schema.names, batch.columns, strict=True)
    ):
        # Sparing the usual columns the tests below matters when rows are wide.
        if column.type.id in _READY:
            is_text = column.type.id == _STRING.id
            features[column_name.encode()] = column.view(pa.binary()) if is_text else column
            continue
        for name, array in flatten(column_name, storable(column, batch.schema.field(index))):
            if array.null_count == len(array) and not is_list(array.type):
                continue
            array = _encodable(array, name, context)
            if is_list(array.type) and is_list(array.type.value_type):
                feature_lists[name.removeprefix(FEATURE_LIST_PREFIX).encode()] = array
            else:
                features[name.encode()] = array
    return _encode.encode(batch.num_rows, sorted(features.items()), sorted(feature_lists.items()))


def _encodable(array: pa.Array, name: str, context: Context, in_list: bool = False) -> pa.Array:
    """The same values in a layout that the kernel takes."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        return _encodable(array.dictionary_decode(), name, context, in_list)
    if is_list(kind):
        if pa.types.is_list(kind) and kind.value_type in _ITEMS and not array.values.null_count:
            return array
        return with_values(array, _encodable(list_items(array), name, context, in_list=True))
    if in_list and array.null_count:
        raise DataError(
            "a list holds a null, which a tf.Example cannot. Cast the column to json, replace "
            "such items with `derive`, or leave the column out with `select`.",
            column=name,
        )
    if kind == _STRING:
        return array.view(pa.binary())
    if kind in (_ITEMS if in_list else _SCALARS):
        return array
    return _converted(array, name, context)


def _converted(array: pa.Array, name: str, context: Context) -> pa.Array:
    types, kind = pa.types, standard_type(array.type)
    if types.is_float64(kind):
        return _rounded(array, name, context)
    if types.is_floating(kind):
        return array.cast(pa.float32())
    if is_json(kind):
        return array.storage.cast(pa.binary())
    if kind == pa.uuid():
        return scalar_text(array).cast(pa.binary())
    if types.is_time32(kind):
        array = array.view(pa.int32())
    if types.is_decimal(kind):
        return array.cast(pa.string()).view(pa.binary())
    if types.is_string(kind) or types.is_binary(kind) or types.is_null(kind):
        return array.cast(pa.binary())
    try:
        if types.is_timestamp(kind):
            return array.cast(TIMESTAMP).view(pa.int64())
        if types.is_date(kind):
            array = array.cast(kind).view(pa.int32())
        return array.cast(pa.int64())
    except pa.ArrowInvalid:
        reason = (
            "a value is 2^63 or more, past the int64 of a tf.Example. Cast the column to string."
            if types.is_integer(kind)
            else "a time does not fit whole microseconds (for a date, days). Cast the column."
        )
        raise DataError(reason, column=name) from None


def _rounded(array: pa.Array, name: str, context: Context) -> pa.Array:
    rounded = array.cast(pa.float32())
    extremes = pc.min_max(array).as_py().values()
    if not any(value and abs(value) > _EXACT_IN_FLOAT32 for value in extremes):
        return rounded
    before, after = array.drop_null().to_numpy(), rounded.drop_null().to_numpy()
    if np.any(np.isinf(after) & np.isfinite(before)):
        raise DataError(
            "a value is too large for the float32 of a tf.Example. Scale the column, or cast it "
            "to string, or to float32 to accept infinity.",
            column=name,
        )
    if changed := np.count_nonzero((before != after) & (before == np.floor(before))):
        context.warn(
            f"column '{name}': {{count}} whole number(s) changed on rounding to float32. "
            "Cast the column to int64 to keep them, or to float32 to accept this.",
            int(changed),
        )
    return rounded
