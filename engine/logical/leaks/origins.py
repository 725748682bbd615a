"""How each column below a step was made, from how those above it were."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

from recordmill.engine.compute.hashing import digest
from recordmill.engine.logical.bound_step import NO_TIME, Column, Match, Span
from recordmill.engine.logical.leaks.conditions import keeps_order
from recordmill.engine.logical.leaks.facts import Facts, Learning, Origin
from recordmill.engine.logical.plan import LogicalNode, LogicalPlan
from recordmill.engine.logical.plan_nodes import Fit, LooksBack
from recordmill.io_connectors.datasets.file_source import FileSource
from recordmill.wire_names import wire_name

_MOST_RECIPES = 16


def source_columns(node: LogicalNode) -> dict[str, Origin]:
    """Or those of a step that takes rows from the user's own Beam steps."""
    inferred = (
        node.spec.inferred_columns(node.scan.plan) if isinstance(node.spec, FileSource) else ()
    )
    return {
        name: Origin(
            recipes=frozenset([name]),
            roots=frozenset([(node.name, name)]),
            inferred_by=node.name if name in inferred else "",
        )
        for name in node.schemas[""].names
    }


def columns_below(
    plan: LogicalPlan, node: LogicalNode, inputs: Sequence[Facts]
) -> Mapping[str, Origin]:
    if not node.changes_values and len(node.schemas) == 1:
        return inputs[0].columns
    made = {name: _made(plan, node, name, inputs) for name in node.bound.columns}
    passing = inputs if node.rows.other_inputs == "merged" else inputs[:1]
    if _repeats_groups(node, inputs[0]):
        passing = [_as_joined_back(inputs[0])]
    return {
        name: made.get(name) or _merged([f.columns[name] for f in passing if name in f.columns])
        for name in dict.fromkeys(name for schema in node.schemas.values() for name in schema.names)
    }


def _repeats_groups(node: LogicalNode, given: Facts) -> bool:
    rows = node.rows
    multiplies = (rows.ids, rows.count) == ("derived", "any") and rows.other_inputs != "merged"
    return multiplies and bool(given.ids) and given.unique_by is not None


def _as_joined_back(groups: Facts) -> Facts:
    """Each copy of a group's row has the aggregates of all the group's rows."""
    key = groups.unique_by or ()
    learnt = {Learning(step=groups.summarised_by, kind="aggregate", rows=groups.routes, key=key)}
    columns = groups.columns.items()
    return groups.but(
        columns={
            n: one if one.follows_from(key) else one.but(learnt=one.learnt | learnt)
            for n, one in columns
        }
    )


def span_to_wait(column: Column, inputs: Sequence[Facts]) -> Span:
    """For a column of earlier rows: how long after a row's time all that it takes is known."""
    number = column.match.input if column.match else 0
    taken = (inputs[number].columns[ref.name] for ref in column.sources if ref.input == number)
    return max([inputs[number].ahead, *(origin.ahead for origin in taken)])


def _merged(origins: Sequence[Origin]) -> Origin:
    if len(set(origins)) < 2:
        return origins[0] if origins else Origin(recipes=frozenset())
    recipes = sorted({recipe for origin in origins for recipe in origin.recipes})
    first, are_alike = origins[0], len({origin.recipes for origin in origins}) == 1
    return _from(origins).but(
        recipes=frozenset(recipes[:_MOST_RECIPES]),
        parents=first.parents if are_alike else (),
        rises=are_alike and first.rises,
        inferred_by=next(filter(None, (origin.inferred_by for origin in origins)), ""),
    )


def _from(origins: Sequence[Origin]) -> Origin:
    """What any column has that is made of these."""
    return Origin(
        recipes=frozenset(),
        roots=frozenset().union(*(origin.roots for origin in origins)),
        steps=tuple(dict.fromkeys(step for origin in origins for step in origin.steps)),
        learnt=frozenset().union(*(origin.learnt for origin in origins)),
        ahead=max((origin.ahead for origin in origins), default=NO_TIME),
        unvouched_by=next(filter(None, (origin.unvouched_by for origin in origins)), ""),
    )


def _made(plan: LogicalPlan, node: LogicalNode, name: str, inputs: Sequence[Facts]) -> Origin:
    column = node.bound.columns[name]
    sources = [inputs[ref.input].columns[ref.name] for ref in column.row_sources]
    if column.kind == "opaque":
        origin = _guessed(node, name, sources, inputs)
    elif column.kind == "computed" or column.kind == "encoded":
        origin = _computed(plan, node, column, sources)
    else:
        origin = sources[0] if column.kind == "copied" else _from(sources[:1])
        origin = origin.but(recipes=sources[0].recipes)
    types = [node.input_schemas[ref.input].field(ref.name).type for ref in column.row_sources]
    schema = next(iter(node.schemas.values()))
    if column.kind != "encoded" and name in schema.names and types == [schema.field(name).type]:
        origin = origin.but(inferred_by=sources[0].inferred_by)
    if isinstance(node.spec, Fit) and len(inputs) > 1:
        learnt = [inputs[1].columns[ref.name] for ref in column.sources if ref.input == 1]
        # Other rows may lack a key, which then gets values of all.
        is_own = node.fits_by_default and inputs[0].routes == inputs[1].routes
        key = tuple(inputs[0].columns[name] for name in column.fitted_by if is_own)
        fit = Learning(step=node.name, kind="fit", rows=inputs[1].routes, key=key)
        origin = origin.but(learnt=origin.learnt | _from(learnt).learnt | {fit})
    return _matched(node, column, column.match, origin, inputs) if column.match else origin


