"""From the logical plan to a first physical one: each node builds its operators."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from recordmill import resources
from recordmill.engine.commit.hub_layout import HubLayout
from recordmill.engine.compute.batch import SOURCE_ID, has_source_ids
from recordmill.engine.logical.pipeline import Port
from recordmill.engine.logical.plan import LogicalNode, LogicalPlan
from recordmill.engine.logical.rules.prune_columns import available_columns
from recordmill.engine.physical.across_parts import AcrossParts, forget_part_counts
from recordmill.engine.physical.assigned_shards import AssignedShards
from recordmill.engine.physical.build_context import BuildContext, Collected, allows_empty
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.physical.endpoints import Scan, WriteSink
from recordmill.engine.physical.plan import PhysicalNode, PhysicalPlan
from recordmill.engine.physical.served_steps import with_served_steps
from recordmill.engine.physical.source_ids import SourceIds
from recordmill.engine.physical.text_keys import with_keys_checked
from recordmill.engine.runtime.metrics import FILTERED, SKIPPED, Metrics, WarningCheck, part_count
from recordmill.engine.runtime.partition_spec import MAX_TASKS
from recordmill.engine.runtime.rejects import RejectBudget
from recordmill.engine.runtime.row_names import RowNames
from recordmill.sink_protocols import KeepsManifest, ValidatesRows


def expand_steps(plan: LogicalPlan) -> PhysicalPlan:
    collected = Collected({message: WarningCheck(message) for message in plan.warnings})
    built: dict[Port, PlanBuilder] = {}
    shards, roots = AssignedShards(plan), []
    source_ids, across = SourceIds(plan), AcrossParts()
    for node in plan.nodes:
        context = BuildContext(plan, node, pa.schema([]), collected, prefix=node.name)
        inputs = [built[port].within(context) for port in node.inputs]
        for number, port in enumerate(node.inputs):
            if (node.name, port) in plan.trial_cuts and number not in node.whole_inputs:
                inputs[number] = inputs[number].head(plan.pipeline.trial_rows or 0, FILTERED)
            inputs[number] = source_ids.for_input(node, number, inputs[number])
        context = replace(context, schema=output_schema(node, [rows.schema for rows in inputs]))
        inputs = [rows.within(context) for rows in inputs]
        if node.is_sink:
            shards.require_kept(node)
            roots.append(_write(context, shards.restored(node, *inputs)))
            continue
        with node.locating():
            result = _scan(context) if node.is_source else build_step(context, inputs, across)
        for port in node.outputs:
            built[port] = result[port.part] if isinstance(result, Mapping) else result
            shards.follow(node, port, inputs, built[port])
    if not plan.pipeline.is_open:
        read = {port for node in plan.nodes for port in node.own_inputs}
        unread = (port for port in built if port.part and port not in read)
        collected.checks |= {f"{port} unused": _UnusedPart(port) for port in unread}
    if any(node.parts_seen for node in plan.nodes):
        collected.checks[f"{plan.nodes[-1].name} parts"] = forget_part_counts
    return PhysicalPlan(
        logical=plan,
        roots=tuple(roots),
        effects=collected.effects(),
        seeded=frozenset(collected.seeded),
        ports={port: (rows.node.name, rows.lineage) for port, rows in built.items()},
    )


def output_schema(node: LogicalNode, inputs: list[pa.Schema]) -> pa.Schema:
    if node.is_sink:
        return inputs[0]
    schema = next(iter(node.schemas.values()))
    if node.is_step:
        schema = available_columns(node.bound, node.rows, inputs, schema) if inputs else schema
        return schema.insert(0, SOURCE_ID) if inputs and has_source_ids(inputs[0]) else schema
    # Rows cannot be counted without a column.
    fields = [field for field in schema if field.name in node.scan.columns] or list(schema)[:1]
    return pa.schema(fields, schema.metadata)


def build_step(
    context: BuildContext, inputs: Sequence[PlanBuilder], across: AcrossParts
) -> PlanBuilder | Mapping[str, PlanBuilder]:
    if context.node.parts_seen:
        return across.build(context, inputs)
    return context.node.bound.build(context, *map(with_keys_checked, inputs[:1]), *inputs[1:])


def _scan(context: BuildContext) -> PlanBuilder:
    plan, node, source = context.plan, context.node, context.node.spec
    scan, trial_rows = node.scan, plan.pipeline.trial_rows
    context.check(RejectBudget(node.name, source.reject_budget))
    for warning in scan.plan.warnings:
        context.warn(warning)
    size = sum(split.size for n, split in enumerate(scan.plan.splits) if n not in scan.skipped)
    usual = max(resources.sizes().partition, size // MAX_TASKS)
    builder = PlanBuilder.starting(
        context,
        Scan(source, scan.plan, skipped=scan.skipped),
        size,
        getattr(source, "split_bytes", None) or usual,
    )
    if trial_rows is None:
        return builder
    if (node.name, None) in plan.trial_cuts:
        return builder.head(trial_rows, SKIPPED)
    context.warn(f"the trial reads all of '{node.name}', since a step below it needs every row.")
    return builder


def _write(context: BuildContext, builder: PlanBuilder) -> PhysicalNode:
    sink, names = context.node.spec, RowNames()
    if isinstance(sink, KeepsManifest) and sink.serving:
        builder = with_served_steps(builder, sink.serving)
    if isinstance(sink, ValidatesRows):
        context.check(RejectBudget(context.label, sink.reject_budget))
        names = context.row_names()
    attachments = builder.lineage.attachments_by_name()
    allow_empty = allows_empty(context.plan, context.node)
    layout = HubLayout.of(context.plan, context.node, dict(builder.lineage.applied_files))
    return builder.then(WriteSink(sink, attachments, allow_empty, names=names, layout=layout)).node


@dataclass(frozen=True)
class _UnusedPart:
    port: Port

    def __call__(self, metrics: Metrics) -> None:
        rows = metrics.counts[self.port.step, part_count(self.port.part)]
        metrics.counts[self.port.step, FILTERED] += rows
        message = f"no step reads '{self.port}', so its {{count}} rows count as filtered."
        metrics.warnings[self.port.step, message] = rows
