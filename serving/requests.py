"""A request's values as typed columns. Arrow alone would take text for a list, or true for 1.0."""

from __future__ import annotations

import datetime
import decimal
import functools
import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from recordmill.casts import Allow, cast
from recordmill.engine.compute.lists import with_item_type
from recordmill.errors import DataError
from recordmill.schema import is_list, is_number, item_type, standard_type, type_name
from recordmill.serving._dicts import DictReader
from recordmill.serving.stacks import Stacks

_REFUSALS = (pa.ArrowException, TypeError, ValueError, OverflowError, DataError)
_NONE = type(None)
_WHOLE = (int, np.integer)
_ACCEPTED = [
    (pa.types.is_null, ()),
    (pa.types.is_boolean, (bool, np.bool_)),
    (pa.types.is_integer, _WHOLE),
    (pa.types.is_floating, (float, np.floating, *_WHOLE)),
    (pa.types.is_decimal, (decimal.Decimal, int)),
    (pa.types.is_string, (str,)),
    (pa.types.is_binary, (bytes, bytearray, memoryview)),
    (pa.types.is_timestamp, (datetime.datetime,)),
    (pa.types.is_date, (datetime.date,)),
    (pa.types.is_time, (datetime.time,)),
    (pa.types.is_duration, (datetime.timedelta,)),
    (pa.types.is_map, (dict, list)),
    (is_list, (list, tuple, np.ndarray)),
    (pa.types.is_struct, (dict,)),
]


def missing(names: Sequence[str], row: int | None = None, names_label: bool = True) -> DataError:
    fields = ", ".join(f"'{name}'" for name in names)
    reason = f"the request has no field {fields}. Send each, as null if it has no value."
    if not names_label:
        reason += " A label may be left out once the dataset's writer names it in `label`."
    return DataError(reason, record=row, column=names[0] if len(names) == 1 else None)


@functools.lru_cache(maxsize=1024)
def _accepts(kind: pa.DataType, given: type) -> bool:
    accepted = next((own for test, own in _ACCEPTED if test(kind)), (object,))
    # To Python a bool is an int, and a time of a day is a date.
    is_narrower = given not in accepted and given in (bool, datetime.datetime)
    return given is _NONE or (issubclass(given, accepted) and not is_narrower)


def _fits(values: Sequence[Any], kind: pa.DataType) -> bool:
    if not all(_accepts(kind, given) for given in set(map(type, values))):
        return False
    if not kind.num_fields or pa.types.is_map(kind):
        return True
    present = [value for value in values if value is not None]
    if is_list(kind):
        return _fits(list(itertools.chain.from_iterable(present)), kind.value_type)
    return all(_fits([own.get(field.name) for own in present], field.type) for field in kind)


def _is_spelt(kind: pa.DataType) -> bool:
    """Whether JSON has only text for it."""
    return bool(pa.types.is_temporal(item_type(kind)) or pa.types.is_decimal(item_type(kind)))


class Fields:
    """Reads the fields of `schema`, which a request must all have."""

    def __init__(self, schema: pa.Schema) -> None:
        self.schema = schema
        self._names, self._kinds = schema.names, schema.types
        self._stacks = Stacks(schema, [])
        self._reader = DictReader(self._stacks.names, self._stacks.types)
        self._row = pa.struct(schema)
        self._values = operator.itemgetter(*self._names, *self._names[:1]) if schema else None
        # For each flat field, the types that it is known to take.
        self._passed: list[set[type]] = [set() for _ in schema]

    def from_dicts(self, rows: Sequence[Mapping[str, Any]]) -> list[pa.Array]:
        if (stacks := self._reader.read(rows)) is not None:
            return list(map(self._stacks.columns(stacks, len(rows)).__getitem__, self._names))
        try:
            columns = list(zip(*map(self._values, rows), strict=True)) if self._values else []
        except KeyError:
            number, lacking = next(
                (number, lacking)
                for number, row in enumerate(rows, 1)
                if (lacking := [name for name in self._names if name not in row])
            )
            raise missing(lacking, number if rows[1:] else None) from None
        try:
            if all(map(self._has_types, columns, self._kinds, self._passed)):
                return list(pa.array(rows, self._row).flatten())
        except _REFUSALS:
            pass
        return list(map(_column, self.schema, columns))

    @staticmethod
    def _has_types(values: Sequence[Any], kind: pa.DataType, passed: set[type]) -> bool:
        if passed.issuperset(map(type, values)):
            return True
        fits = _fits(values, kind)
        if fits and not kind.num_fields:
            passed.update(map(type, values))
        return fits

    def from_batch(self, batch: pa.RecordBatch) -> list[pa.Array]:
        return list(map(_cast, self._names, self._kinds, batch.select(self._names).columns))


def _column(field: pa.Field, values: Sequence[Any]) -> pa.Array:
    if (column := _as_array(values, field.type)) is not None:
        return column
    # Either the rows spell their values in different ways, or one is at fault.
    arrays = []
    for number, value in enumerate(values, 1):
        if (own := _as_array([value], field.type)) is None:
            shown = f"{repr(value)[:80]} ({type(value).__name__})"
            reason = f"the request has {shown}, and this field takes {type_name(field.type)}."
            raise DataError(reason, record=number if values[1:] else None, column=field.name)
        arrays.append(own)
    return pa.concat_arrays(arrays)


def _as_array(values: Sequence[Any], kind: pa.DataType) -> pa.Array | None:
    spellings = [kind, *([with_item_type(kind, pa.string())] if _is_spelt(kind) else [])]
    if pa.types.is_floating(item_type(kind)):
        # Arrow refuses an integer that the float cannot hold exactly, and a reader rounds it.
        spellings += [with_item_type(kind, pa.float64()), with_item_type(kind, pa.int64())]
    for spelling in spellings:
        try:
            if _fits(values, spelling):
                return cast(pa.array(values, spelling), kind)
        except _REFUSALS:
            continue
    return None


def _cast(name: str, kind: pa.DataType, column: pa.Array) -> pa.Array:
    if column.type == kind:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)
    given, detail = standard_type(column.type), ""
    try:
        if _may_become(given, kind):
            return cast(column, kind, Allow.NEAREST_FLOAT | Allow.DROPPED_FIELDS)
    except _REFUSALS as failure:
        detail = f" ({str(failure)[:200]})"
    reason = f"the request has {type_name(given)}, and this field takes {type_name(kind)}{detail}."
    raise DataError(reason, column=name)


def _may_become(given: pa.DataType, kind: pa.DataType) -> bool:
    types = pa.types
    if is_list(given) and is_list(kind):
        return _may_become(given.value_type, kind.value_type)
    if types.is_struct(given) and types.is_struct(kind):
        shared = (field for field in kind if field.name in given.names)
        return all(_may_become(given.field(field.name).type, field.type) for field in shared)
    if given.id == kind.id or types.is_null(given):
        return True
    if types.is_string(given):
        return not is_list(kind) and _is_spelt(kind)
    return is_number(given) and is_number(kind)
