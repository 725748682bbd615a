"""The engine's sizes made tiny, so that a few rows take the paths of a large job."""

import contextlib
from dataclasses import dataclass

import pytest
from hypothesis import strategies as st

from recordmill.engine import flow, lowering
from recordmill.engine.exchange import (
    buckets,
    for_lookup,
    in_place,
    ordering,
    partitioning,
    scatter,
)
from recordmill.engine.tasks import chunk
from recordmill.io_connectors.formats.csv import records
from recordmill.transforms.relational import group_by, groups, growth, partial_aggregates, timeline


@dataclass(frozen=True)
class Limits:
    batch: int = 600
    cells: int = 3
    """The first guess at an exchange's cells. With 1, only measuring can divide them."""
    buckets: int = 1024
    cell: int = 3000
    sort: int = 5000
    broadcast: int = 0

    @contextlib.contextmanager
    def applied(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(records, "BLOCK_BYTES", self.batch)
            patch.setattr(chunk, "_SMALL_BATCH_BYTES", self.batch)
            patch.setattr(in_place, "_PIECE_BYTES", 2 * self.batch)
            patch.setattr(flow, "_JOIN_BYTES_PER_COLUMN", 16 * self.batch)
            patch.setattr(group_by, "BLOCK_BYTES", self.batch)
            patch.setattr(ordering, "BATCH_BYTES", self.batch)
            patch.setattr(scatter, "RUN_BYTES", 20 * self.batch)
            patch.setattr(buckets, "bucket_count", lambda size: self.cells)
            patch.setattr(buckets, "MAX_BUCKETS", self.buckets)
            patch.setattr(lowering, "_MOST_THROUGH_BEAM", self.buckets)
            patch.setattr(lowering, "_MOST_IN_GRAPH_BYTES", 500 * self.buckets)
            patch.setattr(buckets, "CELL_BYTES", self.cell)
            patch.setattr(partitioning, "_HASHED_BYTES", self.cell)
            patch.setattr(ordering, "SORT_BYTES", self.sort)
            patch.setattr(for_lookup, "BROADCAST_BYTES", self.broadcast)
            patch.setattr(timeline, "BLOCK_BYTES", self.batch)
            patch.setattr(partial_aggregates, "BLOCK_BYTES", 4 * self.batch)
            for module in (growth, groups):
                patch.setattr(module, "BATCH_BYTES", 4 * self.batch)
            yield


LIMITS = st.builds(
    Limits,
    batch=st.sampled_from([300, 2000, 1 << 20]),
    cells=st.sampled_from([1, 3, 11]),
    buckets=st.sampled_from([2, 1024]),
    cell=st.sampled_from([4000, 1 << 26]),
    sort=st.sampled_from([6000, 1 << 27]),
    broadcast=st.sampled_from([0, 0, 1 << 26]),
)
