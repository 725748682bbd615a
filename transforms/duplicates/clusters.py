"""Which rows share a hash with an earlier one, however indirectly.

The rows stay where they are. Three kinds of small rows cross the exchange in turn:

1. A hash meets its equals, and each row learns the first one that has it.
2. A row meets all the firsts that it has learnt. If one is earlier, it goes.
3. Only a row with several firsts joins clusters. One task follows those links.

A row of this run is known by its *place*, which rises with its position. One of an earlier run is
known by a hash of its id, which is less than any place.
"""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill import resources
from recordmill.engine.compute.batch import Batch, Stream, coalesce, concat_batches, numbered
from recordmill.engine.compute.int64_keys import sorted_order
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.partitioning import HashPartitioning, SinglePartition
from recordmill.randomness import Hashes, scramble
from recordmill.transforms.text import _clusters

FIRST_PLACE = np.uint64(1 << 62)
HASHES = pa.schema([("check", pa.uint64()), ("place", pa.uint64())])
"""Their ids are the hashes' first halves."""
INDEXED_HASHES = HASHES.append(pa.field("row", pa.uint64()))
STORED_HASHES = pa.schema([INDEXED_HASHES.field("check"), INDEXED_HASHES.field("row")])
PAIRS = pa.schema([("place", pa.uint64()), ("first", pa.uint64())])
_LINKS_AT_ONCE = 1 << 18


def firsts_in(hashes: PlanBuilder) -> PlanBuilder:
    return hashes.map_partitions(_firsts, PAIRS, needs=HashPartitioning())


def firsts_beside(hashes: PlanBuilder, tables: Sequence[str]) -> tuple[PlanBuilder, PlanBuilder]:
    """Rows of the stored tables come first. Also gives the hashes that those lack, in order."""
    looking = functools.partial(_firsts_beside, tables)
    pairs, new = hashes.map_partitions(looking, PAIRS, needs=HashPartitioning()).divide(2)
    return pairs, new.map_batches(_as_stored, STORED_HASHES)


def duplicates_in(pairs: PlanBuilder, with_firsts: bool) -> PlanBuilder:
    """The rows that go, some of them twice. `with_firsts`, beside the first of its cluster."""
    later, links = pairs.map_partitions(_later_and_links, needs=HashPartitioning()).divide(2)
    linked = links.map_partitions(_not_first_in_cluster, needs=SinglePartition())
    if with_firsts:
        later = later.map_batches(by_first)
        later = later.map_partitions(_followed, beside=[linked], needs=HashPartitioning())
    return later.followed_by([linked])


def by_first(pairs: Batch, _: TaskContext) -> Batch:
    return Batch(pairs.data, scramble(pairs.data["first"].to_numpy(), 0))


def _followed(later: Partition, linked: Partition, _: TaskContext) -> Stream:
    """A first that goes itself has several firsts, and so is among the linked."""
    last = np.array([np.iinfo(np.uint64).max], np.uint64)
    members, roots = _sorted(
        *map(np.asarray, concat_batches([*linked, _pairs(last, last)]).data.columns), by=1
    )
    for rows in later:
        places, firsts = map(np.asarray, rows.data.columns)
        at = members.searchsorted(firsts)
        yield _pairs(places, np.where(members[at] == firsts, roots[at], firsts))


def _pairs(places: Hashes, firsts: Hashes) -> Batch:
    return Batch(pa.record_batch([places, firsts], PAIRS), scramble(places, 0))


def _tagged(rows: Batch, tag: int) -> Batch:
    return rows.tagged(np.full(rows.size, tag, np.uint8))


def _sorted(*columns: Hashes, by: int) -> list[Hashes]:
    order = sorted_order([(column ^ np.uint64(1 << 63)).view(np.int64) for column in columns[:by]])
    return [column[order] for column in columns]


def _run_starts(*columns: Hashes) -> NDArray[np.bool_]:
    """For sorted rows: whether each differs from the one before."""
    differs = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return np.concatenate([[True], differs])


