"""A column from JSON gets its exact type if it only passes through, and else its plain one."""

from __future__ import annotations

from recordmill.engine.logical.find_schemas import find_schemas
from recordmill.engine.logical.plan import Plan
from recordmill.errors import ConfigError
from recordmill.io_connectors.codecs.json_values.plans import JsonPlan, with_exact_types
from recordmill.io_connectors.codecs.json_values.spelling import has_unlike_items, spelling_of
from recordmill.sink_protocols import KeepsJson, partition_columns


def choose_json_types(plan: Plan) -> Plan:
    plan = find_schemas(plan)
    is_spelt = any(field.metadata for own in plan.sources.values() for field in own.schema)
    if not is_spelt and not any(isinstance(own, JsonPlan) for own in plan.sources.values()):
        return plan
    if undecided := _undecided(plan):
        plan = _made_exact(plan, dict.fromkeys(undecided, _read_as_json(plan)))
    # The types of an incremental dataset must not follow each day's values.
    if not (plan.open or plan.incremental) and (undecided := _undecided(plan)):
        used = _used_columns(plan)
        passing = {name: _passing(plan, source, used) for name, source in undecided.items()}
        is_typed = any(
            node.spec and getattr(node.spec, "stores_types", True)
            for node in plan.nodes
            if node.is_sink
        )
        plan = _made_exact(plan, passing, stored=is_typed)
    return _with_warnings(plan)


def _undecided(plan: Plan) -> dict[str, JsonPlan]:
    sources = plan.sources.items()
    return {name: own for name, own in sources if isinstance(own, JsonPlan) and own.choices}


def _made_exact(plan: Plan, columns: dict[str, set[str]], stored: bool = False) -> Plan:
    """`columns` are by source."""
    exact = {
        source: with_exact_types(plan.sources[source], names, stored)
        for source, names in columns.items()
        if names
    }
    try:
        return find_schemas(plan.but(sources={**plan.sources, **exact})) if exact else plan
    except ConfigError:
        # A step looks into such a column, or joins inputs of which only the plain types agree.
        return plan


def _read_as_json(plan: Plan) -> set[str]:
    """The names, in any source, of the columns that some step needs as their JSON had them."""
    names: set[str] = set()
    for node in (node for node in reversed(plan.nodes) if node.is_step and node.inputs):
        schema = plan.schemas[node.inputs[0]]
        made = node.spec._made_from(schema) if names else {}
        names |= {olds[0] for new, olds in made.items() if new in names and len(olds) == 1}
        names |= set(node.spec._reads_as_json(schema))
    return names


def _used_columns(plan: Plan) -> set[str]:
    """The names, in any source, of the columns whose values some step looks at."""
    used: set[str] = set()
    for node in reversed(plan.nodes):
        if node.is_sink:
            used |= set(partition_columns(node.spec))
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
        if all(
            isinstance(sink, KeepsJson) and sink.keeps_json(source.schema.field(name))
            for sink in sinks
        )
    }


def _with_warnings(plan: Plan) -> Plan:
    """Says what plain types change in the columns that are written."""
    as_json, gain_keys = set(), []
    for node in (node for node in plan.nodes if node.is_sink and node.spec):
        for field in plan.schemas[node.inputs[0]]:
            if isinstance(node.spec, KeepsJson) and node.spec.keeps_json(field):
                as_json.add(field.name)
            elif has_unlike_items(spelling_of(field)):
                gain_keys.append(
                    f"the objects in column '{field.name}' differ in their keys, and '{node.name}' "
                    "gives each all of them. To keep them as they are, cast the column to json."
                )
    choices = (own.choices for own in plan.sources.values() if isinstance(own, JsonPlan))
    losses = [loss for own in choices for n in own if n in as_json for loss in own[n].losses]
    return plan.but(warnings=[*plan.warnings, *losses, *gain_keys])
