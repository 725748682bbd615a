"""Finding columns whose ids or scale would not mean the same everywhere."""

from __future__ import annotations

import itertools
import operator
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from recordmill.engine.compute.hashing import digest
from recordmill.engine.logical.bound_step import Use
from recordmill.engine.logical.pipeline import Node, Port, above
from recordmill.engine.logical.plan import LogicalNode, LogicalPlan
from recordmill.engine.logical.plan_nodes import Parts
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


_Traces = Mapping[Port, Mapping[str, _Trace]]


def compare_encodings(plan: LogicalPlan) -> LogicalPlan:
    columns = (column for node in plan.steps for column in node.bound.columns.values())
    if all(column.encoding is None for column in columns):
        return plan
    traces: dict[Port, Mapping[str, _Trace]] = {}
    for node in (node for node in plan.nodes if not node.is_sink):
        by_column = _read(node) if node.is_source else _through(plan, node, traces)
        traces |= dict.fromkeys(node.outputs, by_column)
    for node in plan.steps:
        if isinstance(node.spec, Parts) and node.spec.parts_must_agree:
            with node.locating():
                _require_like_parts(plan, node, traces)
    warnings = [message for node in plan.steps for message in _unstable_types(node, traces)]
    return plan.but(warnings=[*plan.warnings, *warnings])


def _read(node: LogicalNode) -> dict[str, _Trace]:
    if not isinstance(node.spec, FileSource):
        return {}
    return dict.fromkeys(node.spec.inferred_columns(node.scan.plan), _Trace(inferred_by=node.name))


def _through(plan: LogicalPlan, node: LogicalNode, traces: _Traces) -> dict[str, _Trace]:
    result = {name: t for port in reversed(node.row_inputs) for name, t in traces[port].items()}
    schema = plan.schema(node.outputs[0])
    fitted_on = [plan.fingerprint(port) for port in node.inputs[1:]]
    for name, column in node.bound.columns.items():
        sources = column.row_sources
        earlier = [traces[node.inputs[ref.input]].get(ref.name, _Trace()) for ref in sources]
        encodings = frozenset().union(*(trace.encodings for trace in earlier))
        if column.encoding is not None:
            result[name] = _Trace(
                encodings | {digest(wire_name(node.spec), column.encoding, fitted_on)}
            )
            continue
        types = [node.input_schemas[ref.input].field(ref.name).type for ref in sources]
        is_alike = name in schema.names and types == [schema.field(name).type]
        result[name] = _Trace(encodings, earlier[0].inferred_by if is_alike else "")
    names = set(schema.names)
    return {name: trace for name, trace in result.items() if name in names}


def _unstable_types(node: LogicalNode, traces: _Traces) -> Iterator[str]:
    by_source = defaultdict(list)
    for name, use in node.bound.reads_of(0).items():
        if use is Use.TYPED and (source := traces[node.inputs[0]].get(name, _Trace()).inferred_by):
            by_source[source].append(name)
    for source, names in by_source.items():
        yield (
            f"the type of {_listed(names)} was inferred, and step '{node.name}' treats 1 and \"1\" "
            f"differently, so another file could change every result. Declare the type in the "
            f"`schema` of '{source}'."
        )


def _require_like_parts(plan: LogicalPlan, split: Node, traces: _Traces) -> None:
    written: defaultdict[str, dict[str, set[frozenset[str]]]] = defaultdict(dict)
    for sink in plan.sinks:
        if len(parts := _parts_in(sink, split, plan.nodes)) == 1:
            for name in sink.input_schemas[0].names:
                encodings = traces[sink.inputs[0]].get(name, _Trace()).encodings
                written[parts[0]].setdefault(name, set()).add(encodings)
    for (part, ours), (other_part, theirs) in itertools.combinations(written.items(), 2):
        if names := [
            name for name in ours if name in theirs and ours[name].isdisjoint(theirs[name])
        ]:
            raise ConfigError(
                f"'{split.name}.{part}' and '{split.name}.{other_part}' encode {_listed(names)} "
                "differently, so equal values get other numbers. Give both the same step, with "
                "one `fit_on` or `path`. If it is meant, set `allow_leak: parts_differ` here."
            )


def _parts_in(sink: Node, split: Node, nodes: Sequence[Node]) -> list[str]:
    """The parts whose rows reach the sink. Rows that are only learnt from do not."""
    carrying = above([sink], nodes, by=operator.attrgetter("column_inputs"))
    ports = (port for node in [sink, *carrying] for port in node.column_inputs)
    return sorted({port.part for port in ports if port.step == split.name})


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(f"'{name}'" for name in names[:_NAMED]) + more