def _guessed(
    node: LogicalNode, name: str, sources: Sequence[Origin], inputs: Sequence[Facts]
) -> Origin:
    """A column that keeps its name is taken to be as it was. A new one may come from any."""
    read = (
        one.columns[n] for number, one in enumerate(inputs) for n in node.bound.reads_of(number)
    )
    origin = _merged(sources) if sources else _from(list(read))
    if not sources:
        recipe = digest(node.fingerprint.options, name)
        origin = origin.but(recipes=frozenset([recipe]), steps=(*origin.steps, node.name))
    return origin if node.rows.depends_on == "row" else origin.but(unvouched_by=node.name)


def _computed(
    plan: LogicalPlan, node: LogicalNode, column: Column, sources: Sequence[Origin]
) -> Origin:
    definition = node.fingerprint.options if column.definition is None else column.definition
    is_fitted = isinstance(node.spec, Fit)
    fitted_on = [plan.fingerprint(port) for port in node.inputs[1:] if is_fitted]
    ways = itertools.product(*(sorted(source.recipes) for source in sources))
    recipes = (
        digest(wire_name(node.spec), definition, fitted_on, way)
        for way in itertools.islice(ways, _MOST_RECIPES)
    )
    rows = node.rows
    is_of_row = rows.depends_on == "row" and not (rows.is_random or column.match)
    is_plain = is_of_row and column.kind == "computed" and len(sources) == 1
    origin = _from(sources)
    return origin.but(
        recipes=frozenset(recipes),
        steps=(*origin.steps, node.name),
        parents=tuple(sources) if is_of_row or column.is_period else (),
        is_one_to_one=is_plain and column.is_one_to_one,
        rises=column.is_period or (is_plain and keeps_order(str(definition))),
    )


def _matched(
    node: LogicalNode, column: Column, match: Match, origin: Origin, inputs: Sequence[Facts]
) -> Origin:
    own, other = inputs[0], inputs[match.input]
    if match.input == 0 and not match.in_own_part:
        seen = inputs[len(node.own_inputs) :]
        other = own.but(routes=own.routes.union(*(part.routes for part in seen)))
    reach = _reach(match, own)
    if isinstance(node.spec, LooksBack):
        # `delay` has been held against what the values look ahead.
        wait = span_to_wait(column, inputs)
        ahead = wait if match.delay is not None and match.delay.length < wait.length else NO_TIME
    else:
        further = max(origin.ahead, other.ahead)
        ahead = Span(reach.length + further.length, reach.has_unit or further.has_unit)
    pairs = [(own.columns[mine], other.columns[theirs]) for mine, theirs in match.key]
    placing = _from([side for pair in pairs for side in pair]).learnt
    learnt = frozenset(
        _learning(node, match, pairs, own, other, ahead if reach.length else NO_TIME)
    )
    return origin.but(
        learnt=origin.learnt | placing | learnt,
        ahead=ahead,
        parents=(),
        rises=False,
        is_one_to_one=False,
    )


def _reach(match: Match, given: Facts) -> Span:
    """How far past a row's time it looks. A number of rows is a time if they are evenly spaced."""
    if not (match.rows_ahead and match.time and (spacing := given.spacing)):
        return match.ahead
    key, time = [given.columns[name] for name, _ in match.key], given.columns[match.time[0]]
    is_same_key = all(one.follows_from(key) for one in spacing.key) and all(
        one.follows_from(spacing.key) for one in key
    )
    if not (is_same_key and time.is_like(spacing.time)):
        return match.ahead
    return spacing.period._replace(length=match.rows_ahead * spacing.period.length)


def _learning(
    node: LogicalNode,
    match: Match,
    pairs: Sequence[tuple[Origin, Origin]],
    own: Facts,
    other: Facts,
    ahead: Span,
) -> Iterator[Learning]:
    key = tuple(mine for mine, theirs in pairs if mine.is_like(theirs))
    summary = other.summarised_by if match.input else ""
    # A row that is on both sides is its own one match, and a group's matches are its own rows.
    is_own = match.is_single or _repeats_groups(node, own)
    if is_own and len(key) == len(pairs) and not (summary or match.time):
        return
    time = None
    if match.time:
        mine, theirs = own.columns[match.time[0]], other.columns[match.time[1]]
        time = mine if summary or theirs.rises_with(mine) else None
    yield Learning(
        step=summary or node.name,
        kind="history" if (match.time or not match.input) and not summary else "aggregate",
        rows=other.routes,
        key=key,
        time=time,
        ahead=ahead,
        match=match,
    )
