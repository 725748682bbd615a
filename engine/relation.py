"""A node of the expanded plan: an operator, its inputs, and what is known about its rows."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from recordmill.engine.exchange.partitioning import Partitioning
from recordmill.engine.tasks.stages import Items, Stages


@dataclass(frozen=True, kw_only=True)
class Properties:
    """They follow from an operator and those of its inputs, so no one keeps them right by hand."""

    at_rest: bool = False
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

    def lower(self, own: Relation, inputs: Sequence[Items], stages: Stages) -> Items:
        """Its chunks, from those of its inputs."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class Relation:
    name: str
    """The same in every plan of one pipeline, so that it is lowered once."""
    label: str
    """The step that it belongs to."""
    operator: Operator
    inputs: tuple[Relation, ...]
    schema: pa.Schema
    size: int
    """A rough size in bytes."""
    chunk_bytes: int
    properties: Properties = field(init=False)

    def __post_init__(self) -> None:
        found = self.operator.properties([one.properties for one in self.inputs])
        object.__setattr__(self, "properties", found)

    def but(self, **changes: Any) -> Relation:
        return dataclasses.replace(self, **changes)

    def with_options(self, **changes: Any) -> Relation:
        operator: Any = self.operator
        return self.but(operator=dataclasses.replace(operator, **changes))

    def then(self, what: str, operator: Operator) -> Relation:
        """The same rows, after an operator that a pass adds."""
        return self.but(name=f"{self.name} {what}", operator=operator, inputs=(self,))


Readers = Mapping[Relation, Sequence[Relation]]


def walk(roots: Sequence[Relation]) -> list[Relation]:
    """The roots and all that they read, each after its inputs."""
    found: dict[Relation, None] = {}
    pending = list(reversed(roots))
    while pending:
        if missing := [one for one in pending[-1].inputs if one not in found]:
            pending += reversed(missing)
        else:
            found.setdefault(pending.pop())
    return list(found)


def readers_in(roots: Sequence[Relation]) -> Readers:
    """Who reads each relation. One that reads it twice is there twice."""
    readers: defaultdict[Relation, list[Relation]] = defaultdict(list)
    for relation in walk(roots):
        for one in relation.inputs:
            readers[one].append(relation)
    return readers


def rewrite(
    roots: Sequence[Relation], change: Callable[[Relation, Relation], Relation]
) -> tuple[Relation, ...]:
    """`change` is given each relation as it was, and the same with its inputs rewritten."""
    new: dict[Relation, Relation] = {}
    for old in walk(roots):
        new[old] = change(old, old.but(inputs=tuple(new[one] for one in old.inputs)))
    return tuple(new[root] for root in roots)
