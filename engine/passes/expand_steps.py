"""Each step says what it is in operators."""

from __future__ import annotations

import functools

import pyarrow as pa

from recordmill.engine.assigned_shards import AssignedShards
from recordmill.engine.flow import Flow, Side, Site
from recordmill.engine.operators import Deliver, Scan
from recordmill.engine.overlap import overlap
from recordmill.engine.plan import Duties, Node, Plan, Port
from recordmill.engine.relation import Relation
from recordmill.engine.row_names import RowNames, row_names
from recordmill.engine.serving import with_serving
from recordmill.engine.tasks.chunk import CHUNK_BYTES, MAX_TASKS
from recordmill.engine.tasks.ledger import FILTERED, SKIPPED, Notice
from recordmill.engine.tasks.rejects import RejectBudget


def expand_steps(plan: Plan) -> Plan:
    duties, roots = Duties({message: Notice(message) for message in plan.warnings}), []
    files: dict[str, str] = {}
    shared: dict[str, Side] = {}
    flows: dict[Port, Flow] = {}
    shards = AssignedShards(plan)
    for node in plan.nodes:
        site = Site(node.name, plan.seed, duties, shared)
        site.overlap = functools.partial(overlap, plan, *node.inputs)
        if node.inputs:
            site.row_names = functools.partial(row_names, plan, node.inputs[0], duties)
        inputs = [Flow(site, flows[port].relation, flows[port].lineage) for port in node.inputs]
        for number, port in enumerate(node.inputs):
            if (node.name, port) in plan.trial_cuts and number not in node.whole_inputs:
                inputs[number] = inputs[number].head(plan.trial_rows or 0, FILTERED)
        if node.is_sink:
            shards.require_kept(node)
            flow = shards.restored(node, *inputs)
            if node.spec and node.spec._serving:
                flow = flow.with_lineage(with_serving(plan, node, flow.lineage, files, duties))
            roots.append(_deliver(plan, node, flow))
            continue
        with node.locating():
            built = _scan(plan, node, site) if node.is_source else node.spec._build(site, *inputs)
        if site.applied_file and node.spec._file_option:
            files[node.name] = site.applied_file
        for port in node.outputs:
            flow = built[port.part] if isinstance(built, dict) else built
            flows[port] = flow.with_lineage(identity=plan.identities[port])
            shards.follow(node, port, inputs, flow)
    return plan.but(roots=tuple(roots), duties=duties)


def _scan(plan: Plan, node: Node, site: Site) -> Flow:
    own = plan.sources[node.name]
    wanted = plan.columns.get(node.name, own.schema.names)
    # Rows cannot be counted without a column.
    fields = [field for field in own.schema if field.name in wanted] or list(own.schema)[:1]
    site.check(RejectBudget(node.name, node.spec.reject_budget))
    for warning in own.warnings:
        site.warn(warning)
    skipped = plan.skipped_splits.get(node.name, frozenset())
    size = sum(split.size for number, split in enumerate(own.splits) if number not in skipped)
    flow = site.begin(
        Scan(node.spec, own, plan.first_split, skipped=skipped),
        pa.schema(fields, own.schema.metadata),
        size,
        getattr(node.spec, "split_bytes", None) or max(CHUNK_BYTES, size // MAX_TASKS),
    ).with_lineage(inputs=own.inputs)
    if plan.trial_rows is None:
        return flow
    if (node.name, None) in plan.trial_cuts:
        return flow.head(plan.trial_rows, SKIPPED)
    site.warn(f"the trial reads all of '{node.name}', since a step below it needs every row.")
    return flow


def _deliver(plan: Plan, node: Node, flow: Flow) -> Relation:
    lineage = flow.lineage
    if plan.allow_empty or lineage.allow_empty or (node.spec and node.spec.allow_empty):
        lineage = lineage.but(allow_empty=True)
        flow.site.may_be_empty.update(lineage.parts)
    sink, names = node.spec and node.spec._for_tokens(lineage.token_ids), RowNames()
    if sink and sink._reject_budget is not None:
        flow.site.check(RejectBudget(node.name, sink._reject_budget))
        names = flow.site.row_names()
    return flow._then(Deliver(sink, lineage, names=names), None, ()).relation
