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

from recordmill.engine import operators
from recordmill.engine.exchange.ordering import Order
from recordmill.engine.exchange.partitioning import Balanced, Partitioning, Single
from recordmill.engine.hashing import digest
from recordmill.engine.lineage import Lineage, merged
from recordmill.engine.overlap import Overlap
from recordmill.engine.plan import Check, Duties, Export
from recordmill.engine.relation import Operator, Relation
from recordmill.engine.row_names import RowNames
from recordmill.engine.rows import Rows, Stream
from recordmill.engine.tasks.chunk import Operation
from recordmill.engine.tasks.ledger import Notice
from recordmill.engine.tasks.partition import Partition, PartitionFunction, SideFile
from recordmill.engine.tasks.task import Scope
from recordmill.io_connectors import storage
from recordmill.randomness import salt

# Calls for dozens of columns cost more than joining batches, so that fewer are needed.
_JOIN_BYTES, _JOIN_BYTES_PER_COLUMN = 6 << 20, 256 << 10


@dataclass(frozen=True)
class Side:
    """A file that each worker process loads once. Pass it to an operator as `using`."""

    file: SideFile
    made_by: tuple[Relation, ...] = ()


class Site:
    """One step's place in the plan."""

    def __init__(self, label: str, seed: int, duties: Duties, shared: dict[str, Side]) -> None:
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
        self.check(Notice(message))

    def ship(self, path: str, load: Callable[[str], Any]) -> Side:
        """A file that may be on the driver alone."""
        name = f"shipped-{digest(path, load.__qualname__)[:32]}"
        self._duties.shipped[name] = path
        return Side(SideFile(name, load))

    def describe(self, facts: Any) -> str:
        """The name of a new workspace file that holds `facts` as JSON."""
        name = f"facts-{digest(facts)[:32]}"
        self._duties.shipped[name] = json.dumps(facts).encode() + b"\n"
        return name

    def export(self, side: Side, path: str, recognise: Callable[[str], Any]) -> None:
        """Publishes the file at `path` too. `recognise` raises for a file of another kind."""
        self._duties.exports[path] = Export(side.file.name, recognise)

    def begin(self, operator: Operator, schema: pa.Schema, size: int, chunk_bytes: int) -> Flow:
        """The flow of an operator with no input."""
        relation = Relation(self._next_name(), self.label, operator, (), schema, size, chunk_bytes)
        return Flow(self, relation, Lineage())

    def _next_name(self) -> str:
        self._made += 1
        return f"{self._prefix}/{self._made}"


