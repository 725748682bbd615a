"""What a step builds with: its inputs, with the four operators as their methods."""

from __future__ import annotations

import dataclasses
import functools
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from recordmill import resources
from recordmill.engine.compute.batch import Batch, Stream
from recordmill.engine.compute.hashing import digest
from recordmill.engine.logical.bound_step import StepResources
from recordmill.engine.physical import operators
from recordmill.engine.physical.build_context import BroadcastRef, BuildContext
from recordmill.engine.physical.lineage import Attachment, Lineage, merged
from recordmill.engine.physical.plan import Operator, PhysicalNode
from recordmill.engine.runtime.partition import BroadcastFile, Partition, PartitionFunction
from recordmill.engine.runtime.partition_spec import Operation
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.ordering import Order
from recordmill.engine.shuffle.partitioning import Partitioning, Rebalancing, SinglePartition
from recordmill.io_connectors import storage
from recordmill.randomness import salt

_LARGEST_JOINED_BATCH = 6 << 20


@dataclass(frozen=True)
class PlanBuilder:
    """Some rows of the physical plan. Each method adds an operator, and gives a new builder.

    A step is built from `map`, `repartition`, `map_partitions` and `broadcast`. It says what each
    needs, and the planner adds the shuffles and spills. The functions that it passes are pickled,
    may run twice, and must give the same rows every time.
    """

    context: BuildContext
    node: PhysicalNode
    lineage: Lineage

    @classmethod
    def starting(
        cls, context: BuildContext, operator: Operator, size: int, partition_bytes: int
    ) -> PlanBuilder:
        """With an operator that has no input."""
        name, label, schema = context.next_name(), context.label, context.schema
        node = PhysicalNode(name, label, operator, (), schema, size, partition_bytes)
        return cls(context, node, Lineage())

    def within(self, context: BuildContext) -> PlanBuilder:
        """The same rows, for another step to build on."""
        return dataclasses.replace(self, context=context)

    @property
    def schema(self) -> pa.Schema:
        return self.node.schema

    @property
    def size(self) -> int:
        return self.node.size

    @property
    def is_quick_to_read(self) -> bool:
        """Whether only cheap maps lie between a columnar source and these rows."""
        node = self.node
        while isinstance(node.operator, operators.Map) and not node.operator.is_costly:
            node = node.inputs[0]
        return node.properties.columnar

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
        traits.setdefault("holds_gil", self._resources.holds_gil)
        traits["is_costly"] = traits["holds_gil"] or self._resources.is_costly
        return self.then(operators.Map(function, **traits), schema, using.made_by if using else ())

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
        return self.then(operators.Repartition(to))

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
        reads: Sequence[str] = (),
    ) -> PlanBuilder:
        """`function(*partitions, context)` runs on a whole partition of this and each `beside` it.

        The planner meets what it `needs`. With an `order`, each is sorted in bounded memory.
        If it says which columns it `reads`, it may be given only those.
        """
        assert needs or not beside, "partitions of several inputs line up only by a partitioning"
        awaited = using.made_by if using else ()
        function = functools.partial(using.file.call, function) if using else function
        operator = operators.MapPartitions(
            function,
            1 + len(beside),
            needs,
            order,
            holds_gil or self._resources.holds_gil,
            tuple(reads),
        )
        builder = self.then(operator, schema, (*(other.node for other in beside), *awaited))
        return builder.with_lineage(merged([other.lineage for other in (self, *beside)]))

    def broadcast(
        self, write: Callable[[Partition, TaskContext, str], None], load: Callable[[str], Any]
    ) -> BroadcastRef:
        """`write(all rows, context, path)` runs once, and `load(path)` once in each process."""
        whole = self.repartition(SinglePartition())
        file = BroadcastFile(f"broadcast-{digest(whole.node.name)[:32]}", load)
        return BroadcastRef(file, (whole.then(operators.Broadcast(file, write)).node,))

    def broadcast_value(self, compute: Callable[[Partition, TaskContext], Any]) -> BroadcastRef:
        """A broadcast of what `compute(all rows, context)` returns."""
        return self.broadcast(functools.partial(_save_value, compute), _load_value)

    def divide(self, count: int) -> list[PlanBuilder]:
        """The rows of each tag, given a builder whose last map gives `Batch.tagged` ones."""
        return [self.then(operators.Part(number, count)) for number in range(count)]

    def followed_by(self, others: Sequence[PlanBuilder]) -> PlanBuilder:
        builder = self.then(operators.Union(), None, [other.node for other in others])
        builder = builder.sized(sum(other.size for other in (self, *others)))
        return builder.with_lineage(merged([other.lineage for other in (self, *others)]))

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

    def attaching(self, name: str, file: str) -> PlanBuilder:
        """With a file of the staging area, which each dataset below publishes under `name`."""
        return self.with_lineage(attachments=(*self.lineage.attachments, Attachment(name, file)))

    def applying(self, broadcast: BroadcastRef) -> PlanBuilder:
        """With a note that the step applies this file, which serving will then need."""
        applied = self.context.label, broadcast.file.name
        return self.with_lineage(applied_files=(*self.lineage.applied_files, applied))

    def random_salt(self, purpose: str, seed: int | None) -> int:
        """The seed for a random choice that is independent of all those above."""
        return salt(purpose, self.context.seed(seed), self.lineage.draws)

    @property
    def _resources(self) -> StepResources:
        node = self.context.node
        return node.bound.resources if node.is_step else StepResources()

    def then(
        self, operator: Operator, schema: pa.Schema | None = None, more: Sequence[PhysicalNode] = ()
    ) -> PlanBuilder:
        node = self.node.but(
            name=self.context.next_name(),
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
