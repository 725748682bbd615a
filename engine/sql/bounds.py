"""The range to which a filter confines each column, for proving that two filters are disjoint."""

from __future__ import annotations

import contextlib
import datetime
import math
import re

from recordmill.engine.compute.hashing import digest
from recordmill.engine.sql import syntax
from recordmill.provenance import Bounds

# As DuckDB spells a term once it has parsed it.
_VALUE = r"""(?:CAST\()?('(?:[^']|'')*'|-?[\d.]+)(?: AS [\w" ]+\))?"""
_COMPARISON = re.compile(rf"\((.+) (=|<|<=|>|>=) {_VALUE}\)")
_BETWEEN = re.compile(rf"\((.+) BETWEEN {_VALUE} AND {_VALUE}\)")


def bounds_of(condition: str) -> Bounds:
    """By a hash of the expression, its least and greatest value."""
    bounds: Bounds = {}
    for term in (syntax.unparse(syntax.parse(term)) for term in syntax.conjuncts(condition)):
        if between := _BETWEEN.fullmatch(term):
            tests = [(between[1], ">=", between[2]), (between[1], "<=", between[3])]
        elif comparison := _COMPARISON.fullmatch(term):
            tests = [(comparison[1], comparison[2], comparison[3])]
        else:
            continue
        for expression, operator, literal in tests:
            kind, value = _as_number(literal)
            if kind == "text" and operator != "=":
                continue
            key = digest(expression, kind)[:16]
            least, most = bounds.get(key, (None, None))
            if operator in ("=", ">=", ">"):
                least = math.nextafter(value, math.inf) if operator == ">" else value
            if operator in ("=", "<=", "<"):
                most = math.nextafter(value, -math.inf) if operator == "<" else value
            bounds[key] = least, most
    return bounds


def _as_number(literal: str) -> tuple[str, float]:
    """A text becomes a hash, since it is stored and may be a person's name."""
    with contextlib.suppress(ValueError):
        return "number", float(literal)
    with contextlib.suppress(ValueError):
        time = datetime.datetime.fromisoformat(literal.strip("'"))
        return "time", time.replace(tzinfo=time.tzinfo or datetime.UTC).timestamp()
    return "text", int(digest(literal)[:12], 16)
