"""tf.Example and tf.SequenceExample payloads to Arrow batches."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordmill.batches import list_items, with_nulls, with_values
from recordmill.errors import DataError
from recordmill.io_connectors.codecs.json_values.casting import cast
from recordmill.io_connectors.formats.tfrecord import _decode
from recordmill.io_connectors.formats.tfrecord.features import KIND_NAMES, feature_spec
from recordmill.schema import JSON, is_list, type_name

NOT_AN_EXAMPLE = "this is not a tf.Example. To read each record as bytes, set `record: raw`."
_REASONS = {
    "malformed": NOT_AN_EXAMPLE,
    "unknown": "the record has a feature that is not in the schema.",
    "kind": "the feature holds {kind} values, but the column is {type}. "
    "Declare its type in `schema`, or skip such records with `max_bad_rows`.",
    "count": "the feature has {found:,} values, but the column is {type}. "
    "Declare it as list<T> in `schema`.",
    "text": "the feature is not UTF-8 text. Declare it as bytes in `schema`.",
    "range": "a value does not fit {type}. Declare a wider type in `schema`.",
}


@dataclass(frozen=True)
class Fault:
    """Why a row could not be decoded."""

    row: int
    reason: str
    column: str | None


class ExampleDecoder:
    """Decodes the columns of `schema`, and checks and skips other features. Threads may share it.

    `sequence` reads feature lists; by default they are read if a column is a list of lists.
    With `known`, a feature that is not one of its columns is a fault.
    """

    def __init__(
        self, schema: pa.Schema, *, sequence: bool | None = None, known: pa.Schema | None = None
    ) -> None:
        self.schema = schema
        self._types = schema.types
        specs = [feature_spec(field) for field in schema]
        ignored = [feature_spec(field) for field in known or ()]
        if sequence is None:
            sequence = any(spec.depth == 2 for spec in specs)
        self._kernel = _decode.Kernel(specs, ignored, sequence, known is not None)

    def decode(self, records: pa.BinaryArray, *, framed: bool = False) -> pa.RecordBatch:
        """A row per payload, or per frame if `framed`. A fault raises `DataError`."""
        batch, faults = self.decode_leniently(records, framed=framed)
        for fault in faults:
            raise DataError(fault.reason, record=fault.row + 1, column=fault.column)
        return batch

    def decode_leniently(
        self, records: pa.BinaryArray, *, framed: bool = False
    ) -> tuple[pa.RecordBatch, list[Fault]]:
        """The rows that decode, and a fault for each of the others, in order."""
        arrays, raw_faults = self._kernel.decode(records, framed)
        faults = {fault[0]: self._fault(*fault) for fault in raw_faults}
        while True:
            kept = np.delete(np.arange(len(records)), list(faults)) if faults else None
            columns = arrays if kept is None else [array.take(kept) for array in arrays]
            try:
                typed = list(map(_as_type, columns, self._types))
                break
            except pa.ArrowInvalid:
                # Only decimals, JSON, UUIDs and the length of a feature list are left to check.
                before = len(faults)
                for index, array in enumerate(arrays):
                    for row in _misfits(array, self._types[index], 0):
                        faults.setdefault(row, self._fault(row, "range", index, 0))
                if len(faults) == before:
                    raise
        if typed:
            batch = pa.RecordBatch.from_arrays(typed, schema=self.schema)
        else:
            rows = pa.nulls(len(records) - len(faults))
            batch = pa.record_batch([rows], names=[""]).select([])
        return batch, [faults[row] for row in sorted(faults)]

    def _fault(self, row: int, name: str, index: int, actual: int) -> Fault:
        if index < 0:
            return Fault(row, _REASONS[name], None)
        field = self.schema.field(index)
        kind = KIND_NAMES[actual] if name == "kind" else ""
        reason = _REASONS[name].format(found=actual, kind=kind, type=type_name(field.type))
        return Fault(row, reason, field.name)


def kept_decoder(schema: pa.Schema, *, sequence: bool, known: pa.Schema | None) -> ExampleDecoder:
    """One of the last few, if it was made of the same."""
    # Schemas that differ in their metadata are equal, and their bytes are not.
    stored = (None if own is None else own.serialize().to_pybytes() for own in (schema, known))
    return _decoder_of(sequence, *stored)


@functools.lru_cache(maxsize=8)
def _decoder_of(sequence: bool, *stored: bytes | None) -> ExampleDecoder:
    schema, known = (own and pa.ipc.read_schema(pa.py_buffer(own)) for own in stored)
    return ExampleDecoder(schema, sequence=sequence, known=known)


def _as_type(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.type == kind:
        return array
    if is_list(kind):
        values = _as_type(list_items(array), kind.value_type)
        if not pa.types.is_fixed_size_list(kind):
            return cast(with_values(array, values), pa.field("", kind), kind)
        if pc.any(pc.not_equal(pc.list_value_length(array), kind.list_size)).as_py():
            raise pa.ArrowInvalid("a list has another length")
        if not array.null_count:
            return pa.FixedSizeListArray.from_arrays(values, type=kind)
        # A null list of fixed size still takes up its room among the values.
        valid = array.is_valid().to_numpy(zero_copy_only=False)
        return with_nulls(pa.FixedSizeListArray.from_arrays(values, type=kind), valid)
    if pa.types.is_null(kind):
        return pa.nulls(len(array))
    if kind in (JSON, pa.uuid()):
        text = array.cast(pa.string())
        return cast(text, pa.field("", text.type), kind)
    is_narrow = pa.types.is_date32(kind) or pa.types.is_time32(kind)
    return (array.cast(pa.int32()) if is_narrow else array).cast(kind)


def _misfits(array: pa.Array, kind: pa.DataType, first: int) -> Iterator[int]:
    """The rows that cannot be cast, found by halving."""
    try:
        _as_type(array, kind)
    except pa.ArrowInvalid:
        if len(array) == 1:
            yield first
            return
        half = len(array) // 2
        yield from _misfits(array[:half], kind, first)
        yield from _misfits(array[half:], kind, first + half)
