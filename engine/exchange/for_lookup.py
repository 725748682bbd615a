"""Bringing each row together with those of a second input that have its key."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Sequence
from dataclasses import dataclass

from recordmill.engine.exchange import buckets
from recordmill.engine.exchange.buckets import Grid, Outgoing, Side
from recordmill.engine.exchange.ordering import load_of
from recordmill.engine.exchange.partitioning import Move, Partitioning, packed_cells
from recordmill.engine.exchange.spilled import spilled_in
from recordmill.engine.keys import Key
from recordmill.engine.rows import Stream
from recordmill.engine.tasks.chunk import Chunk, side_by_side
from recordmill.engine.tasks.stages import Items, barrier
from recordmill.engine.tasks.task import Task
from recordmill.io_connectors import storage

# Each worker process holds this much of a second input, with its index, until the job ends.
BROADCAST_BYTES = 64 << 20


@dataclass(frozen=True)
class ForLookup(Partitioning):
    """If the second input measures small, every partition of the first gets all of it.

    The first then stays where it is. Otherwise both go by the hashes of their keys.
    """

    left: Key
    right: Key

    exchanges = True
    leaves_at_rest = False
    needs_rest = True
    streamed_inputs = 1

    def __str__(self) -> str:
        return (
            f"by hash of {self.left}, unless what is looked up measures under "
            f"{BROADCAST_BYTES >> 20} MiB and is broadcast"
        )

    def arrange(self, move: Move) -> Items:
        sides = [
            Side(barrier(functools.partial(_outgoing, n, move.size), *move.inputs), own, key.hashes)
            for n, (own, key) in enumerate(zip(move.schemas, (self.left, self.right), strict=True))
        ]
        hashed = move.exchange(sides, functools.partial(packed_cells, 2))
        file = move.stages.workspace.file(f"lookup-{len(move.stages.all)}")
        return barrier(functools.partial(_paired, file), *move.inputs, hashed)


def _is_small(chunks: Sequence[Chunk]) -> bool:
    return sum(load_of(chunk.size, chunk.rows or 0) for chunk in chunks) <= BROADCAST_BYTES


def _outgoing(side: int, size: int, *inputs: Sequence[Chunk]) -> list[Outgoing]:
    # The Beam graph is fixed before any size is known, so an unwanted exchange runs with no rows.
    if _is_small(inputs[1]):
        return [Outgoing(Chunk(0, ()), Grid())]
    grid = Grid(cuts=buckets.bucket_count(size))
    return [Outgoing(chunk, grid) for chunk in inputs[side]]


def _paired(
    file: str, left: Sequence[Chunk], right: Sequence[Chunk], hashed: Sequence[Chunk]
) -> Sequence[Chunk]:
    if not _is_small(right):
        return hashed
    whole = Chunk(0, tuple(spilled_in(right)))
    storage.write_bytes(file, pickle.dumps(whole))
    everywhere = Chunk(0, (_Stored(file, whole.size, whole.rows),), broadcast_as=file)
    return side_by_side(left, [everywhere] * len(left))


@dataclass(frozen=True)
class _Stored:
    """A chunk whose list of origins is in a file, since every task gets it."""

    file: str
    size: int
    rows: int | None

    at_rest = True

    def read(self, task: Task) -> Stream:
        chunk: Chunk = pickle.loads(storage.read_bytes(self.file))
        return chunk.read(task)
