"""The logical plan: what a job computes, with every column known."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from recordmill.contracts import SourcePlan
from recordmill.engine.logical.bound_step import NO_TIME, BoundStep, Column
from recordmill.engine.logical.pipeline import Node, Pipeline, Port
from recordmill.schema import type_name

if TYPE_CHECKING:
    from recordmill.engine.logical.leaks.analysis import Analysis


@dataclass(frozen=True, kw_only=True)
class SourceScan:
    """What is read of a source."""

    plan: SourcePlan
    columns: frozenset[str]
    skipped: frozenset[int] = frozenset()
    """The numbers of the splits from which a filter would keep no row."""


@dataclass(frozen=True, eq=False, kw_only=True)
class LogicalNode(Node):
    """A node, bound to the columns of its inputs."""

    input_schemas: tuple[pa.Schema, ...]
    schemas: Mapping[str, pa.Schema]
    """By part, with all the columns that the user sees."""
    fingerprints: Mapping[str, str]
    """By part, a hash of the sources and steps that make its rows. It has no step's name."""
    binding: BoundStep | SourceScan | None

    @property
    def bound(self) -> BoundStep:
        assert isinstance(self.binding, BoundStep)
        return self.binding

    @property
    def scan(self) -> SourceScan:
        assert isinstance(self.binding, SourceScan)
        return self.binding

    def with_scan(self, **changes: Any) -> LogicalNode:
        return self.but(binding=dataclasses.replace(self.scan, **changes))

    @property
    def changes_values(self) -> bool:
        """Of a step. If not, it only chooses, orders or routes rows."""
        schema = next(iter(self.schemas.values()))
        is_alike = self.rows.ids == "kept" and (schema,) == self.input_schemas[:1]
        return bool(self.bound.columns) or not is_alike


@dataclass(frozen=True, eq=False, kw_only=True)
class LogicalPlan:
    """A pipeline whose sources are planned and whose steps are bound.

    Rules read its nodes' facts, and give a new plan. `str` shows those facts, and two plans are
    equal if they show the same.
    """

    pipeline: Pipeline
    nodes: Sequence[LogicalNode]
    """Each after those that it reads."""
    warnings: Sequence[str] = ()
    trial_cuts: frozenset[tuple[str, Port | None]] = field(default_factory=frozenset)
    """The nodes that take only a trial's rows: of that input or, in a source, of their own."""

    @functools.cached_property
    def _by_name(self) -> dict[str, LogicalNode]:
        return {node.name: node for node in self.nodes}

    @functools.cached_property
    def analysis(self) -> Analysis:
        """What is known of each port's rows and columns. A plain conversion never asks."""
        from recordmill.engine.logical.leaks.analysis import Analysis

        return Analysis(self)

    def node(self, name: str) -> LogicalNode:
        return self._by_name[name]

    def schema(self, port: Port) -> pa.Schema:
        return self.node(port.step).schemas[port.part]

    def fingerprint(self, port: Port) -> str:
        return self.node(port.step).fingerprints[port.part]

    @property
    def sources(self) -> list[LogicalNode]:
        return [node for node in self.nodes if node.is_source]

    @property
    def steps(self) -> list[LogicalNode]:
        return [node for node in self.nodes if node.is_step]

    @property
    def sinks(self) -> list[LogicalNode]:
        return [node for node in self.nodes if node.is_sink]

    def but(self, **changes: Any) -> LogicalPlan:
        return dataclasses.replace(self, **changes)

    def __str__(self) -> str:
        lines = [line for node in self.nodes for line in _described(node)]
        cuts = sorted(f"{name} <- {port}" if port else name for name, port in self.trial_cuts)
        trial = [f"first {self.pipeline.trial_rows} rows: {', '.join(cuts)}"] if cuts else []
        return "\n".join([f"seed {self.pipeline.seed}", *trial, *lines])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LogicalPlan) and str(self) == str(other)


def _described(node: LogicalNode) -> Iterator[str]:
    inputs = f" <- {', '.join(map(str, node.inputs))}" if node.inputs else ""
    hashes = "".join(f" #{fingerprint[:12]}" for fingerprint in node.fingerprints.values())
    yield f"{node.name} ({node.type}){inputs}{hashes}"
    if node.is_source:
        scan = node.scan
        columns = (
            f"{f.name} {type_name(f.type)}" for f in scan.plan.schema if f.name in scan.columns
        )
        yield f"  reads {len(scan.plan.splits) - len(scan.skipped)} split(s): {', '.join(columns)}"
    elif node.is_step:
        rows = node.rows
        key = f" by {', '.join(rows.key)}" if rows.key else ""
        yield f"  ids {rows.ids}; count {rows.count}; depends on {rows.depends_on}{key}"
        for name, column in node.bound.columns.items():
            yield f"  {name}: {_origin(node, column)}"
    elif node.spec:
        yield f"  writes {node.spec.destination}"


def _origin(node: LogicalNode, column: Column) -> str:
    sources = ", ".join(f"{node.inputs[ref.input]}.{ref.name}" for ref in column.sources)
    span = column.match.ahead if column.match else NO_TIME
    ahead = f"; looks ahead {span.described}" if span.length else ""
    return f"{column.kind} from {sources or 'no column'}{ahead}"
