"""Running a chunk's maps once and parking the rows, in their order, for those who read them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from recordmill.batches import BATCH_BYTES
from recordmill.engine.exchange.spill import write_spill
from recordmill.engine.exchange.spilled import Spilled
from recordmill.engine.rows import Rows, coalesce
from recordmill.engine.tasks.chunk import Chunk, InputPart, pack
from recordmill.engine.tasks.task import Task

_PIECE_BYTES = BATCH_BYTES // 4


def spill_runs(stream: Iterable[Rows], task: Task, schema: pa.Schema, size: int) -> list[Spilled]:
    """The rows in runs of about `size` bytes."""
    listed, pieces = write_spill(task, ((0, rows) for rows in coalesce(stream, _PIECE_BYTES)))
    runs = pack(range(len(pieces)), lambda number: pieces["size"][number], size)
    return [
        Spilled.whole(schema, listed.part(run[0], run[-1] + 1), pieces[run]) for run in runs if run
    ]


def spill_chunk(
    chunk: Chunk, task: Task, schema: pa.Schema, parts: int, keeps_files: bool
) -> list[Chunk]:
    """The chunk at rest, with the same shards and, if asked, input files.

    With `parts`, the rows are tagged, and those of each tag get a chunk to be read by itself.
    """
    runs: list[tuple[InputPart | None, Chunk]] = [(None, own) for _, own in chunk.shards()]
    if keeps_files:
        runs = list(chunk.files())

    def pieces() -> Iterator[tuple[int, Rows]]:
        for number, (_, run) in enumerate(runs):
            for rows in coalesce(run.read(task), _PIECE_BYTES):
                if not parts:
                    yield number, rows
                    continue
                rows, tags = rows.untagged()
                for part in np.flatnonzero(np.bincount(tags)).tolist():
                    yield part * len(runs) + number, rows.keep(tags == part)

    listed, footer = write_spill(task, pieces())
    edges = np.searchsorted(footer["bucket"], np.arange(max(parts, 1) * len(runs) + 1)).tolist()

    def origin(bucket: int, input: InputPart | None) -> Spilled:
        start, stop = edges[bucket : bucket + 2]
        return Spilled.whole(schema, listed.part(start, stop), footer[start:stop], input=input)

    shards = tuple((shard, 1) for shard, _ in chunk.shard_lengths)
    return [
        dataclasses.replace(
            chunk,
            origins=tuple(origin(part * len(runs) + n, run[0]) for n, run in enumerate(runs)),
            maps=(),
            shard_lengths=shards,
        )
        for part in range(max(parts, 1))
    ]
