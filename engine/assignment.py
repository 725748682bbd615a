"""Carrying out a shard assignment.

It waits for the step that takes the rows. If that is a write, the sink is known, so shards can be
sized in its bytes and rows can cross the exchange already encoded.
"""

from __future__ import annotations

import functools
import heapq
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from recordmill.contracts import Sink
from recordmill.engine.chunk import (
    CHUNK_BYTES,
    Chunk,
    Origin,
    Rows,
    SourceOrigin,
    Stream,
    chunks_of,
    numbered,
    sharded_chunks,
)
from recordmill.engine.exchange import Routed, Scattered, bucket_count, by_bucket, exchange
from recordmill.engine.flow import Collection, Flow, barrier, stage
from recordmill.engine.hashing import key_hash
from recordmill.engine.materialize import materialize, spill_in_order
from recordmill.engine.pile import ENCODED
from recordmill.engine.shard_sizes import Scale, ends_by_weight
from recordmill.engine.spill import Shuffle, Spilled, cut
from recordmill.engine.task import Scope, Task
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.datasets.file_sink import FileSink
from recordmill.io_connectors.datasets.row_sink import RowSink

MAX_SHARDS = 99_999
_FEW_COLUMNS = 100


@dataclass(frozen=True, kw_only=True)
class Assignment:
    label: str
    by: str
    key: Sequence[str]
    num_shards: int | None
    rows_per_shard: int | None
    bytes_per_shard: int | None
    shuffle_seed: int | None


def settled(flow: Flow) -> Flow:
    """The flow with its rows in their shards, for a step that works on columns."""
    if flow.assignment is None:
        return flow
    # Branches share one exchange.
    if not hasattr(flow.chunks, "_recordmill_settled"):
        flow.chunks._recordmill_settled = carry_out(flow, None, "")
    result: Flow = flow.chunks._recordmill_settled
    return result


def carry_out(flow: Flow, sink: Sink | None, sink_label: str) -> Flow:
    """Sharded chunks. Their schema is `ENCODED` if they crossed the exchange in that form."""
    assignment: Assignment = flow.assignment
    scale = None
    encoder = _encoder(flow, sink)
    if assignment.bytes_per_shard:
        if not isinstance(sink, FileSink):
            raise ConfigError(
                "sizes on disk need a step that writes files directly after assign_shards.",
                key="bytes_per_shard",
            )
        scale = Scale(sink, flow.schema, assignment.bytes_per_shard, encoded=False)
    plan = _Plan(
        assignment,
        ENCODED if encoder else flow.schema,
        flow.size,
        scale,
        functools.partial(encode, sink=encoder) if encoder else None,
        sink_label,
    )
    flow = flow.but(assignment=None, sharded=False)
    chunks = _in_order(flow, plan) if assignment.by == "order" else _by_membership(flow, plan)
    return flow.but(
        chunks=chunks, schema=plan.schema, sharded=True, spilled=False, from_files=False
    )


def _encoder(flow: Flow, sink: Sink | None) -> RowSink | None:
    """The sink, if rows cost less to move once it has encoded them."""
    if not isinstance(sink, RowSink):
        return None
    # A few plain numbers are quick to gather, and take half the room that they do with their names.
    kinds = flow.schema.types
    few_numbers = len(kinds) <= _FEW_COLUMNS and all(map(pa.types.is_primitive, kinds))
    return None if few_numbers and not flow.assignment.bytes_per_shard else sink


def encode(stream: Stream, scope: Scope, sink: RowSink) -> Stream:
    for rows in stream:
        records = sink.encode(rows.batch, scope)
        yield Rows(pa.RecordBatch.from_arrays([records], schema=ENCODED), rows.positions)


def _in_order(flow: Flow, plan: _Plan) -> Collection:
    label = plan.assignment.label
    if plan.assignment.shuffle_seed is None:
        scattered = stage(flow.chunks, label, plan.spill)
    else:
        buckets = bucket_count(plan.size)
        scattered = exchange(flow.chunks, label, plan.route_all, plan.schema, plan.size, buckets)
    if plan.scale is None:
        return barrier([scattered], label, plan.cut_by_rows)
    trials = barrier([scattered], label, plan.plan_trials)
    return barrier([stage(trials, label, plan.weigh_trial)], label, plan.cut_by_bytes)


