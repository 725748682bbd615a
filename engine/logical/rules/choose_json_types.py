"""A column from JSON gets its exact type if it only passes through, and else its plain one."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from recordmill.engine.logical.binder import Binder
from recordmill.engine.logical.bound_step import Use
from recordmill.engine.logical.plan import LogicalPlan
from recordmill.errors import ConfigError
from recordmill.io_connectors.codecs.json_values.plans import JsonPlan, with_exact_types
from recordmill.io_connectors.codecs.json_values.spelling import has_unlike_items, spelling_of
from recordmill.sink_protocols import KeepsJson, partition_columns


def choose_json_types(plan: LogicalPlan, binder: Binder) -> LogicalPlan:
    if undecided := _undecided(plan):
        columns = dict.fromkeys(undecided, _read_as_json(plan))
        reads = (node.bound.reads_of(0).items() for node in plan.steps)
        queried = {name for uses in reads for name, use in uses if use is Use.VALUES}
        plan = _made_exact(plan, binder, columns, queried=queried)
    # The types of an incremental dataset must not follow each day's values.
    if not (plan.pipeline.is_open or plan.pipeline.incremental) and (undecided := _undecided(plan)):
        used = _used_columns(plan)
        passing = {name: _passing(plan, source, used) for name, source in undecided.items()}
        is_typed = any(isinstance(n.spec, KeepsJson) and n.spec.stores_types for n in plan.sinks)
        plan = _made_exact(plan, binder, passing, stored=is_typed)
    return plan.but(warnings=[*plan.warnings, *_losses(plan)])


def _undecided(plan: LogicalPlan) -> dict[str, JsonPlan]:
    sources = ((node.name, node.scan.plan) for node in plan.sources)
    return {
        name: source for name, source in sources if isinstance(source, JsonPlan) and source.choices
    }


def _made_exact(
    plan: LogicalPlan,
    binder: Binder,
    columns: Mapping[str, set[str]],
    stored: bool = False,
    queried: Collection[str] = (),
) -> LogicalPlan:
    """`columns` are by source."""
    if not any(columns.values()):
        return plan
    sources = {
        node.name: with_exact_types(node.scan.plan, columns.get(node.name, ()), stored, queried)
        for node in plan.sources
    }
    try:
        return binder.bind(plan.pipeline, sources)
    except ConfigError:
        # Both types are guesses from the same values, and only SQL can tell which one it takes.
        return plan


def _read_as_json(plan: LogicalPlan) -> set[str]:
    """The names, in any source, of the columns that some step needs as their JSON had them."""
    names: set[str] = set()
    for step in (node.bound for node in reversed(plan.steps)):
        sources = [step.columns[name].row_sources for name in names & step.columns.keys()]
        names |= {refs[0].name for refs in sources if len(refs) == 1}
        names |= {name for name, use in step.reads_of(0).items() if use is Use.JSON}
    return names


def _used_columns(plan: LogicalPlan) -> set[str]:
    """The names, in any source, of the columns whose values some step looks at."""
    used = {name for node in plan.sinks for name in partition_columns(node.spec)}
    for step in (node.bound for node in reversed(plan.steps)):
        used |= step.looks_at()
        used |= {
            ref.name for name in used & step.columns.keys() for ref in step.columns[name].sources
        }
    return used


def _passing(plan: LogicalPlan, source: JsonPlan, used: set[str]) -> set[str]:
    sinks = [node.spec for node in plan.sinks]
    return {
        field.name
        for field in source.schema
        if field.name in source.choices.keys() - used
        and all(isinstance(sink, KeepsJson) and sink.keeps_json(field) for sink in sinks)
    }


def _losses(plan: LogicalPlan) -> Iterator[str]:
    """What plain types change in the columns that are written."""
    as_json, gain_keys = set(), []
    for node in (node for node in plan.sinks if node.spec):
        for field in node.input_schemas[0]:
            if isinstance(node.spec, KeepsJson) and node.spec.keeps_json(field):
                as_json.add(field.name)
            elif has_unlike_items(spelling_of(field)):
                gain_keys.append(
                    f"the objects in column '{field.name}' differ in their keys, and '{node.name}' "
                    "gives each all of them. To keep them as they are, cast the column to json."
                )
    for source in _undecided(plan).values():
        yield from (
            loss for n, choice in source.choices.items() if n in as_json for loss in choice.losses
        )
    yield from gain_keys
