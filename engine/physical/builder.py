"""What a step builds with: its inputs as flows, and the four operators as their methods."""

from __future__ import annotations

import copy
import dataclasses
import functools
import json
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from recordmill import resources
from recordmill.engine.compute.batch import Batch, Stream
from recordmill.engine.compute.hashing import digest
from recordmill.engine.logical.overlap import Overlap
from recordmill.engine.logical.plan import Artifact, Check, Duties
from recordmill.engine.physical import operators
from recordmill.engine.physical.lineage import Lineage, merged
from recordmill.engine.physical.plan import Operator, PhysicalNode
from recordmill.engine.runtime.metrics import WarningCheck
from recordmill.engine.runtime.partition import BroadcastFile, Partition, PartitionFunction
from recordmill.engine.runtime.partition_spec import Operation
from recordmill.engine.runtime.row_names import RowNames
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.ordering import Order
from recordmill.engine.shuffle.partitioning import Partitioning, Rebalancing, SinglePartition
from recordmill.io_connectors import storage
from recordmill.randomness import salt

_LARGEST_JOINED_BATCH = 6 << 20


@dataclass(frozen=True)
class BroadcastRef:
    """A file that each worker process loads once. Pass it to an operator as `using`."""

    file: BroadcastFile
    made_by: tuple[PhysicalNode, ...] = ()


class BuildContext:
    """One step's place in the plan."""

    def __init__(
        self, label: str, seed: int, duties: Duties, shared: dict[str, BroadcastRef]
    ) -> None:
        self.label = self._prefix = label
        self._seed = seed
        self._duties = duties
        self._shared = shared
        self._made = 0
        self.applied_file: str | None = None
        """The file that the step's last map is given."""
        self.overlap: Callable[[], Overlap] = lambda: "unknown"
        """Which rows of the step's first input are in its second."""
        self.row_names: Callable[[], RowNames] = RowNames
        """For messages about rows of the step's first input."""

    def seed(self, own: int | None) -> int:
        return self._seed if own is None else own

    @property
    def may_be_empty(self) -> set[tuple[str, str]]:
        """Once the plan is whole: the steps and parts that feed an output with `allow_empty`."""
        return self._duties.may_be_empty

    def check(self, check: Check) -> None:
        self._duties.checks[self._next_name()] = check

    def warn(self, message: str) -> None:
        self.check(WarningCheck(message))

    def ship(self, path: str, load: Callable[[str], Any]) -> BroadcastRef:
        """A file that may be on the driver alone."""
        name = f"shipped-{digest(path, load.__qualname__)[:32]}"
        self._duties.shipped[name] = path
        return BroadcastRef(BroadcastFile(name, load))

    def describe(self, facts: Any) -> str:
        """The name of a new staging area file that holds `facts` as JSON."""
        name = f"facts-{digest(facts)[:32]}"
        self._duties.shipped[name] = json.dumps(facts).encode() + b"\n"
        return name

    def export(self, side: BroadcastRef, path: str, recognise: Callable[[str], Any]) -> None:
        """Publishes the file at `path` too. `recognise` raises for a file of another kind."""
        self._duties.exports[path] = Artifact(side.file.name, recognise)

    def begin(
        self, operator: Operator, schema: pa.Schema, size: int, partition_bytes: int
    ) -> PlanBuilder:
        """The flow of an operator with no input."""
        node = PhysicalNode(
            self._next_name(), self.label, operator, (), schema, size, partition_bytes
        )
        return PlanBuilder(self, node, Lineage())

    def _next_name(self) -> str:
        self._made += 1
        return f"{self._prefix}/{self._made}"


