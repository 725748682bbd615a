"""A job as plain data: its steps, and what the passes have found out and decided so far."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from recordmill.contracts import Sink, Source, SourcePlan
from recordmill.engine.runtime.metrics import Metrics

if TYPE_CHECKING:
    import pyarrow as pa

    from recordmill.engine.physical.plan import PhysicalNode


@dataclass(frozen=True)
class Port:
    """A step's output, or one of its parts."""

    step: str
    part: str = ""

    def __str__(self) -> str:
        return f"{self.step}.{self.part}" if self.part else self.step


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    type: str
    spec: Any
    """A `Source`, a `Step`, a `Sink`, or None where rows leave for the user's own Beam steps."""
    inputs: tuple[Port, ...]
    locating: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
    """Gives a `ConfigError` its file and line."""
    note: str = ""
    shared_by: str = ""
    """Of a source that reads only one job's files: the step that asked for that."""

    @property
    def is_source(self) -> bool:
        return isinstance(self.spec, Source)

    @property
    def is_sink(self) -> bool:
        return self.spec is None or isinstance(self.spec, Sink)

    @property
    def is_step(self) -> bool:
        return not (self.is_source or self.is_sink)

    @property
    def whole_inputs(self) -> list[int]:
        """The numbers of the inputs of which it must see every row."""
        wanted = self.spec._whole_inputs if self.is_step else ()
        return [number for number in wanted if number < len(self.inputs)]

    @property
    def outputs(self) -> list[Port]:
        parts = self.spec._parts if self.is_step else [""]
        return [] if self.is_sink else [Port(self.name, part) for part in parts]

    def but(self, **changes: Any) -> Node:
        return dataclasses.replace(self, **changes)


def above(start: Sequence[Node], nodes: Sequence[Node], stop: Sequence[Node] = ()) -> list[Node]:
    """The nodes that `start` reads, however indirectly, in order. None is followed past `stop`."""
    names = {port.step for node in start for port in node.inputs}
    for node in reversed(nodes):
        if node.name in names and node not in stop:
            names |= {port.step for port in node.inputs}
    return [node for node in nodes if node.name in names]


Check = Callable[[Metrics], None]
"""Runs when all is staged and nothing is published. It raises, or amends the metrics."""


@dataclass(frozen=True)
class Artifact:
    """A staging area file that is published at a path of the user's."""

    file: str
    recognise: Callable[[str], Any]


@dataclass
class Duties:
    """What steps ask of a job besides moving rows."""

    checks: dict[str, Check] = field(default_factory=dict)
    shipped: dict[str, str | bytes] = field(default_factory=dict)
    """By its name in the staging area, each file to copy there from the driver, or its content."""
    exports: dict[str, Artifact] = field(default_factory=dict)
    may_be_empty: set[tuple[str, str]] = field(default_factory=set)

    def __or__(self, other: Duties) -> Duties:
        return Duties(
            self.checks | other.checks, self.shipped | other.shipped, self.exports | other.exports
        )


@dataclass(frozen=True, kw_only=True)
class Plan:
    nodes: Sequence[Node]
    """Each after those that it reads."""
    sources: Mapping[str, SourcePlan]
    seed: int = 0
    trial_rows: int | None = None
    """In a trial, how many rows of each source are read."""
    first_split: int = 0
    """In an incremental run, the number after those of the splits that earlier runs took."""
    all_columns: frozenset[str] = frozenset()
    """The sources that are not to be pruned."""
    allow_empty: bool = False
    incremental: bool = False
    open: bool = False
    """Whether later steps may yet read its nodes, as in a user's own Beam pipeline."""

    schemas: Mapping[Port, pa.Schema] = field(default_factory=dict)
    """With all columns, as the user sees them."""
    identities: Mapping[Port, str] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    skipped_splits: Mapping[str, frozenset[int]] = field(default_factory=dict)
    """By source, the numbers of the splits from which a filter would keep no row."""
    trial_cuts: frozenset[tuple[str, Port | None]] = frozenset()
    """The nodes that take only a trial's rows: of that input or, in a source, of their own."""
    columns: Mapping[str, set[str]] = field(default_factory=dict)
    """The columns that are read of each pruned source."""
    roots: tuple[PhysicalNode, ...] = ()
    """Once steps are expanded: for each sink, the operator that delivers to it."""
    duties: Duties = field(default_factory=Duties)

    def but(self, **changes: Any) -> Plan:
        return dataclasses.replace(self, **changes)

    def node(self, name: str) -> Node:
        return next(node for node in self.nodes if node.name == name)
