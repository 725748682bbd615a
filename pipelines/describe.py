"""What `recordmill plan` prints: the logical plan, with the moves of the physical move."""

from __future__ import annotations

from collections.abc import Iterator

from rich.filesize import decimal

from recordmill.engine.logical.pipeline import Pipeline
from recordmill.engine.logical.plan import LogicalNode
from recordmill.engine.physical.operators import Broadcast, Repartition, Spill
from recordmill.engine.physical.plan import walk
from recordmill.pipelines.job_plan import plan_job
from recordmill.pipelines.reruns.incremental import check_incremental
from recordmill.pipelines.reruns.work import forecast
from recordmill.pipelines.settings import Settings
from recordmill.pipelines.space import staging_bytes
from recordmill.schema import describe_schema

_SPLITS_SHOWN = 8


def describe(pipeline: Pipeline, settings: Settings | None = None) -> Iterator[str]:
    if pipeline.incremental:
        check_incremental(pipeline)
    job = plan_job(pipeline)
    plan, effects = job.physical, forecast(job, settings or Settings())
    moves = [
        move
        for move in walk(plan.roots)
        if isinstance(move.operator, Repartition | Spill | Broadcast)
    ]
    for node in job.logical.nodes:
        kind = "" if node.name == node.type else f" ({node.type})"
        inputs = f" <- {', '.join(map(str, node.inputs))}" if node.inputs else ""
        yield f"{node.name}{kind}{inputs}"
        if node.note:
            yield f"  {node.note}"
        if node.is_source:
            yield from _source_lines(node)
        elif node.is_sink:
            yield from (f"  {move.operator}" for move in moves if move.label == node.name)
            yield f"  writes {node.spec.destination}"
            yield from (f"  {line}" for line in effects[node.name])
            continue
        elif node.outputs[0].part:
            yield f"  parts: {', '.join(port.part for port in node.outputs)}"
        yield from (f"  {move.operator}" for move in moves if move.label == node.name)
        schema = job.logical.schema(node.outputs[0])
        if node.is_source or schema != node.input_schemas[0]:
            yield "  schema:"
            yield from (f"    {name}: {kind}" for name, kind in describe_schema(schema).items())
    yield f"staging space: about {decimal(staging_bytes(plan))}, if no step drops rows"
    yield from (f"warning: {warning}" for warning in job.logical.warnings)


def _source_lines(node: LogicalNode) -> Iterator[str]:
    plan = node.scan.plan
    size = sum(split.size for split in plan.splits)
    yield f"  {len(plan.inputs):,} input(s), {len(plan.splits):,} split(s), about {size:,} bytes"
    for split in plan.splits[:_SPLITS_SHOWN]:
        yield f"    {split.file or 'split'}: {split.size:,} bytes"
    if len(plan.splits) > _SPLITS_SHOWN:
        yield f"    and {len(plan.splits) - _SPLITS_SHOWN:,} more"
    if skipped := node.scan.skipped:
        yield f"  not read, because a filter rules out their folders: {len(skipped):,} split(s)"
    if unused := [name for name in plan.schema.names if name not in node.scan.columns]:
        yield f"  not parsed, because unused: {', '.join(unused)}"
    if plan.guessed:
        yield "  inferred from a sample; the run checks every value"
    yield from (f"  warning: {warning}" for warning in plan.warnings)
