"""The key hash. Users' datasets depend on these values: never change them."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.batches import list_items, list_offsets, map_entries, value_offsets
from recordmill.engine.compute import _xxh64
from recordmill.randomness import Hashes
from recordmill.schema import is_list, standard_type


def digest(*facts: Any) -> str:
    """A SHA-256 of JSON values."""
    return hashlib.sha256(json.dumps(facts, default=str).encode()).hexdigest()


def key_hash(columns: Iterable[pa.Array], rows: int, seed: int = 0) -> Hashes:
    """The hash of each row of the key columns, as docs/sharding.md defines it."""
    hashes = np.full(rows, seed, np.uint64)
    for column in columns if rows else ():
        data, offsets = _value_bytes(column, seed)
        null = np.zeros(rows, bool)
        if column.null_count:
            null = column.is_null().to_numpy(zero_copy_only=False)
        _xxh64.update(hashes, data.view(np.uint8), offsets, null.view(np.uint8))
    return hashes


def _value_bytes(column: pa.Array, seed: int) -> tuple[NDArray[Any], NDArray[np.int64]]:
    kind, types, rows = column.type, pa.types, len(column)
    if isinstance(column, pa.ExtensionArray):
        return _value_bytes(column.storage.cast(standard_type(kind.storage_type)), seed)
    if types.is_map(kind):
        return _value_bytes(map_entries(column), seed)
    if is_list(kind):
        items = list_items(column)
        return key_hash([items], len(items), seed), 8 * list_offsets(column)
    if types.is_decimal(kind):
        column = column.cast(pa.string())
    if types.is_string(column.type) or types.is_binary(column.type):
        data = np.frombuffer(column.buffers()[2] or b"", np.uint8)
        return data, value_offsets(column).astype(np.int64)
    words: NDArray[Any]
    if types.is_struct(kind):
        words = key_hash(column.flatten(), rows, seed)
    elif types.is_floating(kind):
        # Adding zero makes -0.0 equal to 0.0.
        words = column.fill_null(0).to_numpy().astype(np.float64) + 0.0
        words[np.isnan(words)] = np.nan
    else:
        if types.is_temporal(kind):
            column = column.view(pa.int32() if kind.bit_width == 32 else pa.int64())
        column = column.cast(pa.int64(), safe=False)
        words = (column.fill_null(0) if column.null_count else column).to_numpy()
    return words, np.arange(0, 8 * rows + 1, 8, dtype=np.int64)
