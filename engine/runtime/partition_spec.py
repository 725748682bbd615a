"""What travels through Beam: where some rows are, and the maps that wait to run on them."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from recordmill import resources
from recordmill.batches import edges_of
from recordmill.contracts import Source, Split
from recordmill.engine.compute.batch import Batch, Stream, coalesce, numbered
from recordmill.engine.compute.streams import in_slices
from recordmill.engine.runtime.metrics import FILTERED, READ, REJECTED
from recordmill.engine.runtime.subtasks import map_in_processes, read_on_threads
from recordmill.engine.runtime.task import RejectingContext, Task, TaskContext
from recordmill.io_connectors.datasets.file_source import FileSource
from recordmill.randomness import Hashes
from recordmill.source_protocols import Columnar, ReadsSplitsTogether

if TYPE_CHECKING:
    from recordmill.engine.sql.range_tests import RangeTest

_Item = TypeVar("_Item")

# Past this many in a stage, tasks grow instead, so a barrier's memory has a bound.
MAX_TASKS = 40_000
_ROW_BITS = 32

Operation = Callable[[Stream, TaskContext], Stream]


class PartitionInput(Protocol):
    """Rows that can be read again and again, the same each time."""

    @property
    def size(self) -> int: ...

    @property
    def rows(self) -> int | None:
        """The row count, if it is known without reading."""

    @property
    def materialized(self) -> bool:
        """Whether the rows are spilled, so that reading them runs no step."""

    def read(self, task: Task) -> Stream: ...


@dataclass(frozen=True)
class SourceFile:
    """The input that some rows came from."""

    file: str | None
    size: int


@dataclass(frozen=True)
class SplitInput:
    """One split of a source, as the input of a partition. Reading it gives the rows their ids."""

    label: str
    source: Source
    schema: Any
    split: Split
    ordinal: int
    """The split's number in its source."""
    ids: int | Hashes = dataclasses.field(compare=False)
    """Of its first row, from which the others count on. Or else of each."""
    wanted_bytes: int = 0
    screen: tuple[str, RangeTest] | None = None
    """The filter that all its rows meet first, and what of it stored bounds can settle."""

    materialized = False

    @property
    def size(self) -> int:
        return self.split.size

    @property
    def rows(self) -> int | None:
        return None if self.source.reject_budget else self.split.rows

    @property
    def source_file(self) -> SourceFile:
        return SourceFile(self.split.file, self.split.size)

    def read(self, task: Task) -> Stream:
        counts, seen = task.metrics.counts, 0
        rejected_before = counts[self.label, REJECTED]
        budget = self.source.reject_budget
        keeps_content = isinstance(self.source, FileSource) and self.source.bad_row_content
        with RejectingContext(task, self.label, budget, self.ordinal, keeps_content) as context:
            context.wanted_bytes = self.wanted_bytes
            if self.screen and self.rows and self._is_ruled_out(self.screen[1]):
                context.count(READ, self.rows)
                task.context(self.screen[0]).count(FILTERED, self.rows)
                task.staging_area.heartbeat(rows_read=self.rows, bytes_read=self.size)
                return
            for batch in task.timed(self.label, self.source.read(self.split, self.schema, context)):
                context.count(READ, batch.num_rows)
                task.staging_area.heartbeat(rows_read=batch.num_rows)
                if isinstance(self.ids, int):
                    yield Batch(batch, numbered((self.ids + seen) % 2**64, batch.num_rows))
                else:
                    start = seen + counts[self.label, REJECTED] - rejected_before
                    yield Batch(batch, self.ids[start : start + batch.num_rows])
                seen += batch.num_rows
        context.count(READ, counts[self.label, REJECTED] - rejected_before)

    def _is_ruled_out(self, test: RangeTest) -> bool:
        assert isinstance(self.source, Columnar)
        if self.size < resources.sizes().small_batch:
            return False
        schema = pa.schema(field for field in self.schema if field.name in test.columns)
        return test.rules_out(*self.source.bounds_of(self.split, schema))


