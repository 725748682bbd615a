"""One pass down a plan, which works out the `Facts` of every port from the steps' declarations."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from recordmill.engine.compute.fields import columns_of, match_fields
from recordmill.engine.compute.hashing import digest
from recordmill.engine.logical.bound_step import NO_TIME, Span
from recordmill.engine.logical.leaks.conditions import Condition
from recordmill.engine.logical.leaks.facts import Facts, Origin, Route, Spacing
from recordmill.engine.logical.leaks.origins import columns_below, source_columns
from recordmill.engine.logical.pipeline import Port
from recordmill.engine.logical.plan import LogicalNode, LogicalPlan
from recordmill.engine.logical.plan_nodes import Division, Parts, Selection

_MOST_ROUTES = 64


@dataclass(frozen=True, eq=False)
class Split:
    node: LogicalNode
    id: str
    """Equal for splits that send a row to the same part."""
    division: Division
    given: Facts
    like_splits_above: int
    """Those by chance or, if it goes by a key, by that key. It must draw anew beside them."""

    @property
    def training(self) -> str | None:
        training: str | None = self.node.spec.training
        return training

    @property
    def held_out(self) -> list[str]:
        parts = self.node.signature.outputs
        return [part for part in parts if part != self.training] if self.training else []

    @property
    def is_by_chance(self) -> bool:
        division = self.division
        return not (division.key or division.conditions or division.takes_last)

    @property
    def key(self) -> list[Origin]:
        return [self.given.columns[name] for name in self.division.key]

    def conditions(self, part: str) -> frozenset[Condition]:
        """That the part's own condition holds or, if it takes the rest, that no other does."""
        texts, columns = self.division.conditions, frozenset(self.node.bound.reads_of(0))
        if own := texts.get(part):
            return frozenset([Condition(own, True, columns)])
        return frozenset(Condition(text, False, columns) for text in texts.values() if text)

    def parts_in(self, routes: Iterable[Route]) -> set[str]:
        return {part for route in routes for split, part in route.parts if split == self.id}