def _firsts(hashes: Partition, _: TaskContext, known: list[Batch] | None = None) -> Stream:
    """Pairs each row with the first that has its hash. A first is paired with itself.

    `known` is left with each hash once, in order.
    """
    known = [] if known is None else known
    # A block at a time, so that a page with a billion copies takes no more memory than others.
    for block in coalesce(hashes, resources.sizes().band_block):
        rows = concat_batches([*known, block])
        keys, *columns = _sorted(rows.ids, *map(np.asarray, rows.data.columns), by=2)
        checks, places = columns[:2]
        starts = _run_starts(keys, checks)
        firsts = pa.record_batch([column[starts] for column in columns], rows.data.schema)
        known[:] = [Batch(firsts, keys[starts])]
        shared = ~(starts & np.append(starts[1:], True))
        if shared.any():
            yield _pairs(places[shared], places[starts][np.cumsum(starts) - 1][shared])


def _firsts_beside(tables: Sequence[str], hashes: Partition, context: TaskContext) -> Stream:
    from recordmill.transforms.duplicates.sorted_tables import rows_between

    known: list[Batch] = []
    yield from (_tagged(pairs, 0) for pairs in _firsts(hashes, context, known))
    for own in known:
        checks, places, rows = map(np.asarray, own.data.columns)
        is_new = np.ones(own.size, bool)
        for stored in rows_between(tables, own.ids, context):
            their_checks, their_rows = map(np.asarray, stored.data.columns)
            at, theirs = own.ids.searchsorted(stored.ids), np.arange(stored.size)
            # Round again only for hashes that differ in the second half alone.
            while len(at):
                is_near = own.ids[at] == stored.ids[theirs]
                at, theirs = at[is_near], theirs[is_near]
                is_equal = checks[at] == their_checks[theirs]
                is_new[at[is_equal]] = False
                yield _tagged(_pairs(places[at[is_equal]], their_rows[theirs[is_equal]]), 0)
                is_left = ~is_equal & (at + 1 < own.size)
                at, theirs = at[is_left] + 1, theirs[is_left]
        yield _tagged(Batch(pa.record_batch([checks, rows], PAIRS), own.ids).keep(is_new), 1)


def _as_stored(rows: Batch, _: TaskContext) -> Batch:
    return Batch(pa.record_batch(rows.data.columns, STORED_HASHES), rows.ids)


def _later_and_links(pairs: Partition, _: TaskContext) -> Stream:
    if not (parts := [rows for rows in pairs if rows.size]):
        return
    places, firsts = _sorted(*map(np.asarray, concat_batches(parts).data.columns), by=2)
    distinct = _run_starts(places, firsts)
    places, firsts = places[distinct], firsts[distinct]
    starts = _run_starts(places)
    least = firsts[starts][np.cumsum(starts) - 1]
    later = starts & (firsts < places)
    yield _tagged(_pairs(places[later], least[later]), 0)
    # Many copies of a page make the same few links.
    if not starts.all():
        ones, others = _sorted(firsts[~starts], least[~starts], by=2)
        distinct = _run_starts(ones, others)
        yield _tagged(_pairs(ones[distinct], others[distinct]), 1)


def _not_first_in_cluster(links: Partition, context: TaskContext) -> Stream:
    # The table is a file, so that it needs no more memory than there is to spare.
    with tempfile.TemporaryFile() as file:
        table = np.memmap(file, np.uint64, "w+", shape=(1 + 5 * (links.spilled_rows or 0) // 2, 2))
        for rows in links:
            _clusters.link(table, *map(np.asarray, rows.data.columns))
            context.task.staging_area.heartbeat()
        for start in range(0, len(table), _LINKS_AT_ONCE):
            members, roots = np.asarray(table[start : start + _LINKS_AT_ONCE]).T
            later = (members > FIRST_PLACE) & (roots != numbered(start, len(roots)))
            roots = roots[later]
            while not np.array_equal(roots, parents := table[roots, 1]):
                roots = parents
            if later.any():
                yield _pairs(members[later] - np.uint64(1), table[roots, 0] - np.uint64(1))