@dataclass(frozen=True)
class FusedMap:
    """A map that runs inside the task that next needs the rows."""

    label: str
    operation: Operation
    batch_bytes: int = 0
    reads_ahead: bool = True
    holds_gil: bool = False
    batch_rows: int = 0
    uses_replicas: bool = False

    def apply(self, stream: Stream, task: Task) -> Stream:
        if self.batch_bytes:
            stream = coalesce(stream, self.batch_bytes)
        if self.batch_rows:
            stream = in_slices(stream, self.batch_rows)
        context = TaskContext(task, self.label, self.reads_ahead)
        if self.holds_gil:
            produced = map_in_processes(self.operation, stream, context)
        else:
            produced = self.operation(stream, context)
        return (rows for rows in task.timed(self.label, produced) if rows.size)


@dataclass(frozen=True)
class PartitionSpec:
    """Where one partition's rows come from, and the maps that have yet to run on them.

    It is a small, picklable description that holds no row. A task is given one, and `read`s it:
    the inputs in order, then each map over their batches. An input may be another spec. A plan
    node has at least one partition, and they count from 0 in order.
    """

    index: int
    inputs: tuple[PartitionInput, ...]
    maps: tuple[FusedMap, ...] = ()
    shard_lengths: tuple[tuple[int, int], ...] = ()
    """Once shards are assigned: each shard's number, and how many of the inputs it takes."""
    first_row: int = 0
    """Once partitions are numbered: how many rows those before it hold."""
    broadcast_as: str | None = None
    """If every task gets these same rows: the name under which a process caches them."""
    pipelined: bool = False
    """Its spill was skipped, so its reader computes it as a subtask."""
    by_input: bool = False
    """Its inputs are specs for a split each, on which some maps run apart."""

    @property
    def size(self) -> int:
        return sum(input.size for input in self.inputs)

    @property
    def rows(self) -> int | None:
        counts = [input.rows for input in self.inputs]
        return None if self.maps or None in counts else sum(count or 0 for count in counts)

    @property
    def materialized(self) -> bool:
        return not self.maps and all(input.materialized for input in self.inputs)

    @property
    def holds_gil(self) -> bool:
        """Whether reading it runs an operator that loops in Python."""
        return any(getattr(part, "holds_gil", False) for part in (*self.maps, *self.inputs))

    @property
    def uses_replicas(self) -> bool:
        return any(getattr(part, "uses_replicas", False) for part in (*self.maps, *self.inputs))

    @property
    def parallel_inputs(self) -> int:
        """How many inputs threads may compute side by side. Reading spills early counts no row."""
        is_pipelined = all(getattr(input, "pipelined", False) for input in self.inputs)
        is_spilled = all(input.materialized for input in self.inputs)
        is_worth_it = is_pipelined or (is_spilled and self.size >= resources.sizes().streamed_shard)
        return len(self.inputs) if is_worth_it or self.by_input else 0

    @property
    def first_position(self) -> int:
        """A row's position is this plus its number here, so positions rise across partitions."""
        return first_position_of(self.index)

    def then(self, fused: FusedMap | None) -> PartitionSpec:
        return dataclasses.replace(self, maps=(*self.maps, fused)) if fused else self

    def then_each(self, fused: FusedMap) -> PartitionSpec:
        if not self.by_input:
            return self.then(fused)
        inputs: Any = self.inputs
        return dataclasses.replace(self, inputs=tuple(spec.then(fused) for spec in inputs))

    def only(self, inputs: Iterable[PartitionInput]) -> PartitionSpec:
        return dataclasses.replace(self, inputs=tuple(inputs), shard_lengths=())

    def narrowed(self, columns: Collection[str]) -> PartitionSpec:
        """With perhaps only these columns, if its inputs are splits of a `Columnar` source."""
        inputs: Any = self.inputs
        if self.maps or not all(isinstance(one, SplitInput) for one in inputs):
            return self
        return self.only(
            dataclasses.replace(one, schema=pa.schema(f for f in one.schema if f.name in columns))
            for one in inputs
        )

    def shards(self) -> Iterator[tuple[int, PartitionSpec]]:
        """Each output file's number and rows. With no assignment, the partition is one file."""
        inputs = iter(self.inputs)
        for shard, length in self.shard_lengths or [(self.index, len(self.inputs))]:
            yield shard, self.only(itertools.islice(inputs, length))

    def files(self) -> Iterator[tuple[SourceFile, PartitionSpec]]:
        """The rows of each input file. The file is None where that is no longer known."""
        for file, same in itertools.groupby(self.inputs, lambda input: _input_of(input).file):
            part = self.only(same)
            yield SourceFile(file, sum(_input_of(input).size for input in part.inputs)), part

    def read(self, task: Task) -> Stream:
        if task.threads > 1 and self.parallel_inputs > 1:
            stream = read_on_threads((input.read for input in self.inputs), task)
        else:
            stream = _read_all(self.inputs, task)
        stream = coalesce(stream, resources.sizes().small_batch)
        for fused in self.maps:
            stream = fused.apply(stream, task)
        return stream

    def count(self, task: Task) -> int:
        known = self.rows
        return sum(rows.size for rows in self.read(task)) if known is None else known


