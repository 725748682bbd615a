"""What travels through Beam: where some rows are, and the steps that wait to run on them."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recordmill import batches
from recordmill.contracts import Source, Split
from recordmill.engine.hashing import Hashes, salt
from recordmill.engine.ledger import READ, REJECTED
from recordmill.engine.task import RejectingScope, Scope, Task

_Item = TypeVar("_Item")

CHUNK_BYTES = 32 << 20
_MOST_PER_CHUNK = 512
_SMALL_BATCH_BYTES = 256 << 10


class Rows(NamedTuple):
    batch: pa.RecordBatch
    positions: Hashes
    """Each row's identity, from which every random choice about it is drawn."""

    @property
    def size(self) -> int:
        return len(self.positions)

    @property
    def nbytes(self) -> int:
        # About the batch's own `nbytes`, which takes 17 times as long.
        return int(pa.ipc.get_record_batch_size(self.batch))

    def keep(self, mask: NDArray[np.bool_]) -> Rows:
        return self if mask.all() else self.take(mask.nonzero()[0])

    def take(self, picked: NDArray[np.intp]) -> Rows:
        # NumPy checks the bounds once, where Arrow would for every column.
        positions = self.positions[picked]
        return Rows(pc.take(self.batch, pa.array(picked), boundscheck=False), positions)

    def slice(self, start: int, size: int) -> Rows:
        return Rows(self.batch.slice(start, size), self.positions[start : start + size])


Stream = Iterator[Rows]
RowFunction = Callable[[Rows, Scope], Rows]
Operation = Callable[[Stream, Scope], Stream]


def join(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    positions = np.concatenate([part.positions for part in parts])
    return Rows(batches.concat([part.batch for part in parts]), positions)


def grouped(stream: Iterable[Rows], size: int) -> Iterator[list[Rows]]:
    """Neighbours that hold `size` bytes together. Drops empty ones."""
    return batches.groups((rows for rows in stream if rows.size), _bytes_in, size)


def _bytes_in(rows: Rows) -> int:
    return rows.nbytes + rows.positions.nbytes


def coalesce(stream: Iterable[Rows], size: int) -> Stream:
    return (join(batches.emptied(group)) for group in grouped(stream, size))


def numbered(start: int, count: int) -> Hashes:
    return np.uint64(start) + np.arange(count, dtype=np.uint64)


class Origin(Protocol):
    """Rows that can be read again and again, the same each time."""

    @property
    def size(self) -> int: ...

    @property
    def rows(self) -> int | None: ...

    def read(self, task: Task) -> Stream: ...


@dataclass(frozen=True)
class SourceOrigin:
    label: str
    source: Source
    schema: pa.Schema
    split: Split
    ordinal: int

    @property
    def size(self) -> int:
        return self.split.size

    @property
    def rows(self) -> int | None:
        return None if self.source.reject_budget else self.split.rows

    def read(self, task: Task) -> Stream:
        counts, start, seen = task.tally.counts, salt("position", self.ordinal), 0
        rejected_before = counts[self.label, REJECTED]
        with RejectingScope(task, self.label, self.source.reject_budget, self.ordinal) as scope:
            for batch in task.timed(self.label, self.source.read(self.split, self.schema, scope)):
                scope.count(READ, batch.num_rows)
                task.workspace.pulse(rows_read=batch.num_rows)
                yield Rows(batch, numbered(start, batch.num_rows) + np.uint64(seen))
                seen += batch.num_rows
        scope.count(READ, counts[self.label, REJECTED] - rejected_before)


@dataclass(frozen=True)
class Chunk:
    """One task's rows. A collection always has a chunk, and its chunks count from 0 in order."""

    index: int
    origins: tuple[Origin, ...]
    steps: tuple[tuple[str, Operation], ...] = ()
    shard_lengths: tuple[tuple[int, int], ...] = ()
    """Once shards are assigned: each shard's number, and how many of the origins it takes."""

    @property
    def size(self) -> int:
        return sum(origin.size for origin in self.origins)

    @property
    def rows(self) -> int | None:
        """The row count, if it is known without reading."""
        counts = [origin.rows for origin in self.origins]
        return None if self.steps or None in counts else sum(count or 0 for count in counts)

    def then(self, label: str, operation: Operation) -> Chunk:
        return dataclasses.replace(self, steps=(*self.steps, (label, operation)))

    def only(self, origins: Iterable[Origin]) -> Chunk:
        return dataclasses.replace(self, origins=tuple(origins), shard_lengths=())

    def shards(self) -> Iterator[tuple[int, Chunk]]:
        """Each output file's number and rows. With no assignment, the chunk is one file."""
        origins = iter(self.origins)
        for shard, length in self.shard_lengths or [(self.index, len(self.origins))]:
            yield shard, self.only(itertools.islice(origins, length))

    def read(self, task: Task) -> Stream:
        parts = itertools.chain.from_iterable(origin.read(task) for origin in self.origins)
        stream = coalesce(parts, _SMALL_BATCH_BYTES)
        for label, operation in self.steps:
            produced = task.timed(label, operation(stream, task.scope(label)))
            stream = (rows for rows in produced if rows.size)
        return stream


def pack(items: Iterable[_Item], size_of: Callable[[_Item], Any], limit: int) -> list[list[_Item]]:
    """Groups neighbours up to `limit` bytes. There is always a group, even if it is empty."""
    groups: list[list[_Item]] = [[]]
    filled = 0
    for item in items:
        size = size_of(item)
        if groups[-1] and (filled + size > limit or len(groups[-1]) == _MOST_PER_CHUNK):
            groups.append([])
            filled = 0
        groups[-1].append(item)
        filled += size
    return groups


def chunks_of(origins: Iterable[Origin], limit: int) -> list[Chunk]:
    groups = pack(origins, lambda origin: origin.size, limit)
    return [Chunk(index, tuple(group)) for index, group in enumerate(groups)]


def sharded_chunks(shards: Sequence[Sequence[Origin]]) -> list[Chunk]:
    """Chunks that write the given shards, several to a chunk where they are small."""
    groups = pack(enumerate(shards), lambda shard: sum(o.size for o in shard[1]), CHUNK_BYTES)
    return [
        Chunk(
            index,
            tuple(origin for _, origins in group for origin in origins),
            shard_lengths=tuple((shard, len(origins)) for shard, origins in group),
        )
        for index, group in enumerate(groups)
    ]
