"""Which hashes two datasets share."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill import resources
from recordmill.engine.sql import duck
from recordmill.errors import StorageError
from recordmill.pipelines.audit.buckets import Records, by_hash
from recordmill.pipelines.audit.findings import EXAMPLES
from recordmill.randomness import Hashes

_RECORD = np.dtype([("is_train", "?"), ("number", "i8"), ("hash", "u8"), ("is_marked", "?")])
_HASHED = pa.schema(
    {"is_train": pa.bool_(), "number": pa.int64(), "hash": pa.uint64(), "is_marked": pa.bool_()}
)
_SQL = f"""
WITH hashes AS (
    SELECT count(*) FILTER (is_train) AS in_train, count(*) FILTER (NOT is_train) AS in_other,
        min(number) FILTER (is_train) AS train_row, min(number) FILTER (NOT is_train) AS other_row,
        bool_or(is_marked) AS is_marked
    FROM input GROUP BY hash
), judged AS (SELECT *, in_train > 0 AND in_other > 0 AS is_shared FROM hashes)
SELECT coalesce(sum(in_other) FILTER (is_shared), 0)::BIGINT AS "rows",
    count(*) FILTER (is_shared) AS "values",
    coalesce(sum(in_other) FILTER (is_shared AND is_marked), 0)::BIGINT AS marked_rows,
    count(*) FILTER (in_train + in_other = 2) AS twins,
    count(*) FILTER (in_train = 1 AND in_other = 1) AS parted_twins,
    count(*) FILTER (in_train > 1) AS repeated_in_train,
    coalesce(min_by([other_row, train_row], other_row, {EXAMPLES}) FILTER (is_shared), []) AS pairs,
    coalesce(
        min_by([other_row, train_row], other_row, {EXAMPLES}) FILTER (is_shared AND is_marked), []
    ) AS marked_pairs
FROM judged
"""


@dataclass(frozen=True)
class Overlap:
    rows: int
    """Of the other dataset, whose hash is in the training set."""
    values: int
    """The distinct hashes of those."""
    marked_rows: int
    twins: int
    """The hashes that occur exactly twice in both together."""
    parted_twins: int
    """Those that occur once in each."""
    repeated_in_train: int
    pairs: list[list[int]]
    """The first few shared hashes, each as its first row there and in the training set."""
    marked_pairs: list[list[int]]


def hashed(
    is_train: bool, numbers: NDArray[np.int64], hashes: Hashes, marks: Any = False
) -> Records:
    records = np.empty(len(numbers), _RECORD)
    for name, values in zip(_HASHED.names, (is_train, numbers, hashes, marks), strict=True):
        records[name] = values
    return records


def overlap_of(blocks: Iterable[Records]) -> Overlap:
    """The blocks come from `hashed`."""
    # In one query over all rows, DuckDB's memory would grow with them despite its limit.
    parts = [summary_row(_SQL, _HASHED, map(_as_batch, part)) for part in by_hash(blocks, _RECORD)]
    totals: dict[str, Any] = {}
    for name in parts[0]:
        values = [part[name] for part in parts]
        is_list = isinstance(values[0], list)
        totals[name] = sorted(itertools.chain(*values))[:EXAMPLES] if is_list else sum(values)
    return Overlap(**totals)


def _as_batch(records: Records) -> pa.RecordBatch:
    return pa.record_batch([records[name].copy() for name in _HASHED.names], schema=_HASHED)


def summary_row(sql: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> dict[str, Any]:
    """The only row that `sql` gives, in which the batches are the table `input`."""
    try:
        with duck.Session(resources.sizes().aggregate_memory) as session:
            (row,) = pa.Table.from_batches(list(session.query(sql, schema, batches))).to_pylist()
    except (duckdb.IOException, duckdb.OutOfMemoryException) as failure:
        raise StorageError(
            f"cannot compare the rows: {duck.first_line(failure).rstrip('.')}. "
            "Set TMPDIR to a folder with more room."
        ) from failure
    return dict(row)