def _read_all(inputs: Sequence[Any], task: Task) -> Stream:
    for source, run in itertools.groupby(inputs, _source_if_tiny):
        for group in pack(run, lambda input: input.size, resources.sizes().small_batch):
            if (
                source
                and len(group) >= resources.sizes().splits_read_together
                and (rows := _read_together(group, task))
            ):
                yield rows
            else:
                yield from itertools.chain.from_iterable(input.read(task) for input in group)


def _source_if_tiny(input: PartitionInput) -> tuple[str, int] | None:
    if (
        isinstance(input, SplitInput)
        and input.size * resources.sizes().splits_read_together <= resources.sizes().small_batch
    ):
        return input.label, len(input.schema)
    return None


def _read_together(inputs: Sequence[SplitInput], task: Task) -> Batch | None:
    first, splits = inputs[0], [input.split for input in inputs]
    if not isinstance(first.source, ReadsSplitsTogether):
        return None
    consumer = task.work_on(first.label)
    together = first.source.read_together(splits, first.schema)
    task.work_on(consumer)
    if together is None:
        return None
    batch, counts = together
    task.context(first.label).count(READ, len(batch))
    task.staging_area.heartbeat(
        rows_read=len(batch), bytes_read=sum(split.size for split in splits)
    )
    starts = np.array([input.ids for input in inputs], np.uint64)
    starts -= edges_of(counts)[:-1].astype(np.uint64)
    return Batch(batch, np.repeat(starts, counts) + numbered(0, len(batch)))


def first_position_of(partition: int) -> int:
    return partition << _ROW_BITS


def partition_of(positions: Any) -> Any:
    """The partition that each position lies in."""
    return positions >> _ROW_BITS


def _input_of(input: PartitionInput) -> SourceFile:
    return getattr(input, "source_file", None) or SourceFile(None, input.size)


def pack(items: Iterable[_Item], size_of: Callable[[_Item], Any], limit: int) -> list[list[_Item]]:
    """Groups neighbours up to `limit` bytes. There is always a group, even if it is empty."""
    groups: list[list[_Item]] = [[]]
    filled = 0
    for item in items:
        size = size_of(item)
        if groups[-1] and (
            filled + size > limit or len(groups[-1]) == resources.sizes().inputs_per_partition
        ):
            groups.append([])
            filled = 0
        groups[-1].append(item)
        filled += size
    return groups


def partitions_of(inputs: Iterable[PartitionInput], limit: int) -> list[PartitionSpec]:
    groups = pack(inputs, lambda input: input.size, limit)
    return [PartitionSpec(index, tuple(group)) for index, group in enumerate(groups)]


def sharded_partitions(shards: Sequence[Sequence[PartitionInput]]) -> list[PartitionSpec]:
    """Partitions that write the given shards, several to a partition where they are small."""
    groups = pack(
        enumerate(shards), lambda shard: sum(o.size for o in shard[1]), resources.sizes().partition
    )
    return [
        PartitionSpec(
            index,
            tuple(input for _, inputs in group for input in inputs),
            shard_lengths=tuple((shard, len(inputs)) for shard, inputs in group),
        )
        for index, group in enumerate(groups)
    ]


def side_by_side(*sides: Sequence[PartitionSpec]) -> list[PartitionSpec]:
    """Partitions that line up: the inputs of each are one partition of every side."""
    if len(sides) == 1:
        return list(sides[0])
    return [PartitionSpec(index, specs) for index, specs in enumerate(zip(*sides, strict=True))]
