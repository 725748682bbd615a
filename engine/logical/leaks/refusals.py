"""What the planner refuses. docs/leaks.md has each rule, with its reason and its mend."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from recordmill.engine.logical.bound_step import Match, Span
from recordmill.engine.logical.leaks.analysis import Analysis, Split
from recordmill.engine.logical.leaks.conditions import comes_first
from recordmill.engine.logical.leaks.facts import Facts, Learning, Origin
from recordmill.engine.logical.leaks.origins import span_to_wait
from recordmill.engine.logical.pipeline import LeakRule, Port
from recordmill.engine.logical.plan import LogicalNode
from recordmill.engine.logical.plan_nodes import Fit, LooksBack
from recordmill.errors import ConfigError

_NAMED = 5
_ByPart = defaultdict[str, dict[str, list[Origin]]]


@dataclass(frozen=True)
class Leak:
    rule: LeakRule
    node: LogicalNode
    reason: str
    """What would leak into what, and how to mend it."""
    also_allowed_on: Sequence[LogicalNode] = ()

    def refuse(self) -> None:
        if all(self.rule not in node.allow_leak for node in (self.node, *self.also_allowed_on)):
            with self.node.locating():
                raise ConfigError(
                    f"{self.reason} If it is meant, set `allow_leak: {self.rule}` on "
                    f"'{self.node.label}'."
                )


def refuse_leaks(analysis: Analysis) -> None:
    for find in RULES:
        for leak in find(analysis):
            leak.refuse()


def _written(analysis: Analysis) -> Iterator[tuple[LogicalNode, Facts]]:
    """Each sink with its rows. Rows that a step drops are not for a model."""
    for sink in analysis.plan.sinks:
        (port,) = sink.inputs
        if port.part not in analysis.plan.node(port.step).signature.sinks:
            yield sink, analysis.facts[port]


def _cut_rows(analysis: Analysis) -> Iterator[Leak]:
    for split in (split for split in analysis.splits.values() if split.training):
        given, name = split.given, split.node.label
        if given.cut_by:
            cutter = analysis.plan.node(given.cut_by)
            reason = (
                f"'{cutter.label}' ({cutter.type}) spreads one input row over several rows, and "
                f"'{name}' would put some in '{split.training}' and some in "
                f"'{split.held_out[0]}'. Move '{name}' above '{cutter.label}'."
            )
            yield Leak("cut_rows", split.node, reason, [cutter])
        elif given.multiplied_by and split.is_by_chance and split.division.is_exact:
            cause = analysis.plan.node(given.multiplied_by)
            reason = (
                f"'{cause.label}' ({cause.type}) makes several rows of one, and parts of exact "
                f"sizes cannot keep those together. Move '{name}' above '{cause.label}'."
            )
            yield Leak("cut_rows", split.node, reason, [cause])


def _future_values(analysis: Analysis) -> Iterator[Leak]:
    for node in analysis.plan.steps:
        inputs = [analysis.facts[port] for port in node.inputs]
        for name, column in node.bound.columns.items():
            if not ((match := column.match) and match.time):
                continue
            if isinstance(node.spec, LooksBack):
                yield from _too_recent(node, name, span_to_wait(column, inputs), match)
            elif match.input == 0 and not match.ahead.length:
                yield from _cannot_wait(node, name, match, inputs[0])
            if match.input:
                yield from _whole_periods(analysis, node, name, match)


def _too_recent(node: LogicalNode, name: str, wait: Span, match: Match) -> Iterator[Leak]:
    start = f"'{name}' would take earlier rows' values that are known only"
    if math.isinf(wait.length):
        reason = f"{start} after any time. Give the join above a `within`, or the window a RANGE."
        yield Leak("future_values", node, reason)
    elif wait.length and not (match.delay and _covers(match.delay, wait)):
        yield Leak(
            "future_values", node, f"{start} {wait} later. Set its `delay: {wait}`, or more."
        )


def _cannot_wait(node: LogicalNode, name: str, match: Match, given: Facts) -> Iterator[Leak]:
    placing = {own for own, _ in (*match.key, *filter(None, [match.time]))}
    for _, source in node.bound.columns[name].sources:
        if source not in placing and (ahead := given.columns[source].ahead).length:
            reason = (
                f"'{name}' would take earlier rows' values of '{source}', which looks ahead "
                f"{ahead.described}. Use `history`, which waits until such values are known."
            )
            yield Leak("future_values", node, reason)


def _whole_periods(
    analysis: Analysis, node: LogicalNode, name: str, match: Match
) -> Iterator[Leak]:
    assert match.time
    given, other = (analysis.facts[node.inputs[number]] for number in (0, match.input))
    mine, theirs = given.columns[match.time[0]], other.columns[match.time[1]]
    is_period = theirs in (other.unique_by or ()) and not theirs.is_like(mine)
    is_stated = match.delay is not None or match.has_dates or match.ahead.length
    if (
        is_period
        and not is_stated
        and theirs.rises_with(mine)
        and analysis.may_share_rows(given.routes, other.routes)
    ):
        group = analysis.plan.node(other.summarised_by).label
        reason = (
            f"each row of '{group}' holds a whole period, but '{match.time[1]}' is its "
            f"start, so '{name}' would have values of later rows. Below '{group}', derive "
            f"the period's end, as in `{match.time[1]}: {match.time[1]} + interval 1 day`."
        )
        yield Leak("future_values", node, reason)


def _across_an_embargo(analysis: Analysis) -> Iterator[Leak]:
    for node in (node for node in analysis.plan.steps if node.parts_seen):
        matches = (column.match for column in node.bound.columns.values())
        if not any(match and match.time and not match.input for match in matches):
            continue
        for split in analysis.splits_above(analysis.facts[node.inputs[0]]):
            if (embargo := split.division.embargo).length:
                reason = (
                    f"'{split.node.label}' drops the last {embargo} before each held-out part, so "
                    f"there '{node.label}' would look back over a gap that '{split.training}' does "
                    f"not have. Move it above '{split.node.label}'."
                )
                yield Leak("parts_differ", node, reason, [split.node])


def _covers(delay: tuple[float, bool], wait: tuple[float, bool]) -> bool:
    # Lengths on two clocks cannot be compared, so there the author's word stands.
    return delay[1] != wait[1] or delay[0] >= wait[0]


def _held_out_values(analysis: Analysis) -> Iterator[Leak]:
    written = list(_written(analysis))
    for split in analysis.splits.values():
        in_sinks = [split.parts_in(facts.routes) for _, facts in written]
        held_out = _truly_held_out(split, in_sinks)
        judged: set[tuple[Learning, str]] = set()
        for (sink, facts), parts in zip(written, in_sinks, strict=True):
            columns = ((n, facts.columns[n]) for n in sink.input_schemas[0].names if parts)
            for name, learning in ((n, one) for n, origin in columns for one in origin.learnt):
                for part in sorted(parts):
                    if (learning, part) not in judged:
                        judged.add((learning, part))
                        sources = (other for other in held_out if other != part)
                        for other in sources:
                            if _flows(analysis, learning, split, other, part):
                                yield _from_held_out(analysis, learning, split, other, part, name)


def _truly_held_out(split: Split, in_sinks: Sequence[set[str]]) -> list[str]:
    """Less those that are only ever trained on, as eval is for a last fit before the test."""

    def is_trained_on(part: str) -> bool:
        sinks = [parts for parts in in_sinks if part in parts]
        return bool(sinks) and all(split.training in parts for parts in sinks)

    return [part for part in split.held_out if not is_trained_on(part)] or split.held_out


def _flows(analysis: Analysis, learning: Learning, split: Split, source: str, part: str) -> bool:
    """Whether values of rows in the part `source` may get to rows in `part`."""
    if learning.time and _stops_in_embargo(split, learning):
        if part != split.training or _is_of_held_out_rows(analysis, split):
            return False
        if _is_later(split, source, learning):
            return False
    if _goes_by(split, learning.key) or _goes_by_groups(split, learning):
        return False
    held_out = analysis.facts[Port(split.node.name, source)].routes
    return analysis.may_share_rows(learning.rows, held_out)


def _stops_in_embargo(split: Split, learning: Learning) -> bool:
    ahead, embargo = learning.ahead, split.division.embargo
    return not ahead.length or (ahead.has_unit == embargo.has_unit and ahead <= embargo)


def _goes_by_groups(split: Split, learning: Learning) -> bool:
    """Whether it only numbers groups, as sessions, and the split keeps those whole."""
    if split.division.takes_last or not learning.match.names_groups:
        return False
    whole = split.given.drawn_by if split.is_by_chance else split.key
    return any(learning in column.learnt for column in whole)


def _is_of_held_out_rows(analysis: Analysis, split: Split) -> bool:
    """Then none of its parts is trained on, as where it divides eval from test."""
    above = (other for other in analysis.splits_above(split.given) if other.training)
    return any(other.training not in other.parts_in(split.given.routes) for other in above)


def _goes_by(split: Split, key: Sequence[Origin]) -> bool:
    """Whether rows that agree in the key share a part."""
    if not key:
        return False
    given = split.given
    is_whole = split.is_by_chance or not given.multiplied_by
    if given.unique_by and is_whole and all(one.follows_from(key) for one in given.unique_by):
        return True
    if split.is_by_chance and not split.division.is_exact and given.drawn_by:
        return all(one.follows_from(key) for one in given.drawn_by)
    if split.is_by_chance or split.division.takes_last:
        return False
    deciding = split.division.key or split.node.bound.reads_of(0)
    return all(given.columns[name].follows_from(key) for name in deciding)


def _is_later(split: Split, part: str, learning: Learning) -> bool:
    """Whether the part's rows come after all the training rows that could take from them."""
    time, division, columns = learning.time, split.division, split.given.columns
    if time is None or split.training is None:
        return False
    if division.takes_last:
        rising, ties = columns.get(division.rising or ""), learning.match.ties
        is_period = rising in (split.given.unique_by or ())
        is_by_time = rising and (rising.rises_with(time) if is_period else rising.is_like(time))
        agree_on_ties = ties == "none" or ties[: len(division.ties)] == division.ties
        return bool(is_by_time and agree_on_ties) and all(
            one.follows_from(learning.key) for one in split.key
        )
    times = {name for name in split.node.bound.reads_of(0) if columns[name].rises_with(time)}
    if not (times and division.conditions):
        return False
    return comes_first(split.conditions(split.training), split.conditions(part), times)


