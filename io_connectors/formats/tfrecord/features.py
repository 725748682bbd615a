"""How column types map to the three kinds of tf.Example feature."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from recordmill.errors import ConfigError
from recordmill.schema import JSON, is_list, standard_type, type_name

RecordType = Literal["example", "sequence_example", "raw"]

# The field numbers in a Feature message.
NO_KIND, BYTES, FLOAT, INT64 = range(4)
KIND_NAMES = ("no", "bytes", "float", "int64")

FEATURE_LIST_PREFIX = "feature_lists."
"""Starts the column name of a feature list whose key a context feature also has."""

_INT64_MIN, _INT64_MAX = -(2**63), 2**63 - 1


@dataclass(frozen=True, kw_only=True)
class FeatureSpec:
    """What the decoding kernel must know about one column."""

    key: bytes
    kind: int
    depth: int
    """0 for one value, 1 for a list, 2 for a SequenceExample's feature list."""
    width: int
    """How many values each innermost list must have, or -1."""
    text: bool
    low: int
    high: int


@functools.lru_cache(maxsize=4096)
def feature_spec(field: pa.Field) -> FeatureSpec:
    """Raises `ConfigError` if no feature can hold the column."""
    item, depth, width = standard_type(field.type), 0, -1
    while is_list(item):
        width = item.list_size if pa.types.is_fixed_size_list(item) else -1
        item, depth = item.value_type, depth + 1
    kind = _kind_of(item)
    if kind is None or depth > 2:
        raise ConfigError(
            f"column '{field.name}' has type {type_name(field.type)}, which a tf.Example cannot "
            "hold. Use json."
        )
    if kind == NO_KIND and depth:
        # Lists of an unknown type are empty, and an empty list must still have a kind.
        kind, width = BYTES, 0
    low, high = _range_of(item)
    name = field.name.removeprefix(FEATURE_LIST_PREFIX) if depth == 2 else field.name
    text = _is_text(item)
    return FeatureSpec(
        key=name.encode(), kind=kind, depth=depth, width=width, text=text, low=low, high=high
    )


def _is_text(item: pa.DataType) -> bool:
    return item in (pa.string(), JSON, pa.uuid()) or pa.types.is_decimal(item)


def _kind_of(item: pa.DataType) -> int | None:
    types = pa.types
    if types.is_null(item):
        return NO_KIND
    if item == pa.binary() or _is_text(item):
        return BYTES
    if types.is_floating(item):
        return FLOAT
    if types.is_integer(item) or types.is_boolean(item):
        return INT64
    return INT64 if types.is_temporal(item) and not types.is_interval(item) else None


def _range_of(item: pa.DataType) -> tuple[int, int]:
    if pa.types.is_boolean(item):
        return 0, 1
    if pa.types.is_unsigned_integer(item):
        return 0, min(2**item.bit_width - 1, _INT64_MAX)
    if pa.types.is_signed_integer(item) or pa.types.is_date(item) or pa.types.is_time32(item):
        return -(2 ** (item.bit_width - 1)), 2 ** (item.bit_width - 1) - 1
    return _INT64_MIN, _INT64_MAX