@dataclass(frozen=True)
class Flow:
    """Functions given to its methods are pickled, and must give the same rows every time."""

    site: Site
    relation: Relation
    lineage: Lineage

    @property
    def schema(self) -> pa.Schema:
        return self.relation.schema

    @property
    def size(self) -> int:
        return self.relation.size

    def map(
        self,
        operation: Operation | Callable[..., Stream],
        schema: pa.Schema | None = None,
        *,
        using: Side | None = None,
        **traits: Any,
    ) -> Flow:
        """`operation(stream, scope)` runs on any run of rows. `operators.Map` has the traits."""
        function = functools.partial(using.file.call, operation) if using else operation
        self.site.applied_file = using.file.name if using else None
        return self._then(operators.Map(function, **traits), schema, using.made_by if using else ())

    def map_batches(
        self,
        function: Callable[..., Rows],
        schema: pa.Schema | None = None,
        *,
        columns: int = 0,
        **traits: Any,
    ) -> Flow:
        """A map by `function(rows, scope)`. If it works on many `columns`, batches are larger."""
        size = min(_JOIN_BYTES, _JOIN_BYTES_PER_COLUMN * columns)
        return self.map(functools.partial(_each, function), schema, batch_bytes=size, **traits)

    def repartition(self, to: Partitioning) -> Flow:
        return self._then(operators.Repartition(to), None, ())

    def map_partitions(
        self,
        function: PartitionFunction,
        schema: pa.Schema | None = None,
        *,
        beside: Sequence[Flow] = (),
        needs: Partitioning | None = None,
        order: Order | None = None,
        using: Side | None = None,
    ) -> Flow:
        """`function(*partitions, scope)` runs on one whole partition of this and each `beside` it.

        The planner meets what it `needs`. With an `order`, each is sorted in bounded memory.
        """
        assert needs or not beside, "partitions of several inputs line up only by a partitioning"
        awaited = using.made_by if using else ()
        function = functools.partial(using.file.call, function) if using else function
        operator = operators.MapPartitions(function, 1 + len(beside), needs, order)
        flow = self._then(operator, schema, (*(one.relation for one in beside), *awaited))
        return flow.with_lineage(merged([one.lineage for one in (self, *beside)]))

    def broadcast(
        self, write: Callable[[Partition, Scope, str], None], load: Callable[[str], Any]
    ) -> Side:
        """`write(all rows, scope, path)` runs once, and `load(path)` once in each process."""
        whole = self.repartition(Single())
        file = SideFile(f"broadcast-{digest(whole.relation.name)[:32]}", load)
        return Side(file, (whole._then(operators.Broadcast(file, write), None, ()).relation,))

    def broadcast_value(self, compute: Callable[[Partition, Scope], Any]) -> Side:
        """A broadcast of what `compute(all rows, scope)` returns."""
        return self.broadcast(functools.partial(_save_value, compute), _load_value)

    def once(self, identity: Any, make: Callable[[Flow], Side]) -> Side:
        """Steps that make a broadcast with one `identity` of the same rows share it."""
        name, shared = digest(identity, self.lineage.identity), self.site._shared
        if name not in shared:
            site = copy.copy(self.site)
            site._prefix, site._made = name, 0
            shared[name] = make(dataclasses.replace(self, site=site))
        return shared[name]

    def divide(self, count: int) -> list[Flow]:
        """The rows of each tag, given a flow whose last map gives `Rows.tagged` ones."""
        return [self._then(operators.Part(number, count), None, ()) for number in range(count)]

    def followed_by(self, others: Sequence[Flow]) -> Flow:
        flow = self._then(operators.Union(), None, [one.relation for one in others])
        flow = flow.sized(sum(one.size for one in (self, *others)))
        return flow.with_lineage(merged([one.lineage for one in (self, *others)]))

    def head(self, rows: int, surplus: str) -> Flow:
        """The first rows. Those that were read and are not kept are counted as `surplus`."""
        head = functools.partial(_head, rows, surplus)
        return self.map_partitions(head, needs=Single(stops_early=True)).repartition(Balanced())

    def sized(self, size: float) -> Flow:
        """With a better guess at the size of what was just added."""
        return dataclasses.replace(self, relation=self.relation.but(size=int(size)))

    def with_lineage(self, lineage: Lineage | None = None, **changes: Any) -> Flow:
        return dataclasses.replace(self, lineage=(lineage or self.lineage).but(**changes))

    def random_salt(self, purpose: str, seed: int | None) -> int:
        """The seed for a random choice that is independent of all those above."""
        return salt(purpose, self.site.seed(seed), self.lineage.draws)

    def _then(self, operator: Operator, schema: pa.Schema | None, more: Sequence[Relation]) -> Flow:
        relation = self.relation.but(
            name=self.site._next_name(),
            label=self.site.label,
            operator=operator,
            inputs=(self.relation, *more),
            schema=self.schema if schema is None else schema,
        )
        return dataclasses.replace(self, relation=relation)


def _each(function: Callable[..., Rows], stream: Stream, scope: Scope, **side: Any) -> Stream:
    return (function(rows, scope, **side) for rows in stream)


def _save_value(compute: Callable[..., Any], rows: Partition, scope: Scope, path: str) -> None:
    storage.write_bytes(path, pickle.dumps(compute(rows, scope)))


def _load_value(path: str) -> Any:
    return pickle.loads(storage.read_bytes(path))


def _head(wanted: int, surplus: str, partition: Partition, scope: Scope) -> Stream:
    stream, seen, kept = iter(partition), 0, 0
    while kept < wanted and (rows := next(stream, None)) is not None:
        yield rows.slice(0, wanted - kept)
        seen += rows.size
        kept = min(seen, wanted)
    scope.count(surplus, (partition.spilled_rows or seen) - kept)
