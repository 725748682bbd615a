"""Binding each node of a pipeline to the columns of its inputs."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from recordmill.contracts import SourcePlan
from recordmill.engine.compute.hashing import digest
from recordmill.engine.logical.bound_step import BoundStep
from recordmill.engine.logical.fingerprints import data_versions, source_options
from recordmill.engine.logical.pipeline import Node, Pipeline, above
from recordmill.engine.logical.plan import LogicalNode, LogicalPlan, SourceScan
from recordmill.engine.logical.rules.place_fits import raised_fit, with_learnt_columns
from recordmill.engine.logical.step import Step
from recordmill.schema import match_columns
from recordmill.sink_protocols import StoresTokenIds, check_rows


class Binder:
    """Binds a step to the same columns only once, since that may read files or call user code."""

    def __init__(self) -> None:
        self._bound: dict[Step, list[tuple[tuple[pa.Schema, ...], BoundStep]]] = {}

    def bind(self, pipeline: Pipeline, sources: Mapping[str, SourcePlan]) -> LogicalPlan:
        """Raises every `ConfigError` that can be told from types."""
        nodes: dict[str, LogicalNode] = {}
        for node in pipeline.nodes:
            with node.locating():
                if node.is_source:
                    nodes[node.name] = _source(node, sources[node.name])
                elif node.is_step:
                    nodes[node.name] = self._step(node, nodes)
                else:
                    nodes[node.name] = _sink(node, _schemas(node, nodes), list(nodes.values()))
        return LogicalPlan(pipeline=pipeline, nodes=list(nodes.values()))

    def _step(self, node: Node, nodes: Mapping[str, LogicalNode]) -> LogicalNode:
        # First, since a missing file is better told by the option that names it.
        fingerprint = node.fingerprint
        node = with_learnt_columns(node, nodes) if node.fit_on else node
        bound = self._bind(node.spec, _schemas(node, nodes)[: len(node.own_inputs)])
        if node.fit_on or node.fits_by_default:
            rows = raised_fit(node, bound, nodes)
            is_corrected = node.is_corrected or node.fit_on not in (None, rows)
            node = node.but(inputs=(node.inputs[0], rows), is_corrected=is_corrected)
        hashes = [nodes[port.step].fingerprints[port.part] for port in node.inputs]
        parts, versions = node.signature.outputs, data_versions(fingerprint)
        return _logical(
            node,
            input_schemas=_schemas(node, nodes),
            schemas={part: bound.schema_of(part) for part in parts},
            fingerprints={p: digest(hashes, fingerprint.options, p, *versions) for p in parts},
            binding=bound,
        )

    def _bind(self, spec: Step, inputs: tuple[pa.Schema, ...]) -> BoundStep:
        known = self._bound.setdefault(spec, [])
        for schemas, bound in known:
            if all(map(_are_identical, schemas, inputs)):
                return bound
        known.append((inputs, spec.bind(*inputs)))
        return known[-1][1]


def _schemas(node: Node, nodes: Mapping[str, LogicalNode]) -> tuple[pa.Schema, ...]:
    return tuple(nodes[port.step].schemas[port.part] for port in node.inputs)


def _are_identical(schema: pa.Schema, other: pa.Schema) -> bool:
    return bool(schema.equals(other, check_metadata=True))


def _source(node: Node, plan: SourcePlan) -> LogicalNode:
    if node.chosen_columns:
        names = match_columns(plan.schema, node.chosen_columns, "columns")
        fields = [field for field in plan.schema if field.name in names]
        plan = dataclasses.replace(plan, schema=pa.schema(fields, plan.schema.metadata))
    return _logical(
        node,
        input_schemas=(),
        schemas={"": plan.schema},
        fingerprints={"": digest(source_options(node.spec), plan.inputs, plan.schema.names)},
        binding=SourceScan(plan=plan, columns=frozenset(plan.schema.names)),
    )


def _sink(node: Node, inputs: tuple[pa.Schema, ...], earlier: Sequence[LogicalNode]) -> LogicalNode:
    sink = node.spec
    if sink is not None:
        check_rows(sink, inputs[0])
    if isinstance(sink, StoresTokenIds):
        steps = above([node], earlier, by=operator.attrgetter("column_inputs"))
        columns = (c for step in steps if step.is_step for c in step.bound.columns.values())
        sink = sink.for_token_ids(max((column.token_ids for column in columns), default=0))
    return _logical(
        node, spec=sink, input_schemas=inputs, schemas={}, fingerprints={}, binding=None
    )


def _logical(node: Node, **facts: Any) -> LogicalNode:
    given = {field.name: getattr(node, field.name) for field in dataclasses.fields(Node)}
    return LogicalNode(**given | facts)
