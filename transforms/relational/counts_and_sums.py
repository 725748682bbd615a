"""A fast path for partial aggregates: counts and sums of plain columns by one key, in NumPy.

With many distinct keys it is faster than DuckDB. Both add floats in the order of the rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordmill.engine.compute.int64_keys import HIGHEST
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

    def run(self, batches: Sequence[pa.RecordBatch]) -> list[pa.Array] | None:
        """The keys, and then what is wanted. None if a sum might not fit int64."""
        table, numbers = pa.Table.from_batches(batches), KeyNumbers(nulls_match=True)
        summed = [table[name] for function, name in self.wanted if function == "sum"]
        if any(map(_may_overflow, summed)):
            return None
        groups = np.concatenate([numbers.add(self.key, batch) for batch in batches])
        sizes, some_row = np.bincount(groups), np.zeros(len(numbers) + 1, np.int64)
        some_row[groups] = np.arange(len(groups))
        present = slice(0 if sizes[0] else 1, None)
        keys = pa.concat_arrays([self.key.values(batch)[0] for batch in batches])
        columns = [keys.take(some_row[present])]
        for function, name in self.wanted:
            counts = sizes
            if name and table[name].null_count:
                counts = np.bincount(
                    groups[table[name].is_valid().to_numpy()], minlength=len(sizes)
                )
            if function == "count":
                columns.append(pa.array(counts[present]))
                continue
            values = table[name].fill_null(0).to_numpy()
            sums = np.zeros(len(sizes), np.float64 if values.dtype.kind == "f" else np.int64)
            with np.errstate(all="ignore"):
                np.add.at(sums, groups, values.astype(sums.dtype, copy=False))
            columns.append(pa.array(sums[present], mask=counts[present] == 0))
        return columns


def _is_count_or_sum(call: Call, schema: pa.Schema) -> bool:
    if call.condition or (call.arguments and call.column not in schema.names):
        return False
    kind = schema.field(call.column).type if call.column else pa.null()
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    return call.function == "count" or (call.function == "sum" and is_number)


def _may_overflow(column: pa.ChunkedArray) -> bool:
    if pa.types.is_floating(column.type):
        return False
    return any(abs(end or 0) * len(column) > HIGHEST for end in pc.min_max(column).as_py().values())
