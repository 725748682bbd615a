"""Each step says what it is in operators."""

from __future__ import annotations

import functools

import pyarrow as pa

from recordmill import resources
from recordmill.engine.logical.overlap import overlap
from recordmill.engine.logical.plan import Duties, Node, Plan, Port
from recordmill.engine.physical.assigned_shards import AssignedShards
from recordmill.engine.physical.builder import BroadcastRef, BuildContext, PlanBuilder
from recordmill.engine.physical.endpoints import Scan, WriteSink
from recordmill.engine.physical.plan import PhysicalNode
from recordmill.engine.physical.served_steps import with_serving
from recordmill.engine.runtime.metrics import FILTERED, SKIPPED, WarningCheck
from recordmill.engine.runtime.partition_spec import MAX_TASKS
from recordmill.engine.runtime.rejects import RejectBudget
from recordmill.engine.runtime.row_names import RowNames, row_names
from recordmill.sink_protocols import KeepsManifest, StoresTokenIds, ValidatesRows


def expand_steps(plan: Plan) -> Plan:
    duties, roots = Duties({message: WarningCheck(message) for message in plan.warnings}), []
    files: dict[str, str] = {}
    shared: dict[str, BroadcastRef] = {}
    builders: dict[Port, PlanBuilder] = {}
    shards = AssignedShards(plan)
    for node in plan.nodes:
        context = BuildContext(node.name, plan.seed, duties, shared)
        context.overlap = functools.partial(overlap, plan, *node.inputs)
        if node.inputs:
            context.row_names = functools.partial(row_names, plan, node.inputs[0], duties)
        inputs = [
            PlanBuilder(context, builders[port].node, builders[port].lineage)
            for port in node.inputs
        ]
        for number, port in enumerate(node.inputs):
            if (node.name, port) in plan.trial_cuts and number not in node.whole_inputs:
                inputs[number] = inputs[number].head(plan.trial_rows or 0, FILTERED)
        if node.is_sink:
            shards.require_kept(node)
            builder = shards.restored(node, *inputs)
            if isinstance(node.spec, KeepsManifest) and node.spec.serving:
                builder = builder.with_lineage(
                    with_serving(plan, node, builder.lineage, files, duties)
                )
            roots.append(_deliver(plan, node, builder))
            continue
        with node.locating():
            built = (
                _scan(plan, node, context) if node.is_source else node.spec._build(context, *inputs)
            )
        if context.applied_file and node.spec._file_option:
            files[node.name] = context.applied_file
        for port in node.outputs:
            builder = built[port.part] if isinstance(built, dict) else built
            builders[port] = builder.with_lineage(identity=plan.identities[port])
            shards.follow(node, port, inputs, builder)
    return plan.but(roots=tuple(roots), duties=duties)


def _scan(plan: Plan, node: Node, context: BuildContext) -> PlanBuilder:
    own = plan.sources[node.name]
    wanted = plan.columns.get(node.name, own.schema.names)
    # Rows cannot be counted without a column.
    fields = [field for field in own.schema if field.name in wanted] or list(own.schema)[:1]
    context.check(RejectBudget(node.name, node.spec.reject_budget))
    for warning in own.warnings:
        context.warn(warning)
    skipped = plan.skipped_splits.get(node.name, frozenset())
    size = sum(split.size for number, split in enumerate(own.splits) if number not in skipped)
    builder = context.begin(
        Scan(node.spec, own, plan.first_split, skipped=skipped),
        pa.schema(fields, own.schema.metadata),
        size,
        getattr(node.spec, "split_bytes", None)
        or max(resources.sizes().partition, size // MAX_TASKS),
    ).with_lineage(inputs=own.inputs)
    if plan.trial_rows is None:
        return builder
    if (node.name, None) in plan.trial_cuts:
        return builder.head(plan.trial_rows, SKIPPED)
    context.warn(f"the trial reads all of '{node.name}', since a step below it needs every row.")
    return builder


def _deliver(plan: Plan, node: Node, builder: PlanBuilder) -> PhysicalNode:
    lineage = builder.lineage
    if plan.allow_empty or lineage.allow_empty or (node.spec and node.spec.allow_empty):
        lineage = lineage.but(allow_empty=True)
        builder.context.may_be_empty.update(lineage.parts)
    sink, names = (
        node.spec.for_token_ids(lineage.token_ids)
        if isinstance(node.spec, StoresTokenIds)
        else node.spec,
        RowNames(),
    )
    if isinstance(sink, ValidatesRows):
        builder.context.check(RejectBudget(node.name, sink.reject_budget))
        names = builder.context.row_names()
    return builder._then(WriteSink(sink, lineage, names=names), None, ()).node
