"""Arrow batches to framed tf.Example and tf.SequenceExample records."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from recordmill.batches import list_items, with_values
from recordmill.errors import DataError
from recordmill.io_connectors.codecs.flattening import flatten
from recordmill.io_connectors.codecs.value_text import scalar_text
from recordmill.io_connectors.formats.tfrecord import _encode
from recordmill.io_connectors.formats.tfrecord.features import FEATURE_LIST_PREFIX
from recordmill.io_connectors.formats.tfrecord.nesting import storable
from recordmill.scalar_casts import changed_by_rounding
from recordmill.schema import TIMESTAMP, is_json, is_list, standard_type

_SCALARS = frozenset([pa.int64(), pa.float32(), pa.binary()])
_ITEMS = _SCALARS | {pa.int8(), pa.int16(), pa.int32(), pa.uint8(), pa.uint16(), pa.uint32()}
_STRING = pa.string()
_READY = frozenset(kind.id for kind in (*_SCALARS, _STRING))
# float32 holds every whole number up to this.
_EXACT_IN_FLOAT32 = 2**24


def encode_examples(batch: pa.RecordBatch) -> pa.LargeBinaryArray:
    """One framed record per row. Lists of lists make it a SequenceExample's feature lists."""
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
            array = _encodable(array, name)
            if is_list(array.type) and is_list(array.type.value_type):
                feature_lists[name.removeprefix(FEATURE_LIST_PREFIX).encode()] = array
            else:
                features[name.encode()] = array
    return _encode.encode(batch.num_rows, sorted(features.items()), sorted(feature_lists.items()))


def _encodable(array: pa.Array, name: str, in_list: bool = False) -> pa.Array:
    """The same values in a layout that the kernel takes."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        return _encodable(array.dictionary_decode(), name, in_list)
    if is_list(kind):
        if pa.types.is_list(kind) and kind.value_type in _ITEMS and not array.values.null_count:
            return array
        return with_values(array, _encodable(list_items(array), name, in_list=True))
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
    return _converted(array, name)


def _converted(array: pa.Array, name: str) -> pa.Array:
    types, kind = pa.types, standard_type(array.type)
    if types.is_float64(kind):
        return _rounded(array, name)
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


def _rounded(array: pa.Array, name: str) -> pa.Array:
    rounded = array.cast(pa.float32())
    extremes = pc.min_max(array).as_py().values()
    if any(value and abs(value) >= _EXACT_IN_FLOAT32 for value in extremes):
        is_large = pc.greater_equal(pc.abs(array), float(_EXACT_IN_FLOAT32))
        if pc.and_(is_large, changed_by_rounding(array, rounded)).true_count:
            raise DataError(
                "the float32 of a tf.Example would change a value of 2^24 or more, so that ids or "
                "times could become equal. Use `cast`: to int64 or string to keep the values, or "
                "to float32 to accept this. Parquet keeps float64.",
                column=name,
            )
    return rounded
