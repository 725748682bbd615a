"""Sources read only the columns that some step or sink below them needs."""

from __future__ import annotations

from collections import defaultdict

from recordmill.engine.logical.plan import Node, Plan, Port


def prune_columns(plan: Plan) -> Plan:
    if plan.open:
        return plan
    wanted: defaultdict[Port, set[str]] = defaultdict(set)
    for node in reversed(plan.nodes):
        below = {name for port in node.outputs for name in wanted[port]}
        schemas = [plan.schemas[port] for port in node.inputs]
        with node.locating():
            whole = [set(schema.names) for schema in schemas]
            needs = node.spec._needs(below, *schemas) if node.is_step else whole
        for port, names in zip(node.inputs, needs, strict=True):
            wanted[port] |= names

    def narrowed(node: Node) -> Node:
        schemas = (plan.schemas[port] for port in node.inputs)
        return node.but(spec=node.spec._for_fewer_columns(*schemas)) if node.is_step else node

    columns = {name: wanted[Port(name)] for name in plan.sources.keys() - plan.all_columns}
    return plan.but(nodes=[narrowed(node) for node in plan.nodes], columns=columns)