class Analysis:
    def __init__(self, plan: LogicalPlan) -> None:
        self.plan = plan
        self.facts: dict[Port, Facts] = {}
        self.splits: dict[str, Split] = {}
        """By the node's name."""
        for node in plan.nodes:
            if not node.inputs:
                routes = frozenset([Route(node.name)])
                self.facts[Port(node.name)] = Facts(columns=source_columns(node), routes=routes)
            elif node.is_step:
                self.facts |= self._below(node, [self.facts[port] for port in node.inputs])

    def splits_above(self, facts: Facts) -> list[Split]:
        passed = {split for route in facts.routes for split, _ in route.parts}
        return [split for split in self.splits.values() if split.id in passed]

    def may_share_rows(self, routes: Iterable[Route], others: Iterable[Route]) -> bool:
        return any(
            self._read_alike(one.source, other.source) and not one.is_apart_from(other)
            for one, other in itertools.product(routes, others)
        )

    def _read_alike(self, source: str, other: str) -> bool:
        return source == other or not self._files[source].isdisjoint(self._files[other])

    @functools.cached_property
    def _files(self) -> dict[str, set[str]]:
        return {node.name: _files_of(node) for node in self.plan.nodes if not node.inputs}

    def _below(self, node: LogicalNode, inputs: Sequence[Facts]) -> dict[Port, Facts]:
        columns = columns_below(self.plan, node, inputs)
        facts = self._rows(node, inputs, columns).but(columns=columns)
        if not isinstance(node.spec, Parts):
            return dict.fromkeys(node.outputs, facts)
        split = self.splits[node.name] = self._split(node, inputs[0])
        by_part = {}
        for port in node.outputs:
            conditions = set(split.conditions(port.part))
            # No row meets two, whatever their text.
            for other in node.signature.outputs:
                others = split.conditions(other) if other != port.part else ()
                conditions |= {one._replace(holds=False) for one in others if one.holds}
            routes = (
                Route(source, parts | {(split.id, port.part)}, met | conditions)
                for source, parts, met in facts.routes
            )
            by_part[port] = facts.but(routes=frozenset(routes))
        return by_part

    def _split(self, node: LogicalNode, given: Facts) -> Split:
        division = node.spec.division(node.input_schemas[0])
        draft = Split(node, "", division, given, 0)
        above = [other for other in self.splits_above(given) if _draw_alike(draft, other)]
        count = max(len({s.id for s in above if s.parts_in([route])}) for route in given.routes)
        read = [sorted(given.columns[name].recipes) for name in node.bound.reads_of(0)]
        rows = given.ids if draft.is_by_chance else ""
        if division.is_exact:
            rows = self.plan.fingerprint(node.inputs[0])
        seed = None if division.conditions else self.plan.pipeline.seed
        alike = digest(node.fingerprint.options, seed, count, read, rows)[:16]
        return Split(node, alike, division, given, count)

    def _rows(
        self, node: LogicalNode, inputs: Sequence[Facts], below: Mapping[str, Origin]
    ) -> Facts:
        rows, bound = node.rows, node.bound
        facts = self._merged(node, inputs) if rows.other_inputs == "merged" else inputs[0]
        facts = facts.but(routes=_still_known(facts.routes, node))
        if isinstance(node.spec, Selection):
            met = {Condition(node.spec.where, True, frozenset(bound.reads_of(0)))}
            routes = (route._replace(conditions=route.conditions | met) for route in facts.routes)
            facts = facts.but(routes=frozenset(routes))
        if rows.count != "same" and rows.depends_on == "row" and rows.ids != "new":
            facts = facts.but(ahead=max(facts.ahead, *_spans_that_choose(node, inputs)))
        if rows.ids == "derived" and rows.count == "any":
            facts = facts.but(multiplied_by=facts.multiplied_by or node.name)
        if rows.count != "same":
            facts = facts.but(spacing=None)
        if bound.overlaps:
            # Nothing would hold together the copies of one source row that differ in the key.
            drawn_by = () if facts.multiplied_by else _key_of(node, inputs[0])
            facts = facts.but(multiplied_by=facts.multiplied_by or node.name, drawn_by=drawn_by)
        leaves_one_each = rows.ids == "by key" or (rows.depends_on, rows.count) == _FIRST_OF_EACH
        if leaves_one_each and not isinstance(node.spec, Parts):
            key = _key_of(node, inputs[0])
            if bound.spacing.length and rows.time:
                facts = facts.but(spacing=Spacing(key, below[rows.time], bound.spacing))
                key = (*key, below[rows.time])
            facts = facts.but(
                unique_by=key or facts.unique_by,
                summarised_by=node.name if key or rows.ids != "kept" else facts.summarised_by,
            )
        if rows.ids == "by key":
            return facts.but(ids=node.fingerprints[""], multiplied_by="", drawn_by=(), cut_by="")
        if rows.ids == "new" and rows.depends_on != "row":
            mixes = rows.depends_on == "all"
            cut_by = node.name if bound.cuts_rows or (mixes and facts.multiplied_by) else ""
            ids = next(iter(node.fingerprints.values()))
            return facts.but(
                ids=ids,
                unique_by=None,
                summarised_by=node.name,
                multiplied_by="",
                drawn_by=(),
                cut_by=facts.cut_by or cut_by,
            )
        return facts

    def _merged(self, node: LogicalNode, inputs: Sequence[Facts]) -> Facts:
        def first(names: Iterable[str]) -> str:
            return next(filter(None, names), "")

        pairs = itertools.combinations(inputs, 2)
        repeats = any(self.may_share_rows(one.routes, other.routes) for one, other in pairs)
        ids = {facts.ids for facts in inputs}
        return Facts(
            columns={},
            routes=_few(frozenset().union(*(facts.routes for facts in inputs))),
            ids=ids.pop() if len(ids) == 1 else digest(sorted(ids)),
            ahead=max(facts.ahead for facts in inputs),
            summarised_by=first(facts.summarised_by for facts in inputs),
            multiplied_by=first([*(f.multiplied_by for f in inputs), node.name * repeats]),
            cut_by=first(facts.cut_by for facts in inputs),
        )


_FIRST_OF_EACH = ("earlier rows", "fewer")


def _key_of(node: LogicalNode, given: Facts) -> tuple[Origin, ...]:
    names = columns_of(match_fields(node.input_schemas[0], node.rows.key, "key"))
    return tuple(given.columns[name] for name in names)


def _files_of(source: LogicalNode) -> set[str]:
    if not source.is_source:
        return {source.name}
    files = {split.file for split in source.scan.plan.splits if split.file}
    return files or {source.fingerprints[""]}


def _draw_alike(split: Split, other: Split) -> bool:
    if split.is_by_chance or other.is_by_chance:
        return split.is_by_chance and other.is_by_chance
    if other.division.takes_last or not other.key or len(split.key) != len(other.key):
        return False
    # A key that has been renamed or cast may still hash as it did.
    return all(one.roots & two.roots for one, two in zip(split.key, other.key, strict=True))


def _spans_that_choose(node: LogicalNode, inputs: Sequence[Facts]) -> Iterator[Span]:
    yield node.bound.rows_match.ahead if node.bound.rows_match else NO_TIME
    yield from (inputs[0].columns[name].ahead for name in node.bound.reads_of(0))


def _still_known(routes: frozenset[Route], node: LogicalNode) -> frozenset[Route]:
    """Less what their conditions say of columns that the step overwrites."""
    changed = node.bound.columns.keys()
    if all(one.columns.isdisjoint(changed) for route in routes for one in route.conditions):
        return routes
    return frozenset(
        route._replace(
            conditions=frozenset(one for one in route.conditions if one.columns.isdisjoint(changed))
        )
        for route in routes
    )


def _few(routes: frozenset[Route]) -> frozenset[Route]:
    """Merging can double them at each step. Without their conditions they only hold more rows."""
    if len(routes) <= _MOST_ROUTES:
        return routes
    return frozenset(route._replace(conditions=frozenset()) for route in routes)
