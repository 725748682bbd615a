"""A column from JSON gets its exact type if it only passes through, and else its plain one."""

from __future__ import annotations

from recordmill.engine.passes.find_schemas import find_schemas
from recordmill.engine.plan import Plan
from recordmill.errors import ConfigError
from recordmill.io_connectors.codecs.json_values.plans import JsonPlan, with_exact_types
from recordmill.io_connectors.codecs.json_values.spelling import has_unlike_items, spelling_of


def choose_json_types(plan: Plan) -> Plan:
    undecided = _undecided(plan)
    if not any(f.metadata for own in plan.sources.values() for f in own.schema) and not undecided:
        return find_schemas(plan)
    if any(own.choices for own in undecided.values()):
        plan = _with_types_that_steps_need(plan)
        undecided = _undecided(plan)
    # The types of an incremental dataset must not follow each day's values.
    if not (plan.open or plan.incremental) and any(own.choices for own in undecided.values()):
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


def _undecided(plan: Plan) -> dict[str, JsonPlan]:
    return {name: own for name, own in plan.sources.items() if isinstance(own, JsonPlan)}


def _with_types_that_steps_need(plan: Plan) -> Plan:
    schemas, names = find_schemas(plan).schemas, set[str]()
    for node in (node for node in reversed(plan.nodes) if node.is_step and node.inputs):
        made = node.spec._made_from(schemas[node.inputs[0]]) if names else {}
        names |= {olds[0] for new, olds in made.items() if new in names and len(olds) == 1}
        names |= set(node.spec._reads_as_json(schemas[node.inputs[0]]))
    if not names:
        return plan
    exact = plan.but(sources={n: with_exact_types(own, names) for n, own in plan.sources.items()})
    try:
        find_schemas(exact)
    except ConfigError:
        return plan  # Another step looks into the column.
    return exact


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
    """Says what plain types change in the columns that are written."""
    as_json, gain_keys = set(), []
    for node in (node for node in plan.nodes if node.is_sink and node.spec):
        for field in plan.schemas[node.inputs[0]]:
            if node.spec._keeps_json(field):
                as_json.add(field.name)
            elif has_unlike_items(spelling_of(field)):
                gain_keys.append(
                    f"the objects in column '{field.name}' differ in their keys, and '{node.name}' "
                    "gives each all of them. To keep them as they are, cast the column to json."
                )
    choices = (own.choices for own in plan.sources.values() if isinstance(own, JsonPlan))
    losses = [loss for own in choices for n in own if n in as_json for loss in own[n].losses]
    return plan.but(warnings=[*plan.warnings, *losses, *gain_keys])
