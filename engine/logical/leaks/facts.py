"""What is known of the rows and the columns at one port of a plan."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

from recordmill.engine.logical.bound_step import NO_TIME, Match, Span
from recordmill.engine.logical.leaks.conditions import Condition, limits_of


class Route(NamedTuple):
    """One way on which rows get from a source to a port."""

    source: str
    parts: frozenset[tuple[str, str]] = frozenset()
    """Each split that it passes, by an id that splits which choose alike share, and the part."""
    conditions: frozenset[Condition] = frozenset()

    def is_apart_from(self, other: Route) -> bool:
        """Whether no row takes both, given that they read the same files."""
        if in_other_parts(self.parts, other.parts):
            return True
        has_both = bool(self.conditions and other.conditions)
        return has_both and limits_of(self.conditions).excludes(limits_of(other.conditions))


def in_other_parts(parts: Iterable[tuple[str, str]], others: Iterable[tuple[str, str]]) -> bool:
    chosen = dict(parts)
    return any(chosen.get(split, part) != part for split, part in others)


@dataclass(frozen=True, eq=False, kw_only=True)
class Learning:
    """A step's taking of values from other rows than the one that gets them."""

    step: str
    kind: Literal["fit", "aggregate", "history"]
    rows: frozenset[Route]
    key: tuple[Origin, ...] = ()
    """It takes only from rows that agree with that one in these."""
    time: Origin | None = None
    """And only from those that are earlier by this."""
    ahead: Span = NO_TIME
    """Or later by at most so much."""
    match: Match = dataclasses.field(default_factory=Match)
    """As the step has declared it."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Origin:
    """How a column was made."""

    recipes: frozenset[str]
    """A hash of the source columns' names and of each change. Merged rows may have several."""
    roots: frozenset[tuple[str, str]] = frozenset()
    """The sources and their columns that the row's own values come from."""
    steps: tuple[str, ...] = ()
    """Those that have changed it, in order."""
    parents: tuple[Origin, ...] = ()
    """If each value follows from the same row's values in other columns: those."""
    rises: bool = False
    """Whether it never falls as its one parent rises."""
    is_one_to_one: bool = False
    """Whether that parent follows from it, too."""
    learnt: frozenset[Learning] = frozenset()
    ahead: Span = NO_TIME
    unvouched_by: str = ""
    """A step that made it from several rows, by the user's code."""
    inferred_by: str = ""
    """The source that chose its type by its values, unless a step has changed that type."""

    def but(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def is_like(self, other: Origin) -> bool:
        return not self.recipes.isdisjoint(other.recipes)

    def follows_from(self, columns: Collection[Origin]) -> bool:
        """Whether rows that agree in those columns agree in this one."""
        columns = list(columns)
        for column in columns:
            columns += column.parents if column.is_one_to_one else ()
        seen, pending = {self}, [self]
        while pending:
            if not any(map((origin := pending.pop()).is_like, columns)):
                if origin.roots and not origin.parents:
                    return False
                pending += set(origin.parents) - seen
                seen.update(origin.parents)
        return True

    def rises_with(self, time: Origin) -> bool:
        origin = self
        while origin.rises and not origin.is_like(time):
            (origin,) = origin.parents
        return origin.is_like(time)


class Spacing(NamedTuple):
    """Each key has a row for every period."""

    key: tuple[Origin, ...]
    time: Origin
    period: Span


@dataclass(frozen=True, kw_only=True)
class Facts:
    columns: Mapping[str, Origin]
    routes: frozenset[Route]
    ids: str = ""
    """The fingerprint of the last step that made rows which come from no one source row."""
    unique_by: tuple[Origin, ...] | None = None
    """Rows that agree in these come from one row of a step that leaves one for each key."""
    ahead: Span = NO_TIME
    """How far past their own time lies what has decided that these rows are here."""
    summarised_by: str = ""
    """A step that has made or chosen each of these rows from several."""
    multiplied_by: str = ""
    """A step that has made several rows of one."""
    drawn_by: tuple[Origin, ...] = ()
    """Rows that agree in these share their chance."""
    spacing: Spacing | None = None
    cut_by: str = ""
    """A step since which the rows that share a source row cannot be told."""

    def but(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)
