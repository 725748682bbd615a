"""The engine's sizes made tiny, so that a few rows take the paths of a large job."""

from dataclasses import dataclass, replace

from hypothesis import strategies as st

from recordmill import resources


def resized(**sizes):
    """A block in which runs, in whichever process, have these `Sizes`."""
    now = resources.current()
    return replace(now, sizes=replace(now.sizes, **sizes)).in_use()


def processes_for_any_size():
    """A block in which even a tiny job is thought to repay the start of worker processes."""
    return replace(resources.current(), gil_bound_input=0, many_workers_input=0).in_use()


def cells(count):
    return {"fewest_cells": count, "most_cells": count}


@dataclass(frozen=True)
class Limits:
    batch: int = 600
    cells: int = 3
    """The first guess at an exchange's cells. With 1, only measuring can divide them."""
    buckets: int = 1024
    cell: int = 3000
    sort: int = 5000
    broadcast: int = 0

    def applied(self):
        return resized(
            batch=4 * self.batch,
            small_batch=self.batch,
            text_block=self.batch,
            spill_piece=2 * self.batch,
            joined_batch_per_column=16 * self.batch,
            group_block=self.batch,
            scatter_run=20 * self.batch,
            buckets=self.buckets,
            tasks_through_beam=self.buckets,
            function_in_graph=500 * self.buckets,
            cell=self.cell,
            hashed_partition=self.cell,
            sort=self.sort,
            broadcast=self.broadcast,
            timeline_block=self.batch,
            partial_aggregate_block=4 * self.batch,
            **cells(self.cells),
        )


LIMITS = st.builds(
    Limits,
    batch=st.sampled_from([300, 2000, 1 << 20]),
    cells=st.sampled_from([1, 3, 11]),
    buckets=st.sampled_from([2, 1024]),
    cell=st.sampled_from([4000, 1 << 26]),
    sort=st.sampled_from([6000, 1 << 27]),
    broadcast=st.sampled_from([0, 0, 1 << 26]),
)
