"""A node of the expanded plan: an operator, its inputs, and what is known about its rows."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from recordmill.engine.runtime.stages import Deferred, Stages
from recordmill.engine.shuffle.partitioning import Partitioning


@dataclass(frozen=True, kw_only=True)
class Properties:
    """They follow from an operator and those of its inputs, so no one keeps them right by hand."""

    materialized: bool = False
    """The rows are spilled, so they are counted, and reading them again runs no step."""
    from_files: bool = False
    """Each row's input file is known."""
    sharded: bool = False
    encoded: bool = False
    """The rows are already a sink's records."""
    apart: bool = False
    """The rows of each tag were spilled by themselves."""
    partitioning: Partitioning | None = None


class Operator:
    def properties(self, inputs: Sequence[Properties]) -> Properties:
        raise NotImplementedError

    def lower(self, own: PhysicalNode, inputs: Sequence[Deferred], stages: Stages) -> Deferred:
        """Its partitions, from those of its inputs."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class PhysicalNode:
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
        found = self.operator.properties([one.properties for one in self.inputs])
        object.__setattr__(self, "properties", found)

    def but(self, **changes: Any) -> PhysicalNode:
        return dataclasses.replace(self, **changes)

    def with_options(self, **changes: Any) -> PhysicalNode:
        operator: Any = self.operator
        return self.but(operator=dataclasses.replace(operator, **changes))

    def then(self, what: str, operator: Operator) -> PhysicalNode:
        """The same rows, after an operator that a pass adds."""
        return self.but(name=f"{self.name} {what}", operator=operator, inputs=(self,))


Readers = Mapping[PhysicalNode, Sequence[PhysicalNode]]


def walk(roots: Sequence[PhysicalNode]) -> list[PhysicalNode]:
    """The roots and all that they read, each after its inputs."""
    found: dict[PhysicalNode, None] = {}
    pending = list(reversed(roots))
    while pending:
        if missing := [one for one in pending[-1].inputs if one not in found]:
            pending += reversed(missing)
        else:
            found.setdefault(pending.pop())
    return list(found)


def readers_in(roots: Sequence[PhysicalNode]) -> Readers:
    """Who reads each node. One that reads it twice is there twice."""
    readers: defaultdict[PhysicalNode, list[PhysicalNode]] = defaultdict(list)
    for node in walk(roots):
        for one in node.inputs:
            readers[one].append(node)
    return readers


def rewrite(
    roots: Sequence[PhysicalNode], change: Callable[[PhysicalNode, PhysicalNode], PhysicalNode]
) -> tuple[PhysicalNode, ...]:
    """`change` is given each node as it was, and the same with its inputs rewritten."""
    new: dict[PhysicalNode, PhysicalNode] = {}
    for old in walk(roots):
        new[old] = change(old, old.but(inputs=tuple(new[one] for one in old.inputs)))
    return tuple(new[root] for root in roots)
