"""Every step's schema, and with it every error that can be told from types."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from recordmill.engine.logical.plan import Node, Plan, Port
from recordmill.sink_protocols import check_rows


def find_schemas(plan: Plan) -> Plan:
    schemas = dict(plan.schemas)
    for node in plan.nodes:
        inputs = [schemas[port] for port in node.inputs]
        with node.locating():
            if node.is_source:
                schemas[Port(node.name)] = plan.sources[node.name].schema
            elif node.is_step:
                schemas |= checked_schemas(node, inputs)
            elif node.spec is not None:
                check_rows(node.spec, inputs[0])
    return plan.but(schemas=schemas)


def checked_schemas(node: Node, inputs: Sequence[pa.Schema]) -> dict[Port, pa.Schema]:
    if inputs:
        node.spec._uses(inputs[0])
    return {port: node.spec._part_schema(port.part, *inputs) for port in node.outputs}
