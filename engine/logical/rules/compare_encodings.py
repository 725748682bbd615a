"""Finding columns whose ids or scale would not mean the same everywhere."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from recordmill.engine.compute.hashing import digest
from recordmill.engine.logical.plan import Node, Plan, Port, above
from recordmill.errors import ConfigError
from recordmill.io_connectors.datasets.file_source import FileSource
from recordmill.wire_names import wire_name

_NAMED = 5


@dataclass(frozen=True)
class _Trace:
    """Where a column's values have been."""

    encodings: frozenset[str] = frozenset()
    inferred_by: str = ""
    """The source that chose its type by its values, unless a step has changed that type."""


_Traces = dict[str, _Trace]


def compare_encodings(plan: Plan) -> Plan:
    steps = [node for node in plan.nodes if node.is_step]
    encodings = {node.name: _encodings(plan, node) for node in steps}
    if not any(encodings.values()):
        return plan
    traces: dict[Port, _Traces] = {}
    for node in (node for node in plan.nodes if not node.is_sink):
        own = _read(plan, node) if node.is_source else _through(plan, node, traces, encodings)
        traces |= dict.fromkeys(node.outputs, own)
    found = [message for node in steps for message in _unstable_types(plan, node, traces)]
    for node in (node for node in steps if node.spec._parts_must_agree):
        with node.locating():
            _require_like_parts(plan, node, traces)
    return plan.but(warnings=[*plan.warnings, *found])


def _encodings(plan: Plan, node: Node) -> dict[str, str]:
    if not node.inputs:
        return {}
    learnt_from = [plan.identities[port] for port in node.inputs[1:]]
    own = node.spec._encodings(plan.schemas[node.inputs[0]], learnt_from)
    return {name: digest(wire_name(node.spec), meaning) for name, meaning in own.items()}


def _read(plan: Plan, node: Node) -> _Traces:
    if not isinstance(node.spec, FileSource):
        return {}
    inferred = node.spec.inferred_columns(plan.sources[node.name])
    return {name: _Trace(inferred_by=node.name) for name in inferred}


def _through(
    plan: Plan, node: Node, traces: Mapping[Port, _Traces], encodings: Mapping[str, dict[str, str]]
) -> _Traces:
    if not node.inputs:
        return {}
    ports = node.inputs if node.spec._many_inputs else node.inputs[:1]
    given = {name: own for port in reversed(ports) for name, own in traces[port].items()}
    before, after = plan.schemas[node.inputs[0]], plan.schemas[node.outputs[0]]
    made = {}
    for name, sources in node.spec._made_from(before).items():
        earlier = [given.get(source, _Trace()) for source in sources]
        encoding = encodings[node.name].get(name)
        is_alike = len(sources) == 1 and before.field(sources[0]).type == after.field(name).type
        made[name] = _Trace(
            frozenset([encoding] if encoding else []).union(*(one.encodings for one in earlier)),
            earlier[0].inferred_by if is_alike and not encoding else "",
        )
    return {name: own for name, own in (given | made).items() if name in after.names}


def _unstable_types(plan: Plan, node: Node, traces: Mapping[Port, _Traces]) -> Iterator[str]:
    by_source = defaultdict(list)
    for port in node.inputs[:1]:
        for name in node.spec._type_bound(plan.schemas[port]):
            if source := traces[port].get(name, _Trace()).inferred_by:
                by_source[source].append(name)
    for source, names in by_source.items():
        yield (
            f"the type of {_listed(names)} was inferred, and step '{node.name}' treats 1 and \"1\" "
            f"differently, so another file could change every result. Declare the type in the "
            f"`schema` of '{source}'."
        )


def _require_like_parts(plan: Plan, node: Node, traces: Mapping[Port, _Traces]) -> None:
    written: defaultdict[str, dict[str, set[frozenset[str]]]] = defaultdict(dict)
    for sink in (one for one in plan.nodes if one.is_sink):
        (port,) = sink.inputs
        if len(parts := _parts_in(sink, node, plan.nodes)) == 1:
            for name in plan.schemas[port].names:
                own = traces[port].get(name, _Trace()).encodings
                written[parts[0]].setdefault(name, set()).add(own)
    for (part, one), (other_part, other) in itertools.combinations(written.items(), 2):
        if names := [name for name in one if name in other and one[name].isdisjoint(other[name])]:
            raise ConfigError(
                f"'{node.name}.{part}' and '{node.name}.{other_part}' encode {_listed(names)} "
                "differently, so equal values get other numbers. Give both the same step, with "
                "one `fit_on` or `path`. If it is meant, set `allow_leak: parts_differ` here."
            )


def _parts_in(sink: Node, split: Node, nodes: Sequence[Node]) -> list[str]:
    """The parts whose rows reach the sink. Rows that are only learnt from do not."""
    carrying = [
        node if not node.is_step or node.spec._many_inputs else node.but(inputs=node.inputs[:1])
        for node in nodes
    ]
    ports = (port for node in [sink, *above([sink], carrying)] for port in node.inputs)
    return sorted({port.part for port in ports if port.step == split.name})


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(f"'{name}'" for name in names[:_NAMED]) + more
