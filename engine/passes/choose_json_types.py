"""A column from JSON gets its exact type if it only passes through, and else its plain one."""

from __future__ import annotations

import dataclasses

from recordmill.engine.passes.find_schemas import find_schemas
from recordmill.engine.plan import Plan
from recordmill.errors import ConfigError
from recordmill.io_connectors.codecs.json_values.plans import JsonPlan, with_exact_types


def choose_json_types(plan: Plan) -> Plan:
    undecided = {name: own for name, own in plan.sources.items() if isinstance(own, JsonPlan)}
    if plan.open or not any(own.choices for own in undecided.values()):
        return find_schemas(plan)
    # The types of an incremental dataset must not follow each day's values.
    if not plan.incremental:
        used = _used_columns(find_schemas(plan))
        sources = {
            name: with_exact_types(own, _passing(plan, own, used))
            for name, own in undecided.items()
        }
        try:
            return _with_warnings(find_schemas(plan.but(sources={**plan.sources, **sources})))
        except ConfigError:
            pass  # As when inputs whose plain types agree are concatenated.
    return _with_warnings(find_schemas(plan))


def _used_columns(plan: Plan) -> set[str]:
    """The names, in any source, of the columns whose values some step looks at."""
    used: set[str] = set()
    for node in reversed(plan.nodes):
        if node.is_sink:
            used |= set(node.spec._partition_by if node.spec else ())
        elif node.is_step:
            schemas = [plan.schemas[port] for port in node.inputs]
            with node.locating():
                used |= set(node.spec._looks_at(*schemas))
                made = node.spec._made_from(schemas[0]) if schemas else {}
            used |= {old for new, olds in made.items() if new in used for old in olds}
    return used


def _passing(plan: Plan, source: JsonPlan, used: set[str]) -> set[str]:
    sinks = [node.spec for node in plan.nodes if node.is_sink]
    return {
        name
        for name in source.choices.keys() - used
        if all(sink and sink._keeps_json(source.schema.field(name)) for sink in sinks)
    }


def _with_warnings(plan: Plan) -> Plan:
    """Says what a plain type changes in a column that is written where it could be exact."""
    written = {
        field.name
        for node in plan.nodes
        if node.is_sink and node.spec
        for field in plan.schemas[node.inputs[0]]
        if node.spec._keeps_json(field)
    }
    sources = dict(plan.sources)
    for name, own in plan.sources.items():
        if isinstance(own, JsonPlan):
            losses = [loss for n in own.choices if n in written for loss in own.choices[n].losses]
            sources[name] = dataclasses.replace(own, warnings=[*own.warnings, *losses])
    return plan.but(sources=sources)