def _from_held_out(
    analysis: Analysis, learning: Learning, split: Split, source: str, part: str, column: str
) -> Leak:
    node, name = analysis.plan.node(learning.step), split.node.label
    training = f"{name}.{split.training}"
    what = (
        f"'{node.label}' takes in rows of the held-out '{name}.{source}', and through column "
        f"'{column}' their values would shape '{name}.{part}'."
    )
    if learning.kind == "fit":
        is_below = split.parts_in(analysis.facts[node.inputs[0]].routes)
        if is_below:
            mend = f"Set `fit_on: {training}`."
        elif node.fits_by_default:
            mend = f"Move it below '{name}', where it learns from '{training}'."
        else:
            mend = f"Move it below '{name}', and set `fit_on: {training}`."
        return Leak("fit_on_held_out", node, f"{what} {mend}")
    if learning.kind == "aggregate":
        mend = (
            f"Split first, and give it `input: {training}`. Join that to '{name}', which applies "
            "to every part."
        )
        return Leak("fit_on_held_out", node, f"{what} {mend}")
    names = {origin: name for name, origin in split.given.columns.items()}
    key, time = (
        [names[one] for one in names if any(map(one.is_like, origins))]
        for origins in (learning.key, [learning.time] if learning.time else [])
    )
    ways = [f"`key: {key[0]}`"] if len(learning.key) == 1 and key else []
    ways += [f"`key: [{', '.join(key)}]`"] if len(learning.key) > 1 and key else []
    if not (ahead := learning.ahead).length:
        ways += [f"`where: {{train: {time[0]} < ..., {source}: otherwise}}`"] if time else []
    elif time and not math.isinf(ahead.length):
        ways += [f"`time: {time[0]}`, `at` and `embargo: {ahead}`, below it"]
    mend = f"Split with {' or with '.join(ways)}." if ways else "Split by its key, or by its time."
    if ahead.length:
        what += f" That column looks ahead {ahead.described}."
    if math.isinf(ahead.length):
        mend = f"Bound it in time, or split {f'with {ways[0]}' if ways else 'by its key'}."
    return Leak("history_across_parts", node, f"{what} {mend}")


