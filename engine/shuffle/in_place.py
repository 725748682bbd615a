"""Running a partition's maps once and parking the rows, in their order, for those who read them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from recordmill import resources
from recordmill.engine.compute.batch import Batch, coalesce
from recordmill.engine.runtime.partition_spec import PartitionSpec, SourceFile, pack
from recordmill.engine.runtime.task import Task
from recordmill.engine.shuffle.spill import write_spill
from recordmill.engine.shuffle.spilled import SpillRange


def spill_runs(
    stream: Iterable[Batch], task: Task, schema: pa.Schema, size: int
) -> list[SpillRange]:
    """The rows in runs of about `size` bytes."""
    listed, pieces = write_spill(
        task, ((0, rows) for rows in coalesce(stream, resources.sizes().spill_piece))
    )
    runs = pack(range(len(pieces)), lambda number: pieces["size"][number], size)
    return [
        SpillRange.whole(schema, listed.part(run[0], run[-1] + 1), pieces[run])
        for run in runs
        if run
    ]


def spill_partition(
    spec: PartitionSpec, task: Task, schema: pa.Schema, parts: int, keeps_files: bool
) -> list[PartitionSpec]:
    """The partition materialized, with the same shards and, if asked, input files.

    With `parts`, the rows are tagged, and those of each tag get a partition to be read by itself.
    """
    runs: list[tuple[SourceFile | None, PartitionSpec]] = [
        (None, shard) for _, shard in spec.shards()
    ]
    if keeps_files:
        runs = list(spec.files())

    def pieces() -> Iterator[tuple[int, Batch]]:
        for number, (_, run) in enumerate(runs):
            for rows in coalesce(run.read(task), resources.sizes().spill_piece):
                if not parts:
                    yield number, rows
                    continue
                rows, tags = rows.untagged()
                for part in np.flatnonzero(np.bincount(tags)).tolist():
                    yield part * len(runs) + number, rows.keep(tags == part)

    listed, footer = write_spill(task, pieces())
    edges = np.searchsorted(footer["bucket"], np.arange(max(parts, 1) * len(runs) + 1)).tolist()

    def spilled(bucket: int, file: SourceFile | None) -> SpillRange:
        start, stop = edges[bucket : bucket + 2]
        return SpillRange.whole(
            schema, listed.part(start, stop), footer[start:stop], source_file=file
        )

    shards = tuple((shard, 1) for shard, _ in spec.shard_lengths)
    return [
        dataclasses.replace(
            spec,
            inputs=tuple(spilled(part * len(runs) + n, run[0]) for n, run in enumerate(runs)),
            maps=(),
            by_input=False,
            shard_lengths=shards,
        )
        for part in range(max(parts, 1))
    ]
