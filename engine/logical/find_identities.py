"""A fingerprint for each output of a step: of its sources, and of the steps on the way."""

from __future__ import annotations

from typing import Any

from recordmill.contracts import Sink, Source
from recordmill.engine.compute.hashing import digest
from recordmill.engine.logical.plan import Plan, Port
from recordmill.wire_names import wire_name

_NOT_OF_THE_ROWS = {"path", "if_exists", "unfilled_partitions", "repeated_inputs"}


def find_identities(plan: Plan) -> Plan:
    found: dict[Port, str] = {}
    for node in plan.nodes:
        if node.is_source:
            own = plan.sources[node.name]
            found[Port(node.name)] = digest(
                source_identity(node.spec), own.inputs, own.schema.names
            )
        elif node.is_step:
            with node.locating():
                above, identity = [found[port] for port in node.inputs], node.spec._identity()
                files = node.spec._file_versions()
            found |= {port: digest(above, identity, port.part, *files) for port in node.outputs}
    return plan.but(identities=found)


def source_identity(source: Source) -> Any:
    return [wire_name(source), source.model_dump(exclude_defaults=True)]


def sink_identity(sink: Sink) -> Any:
    """The options that shape the output. Where it goes, and what it replaces, do not."""
    options = sink.model_dump(exclude_defaults=True, exclude=_NOT_OF_THE_ROWS)
    return [wire_name(sink), options]
