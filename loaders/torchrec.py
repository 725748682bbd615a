"""Batches for TorchRec."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from recordmill.errors import ConfigError, DataError, suggestion
from recordmill.loaders.arrays import Ragged, as_columns, to_numpy
from recordmill.schema import is_list

if TYPE_CHECKING:
    from torchrec import KeyedJaggedTensor


def keyed_jagged(
    batch: Mapping[str, Any] | pa.RecordBatch, keys: Sequence[str] | str
) -> KeyedJaggedTensor:
    """The columns `keys` of a batch from any of the loaders, as one `KeyedJaggedTensor`.

    Each holds ids, or lists of them. A null row has none.
    """
    try:
        import torch
        from torchrec import KeyedJaggedTensor
    except ModuleNotFoundError as missing:
        raise ConfigError(f"this needs TorchRec: pip install torchrec. ({missing})") from None

    columns = as_columns(batch) if isinstance(batch, pa.RecordBatch) else batch
    names = [keys] if isinstance(keys, str) else list(keys)
    for name in names or [""]:
        if name not in columns:
            hint = suggestion(name, columns)
            raise ConfigError(f"the batch has no column '{name}'. {hint}", key="keys")
    values, lengths = zip(*(_jagged(name, columns[name]) for name in names), strict=True)
    return KeyedJaggedTensor(
        keys=names,
        values=torch.from_numpy(np.concatenate(values, dtype=np.int64, casting="unsafe")),
        lengths=torch.from_numpy(np.concatenate(lengths, dtype=np.int32)),
        length_per_key=list(map(len, values)),
    )


def _jagged(name: str, column: Any) -> tuple[Any, Any]:
    """Its ids end to end, and how many each row has."""
    if isinstance(column, Ragged):
        is_flat = is_list(column.arrow.type) and column.arrow.type.value_type.num_fields == 0
        # A null list may lie over items.
        values = to_numpy(column.arrow.flatten()) if is_flat else column
        lengths = np.where(column.mask, 0, np.diff(column.offsets))
    else:
        rows = np.ma.asarray(column)
        rows = rows.reshape(len(rows), rows.size // max(len(rows), 1))
        values, lengths = rows.compressed(), rows.count(axis=1)
    if isinstance(values, Ragged) or values.dtype.kind not in "iu":
        reason = "TorchRec takes integer ids. Make them with `vocabulary` or `hash`."
        raise DataError(reason, column=name)
    if np.ma.is_masked(values):
        raise DataError("a list holds a null, which is no id. Use `fill_null` above.", column=name)
    return np.asarray(values), lengths
