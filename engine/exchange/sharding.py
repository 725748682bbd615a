"""The partitionings whose parts are an output's files."""

from __future__ import annotations

import functools
import heapq
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from recordmill.contracts import Sink
from recordmill.engine.exchange import buckets
from recordmill.engine.exchange.buckets import Arrived, Grid, Outgoing, Side
from recordmill.engine.exchange.ordering import ByIds
from recordmill.engine.exchange.partitioning import Move, Partitioning
from recordmill.engine.exchange.shard_sizes import SizeEstimator, ends_by_weight
from recordmill.engine.exchange.spilled import cut, spilled_in
from recordmill.engine.fields import named_values
from recordmill.engine.hashing import key_hash
from recordmill.engine.rows import ENCODED, Rows
from recordmill.engine.tasks.chunk import CHUNK_BYTES, Chunk, Origin, chunks_of, sharded_chunks
from recordmill.engine.tasks.stages import Items, barrier
from recordmill.engine.tasks.task import Task
from recordmill.errors import ConfigError, DataError
from recordmill.randomness import Hashes

MAX_SHARDS = 99_999


@dataclass(frozen=True, kw_only=True)
class Sharding(Partitioning):
    """One of `count`, `rows` and `bytes` gives the size of the shards."""

    count: int | None = None
    rows: int | None = None
    bytes: int | None = None
    sink: Sink | None = None
    """Whose bytes are meant. The planner finds it."""

    @property
    def undivided(self) -> str | None:
        """What is never divided between shards, and so may make them uneven."""
        return None

    def _sizes(self) -> str:
        if self.count:
            return f"{self.count:,} shard(s)"
        return f"shards of {self.rows:,} rows" if self.rows else f"shards of {self.bytes:,} bytes"

    def _estimator(self, move: Move, encoded: bool = False) -> SizeEstimator | None:
        if not (self.bytes and self.sink):
            return None
        return SizeEstimator(self.sink, move.written, self.bytes, encoded)

    def _shard_count(self, label: str, weight: float) -> int:
        shards = self.count or max(1, int(-(-weight // (self.rows or self.bytes or 1))))
        if shards > MAX_SHARDS:
            raise DataError(
                f"step '{label}' would make {shards:,} shards, and the limit is "
                f"{MAX_SHARDS:,}. Ask for larger shards."
            )
        return shards


@dataclass(frozen=True, kw_only=True)
class Runs(Sharding):
    """Consecutive rows. Nothing moves: each shard is a window on the spills."""

    needs_rest = True

    def __str__(self) -> str:
        return f"in order, into {self._sizes()}"

    def arrange(self, move: Move) -> Items:
        estimator = self._estimator(move, encoded=move.schemas[0] is ENCODED)
        if estimator is None:
            return barrier(functools.partial(self._cut_by_rows, move.label), move.inputs[0])
        weigh = functools.partial(_weigh_rows, estimator)
        trials = move.stages.run(
            barrier(_trials, move.inputs[0]), move.label, weigh, passes_on=True
        )
        return barrier(functools.partial(self._cut_by_bytes, move.label), trials)

    def _cut_by_rows(self, label: str, chunks: Sequence[Chunk]) -> list[Chunk]:
        origins = spilled_in(chunks)
        total = sum(origin.rows for origin in origins)
        shards = self._shard_count(label, total)
        ends = (
            min(shard * self.rows, total) if self.rows else shard * total // shards
            for shard in range(1, shards + 1)
        )
        return sharded_chunks(cut(origins, ends))

    def _cut_by_bytes(self, label: str, trials: Sequence[tuple[Chunk, Any]]) -> list[Chunk]:
        weighed = [spans for _, spans in trials]
        self._shard_count(label, sum(spans[:, 1].sum() for spans in weighed))
        ends = ends_by_weight(weighed, self.bytes or 0)
        return sharded_chunks(cut(spilled_in(chunk for chunk, _ in trials), ends))


def _trials(chunks: Sequence[Chunk]) -> list[Chunk]:
    return chunks_of(spilled_in(chunks), 4 * CHUNK_BYTES)


def _weigh_rows(estimator: SizeEstimator, chunk: Chunk, task: Task) -> tuple[Chunk, Any]:
    return chunk, estimator.weigh(chunk.read(task))


@dataclass(frozen=True, kw_only=True)
class _ByMembership(Sharding):
    """Something about a row decides its shard."""

    seed: int | None = None
    """To shuffle the rows of each shard."""

    can_encode: ClassVar[bool] = True

    def _grid(self, size: int, shards: int) -> Grid:
        return Grid(shards, 1 if self.seed is None else -(-buckets.bucket_count(size) // shards))

    def _weight(self, estimator: SizeEstimator | None, chunk: Chunk, task: Task) -> float:
        if estimator:
            return float(estimator.weigh(chunk.read(task))[:, 1].sum())
        return chunk.count(task)

    def _exchange(self, move: Move, outgoing: Items) -> Items:
        order = None if self.seed is None else ByIds(self.seed)
        side = Side(outgoing, move.crossing, order.hashes if order else None, move.encoder, order)
        return move.exchange([side], _shards, 0 if order else self.count or 0)


def _shards(arrived: Arrived) -> list[Chunk]:
    return sharded_chunks(arrived.by_slot())


@dataclass(frozen=True, kw_only=True)
class Dealt(_ByMembership):
    """By the hash of a key or, with none, by each row's number."""

    key: tuple[str, ...] = ()

    exchanges = True

    def __str__(self) -> str:
        how = f"by hash of {', '.join(self.key)}" if self.key else "in turn"
        return f"{how}, into {self._sizes()}" + ("" if self.seed is None else ", each shuffled")

    @property
    def undivided(self) -> str | None:
        return "key" if self.key else None

    @property
    def needs_rest(self) -> bool:
        return not (self.key and self.count)

    def arrange(self, move: Move) -> Items:
        (chunks,) = move.inputs
        if self.key and self.count:
            return self._exchange(
                move, chunks.each(functools.partial(self._outgoing, move.size, self.count, 0))
            )
        weights = chunks.each(_row_count)
        if estimator := self._estimator(move):
            weights = move.stages.run(
                chunks, move.label, functools.partial(self._weight, estimator)
            )
        deal = functools.partial(self._deal, move.label, move.size)
        return self._exchange(move, barrier(deal, chunks, weights))

    def _deal(
        self, label: str, size: int, chunks: Sequence[Chunk], weights: Sequence[float]
    ) -> list[Outgoing]:
        shards = self._shard_count(label, sum(weights))
        firsts = itertools.accumulate(map(_row_count, chunks), initial=0)
        return [self._outgoing(size, shards, *pair) for pair in zip(firsts, chunks, strict=False)]

    def _outgoing(self, size: int, shards: int, first: int, chunk: Chunk) -> Outgoing:
        shard_of = functools.partial(_dealt_to, self.key, shards)
        return Outgoing(chunk, self._grid(size, shards), shard_of, first)


def _row_count(chunk: Chunk) -> int:
    return chunk.rows or 0


def _dealt_to(key: Sequence[str], shards: int, rows: Rows, places: Hashes, _: Task) -> Hashes:
    numbers = key_hash(named_values(rows.batch, key), rows.size) if key else places
    return numbers % np.uint64(shards)


_WeighedFiles = list[tuple[str, Chunk, float]]


@dataclass(frozen=True, kw_only=True)
class WholeFiles(_ByMembership):
    """The rows of an input file stay together. Unless they are shuffled, nothing moves."""

    undivided = "file"

    def __str__(self) -> str:
        return f"by input file, into {self._sizes()}" + (
            ", each shuffled" if self.exchanges else ""
        )

    @property
    def exchanges(self) -> bool:  # type: ignore[override]
        return self.seed is not None

    leaves_at_rest = can_encode = exchanges

    @staticmethod
    def refusal() -> ConfigError:
        return ConfigError(
            "`by: file` needs to know each row's input file, but these rows come from no "
            "files, or a step above has regrouped them.",
            key="by",
        )

    def arrange(self, move: Move) -> Items:
        weigh = functools.partial(self._weigh_files, self._estimator(move))
        weighed = move.stages.run(move.inputs[0], move.label, weigh, passes_on=True)
        shards = barrier(functools.partial(self._balance, move.label), weighed)
        if self.seed is None:
            return barrier(sharded_chunks, shards)
        return self._exchange(move, barrier(functools.partial(self._outgoing, move.size), shards))

    def _weigh_files(
        self, estimator: SizeEstimator | None, chunk: Chunk, task: Task
    ) -> _WeighedFiles:
        weighed = []
        for input, part in chunk.files():
            if input.file is None:
                raise self.refusal()
            weight = input.size if self.count else self._weight(estimator, part, task)
            weighed.append((input.file, part, weight))
        return weighed

    def _balance(self, label: str, weighed: Sequence[_WeighedFiles]) -> list[list[Origin]]:
        parts = list(itertools.chain.from_iterable(weighed))
        weights: dict[str, float] = {}
        for file, _, weight in parts:
            weights[file] = weights.get(file, 0) + weight
        count = self._shard_count(label, sum(weights.values()))
        if not self.count:
            count = min(count, max(len(weights), 1))
        # The heaviest file that is left goes to the lightest shard.
        loads, shard_of = [(0.0, shard) for shard in range(count)], {}
        for file in sorted(weights, key=lambda file: -weights[file]):
            load, shard_of[file] = loads[0]
            heapq.heapreplace(loads, (load + weights[file], shard_of[file]))
        shards: list[list[Origin]] = [[] for _ in range(count)]
        for file, part, _ in parts:
            shards[shard_of[file]].append(part)
        return shards

    def _outgoing(self, size: int, shards: Sequence[Sequence[Origin]]) -> list[Outgoing]:
        grid = self._grid(size, len(shards))
        return [
            Outgoing(Chunk(shard, tuple(own)), grid, functools.partial(_all_to, shard))
            for shard, own in enumerate(shards)
        ]


def _all_to(shard: int, rows: Rows, *_: Any) -> Hashes:
    return np.full(rows.size, shard, np.uint64)
