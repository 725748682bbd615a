"""What the fitted steps on numbers share."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.batches import items
from recordmill.casts import cast
from recordmill.engine.compute.batch import (
    Batch,
)
from recordmill.engine.compute.fields import named_field
from recordmill.engine.logical.step import step
from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.schema import is_number, item_type
from recordmill.transforms.fitted.base import FittedColumns, FittedStep

Floats = NDArray[np.float64]


def as_floats(values: pa.Array) -> Floats:
    """Null becomes NaN."""
    return np.asarray(cast(values, pa.float64()).to_numpy(zero_copy_only=False))


def known_values(rows: Batch, name: str, label: str) -> Floats:
    values = as_floats(items(rows.data.column(name)))
    if np.isinf(values).any():
        reason = f"step '{label}' cannot fit on an infinite value. Filter or clip it first."
        raise DataError(reason, column=name)
    return values[~np.isnan(values)]


def nothing_to_fit(label: str, name: str) -> DataError:
    return DataError(f"step '{label}' found no value to fit on. Check `fit_on`.", column=name)


def save_fit(target: str, header: dict[str, Any]) -> None:
    storage.write_bytes(target, (json.dumps(header, indent=1, ensure_ascii=False) + "\n").encode())


@step
class NumberStep(FittedStep):
    def _item_types(self, columns: FittedColumns, *fitted_on: pa.Schema) -> list[pa.DataType]:
        schemas = [columns.given, *fitted_on]
        return [item_type(named_field(s, name).type) for s in schemas for name in columns.names]

    def _revision(self, columns: FittedColumns, *fitted_on: pa.Schema) -> int:
        return 2 if any(map(pa.types.is_decimal, self._item_types(columns, *fitted_on))) else 1

    @staticmethod
    def _can_take(kind: pa.DataType) -> bool:
        return is_number(kind)
