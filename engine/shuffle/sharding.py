"""The partitionings whose parts are an output's files."""

from __future__ import annotations

import functools
import heapq
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from recordmill import resources
from recordmill.engine.compute.batch import ENCODED, Batch
from recordmill.engine.compute.fields import named_values
from recordmill.engine.compute.hashing import key_hash
from recordmill.engine.runtime.partition_spec import (
    PartitionInput,
    PartitionSpec,
    partitions_of,
    sharded_partitions,
)
from recordmill.engine.runtime.stages import Deferred, barrier
from recordmill.engine.runtime.task import Task
from recordmill.engine.shuffle import buckets
from recordmill.engine.shuffle.buckets import Grid, ScatterInput, ShuffleInput, ShuffleOutput
from recordmill.engine.shuffle.ordering import ByIds
from recordmill.engine.shuffle.partitioning import Partitioning, ShuffleRequest
from recordmill.engine.shuffle.shard_sizes import SizeEstimator, ends_by_weight
from recordmill.engine.shuffle.spilled import cut, spilled_in
from recordmill.errors import ConfigError, DataError
from recordmill.randomness import Hashes
from recordmill.sink_protocols import MeasuresShards

MAX_SHARDS = 99_999


@dataclass(frozen=True, kw_only=True)
class Sharding(Partitioning):
    """A partitioning into the files of an output.

    One of `count`, `rows` and `bytes` gives the size of the shards. `arrange` returns partitions
    whose `shard_lengths` say which of their inputs make each file.
    """

    count: int | None = None
    rows: int | None = None
    bytes: int | None = None
    sink: MeasuresShards | None = None
    """The sink that `bytes` is measured in. The planner sets it."""

    @property
    def undivided(self) -> str | None:
        """The unit, such as a key, that stays whole in one shard, and so can cause skew."""
        return None

    def _sizes(self) -> str:
        if self.count:
            return f"{self.count:,} shard(s)"
        return f"shards of {self.rows:,} rows" if self.rows else f"shards of {self.bytes:,} bytes"

    def _estimator(self, request: ShuffleRequest, encoded: bool = False) -> SizeEstimator | None:
        if not (self.bytes and self.sink):
            return None
        return SizeEstimator(self.sink, request.written, self.bytes, encoded)

    def _shard_count(self, label: str, weight: float) -> int:
        shards = self.count or max(1, int(-(-weight // (self.rows or self.bytes or 1))))
        if shards > MAX_SHARDS:
            raise DataError(
                f"step '{label}' would make {shards:,} shards, and the limit is "
                f"{MAX_SHARDS:,}. Ask for larger shards."
            )
        return shards


@dataclass(frozen=True, kw_only=True)
class ContiguousSharding(Sharding):
    """Consecutive rows. Nothing moves: each shard is a window on the spills."""

    needs_materialized = True

    def __str__(self) -> str:
        return f"in order, into {self._sizes()}"

    def arrange(self, request: ShuffleRequest) -> Deferred:
        estimator = self._estimator(request, encoded=request.schemas[0] is ENCODED)
        if estimator is None:
            is_large = request.size >= resources.sizes().streamed_shard
            if self.count == 1 and request.schemas[0] is ENCODED and is_large:
                # One shard needs no row counts, and encoded rows go nowhere but to the writer.
                request.stages.allow_streaming(request.inputs[0])
            return barrier(functools.partial(self._cut_by_rows, request.label), request.inputs[0])
        weigh = functools.partial(_weigh_rows, estimator)
        trials = request.stages.run(
            barrier(_trials, request.inputs[0]), request.label, weigh, passes_on=True
        )
        return barrier(functools.partial(self._cut_by_bytes, request.label), trials)

    def _cut_by_rows(self, label: str, specs: Sequence[PartitionSpec]) -> list[PartitionSpec]:
        if specs[0].pipelined:
            return [PartitionSpec(0, tuple(specs))]
        inputs = spilled_in(specs)
        total = sum(input.rows for input in inputs)
        shards = self._shard_count(label, total)
        ends = (
            min(shard * self.rows, total) if self.rows else shard * total // shards
            for shard in range(1, shards + 1)
        )
        return sharded_partitions(cut(inputs, ends))

    def _cut_by_bytes(
        self, label: str, trials: Sequence[tuple[PartitionSpec, Any]]
    ) -> list[PartitionSpec]:
        weighed = [spans for _, spans in trials]
        self._shard_count(label, sum(spans[:, 1].sum() for spans in weighed))
        ends = ends_by_weight(weighed, self.bytes or 0)
        return sharded_partitions(cut(spilled_in(spec for spec, _ in trials), ends))


def _trials(specs: Sequence[PartitionSpec]) -> list[PartitionSpec]:
    return partitions_of(spilled_in(specs), 4 * resources.sizes().partition)


def _weigh_rows(
    estimator: SizeEstimator, spec: PartitionSpec, task: Task
) -> tuple[PartitionSpec, Any]:
    return spec, estimator.weigh(spec.read(task))


@dataclass(frozen=True, kw_only=True)
class _ByMembership(Sharding):
    """Each row is assigned to a shard by itself, and an exchange moves it there."""

    seed: int | None = None
    """If set, the rows of each shard are shuffled with it."""

    can_encode: ClassVar[bool] = True

    @property
    def _order(self) -> Any:
        """Of a shard's rows, with the `hashes` that cut it into cells. None for input order."""
        return None if self.seed is None else ByIds(self.seed)

    def _grid(self, size: int, shards: int) -> Grid:
        return Grid(shards, -(-buckets.bucket_count(size) // shards) if self._order else 1)

    def _weight(self, estimator: SizeEstimator | None, spec: PartitionSpec, task: Task) -> float:
        if estimator:
            return float(estimator.weigh(spec.read(task))[:, 1].sum())
        return spec.count(task)

    def _exchange(self, request: ShuffleRequest, to_scatter: Deferred) -> Deferred:
        order = self._order
        side = ShuffleInput(
            to_scatter, request.crossing, order.hashes if order else None, request.encoder, order
        )
        return request.exchange([side], _shards, 0 if order else self.count or 0)


def _shards(shuffled: ShuffleOutput) -> list[PartitionSpec]:
    return sharded_partitions(shuffled.by_slot())


@dataclass(frozen=True, kw_only=True)
class _ByModulo(_ByMembership):
    """A row's shard is its position or its key's hash, modulo the count of shards."""

    exchanges = True

    @property
    def needs_materialized(self) -> bool:
        return True

    def _shard_of(self, shards: int, rows: Batch, positions: Hashes, task: Task) -> Hashes:
        raise NotImplementedError

    def _into(self) -> str:
        return f"into {self._sizes()}" + ("" if self.seed is None else ", each shuffled")

    def arrange(self, request: ShuffleRequest) -> Deferred:
        (specs,) = request.inputs
        weights = specs.each(_row_count)
        if estimator := self._estimator(request):
            weights = request.stages.run(
                specs, request.label, functools.partial(self._weight, estimator)
            )
        number = functools.partial(self._numbered, request.label, request.size)
        return self._exchange(request, barrier(number, specs, weights))

    def _numbered(
        self, label: str, size: int, specs: Sequence[PartitionSpec], weights: Sequence[float]
    ) -> list[ScatterInput]:
        shards = self._shard_count(label, sum(weights))
        firsts = itertools.accumulate(map(_row_count, specs), initial=0)
        return [
            self._scatter_inputs(size, shards, *pair) for pair in zip(firsts, specs, strict=False)
        ]

    def _scatter_inputs(
        self, size: int, shards: int, first: int, spec: PartitionSpec
    ) -> ScatterInput:
        shard_of = functools.partial(self._shard_of, shards)
        return ScatterInput(spec, self._grid(size, shards), shard_of, first)


def _row_count(spec: PartitionSpec) -> int:
    return spec.rows or 0


@dataclass(frozen=True, kw_only=True)
class RoundRobinSharding(_ByModulo):
    """Row n goes to shard n modulo the count. Rows are spilled first, to be numbered."""

    def __str__(self) -> str:
        return f"in turn, {self._into()}"

    def _shard_of(self, shards: int, rows: Batch, positions: Hashes, task: Task) -> Hashes:
        return positions % np.uint64(shards)


@dataclass(frozen=True, kw_only=True)
class HashSharding(_ByModulo):
    """Rows go by the stable hash of their `key`, so the rows of a key share a shard."""

    key: tuple[str, ...]

    undivided = "key"

    def __str__(self) -> str:
        return f"by hash of {', '.join(self.key)}, {self._into()}"

    @property
    def needs_materialized(self) -> bool:
        return not self.count

    def arrange(self, request: ShuffleRequest) -> Deferred:
        if not self.count:
            return super().arrange(request)
        to_scatter = functools.partial(self._scatter_inputs, request.size, self.count, 0)
        return self._exchange(request, request.inputs[0].each(to_scatter))

    def _shard_of(self, shards: int, rows: Batch, positions: Hashes, task: Task) -> Hashes:
        return key_hash(named_values(rows.data, self.key), rows.size) % np.uint64(shards)


_WeighedFiles = list[tuple[str, PartitionSpec, float]]


@dataclass(frozen=True, kw_only=True)
class FileSharding(_ByMembership):
    """The rows of an input file stay together. Unless they are shuffled, nothing moves."""

    undivided = "file"

    def __str__(self) -> str:
        return f"by input file, into {self._sizes()}" + (
            ", each shuffled" if self.exchanges else ""
        )

    @property
    def exchanges(self) -> bool:  # type: ignore[override]
        return self.seed is not None

    materializes = can_encode = exchanges

    @staticmethod
    def refusal() -> ConfigError:
        return ConfigError(
            "`by: file` needs to know each row's input file, but these rows come from no "
            "files, or a step above has regrouped them.",
            key="by",
        )

    def arrange(self, request: ShuffleRequest) -> Deferred:
        weigh = functools.partial(self._weigh_files, self._estimator(request))
        weighed = request.stages.run(request.inputs[0], request.label, weigh, passes_on=True)
        shards = barrier(functools.partial(self._balance, request.label), weighed)
        if self.seed is None:
            return barrier(sharded_partitions, shards)
        return self._exchange(
            request, barrier(functools.partial(self._scatter_inputs, request.size), shards)
        )

    def _weigh_files(
        self, estimator: SizeEstimator | None, spec: PartitionSpec, task: Task
    ) -> _WeighedFiles:
        weighed = []
        for source_file, part in spec.files():
            if source_file.file is None:
                raise self.refusal()
            weight = source_file.size if self.count else self._weight(estimator, part, task)
            weighed.append((source_file.file, part, weight))
        return weighed

    def _balance(self, label: str, weighed: Sequence[_WeighedFiles]) -> list[list[PartitionInput]]:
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
        shards: list[list[PartitionInput]] = [[] for _ in range(count)]
        for file, part, _ in parts:
            shards[shard_of[file]].append(part)
        return shards

    def _scatter_inputs(
        self, size: int, shards: Sequence[Sequence[PartitionInput]]
    ) -> list[ScatterInput]:
        grid = self._grid(size, len(shards))
        return [
            ScatterInput(
                PartitionSpec(shard, tuple(inputs)), grid, functools.partial(_all_to, shard)
            )
            for shard, inputs in enumerate(shards)
        ]


def _all_to(shard: int, rows: Batch, *_: Any) -> Hashes:
    return np.full(rows.size, shard, np.uint64)