def _parts_differ(analysis: Analysis) -> Iterator[Leak]:
    written = [({"", sink.written}, sink.inputs[0]) for sink, _ in _written(analysis)]
    merging = (node for node in analysis.plan.steps if node.rows.other_inputs == "merged")
    written += [({node.name}, port) for node in merging for port in node.inputs]
    for split in (split for split in analysis.splits.values() if split.training):
        # A part may be written in several forms. Those of one writer or one merge must agree.
        made: defaultdict[str, _ByPart] = defaultdict(lambda: defaultdict(dict))
        for groups, port in written:
            facts = analysis.facts[port]
            if len(parts := split.parts_in(facts.routes)) == 1:
                for group, name in itertools.product(groups, analysis.plan.schema(port).names):
                    made[group][min(parts)].setdefault(name, []).append(facts.columns[name])
        pairs = (itertools.combinations(made[group].items(), 2) for group in sorted(made))
        for (part, ours), (other, theirs) in itertools.chain(*pairs):
            names = [name for name in ours if name in theirs and _differ(ours[name], theirs[name])]
            if not names:
                continue
            label = split.node.label
            reason = (
                f"'{label}.{part}' and '{label}.{other}' make {listed(names)} in different ways, "
                "so a model would meet other values than it has learnt."
            )
            mend = (
                f"Give both the same steps: one with `input: {label}` applies to every part, with "
                "one `fit_on`."
            )
            steps = (set(one[names[0]][0].steps) for one in (ours, theirs))
            own = [analysis.plan.node(step) for step in sorted(set.symmetric_difference(*steps))]
            for node in (node for node in own if node.only):
                mend = f"Remove `only` from '{node.label}'."
            yield Leak("parts_differ", split.node, f"{reason} {mend}", own)


