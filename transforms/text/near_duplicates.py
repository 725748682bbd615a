"""`DeduplicateNear`: MinHash in bands.

The texts stay where they are. Three kinds of small rows cross the exchange in turn:

1. A band's hash meets its equals, and each document learns the first one that has it.
2. A document meets all the firsts that it has learnt. If one is earlier, it goes.
3. Only a document with several firsts joins clusters. One task follows those links.
"""

from __future__ import annotations

import functools
import tempfile
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pydantic

from recordmill import resources
from recordmill.engine.compute.batch import (
    Batch,
    Stream,
    coalesce,
    concat_batches,
    numbered,
    with_positions,
)
from recordmill.engine.compute.int64_keys import sorted_order
from recordmill.engine.compute.streams import POSITIONS, as_positions, in_slices
from recordmill.engine.logical.bound_step import BoundStep, reading
from recordmill.engine.logical.step import KEEPS_SOME, RowFacts, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.partitioning import HashPartitioning, SinglePartition
from recordmill.options import Location
from recordmill.randomness import Hashes, scramble
from recordmill.transforms.rows.dropping import DroppingStep
from recordmill.transforms.text import _clusters
from recordmill.transforms.text.columns import DocumentField, shingles_of

_BANDS = pa.schema([("check", pa.uint64()), ("place", pa.uint64())])
_PAIRS = pa.schema([("place", pa.uint64()), ("first", pa.uint64())])
_REASON = "near_duplicate"
_BANDS_AT_ONCE = 1 << 18
_USUAL_DOCUMENT_BYTES = 2000


@step
class DeduplicateNear(DroppingStep):
    """Of documents that share most of their wording, keeps the first."""

    _wire_name = "DeduplicateNear"

    text: str = "text"
    """The column of documents or conversations. By default `text`, or else `messages`. One with
    fewer than `ngram` words always stays."""
    ngram: Annotated[int, pydantic.Field(ge=1, le=128)] = 5
    """How many words in a row are compared."""
    bands: Annotated[int, pydantic.Field(ge=1, le=1024)] = 14
    """Documents of similarity s match with the chance 1 - (1 - s^rows)^bands."""
    rows: Annotated[int, pydantic.Field(ge=1, le=128)] = 8
    """How many hashes make a band."""
    dropped: Location | None = None
    """A folder for the dropped rows, as Parquet with a column `reason`."""

    @property
    def _rows(self) -> RowFacts:
        return replace(KEEPS_SOME, depends_on="all", unshared_inputs=(0,), sees_all_parts=True)

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        path = DocumentField.of(inputs[0], self.text)
        return BoundStep(
            schema=self._schemas(inputs[0]),
            reads=[reading([path.column])],
            # Operators were ignored, and so were some Unicode forms.
            revision=2,
            drop_reason=_REASON,
            likeness=functools.partial(_likeness, path, self.ngram, self.bands, self.rows),
            build=functools.partial(self._build, path),
        )

    def _build(
        self, path: DocumentField, _: BuildContext, builder: PlanBuilder
    ) -> dict[str, PlanBuilder]:
        hashing = functools.partial(_bands, path, self.ngram, self.bands, self.rows)
        bands = builder.map_partitions(hashing, _BANDS)
        bands = bands.sized(builder.size / _USUAL_DOCUMENT_BYTES * 24 * self.bands)
        pairs = bands.map_partitions(_firsts, _PAIRS, needs=HashPartitioning())
        later, links = pairs.map_partitions(_later_and_links, needs=HashPartitioning()).divide(2)
        linked = links.map_partitions(_not_first_in_cluster, POSITIONS, needs=SinglePartition())
        positions = later.map_batches(_places, POSITIONS).followed_by([linked])
        return self._dropping_positions(_REASON, builder, positions)


def _bands(
    path: DocumentField,
    ngram: int,
    bands: int,
    size: int,
    partition: Partition,
    context: TaskContext,
) -> Stream:
    slices = in_slices(partition, _BANDS_AT_ONCE // bands)
    for rows, positions in with_positions(slices, partition.first_position):
        numbers, (keys, checks) = shingles_of(path.values(rows.data), ngram).bands(bands, size)
        context.count("rows_too_short", rows.size - len(numbers))
        if len(numbers):
            yield Batch(pa.record_batch([checks, positions[numbers].repeat(bands)], _BANDS), keys)


def _likeness(
    path: DocumentField, ngram: int, bands: int, size: int, rows: Batch
) -> tuple[Any, Hashes]:
    numbers, (keys, checks) = shingles_of(path.values(rows.data), ngram).bands(bands, size)
    return np.repeat(numbers, bands), keys ^ checks


def _pairs(positions: Hashes, firsts: Hashes) -> Batch:
    return Batch(pa.record_batch([positions, firsts], _PAIRS), scramble(positions, 0))


def _sorted(*columns: Hashes, by: int) -> list[Hashes]:
    order = sorted_order([column.view(np.int64) for column in columns[:by]])
    return [column[order] for column in columns]


def _run_starts(*columns: Hashes) -> np.ndarray:
    """For sorted rows: whether each differs from the one before."""
    differs = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return np.concatenate([[True], differs])


def _firsts(bands: Partition, _: TaskContext) -> Stream:
    """Pairs each document with the first that has its band. A first is paired with itself."""
    known: list[Batch] = []
    # A block at a time, so that a page with a billion copies takes no more memory than others.
    for block in coalesce(bands, resources.sizes().band_block):
        rows = concat_batches([*known, block])
        keys, checks, positions = _sorted(rows.ids, *map(np.asarray, rows.data.columns), by=2)
        starts = _run_starts(keys, checks)
        known = [Batch(pa.record_batch([checks[starts], positions[starts]], _BANDS), keys[starts])]
        shared = ~(starts & np.append(starts[1:], True))
        if shared.any():
            yield _pairs(positions[shared], positions[starts][np.cumsum(starts) - 1][shared])


def _later_and_links(pairs: Partition, _: TaskContext) -> Stream:
    if not (parts := list(pairs)):
        return
    positions, firsts = _sorted(*map(np.asarray, concat_batches(parts).data.columns), by=2)
    distinct = _run_starts(positions, firsts)
    positions, firsts = positions[distinct], firsts[distinct]
    starts = _run_starts(positions)
    least = firsts[starts][np.cumsum(starts) - 1]
    later = starts & (firsts < positions)
    yield _pairs(positions[later], least[later]).tagged(np.zeros(later.sum(), np.uint8))
    # Many copies of a page make the same few links.
    if not starts.all():
        ones, others = _sorted(firsts[~starts], least[~starts], by=2)
        distinct = _run_starts(ones, others)
        yield _pairs(ones[distinct], others[distinct]).tagged(np.ones(distinct.sum(), np.uint8))


def _places(rows: Batch, _: TaskContext) -> Batch:
    return as_positions(rows.data["place"].to_numpy())


def _not_first_in_cluster(links: Partition, context: TaskContext) -> Stream:
    # The table is a file, so that it needs no more memory than there is to spare.
    with tempfile.TemporaryFile() as file:
        table = np.memmap(file, np.uint64, "w+", shape=(1 + 5 * (links.spilled_rows or 0) // 2, 2))
        for rows in links:
            _clusters.link(table, *map(np.asarray, rows.data.columns))
            context.task.staging_area.heartbeat()
        for start in range(0, len(table), _BANDS_AT_ONCE):
            members, parents = np.asarray(table[start : start + _BANDS_AT_ONCE]).T
            later = (members != 0) & (parents != numbered(start, len(parents)))
            if later.any():
                yield as_positions(members[later] - np.uint64(1))
