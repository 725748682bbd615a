"""What `recordmill plan` prints: the plan after its passes."""

from __future__ import annotations

from collections.abc import Iterator

from rich.filesize import decimal

from recordmill.engine.logical.plan import Node
from recordmill.engine.physical.operators import Broadcast, Repartition, Spill
from recordmill.engine.physical.plan import walk
from recordmill.pipelines.config.loading import Config
from recordmill.pipelines.graph import Graph
from recordmill.pipelines.reruns.incremental import check_incremental
from recordmill.pipelines.reruns.work import forecast
from recordmill.pipelines.settings import Settings
from recordmill.pipelines.space import staging_bytes
from recordmill.schema import describe_schema

_SPLITS_SHOWN = 8


def describe(config: Config, settings: Settings | None = None) -> Iterator[str]:
    if config.incremental:
        check_incremental(config)
    graph = Graph(config)
    plan, effects = graph.plan, forecast(graph, settings or Settings())
    moves = [
        one for one in walk(plan.roots) if isinstance(one.operator, Repartition | Spill | Broadcast)
    ]
    for node in graph.nodes:
        kind = "" if node.name == node.type else f" ({node.type})"
        inputs = f" <- {', '.join(map(str, node.inputs))}" if node.inputs else ""
        yield f"{node.name}{kind}{inputs}"
        if node.note:
            yield f"  {node.note}"
        if node.is_source:
            yield from _source_lines(graph, node, plan.columns[node.name])
        elif node.is_sink:
            yield from (f"  {one.operator}" for one in moves if one.label == node.name)
            yield f"  writes {node.spec.destination}"
            yield from (f"  {line}" for line in effects[node.name])
            continue
        elif node.outputs[0].part:
            yield f"  parts: {', '.join(port.part for port in node.outputs)}"
        yield from (f"  {one.operator}" for one in moves if one.label == node.name)
        schema = plan.schemas[node.outputs[0]]
        if node.is_source or schema != plan.schemas[node.inputs[0]]:
            yield "  schema:"
            yield from (f"    {name}: {kind}" for name, kind in describe_schema(schema).items())
    yield f"staging space: about {decimal(staging_bytes(plan))}, if no step drops rows"
    yield from (f"warning: {warning}" for warning in plan.warnings)


def _source_lines(graph: Graph, node: Node, used: set[str]) -> Iterator[str]:
    plan = graph.plans[node.name]
    size = sum(split.size for split in plan.splits)
    yield f"  {len(plan.inputs):,} input(s), {len(plan.splits):,} split(s), about {size:,} bytes"
    for split in plan.splits[:_SPLITS_SHOWN]:
        yield f"    {split.file or 'split'}: {split.size:,} bytes"
    if len(plan.splits) > _SPLITS_SHOWN:
        yield f"    and {len(plan.splits) - _SPLITS_SHOWN:,} more"
    if skipped := graph.plan.skipped_splits.get(node.name):
        yield f"  not read, because a filter rules out their folders: {len(skipped):,} split(s)"
    if unused := [name for name in plan.schema.names if name not in used]:
        yield f"  not parsed, because unused: {', '.join(unused)}"
    if plan.guessed:
        yield "  inferred from a sample; the run checks every value"
    yield from (f"  warning: {warning}" for warning in plan.warnings)