def _by_membership(flow: Flow, plan: _Plan) -> Collection:
    assignment, label = plan.assignment, plan.assignment.label
    if assignment.by == "file":
        items = barrier([stage(flow.chunks, label, plan.weigh_files)], label, plan.balance_files)
        if assignment.shuffle_seed is None:
            return items
    elif assignment.by == "key" and assignment.num_shards:
        items = flow.chunks
    else:
        weighed = stage(materialize(flow, label).chunks, label, plan.weigh_chunk)
        items = barrier([weighed], label, plan.number_chunks)
    buckets = max(assignment.num_shards or 1, bucket_count(plan.size))
    scattered = exchange(items, label, plan.route_to_shards, plan.schema, plan.size, buckets)
    return barrier([scattered], label, plan.cut_by_bucket)


@dataclass(frozen=True)
class _Placed:
    """A chunk that knows the shard count, and its first row's number or its own shard."""

    index: int
    chunk: Chunk
    shards: int
    first: int


@dataclass(frozen=True)
class _Plan:
    """The tasks and barriers of one assignment."""

    assignment: Assignment
    schema: pa.Schema
    """Of the rows in the exchange."""
    size: int
    scale: Scale | None
    encoder: Any
    sink_label: str

    def _encoded(self, chunk: Chunk) -> Chunk:
        return chunk.then(self.sink_label, self.encoder) if self.encoder else chunk

    def _shuffle(self, shards: int) -> Shuffle | None:
        seed = self.assignment.shuffle_seed
        return None if seed is None else Shuffle(seed, -(-bucket_count(self.size) // shards))

    def _shard_count(self, weight: float) -> int:
        per_shard = self.assignment.rows_per_shard or self.assignment.bytes_per_shard or 1
        return self._allowed(self.assignment.num_shards or max(1, int(-(-weight // per_shard))))

    def _allowed(self, shards: int) -> int:
        if shards > MAX_SHARDS:
            raise DataError(
                f"step '{self.assignment.label}' would make {shards:,} shards, and the limit is "
                f"{MAX_SHARDS:,}. Ask for larger shards."
            )
        return shards

    def spill(self, chunk: Chunk, task: Task) -> Scattered:
        return Scattered(spill_in_order(self._encoded(chunk).read(task), task), None)

    def route_all(self, chunk: Chunk, task: Task) -> tuple[Routed, None]:
        shuffle = self._shuffle(1)
        assert shuffle is not None
        return ((rows, shuffle.bucket_of(rows)) for rows in self._encoded(chunk).read(task)), None

    def _origins(self, results: Sequence[Scattered]) -> list[Spilled]:
        spills = [result.pieces for result in results]
        shuffle = self._shuffle(1)
        groups = by_bucket(spills).values() if shuffle else spills
        return [Spilled.whole(self.schema, pieces, shuffle) for pieces in groups if len(pieces)]

    def cut_by_rows(self, results: Sequence[Scattered]) -> list[Chunk]:
        origins = self._origins(results)
        total = sum(origin.rows for origin in origins)
        shards, per_shard = self._shard_count(total), self.assignment.rows_per_shard
        ends = (
            min(shard * per_shard, total) if per_shard else shard * total // shards
            for shard in range(1, shards + 1)
        )
        return sharded_chunks(cut(origins, ends))

    def plan_trials(self, results: Sequence[Scattered]) -> list[Chunk]:
        return chunks_of(self._origins(results), 4 * CHUNK_BYTES)

    def weigh_trial(self, chunk: Chunk, task: Task) -> tuple[Chunk, Any]:
        assert self.scale is not None
        scale = Scale(self.scale.sink, self.scale.schema, self.scale.target, bool(self.encoder))
        return chunk, scale.weigh(chunk.read(task))

    def cut_by_bytes(self, trials: Sequence[tuple[Any, Any]]) -> list[Chunk]:
        weighed = [spans for _, spans in trials]
        self._shard_count(sum(spans[:, 1].sum() for spans in weighed))
        ends = ends_by_weight(weighed, self.assignment.bytes_per_shard or 0)
        return sharded_chunks(
            cut([origin for chunk, _ in trials for origin in chunk.origins], ends)
        )

    def _weight(self, chunk: Chunk, task: Task) -> float:
        if self.scale:
            return float(self.scale.weigh(chunk.read(task))[:, 1].sum())
        if self.assignment.num_shards:
            return chunk.size
        return sum(rows.size for rows in chunk.read(task)) if chunk.rows is None else chunk.rows

    def weigh_chunk(self, chunk: Chunk, task: Task) -> tuple[Chunk, float]:
        return chunk, self._weight(chunk, task)

    def number_chunks(self, weighed: Sequence[tuple[Chunk, float]]) -> list[_Placed]:
        shards = self._shard_count(sum(weight for _, weight in weighed))
        firsts = itertools.accumulate((chunk.rows or 0 for chunk, _ in weighed), initial=0)
        pairs = zip(weighed, firsts, strict=False)
        return [_Placed(chunk.index, chunk, shards, first) for (chunk, _), first in pairs]

    def weigh_files(self, chunk: Chunk, task: Task) -> list[tuple[str | None, Chunk, float]]:
        parts = [(file, chunk.only(same)) for file, same in itertools.groupby(chunk.origins, _file)]
        return [(file, part, self._weight(part, task)) for file, part in parts]

    def balance_files(self, weighed: Sequence[list[tuple[str | None, Chunk, float]]]) -> list[Any]:
        parts = list(itertools.chain.from_iterable(weighed))
        weights: dict[str | None, float] = {}
        for file, _, weight in parts:
            weights[file] = weights.get(file, 0) + weight
        count = self._shard_count(sum(weights.values()))
        if not self.assignment.num_shards:
            count = min(count, max(len(weights), 1))
        # The heaviest file that is left goes to the lightest shard.
        loads, shard_of = [(0.0, shard) for shard in range(count)], {}
        for file in sorted(weights, key=lambda file: -weights[file]):
            load, shard_of[file] = loads[0]
            heapq.heapreplace(loads, (load + weights[file], shard_of[file]))
        shards: list[list[Origin]] = [[] for _ in range(count)]
        for file, part, _ in parts:
            shards[shard_of[file]].append(part)
        if self.assignment.shuffle_seed is None:
            return [self._encoded(chunk) for chunk in sharded_chunks(shards)]
        return [_Placed(n, Chunk(n, tuple(own)), count, n) for n, own in enumerate(shards)]

    def route_to_shards(self, item: Chunk | _Placed, task: Task) -> tuple[Routed, int]:
        if isinstance(item, Chunk):
            item = _Placed(item.index, item, self._shard_count(0), 0)
        return self._routed(item, task), item.shards

    def _routed(self, item: _Placed, task: Task) -> Iterator[tuple[Rows, Any]]:
        shuffle, by, seen = self._shuffle(item.shards), self.assignment.by, 0
        for rows in item.chunk.read(task):
            if by == "key":
                numbers = key_hash(map(rows.batch.column, self.assignment.key), rows.size)
            elif by == "round_robin":
                numbers = numbered(item.first + seen, rows.size)
            else:
                numbers = np.full(rows.size, item.first, np.uint64)
            seen += rows.size
            buckets = numbers % np.uint64(item.shards)
            if shuffle:
                buckets = buckets * np.uint64(shuffle.buckets) + shuffle.bucket_of(rows)
            if self.encoder:
                (rows,) = self.encoder(iter([rows]), task.scope(self.sink_label))
            yield rows, buckets

    def cut_by_bucket(self, results: Sequence[Scattered]) -> list[Chunk]:
        count = results[0].facts
        shuffle = self._shuffle(count)
        shards: list[list[Origin]] = [[] for _ in range(count)]
        for bucket, pieces in by_bucket(result.pieces for result in results).items():
            shard = bucket // (shuffle.buckets if shuffle else 1)
            shards[shard].append(Spilled.whole(self.schema, pieces, shuffle))
        return sharded_chunks(shards)


def _file(origin: Origin) -> str | None:
    assert isinstance(origin, SourceOrigin)
    return origin.split.file
