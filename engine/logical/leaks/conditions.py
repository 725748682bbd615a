"""What can be proved of SQL conditions from their text."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from recordmill.engine.compute.hashing import digest

Ranges = Mapping[str, tuple[float, float]]
"""By a hash of the expression, its least and greatest value."""

_RISING_FUNCTIONS = re.compile(
    r"cast|date|date_?trunc|time_bucket|(iso)?year|epoch\w*|to_\w+|make_timestamp\w*|floor|trunc"
    r"|ceil|round|timezone|strptime|interval|and|or|not|between"
)
_YEAR_FIRST = re.compile(r"strftime\((\w+), ?'%y(\W?%m(\W?%d)?)?'\)")
_COMPARISON = re.compile(r"\((.+) (<|<=|>|>=) (.+)\)")


class Condition(NamedTuple):
    """That a row meets `text`, or that it does not."""

    text: str
    holds: bool
    columns: frozenset[str]


class Limits(NamedTuple):
    """What some conditions say of their rows. It has none of their text, so it may be stored."""

    met: frozenset[str]
    unmet: frozenset[str]
    ranges: Ranges

    def excludes(self, other: Limits) -> bool:
        shared = (
            (self.ranges[key], other.ranges[key]) for key in self.ranges.keys() & other.ranges
        )
        are_apart = any(max(one[0], two[0]) > min(one[1], two[1]) for one, two in shared)
        return are_apart or bool(self.met & other.unmet or self.unmet & other.met)


@functools.lru_cache(maxsize=4096)
def limits_of(conditions: frozenset[Condition]) -> Limits:
    met = [term for one in conditions if one.holds for term in _terms(one.text)]
    unmet = [
        terms[0] for one in conditions if not one.holds and len(terms := _terms(one.text)) == 1
    ]
    ranges: dict[str, tuple[float, float]] = {}
    for key, (least, most) in (pair for term in met for pair in _ranges(term).items()):
        known = ranges.get(key, (-math.inf, math.inf))
        ranges[key] = max(known[0], least), min(known[1], most)
    # A gap that reaches an end moves that end, and the next gap may then reach it.
    gaps = [pair for term in unmet for pair in _ranges(term).items()]
    for key, (start, stop) in gaps * len(gaps):
        least, most = ranges.get(key, (-math.inf, math.inf))
        if start <= least <= stop:
            least = math.nextafter(stop, math.inf)
        if start <= most <= stop:
            most = math.nextafter(start, -math.inf)
        ranges[key] = least, most
    return Limits(_hashed(met), _hashed(unmet), ranges)


def comes_first(first: Iterable[Condition], second: Iterable[Condition], times: set[str]) -> bool:
    """Whether all rows that meet the `first` are earlier than those that meet the `second`.

    `times` are the columns that rise with time. No row meets both.
    """
    early, late = _about(first, times), _about(second, times)
    if _is_prefix(early):
        return True
    before, after = limits_of(early).ranges, limits_of(late).ranges
    return any(before[key][1] < after[key][0] for key in before.keys() & after.keys())


def keeps_order(text: str) -> bool:
    """Whether an expression of a time never falls as that time rises, as far as its words tell."""
    text = _YEAR_FIRST.sub(r"(\1)", text.replace('"', "").lower())
    bare = re.sub(r"'(?:[^']|'')*'", "", text)
    calls = re.findall(r"(\w+)\s*\(", bare)
    is_cyclic = "%" in bare or re.search(r"(::|as)\s*time\b", bare)
    return not is_cyclic and all(map(_RISING_FUNCTIONS.fullmatch, calls))


def _about(conditions: Iterable[Condition], times: set[str]) -> frozenset[Condition]:
    """With each term by itself. One that is about more than time says only that there is such."""
    found = set()
    for text, holds, _ in conditions:
        terms = _terms(text)
        for term in terms if holds or len(terms) == 1 else [text]:
            columns = _columns(term)
            is_timely = (
                columns and columns <= {name.lower() for name in times} and keeps_order(term)
            )
            found.add(Condition(term, holds, columns) if is_timely else _OTHER)
    return frozenset(found)


_OTHER = Condition("true", True, frozenset())


def _is_prefix(conditions: frozenset[Condition]) -> bool:
    """Whether they only set upper limits to the time, so that all other rows are later."""

    def is_upper_limit(condition: Condition) -> bool:
        found = _COMPARISON.fullmatch(condition.text)
        if not found or len(_terms(condition.text)) > 1 or " OR " in condition.text:
            return False
        names = "|".join(map(re.escape, condition.columns))
        is_fixed = not re.search(rf"\b({names})\b", found[3].lower())
        return is_fixed and (found[2][0] == "<") == condition.holds

    return bool(conditions) and all(map(is_upper_limit, conditions))


def _hashed(terms: Iterable[str]) -> frozenset[str]:
    return frozenset(digest(term)[:16] for term in terms)


# These load DuckDB, which a job with no SQL should not wait for.


@functools.lru_cache(maxsize=4096)
def _terms(text: str) -> list[str]:
    from recordmill.engine.sql import syntax

    return [syntax.unparse(syntax.parse(term)) for term in syntax.conjuncts(text)]


@functools.lru_cache(maxsize=4096)
def _columns(text: str) -> frozenset[str]:
    from recordmill.engine.sql import syntax

    references = (node for node in syntax.nodes(syntax.parse(text)) if "column_names" in node)
    return frozenset(node["column_names"][0].lower() for node in references)


@functools.lru_cache(maxsize=4096)
def _ranges(term: str) -> Ranges:
    from recordmill.engine.sql.bounds import bounds_of

    return {
        key: (-math.inf if least is None else least, math.inf if most is None else most)
        for key, (least, most) in bounds_of(term).items()
    }
