"""What `recordmill plan` prints: the logical plan, with the moves of the physical one."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping

from rich.filesize import decimal

from recordmill.engine.logical.leaks.analysis import Analysis
from recordmill.engine.logical.leaks.facts import Origin
from recordmill.engine.logical.pipeline import Pipeline
from recordmill.engine.logical.plan import LogicalNode
from recordmill.engine.logical.plan_nodes import LooksBack
from recordmill.engine.physical.operators import Broadcast, Repartition, Spill
from recordmill.engine.physical.plan import walk
from recordmill.errors import DataError, OutputConflictError
from recordmill.pipelines.job_plan import JobPlan, plan_job
from recordmill.pipelines.reruns.incremental import check_incremental
from recordmill.pipelines.reruns.work import forecast, pending_work
from recordmill.pipelines.settings import Settings
from recordmill.pipelines.space import staging_bytes
from recordmill.schema import describe_schema

_SPLITS_SHOWN = 8


def describe(pipeline: Pipeline, settings: Settings | None = None) -> Iterator[str]:
    if pipeline.incremental:
        check_incremental(pipeline)
    job = plan_job(pipeline)
    plan, effects = job.physical, forecast(job, settings or Settings()) if job.runs else {}
    analysis, outlooks = job.logical.analysis, _outlooks(job, settings or Settings())
    moves = [
        move
        for move in walk(plan.roots)
        if isinstance(move.operator, Repartition | Spill | Broadcast)
    ]
    for node in job.logical.nodes:
        kind = "" if node.name == node.type else f" ({node.type})"
        inputs = f" <- {', '.join(map(str, node.own_inputs))}" if node.inputs else ""
        yield f"{node.name}{kind}{inputs}"
        if node.name in outlooks:
            yield f"  cache: {outlooks[node.name]}"
        if node.note:
            yield f"  {node.note}"
        if node.parts_seen:
            yield f"  sees the rows of {', '.join(map(str, node.inputs[-node.parts_seen :]))}"
        if node.is_source:
            yield from _source_lines(node)
        elif node.is_sink and not node.spec:
            yield from _origin_lines(analysis, node)
            continue
        elif node.is_sink:
            yield from (f"  {move.operator}" for move in moves if move.label == node.name)
            yield f"  writes {node.spec.destination}"
            yield from _origin_lines(analysis, node)
            yield from (f"  {line}" for line in effects[node.name])
            continue
        elif node.is_corrected and isinstance(node.spec, LooksBack):
            matches = ((name, column.match) for name, column in node.bound.columns.items())
            yield from (f"  {n}: delay {m.delay}" for n, m in matches if m and m.delay)
        elif node.outputs[0].part:
            yield f"  parts: {', '.join(port.part for port in node.outputs)}"
        yield from (f"  {move.operator}" for move in moves if move.label == node.name)
        schema = job.logical.schema(node.outputs[0])
        if node.is_source or schema != node.input_schemas[0]:
            yield "  schema:"
            yield from (f"    {name}: {kind}" for name, kind in describe_schema(schema).items())
    yield f"staging space: about {decimal(staging_bytes(plan))}, if no step drops rows"
    yield from (f"warning: {warning}" for warning in job.logical.warnings)


def _outlooks(job: JobPlan, settings: Settings) -> Mapping[str, object]:
    """By step, what a run would take from the cache."""
    if (caching := settings.caching()) is None:
        return {}
    with contextlib.suppress(OutputConflictError, DataError):
        # A run may take only the new files.
        job = pending_work(job.pipeline, settings, job.planner).job or job
    if wrong := caching.wrong_guesses(job.physical):
        job.planner.survey([*wrong])
        job = job.replanned()
    caching.look_up(job.physical)
    return caching.outlooks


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


def _origin_lines(analysis: Analysis, sink: LogicalNode) -> Iterator[str]:
    """Neighbours that are made alike from their namesakes share a line."""
    if not analysis.plan.steps:
        return
    columns = analysis.facts[sink.inputs[0]].columns
    lines = ((name, _origin(analysis, name, columns[name])) for name in sink.input_schemas[0].names)
    yield "  columns:"
    for line, group in itertools.groupby(lines, key=lambda pair: pair[1]):
        yield f"    {', '.join(name for name, _ in group)}: {line}"


def _origin(analysis: Analysis, name: str, origin: Origin) -> str:
    def label(step: str) -> str:
        return analysis.plan.node(step).label

    roots = sorted(
        source if column == name else f"{source}.{column}" for source, column in origin.roots
    )
    facts = [f"from {', '.join(roots) or 'no column'}"]
    if origin.steps:
        facts[0] += f" by {', '.join(dict.fromkeys(map(label, origin.steps)))}"
    for fit in sorted(
        (one for one in origin.learnt if one.kind == "fit"), key=lambda one: one.step
    ):
        splits = analysis.splits.values()
        parts = [f"{s.node.label}.{part}" for s in splits for part in sorted(s.parts_in(fit.rows))]
        rows = ", ".join(parts) or analysis.plan.node(fit.step).inputs[1]
        facts.append(f"{label(fit.step)} fitted on {rows}")
    if origin.ahead.length:
        facts.append(f"looks ahead {origin.ahead.described}")
    if origin.unvouched_by:
        facts.append(
            f"not vouched for, since '{label(origin.unvouched_by)}' relates rows by your code"
        )
    return "; ".join(dict.fromkeys(facts))
