"""What travels through Beam: where some rows are, and the maps that wait to run on them."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from recordmill.batches import edges_of
from recordmill.contracts import Source, Split
from recordmill.engine.rows import Rows, Stream, coalesce, numbered
from recordmill.engine.tasks.ledger import READ, REJECTED
from recordmill.engine.tasks.task import RejectingScope, Scope, Task
from recordmill.randomness import salt

_Item = TypeVar("_Item")

CHUNK_BYTES = 32 << 20
# Past this many in a stage, tasks grow instead, so a barrier's memory has a bound.
MAX_TASKS = 40_000
_MOST_PER_CHUNK = 512
_SMALL_BATCH_BYTES = 256 << 10
_FEWEST_TOGETHER = 16
_ROW_BITS = 32

Operation = Callable[[Stream, Scope], Stream]


class Origin(Protocol):
    """Rows that can be read again and again, the same each time."""

    @property
    def size(self) -> int: ...

    @property
    def rows(self) -> int | None:
        """The row count, if it is known without reading."""

    @property
    def at_rest(self) -> bool:
        """Whether the rows are spilled, so that reading them runs no step."""

    def read(self, task: Task) -> Stream: ...


@dataclass(frozen=True)
class InputPart:
    """The input that some rows came from."""

    file: str | None
    size: int


@dataclass(frozen=True)
class SourceOrigin:
    label: str
    source: Source
    schema: Any
    split: Split
    ordinal: int
    """The split's number in its source. With a row's number in the split, it gives the row's id."""
    wanted_bytes: int = 0

    at_rest = False

    @property
    def size(self) -> int:
        return self.split.size

    @property
    def rows(self) -> int | None:
        return None if self.source.reject_budget else self.split.rows

    @property
    def input(self) -> InputPart:
        return InputPart(self.split.file, self.split.size)

    def read(self, task: Task) -> Stream:
        counts, start, seen = task.tally.counts, salt("position", self.ordinal), 0
        rejected_before = counts[self.label, REJECTED]
        budget, keeps_content = self.source.reject_budget, self.source._keeps_bad_rows
        with RejectingScope(task, self.label, budget, self.ordinal, keeps_content) as scope:
            scope.wanted_bytes = self.wanted_bytes
            for batch in task.timed(self.label, self.source.read(self.split, self.schema, scope)):
                scope.count(READ, batch.num_rows)
                task.workspace.heartbeat(rows_read=batch.num_rows)
                yield Rows(batch, numbered(start, batch.num_rows) + seen)
                seen += batch.num_rows
        scope.count(READ, counts[self.label, REJECTED] - rejected_before)


@dataclass(frozen=True)
class Waiting:
    """A map that runs inside the task that next needs the rows."""

    label: str
    operation: Operation
    batch_bytes: int = 0
    reads_ahead: bool = True

    def apply(self, stream: Stream, task: Task) -> Stream:
        if self.batch_bytes:
            stream = coalesce(stream, self.batch_bytes)
        produced = self.operation(stream, Scope(task, self.label, self.reads_ahead))
        return (rows for rows in task.timed(self.label, produced) if rows.size)


@dataclass(frozen=True)
class Chunk:
    """One partition's rows. A relation always has a chunk, and its chunks count from 0 in order."""

    index: int
    origins: tuple[Origin, ...]
    maps: tuple[Waiting, ...] = ()
    shard_lengths: tuple[tuple[int, int], ...] = ()
    """Once shards are assigned: each shard's number, and how many of the origins it takes."""
    first_row: int = 0
    """Once partitions are numbered: how many rows those before it hold."""
    broadcast_as: str | None = None
    """Set if every task gets these same rows."""

    @property
    def size(self) -> int:
        return sum(origin.size for origin in self.origins)

    @property
    def rows(self) -> int | None:
        counts = [origin.rows for origin in self.origins]
        return None if self.maps or None in counts else sum(count or 0 for count in counts)

    @property
    def at_rest(self) -> bool:
        return not self.maps and all(origin.at_rest for origin in self.origins)

    @property
    def first_place(self) -> int:
        """A row's place is this plus its number here, so places rise through a relation."""
        return first_place_of(self.index)

    def then(self, waiting: Waiting | None) -> Chunk:
        return dataclasses.replace(self, maps=(*self.maps, waiting)) if waiting else self

    def only(self, origins: Iterable[Origin]) -> Chunk:
        return dataclasses.replace(self, origins=tuple(origins), shard_lengths=())

    def shards(self) -> Iterator[tuple[int, Chunk]]:
        """Each output file's number and rows. With no assignment, the chunk is one file."""
        origins = iter(self.origins)
        for shard, length in self.shard_lengths or [(self.index, len(self.origins))]:
            yield shard, self.only(itertools.islice(origins, length))

    def files(self) -> Iterator[tuple[InputPart, Chunk]]:
        """The rows of each input file. The file is None where that is no longer known."""
        for file, same in itertools.groupby(self.origins, lambda one: _input_of(one).file):
            part = self.only(same)
            yield InputPart(file, sum(_input_of(origin).size for origin in part.origins)), part

    def read(self, task: Task) -> Stream:
        stream = coalesce(_read_all(self.origins, task), _SMALL_BATCH_BYTES)
        for waiting in self.maps:
            stream = waiting.apply(stream, task)
        return stream

    def count(self, task: Task) -> int:
        known = self.rows
        return sum(rows.size for rows in self.read(task)) if known is None else known


def _read_all(origins: Sequence[Any], task: Task) -> Stream:
    for source, run in itertools.groupby(origins, _source_if_tiny):
        for group in pack(run, lambda origin: origin.size, _SMALL_BATCH_BYTES):
            if source and len(group) >= _FEWEST_TOGETHER and (rows := _read_together(group, task)):
                yield rows
            else:
                yield from itertools.chain.from_iterable(origin.read(task) for origin in group)


def _source_if_tiny(origin: Origin) -> tuple[str, int] | None:
    if isinstance(origin, SourceOrigin) and origin.size * _FEWEST_TOGETHER <= _SMALL_BATCH_BYTES:
        return origin.label, len(origin.schema)
    return None


def _read_together(origins: Sequence[SourceOrigin], task: Task) -> Rows | None:
    first, splits = origins[0], [origin.split for origin in origins]
    consumer = task.work_on(first.label)
    found = first.source._read_together(splits, first.schema)
    task.work_on(consumer)
    if found is None:
        return None
    batch, counts = found
    task.scope(first.label).count(READ, len(batch))
    task.workspace.heartbeat(rows_read=len(batch), bytes_read=sum(own.size for own in splits))
    starts = np.array([salt("position", origin.ordinal) for origin in origins], np.uint64)
    starts -= edges_of(counts)[:-1].astype(np.uint64)
    return Rows(batch, np.repeat(starts, counts) + numbered(0, len(batch)))


def first_place_of(partition: int) -> int:
    return partition << _ROW_BITS


def partition_of(places: Any) -> Any:
    """The partition that each place lies in."""
    return places >> _ROW_BITS


def _input_of(origin: Origin) -> InputPart:
    return getattr(origin, "input", None) or InputPart(None, origin.size)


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


def side_by_side(*sides: Sequence[Chunk]) -> list[Chunk]:
    """Partitions of several inputs that line up: each chunk's origins are one chunk of each."""
    if len(sides) == 1:
        return list(sides[0])
    return [Chunk(index, chunks) for index, chunks in enumerate(zip(*sides, strict=True))]
