"""The physical plan: a graph of operators, and what is known about the rows of each."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from recordmill.engine.commit.effects import Effects
from recordmill.engine.logical.pipeline import Port
from recordmill.engine.logical.plan import LogicalPlan
from recordmill.engine.physical.lineage import Lineage
from recordmill.engine.runtime.stages import Deferred, Stages
from recordmill.engine.shuffle.partitioning import Partitioning


@dataclass(frozen=True, kw_only=True)
class Properties:
    """They follow from an operator and those of its inputs, so no one keeps them right by hand."""

    materialized: bool = False
    """The rows are spilled, so they are counted, and reading them again runs no step."""
    from_files: bool = False
    """Each row's input file is known."""
    columnar: bool = False
    """They come straight from a source of which a few columns are quickly read again."""
    sharded: bool = False
    encoded: bool = False
    """The rows are already a sink's records."""
    apart: bool = False
    """The rows of each tag were spilled by themselves."""
    partitioning: Partitioning | None = None


class Operator:
    """How one node of the plan gets its rows. Its `str` is its line in a printed plan."""

    def properties(self, inputs: Sequence[Properties]) -> Properties:
        raise NotImplementedError

    def lower(self, node: PhysicalNode, inputs: Sequence[Deferred], stages: Stages) -> Deferred:
        """Its partitions, from those of its inputs."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class PhysicalNode:
    """An operator with its inputs. Nodes are compared by identity, as a graph needs."""

    name: str
    """The same in every plan of one pipeline, so that it is lowered once."""
    label: str
    """The step that it belongs to."""
    operator: Operator
    inputs: tuple[PhysicalNode, ...]
    schema: pa.Schema
    size: int
    """A rough size in bytes."""
    partition_bytes: int
    properties: Properties = field(init=False)

    def __post_init__(self) -> None:
        properties = self.operator.properties([input.properties for input in self.inputs])
        object.__setattr__(self, "properties", properties)

    def but(self, **changes: Any) -> PhysicalNode:
        return dataclasses.replace(self, **changes)

    def with_options(self, **changes: Any) -> PhysicalNode:
        operator: Any = self.operator
        return self.but(operator=dataclasses.replace(operator, **changes))

    def then(self, what: str, operator: Operator) -> PhysicalNode:
        """The same rows, after an operator that a rule adds."""
        return self.but(name=f"{self.name} {what}", operator=operator, inputs=(self,))


@dataclass(frozen=True, eq=False, kw_only=True)
class PhysicalPlan:
    """How a logical plan is run. Rules rewrite its roots, and `Job` turns it into stages.

    `str` gives a line for each operator, and two plans are equal if they show the same.
    """

    logical: LogicalPlan
    roots: tuple[PhysicalNode, ...]
    """For each sink, the operator that writes to it."""
    effects: Effects
    seeded: frozenset[str] = frozenset()
    """The steps that draw from the job's seed."""
    ports: Mapping[Port, tuple[str, Lineage]] = field(default_factory=dict)
    """For each of the logical plan's, the name of the operator that gives its rows."""

    def but(self, **changes: Any) -> PhysicalPlan:
        return dataclasses.replace(self, **changes)

    def __str__(self) -> str:
        numbers = {node: number for number, node in enumerate(walk(self.roots), 1)}

        def line(node: PhysicalNode) -> str:
            inputs = ", ".join(str(numbers[input]) for input in node.inputs)
            arrow = f" <- {inputs}" if inputs else ""
            columns = ", ".join(node.schema.names)
            return f"{numbers[node]}. {node.label}: {node.operator}{arrow} [{columns}]"

        return "\n".join(map(line, numbers))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, PhysicalPlan):
            return False
        return self.logical == other.logical and str(self) == str(other)


Readers = Mapping[PhysicalNode, Sequence[PhysicalNode]]


def walk(roots: Sequence[PhysicalNode]) -> list[PhysicalNode]:
    """The roots and all that they read, each after its inputs."""
    visited: dict[PhysicalNode, None] = {}
    pending = list(reversed(roots))
    while pending:
        if missing := [input for input in pending[-1].inputs if input not in visited]:
            pending += reversed(missing)
        else:
            visited.setdefault(pending.pop())
    return list(visited)


def readers_in(roots: Sequence[PhysicalNode]) -> Readers:
    """Who reads each node. One that reads it twice is there twice."""
    readers: defaultdict[PhysicalNode, list[PhysicalNode]] = defaultdict(list)
    for node in walk(roots):
        for input in node.inputs:
            readers[input].append(node)
    return readers


def rewrite(
    roots: Sequence[PhysicalNode], change: Callable[[PhysicalNode, PhysicalNode], PhysicalNode]
) -> tuple[PhysicalNode, ...]:
    """`change` is given each node as it was, and the same with its inputs rewritten."""
    new: dict[PhysicalNode, PhysicalNode] = {}
    for old in walk(roots):
        new[old] = change(old, old.but(inputs=tuple(new[input] for input in old.inputs)))
    return tuple(new[root] for root in roots)
