"""A fast path for partial aggregates: counts and sums of plain columns by one key, in NumPy.

With many distinct keys it is faster than DuckDB. Both add floats in the order of the rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill import resources
from recordmill.engine.compute.batch import take_column
from recordmill.engine.compute.int64_keys import HIGHEST, Int64s
from recordmill.engine.compute.keys import Key, KeyNumbers
from recordmill.transforms.relational.aggregates import Call, call_in


@dataclass(frozen=True)
class CountsAndSums:
    key: Key
    wanted: Sequence[tuple[str, str | None]]
    """`count` or `sum`, and of which column."""

    @classmethod
    def of(cls, texts: Sequence[str], key: Key, schema: pa.Schema) -> CountsAndSums | None:
        calls = list(map(call_in, texts))
        if len(key.paths) != 1 or not all(_is_count_or_sum(call, schema) for call in calls):
            return None
        return cls(key, [(call.function, call.column) for call in calls])

    def has_small_keys(self, batch: pa.RecordBatch) -> bool:
        """Whether they are integers that can index arrays of totals."""
        (keys,) = self.key.values(batch)
        if not pa.types.is_integer(keys.type):
            return False
        most = resources.sizes().partial_aggregate_block // (8 * (1 + len(self.wanted)))
        return all(0 <= end < most for end in _ends(keys))

    def most_added(self, batch: pa.RecordBatch) -> int:
        """By how much its rows may change a sum of integers."""
        summed = (batch[name] for function, name in self.wanted if function == "sum")
        whole = (column for column in summed if pa.types.is_integer(column.type))
        ends = (end for column in whole for end in _ends(column))
        return max(map(abs, ends), default=0) * len(batch)


class Totals:
    """The counts and sums of the batches so far, by the number of their key. A null key's is 0.

    If it `is_direct`, a key's number is itself plus one, which spares the hash table.
    """

    def __init__(self, plan: CountsAndSums, is_direct: bool) -> None:
        self._plan, self._numbers, self.is_direct = plan, KeyNumbers(nulls_match=True), is_direct
        self._keys = [pa.nulls(1, plan.key.types[0])]
        self._highest = 0
        self._rows = np.zeros(1, np.int64)
        self._nulls: dict[str, NDArray[Any]] = {}
        self._sums: dict[str, NDArray[Any]] = {}
        self.size = 0
        """About the bytes of the result, unless it is direct."""
        self.room = HIGHEST
        """How much more any sum is sure to hold."""

    def _numbered(self, batch: pa.RecordBatch) -> Int64s:
        (keys,), known = self._plan.key.values(batch), self._highest
        if self.is_direct:
            keys = keys.cast(pa.int64())
            groups: Int64s = (keys.fill_null(-1) if keys.null_count else keys).to_numpy() + 1
            self._highest = max(known, int(groups.max()))
            return groups
        groups = self._numbers.add(self._plan.key, batch)
        self._highest = len(self._numbers)
        if added := self._highest - known:
            new, some_row = np.flatnonzero(groups > known), np.empty(added, np.intp)
            some_row[groups[new] - known - 1] = new
            self._keys.append(take_column(keys, some_row))
            self.size += self._keys[-1].nbytes + 8 * added * (1 + len(self._plan.wanted))
        return groups

    def add(self, batch: pa.RecordBatch) -> None:
        groups = self._numbered(batch)
        self._rows = self._added(self._rows, groups, np.int64(1))
        for name in {name for _, name in self._plan.wanted if name and batch[name].null_count}:
            own = groups[batch[name].is_null().to_numpy(zero_copy_only=False)]
            self._nulls[name] = self._added(self._nulls.get(name), own, np.int64(1))
        for name in {name for function, name in self._plan.wanted if name and function == "sum"}:
            values = (
                batch[name].fill_null(0) if batch[name].null_count else batch[name]
            ).to_numpy()
            values = values.astype(np.float64 if values.dtype.kind == "f" else np.int64, copy=False)
            self._sums[name] = self._added(self._sums.get(name), groups, values)

    def _added(self, totals: NDArray[Any] | None, groups: Int64s, values: Any) -> NDArray[Any]:
        totals = np.zeros(0, values.dtype) if totals is None else totals
        if len(totals) <= self._highest:
            totals = np.pad(totals, (0, self._highest * 5 // 4 + 1 - len(totals)))
        with np.errstate(all="ignore"):
            np.add.at(totals, groups, values)
        return totals

    def columns(self) -> list[pa.Array]:
        """The keys, and then what is wanted. It must have been given a row."""
        present = np.flatnonzero(self._rows)
        if self.is_direct:
            columns = [pa.array(present - 1, mask=present == 0)]
        else:
            columns = [pa.concat_arrays(self._keys)[present[0] :]]
        for function, name in self._plan.wanted:
            counts = self._rows[present]
            if name in self._nulls:
                none = np.empty(0, np.int64)
                counts = counts - self._added(self._nulls[name], none, none)[present]
            if function == "sum" and name:
                columns.append(pa.array(self._sums[name][present], mask=counts == 0))
            else:
                columns.append(pa.array(counts))
        return columns


def _ends(integers: pa.Array) -> tuple[int, int]:
    values = (integers.fill_null(0) if integers.null_count else integers).to_numpy()
    return int(values.min(initial=0)), int(values.max(initial=0))


def _is_count_or_sum(call: Call, schema: pa.Schema) -> bool:
    if call.condition or (call.arguments and call.column not in schema.names):
        return False
    kind = schema.field(call.column).type if call.column else pa.null()
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    return call.function == "count" or (call.function == "sum" and is_number)