@dataclass(frozen=True)
class PlanBuilder:
    """Functions given to its methods are pickled, and must give the same rows every time."""

    context: BuildContext
    node: PhysicalNode
    lineage: Lineage

    @property
    def schema(self) -> pa.Schema:
        return self.node.schema

    @property
    def size(self) -> int:
        return self.node.size

    def map(
        self,
        operation: Operation | Callable[..., Stream],
        schema: pa.Schema | None = None,
        *,
        using: BroadcastRef | None = None,
        **traits: Any,
    ) -> PlanBuilder:
        """`operation(stream, context)` runs on any run of rows. `operators.Map` has the traits."""
        function = functools.partial(using.file.call, operation) if using else operation
        self.context.applied_file = using.file.name if using else None
        return self._then(operators.Map(function, **traits), schema, using.made_by if using else ())

    def map_batches(
        self,
        function: Callable[..., Batch],
        schema: pa.Schema | None = None,
        *,
        columns: int = 0,
        **traits: Any,
    ) -> PlanBuilder:
        """A map by `function(rows, context)`. If it works on many `columns`, batches are larger."""
        size = min(_LARGEST_JOINED_BATCH, resources.sizes().joined_batch_per_column * columns)
        return self.map(functools.partial(_each, function), schema, batch_bytes=size, **traits)

    def repartition(self, to: Partitioning) -> PlanBuilder:
        return self._then(operators.Repartition(to), None, ())

    def map_partitions(
        self,
        function: PartitionFunction,
        schema: pa.Schema | None = None,
        *,
        beside: Sequence[PlanBuilder] = (),
        needs: Partitioning | None = None,
        order: Order | None = None,
        using: BroadcastRef | None = None,
        holds_gil: bool = False,
    ) -> PlanBuilder:
        """`function(*partitions, context)` runs on a whole partition of this and each `beside` it.

        The planner meets what it `needs`. With an `order`, each is sorted in bounded memory.
        """
        assert needs or not beside, "partitions of several inputs line up only by a partitioning"
        awaited = using.made_by if using else ()
        function = functools.partial(using.file.call, function) if using else function
        operator = operators.MapPartitions(function, 1 + len(beside), needs, order, holds_gil)
        builder = self._then(operator, schema, (*(one.node for one in beside), *awaited))
        return builder.with_lineage(merged([one.lineage for one in (self, *beside)]))

    def broadcast(
        self, write: Callable[[Partition, TaskContext, str], None], load: Callable[[str], Any]
    ) -> BroadcastRef:
        """`write(all rows, context, path)` runs once, and `load(path)` once in each process."""
        whole = self.repartition(SinglePartition())
        file = BroadcastFile(f"broadcast-{digest(whole.node.name)[:32]}", load)
        return BroadcastRef(file, (whole._then(operators.Broadcast(file, write), None, ()).node,))

    def broadcast_value(self, compute: Callable[[Partition, TaskContext], Any]) -> BroadcastRef:
        """A broadcast of what `compute(all rows, context)` returns."""
        return self.broadcast(functools.partial(_save_value, compute), _load_value)

    def once(self, identity: Any, make: Callable[[PlanBuilder], BroadcastRef]) -> BroadcastRef:
        """Steps that make a broadcast with one `identity` of the same rows share it."""
        name, shared = digest(identity, self.lineage.identity), self.context._shared
        if name not in shared:
            context = copy.copy(self.context)
            context._prefix, context._made = name, 0
            shared[name] = make(dataclasses.replace(self, context=context))
        return shared[name]

    def divide(self, count: int) -> list[PlanBuilder]:
        """The rows of each tag, given a flow whose last map gives `Batch.tagged` ones."""
        return [self._then(operators.Part(number, count), None, ()) for number in range(count)]

    def followed_by(self, others: Sequence[PlanBuilder]) -> PlanBuilder:
        builder = self._then(operators.Union(), None, [one.node for one in others])
        builder = builder.sized(sum(one.size for one in (self, *others)))
        return builder.with_lineage(merged([one.lineage for one in (self, *others)]))

    def head(self, rows: int, surplus: str) -> PlanBuilder:
        """The first rows. Those that were read and are not kept are counted as `surplus`."""
        head = functools.partial(_head, rows, surplus)
        return self.map_partitions(head, needs=SinglePartition(stops_early=True)).repartition(
            Rebalancing()
        )

    def sized(self, size: float) -> PlanBuilder:
        """With a better guess at the size of what was just added."""
        return dataclasses.replace(self, node=self.node.but(size=int(size)))

    def with_lineage(self, lineage: Lineage | None = None, **changes: Any) -> PlanBuilder:
        return dataclasses.replace(self, lineage=(lineage or self.lineage).but(**changes))

    def random_salt(self, purpose: str, seed: int | None) -> int:
        """The seed for a random choice that is independent of all those above."""
        return salt(purpose, self.context.seed(seed), self.lineage.draws)

    def _then(
        self, operator: Operator, schema: pa.Schema | None, more: Sequence[PhysicalNode]
    ) -> PlanBuilder:
        node = self.node.but(
            name=self.context._next_name(),
            label=self.context.label,
            operator=operator,
            inputs=(self.node, *more),
            schema=self.schema if schema is None else schema,
        )
        return dataclasses.replace(self, node=node)


def _each(
    function: Callable[..., Batch], stream: Stream, context: TaskContext, **side: Any
) -> Stream:
    return (function(rows, context, **side) for rows in stream)


def _save_value(
    compute: Callable[..., Any], rows: Partition, context: TaskContext, path: str
) -> None:
    storage.write_bytes(path, pickle.dumps(compute(rows, context)))


def _load_value(path: str) -> Any:
    return pickle.loads(storage.read_bytes(path))


def _head(wanted: int, surplus: str, partition: Partition, context: TaskContext) -> Stream:
    stream, seen, kept = iter(partition), 0, 0
    while kept < wanted and (rows := next(stream, None)) is not None:
        yield rows.slice(0, wanted - kept)
        seen += rows.size
        kept = min(seen, wanted)
    context.count(surplus, (partition.spilled_rows or seen) - kept)
