"""`Deduplicate`: keeps the first row of each key.

Only a 128-bit hash of each key crosses the exchange, and the places of the repeats come back.
The rows themselves stay where they are, so their order holds.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from recordmill.engine.exchange.partitioning import ByHash, ToPlaces
from recordmill.engine.fields import FieldPath, columns_of, match_fields
from recordmill.engine.flow import Flow, Site
from recordmill.engine.hashing import key_hash, salt
from recordmill.engine.keys import Key
from recordmill.engine.rows import (
    Rows,
    Stream,
    coalesce,
    concat_rows,
    with_places,
)
from recordmill.engine.step import Step, step
from recordmill.engine.tasks.partition import Partition
from recordmill.engine.tasks.task import Scope
from recordmill.options import Names
from recordmill.transforms.rows.filters import keep_counted

_HASHES = pa.schema([("high", pa.uint64()), ("low", pa.uint64())])
_SEEDS = (salt("deduplicate", 0), salt("deduplicate", 1))
_BLOCK_BYTES = 48 << 20
_NO_COLUMNS = pa.schema([("repeat", pa.null())])


@step
class Deduplicate(Step):
    """Drops each row whose key an earlier row has. Nulls are equal to each other."""

    _in_serving = "left out"

    key: Names | None = None
    """The columns to compare. By default, all."""

    def _uses(self, schema: pa.Schema) -> Sequence[str]:
        return columns_of(self._paths(schema))

    def _paths(self, schema: pa.Schema) -> list[FieldPath]:
        return match_fields(schema, self.key or schema.names, "key")

    def _looks_at(self, *inputs: pa.Schema) -> set[str]:
        # Whole rows can be compared in any types.
        return set(self._uses(inputs[0])) if self.key else set()

    def _build(self, site: Site, *inputs: Flow) -> Flow:
        (flow,) = inputs
        hashes = flow.map_partitions(functools.partial(_hashes, self._paths(flow.schema)), _HASHES)
        by_hash = ByHash(Key.parse(["low"], _HASHES, "key"))
        repeats = hashes.map_partitions(_repeats, _NO_COLUMNS, needs=by_hash)
        return flow.map_partitions(_without, beside=[repeats], needs=ToPlaces())


def _hashes(key: Sequence[FieldPath], partition: Partition, _: Scope) -> Stream:
    for rows, places in with_places(partition, partition.first_place):
        values = [path.values(rows.batch) for path in key]
        halves = [key_hash(values, rows.size, seed) for seed in _SEEDS]
        yield Rows(pa.RecordBatch.from_arrays(halves, schema=_HASHES), places)


def _repeats(hashes: Partition, _: Scope) -> Stream:
    firsts: list[Rows] = []
    # A block at a time, so that one key with a billion rows takes no more memory than two.
    for block in coalesce(hashes, _BLOCK_BYTES):
        rows = concat_rows([*firsts, block])
        high, low = (column.to_numpy() for column in rows.batch.columns)
        order = np.lexsort((low, high))
        repeat = np.zeros(rows.size, bool)
        repeat[order[1:]] = (np.diff(high[order]) == 0) & (np.diff(low[order]) == 0)
        firsts, places = [rows.keep(~repeat)], rows.ids[repeat]
        yield Rows(pa.RecordBatch.from_arrays([pa.nulls(len(places))], schema=_NO_COLUMNS), places)


def _without(partition: Partition, repeats: Partition, scope: Scope) -> Stream:
    dropped = np.sort(np.concatenate([np.empty(0, np.uint64), *(rows.ids for rows in repeats)]))
    for rows, places in with_places(partition, partition.first_place):
        first, last = (
            np.searchsorted(dropped, places[0]),
            np.searchsorted(dropped, places[-1], "right"),
        )
        mask = np.ones(rows.size, bool)
        mask[dropped[first:last] - places[0]] = False
        yield keep_counted(rows, mask, scope)