def _differ(ours: Iterable[Origin], theirs: Iterable[Origin]) -> bool:
    # A constant, such as a part's name or a default weight, is no way of making values.
    pairs = itertools.product(ours, theirs)
    return not any(one.is_like(other) or not (one.roots and other.roots) for one, other in pairs)


def _fitted_otherwise(analysis: Analysis) -> Iterator[Leak]:
    fits = (n for n in analysis.plan.steps if isinstance(n.spec, Fit) and len(n.inputs) > 1)
    for node in fits:
        given, learnt = (analysis.facts[port].columns for port in node.inputs)
        names = [
            name
            for name, column in node.bound.columns.items()
            if (1, name) in column.sources
            and given[name].roots & learnt[name].roots
            and not given[name].is_like(learnt[name])
        ]
        if names:
            reason = (
                f"'{node.label}' is fitted on {listed(names)} as '{node.inputs[1]}' has it, but "
                f"applied to '{node.inputs[0]}', where it was made in another way. Give both the "
                "same steps above, or leave out `fit_on`."
            )
            splits = [split.node for split in analysis.splits_above(analysis.facts[node.inputs[0]])]
            yield Leak("parts_differ", node, reason, splits)


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(f"'{name}'" for name in names[:_NAMED]) + more


RULES: Sequence[Callable[[Analysis], Iterator[Leak]]] = (
    _cut_rows,
    _future_values,
    _held_out_values,
    _across_an_embargo,
    _parts_differ,
    _fitted_otherwise,
)
