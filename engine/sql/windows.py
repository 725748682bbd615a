"""SQL window functions over one key's ordered rows: their frames, and how far those reach."""

from __future__ import annotations

import datetime
import functools
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import duckdb

from recordmill.engine.sql import duck, syntax

KEY, PLACE = "recordmill window key", "recordmill place"
"""Columns for DuckDB: the number of a row's key, and its position with all ties broken."""

_SO_FAR = b" OVER (ROWS UNBOUNDED PRECEDING)"
_WHOLE = b"ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"
_RANKS = {"rank", "dense_rank", "rank_dense"}
_SEE_ALL = {"ntile", "percent_rank", "cume_dist", "fill"}
_NEED_NO_FRAME = {"row_number", "lag", "lead", *_RANKS, *_SEE_ALL}
_GO_BY_VALUES = {*_RANKS, *_SEE_ALL} - {"ntile"}
_HEED_ORDER = re.compile(
    r"(first|last|nth|any)(_value)?|arbitrary|list(agg)?|(array|string)_agg|group_concat"
)
_MICROSECOND = datetime.timedelta(microseconds=1)


def order_column(number: int) -> str:
    return f"recordmill order {number}"


def with_frames(text: str, is_ordered: bool) -> str:
    """A call with no OVER gets the rows up to this one, and `OVER ()` all the key's rows.

    It goes by tokens, since `last_value(x IGNORE NULLS)` alone does not parse.
    """
    syntax.require_short(text)
    source = text.encode()
    starts = [start for start, kind in duckdb.tokenize(text) if kind.name != "comment"]
    words = [_word_at(source, start) for start in starts] + [""] * 3
    closing, opened = {}, []
    for number, word in enumerate(words):
        if word == "(":
            opened.append(number)
        elif word == ")" and opened:
            closing[opened.pop()] = number
    insertions = []
    for bracket, end in closing.items():
        if not (bracket and syntax.takes_rows(name := words[bracket - 1])):
            continue
        end = closing.get(end + 2, end) if words[end + 1] == "filter" else end
        if words[end + 1 : end + 4] == ["over", "(", ")"]:
            insertions.append((starts[end + 3], _WHOLE))
        elif words[end + 1] != "over":
            if not (is_ordered or name in _NEED_NO_FRAME):
                raise ValueError(
                    f"say which rows {name}() takes. Give `order_by` for those up to this one, or "
                    f"write `{name}(...) over ()` for all of the key's."
                )
            insertions.append((starts[end] + 1, _SO_FAR))
    for place, words_to_add in sorted(insertions, reverse=True):
        source = source[:place] + words_to_add + source[place:]
    return source.decode()


_WORD = re.compile(rb"\w+|.", re.DOTALL)


def _word_at(source: bytes, start: int) -> str:
    found = _WORD.match(source, start)
    return found[0].decode(errors="replace").lower() if found else ""


@dataclass(frozen=True)
class Reach:
    """How far past its own row a call looks, in one direction."""

    rows: float = 0
    """Infinite if it goes by values, or has no bound."""
    length: float = math.inf
    """In the order's first column, with times in microseconds."""


@dataclass(frozen=True)
class WindowFunction:
    """One call with its frame."""

    node: dict[str, Any]

    @property
    def name(self) -> str:
        return str(self.node["function_name"]).lower()

    @property
    def arguments(self) -> list[dict[str, Any]]:
        # DuckDB 1 keeps those of lag and lead apart.
        more = (self.node.get("offset_expr"), self.node.get("default_expr"))
        return [*syntax.arguments_of(self.node), *filter(None, more)]

    @property
    def is_plain(self) -> bool:
        options = ("distinct", "filter_expr", "ignore_nulls", "arg_orders")
        return self.node["exclude_clause"] == "NO_OTHER" and not any(map(self.node.get, options))

    @property
    def has_frame(self) -> bool:
        return self.name not in _NEED_NO_FRAME or bool(self.node.get("arg_orders"))

    @property
    def goes_by_values(self) -> bool:
        """Whether rows that are tied in the order are alike to it."""
        if not self.has_frame:
            return self.name in _GO_BY_VALUES
        return any(self.node[end].endswith(("RANGE", "GROUPS")) for end in ("start", "end"))

    @property
    def rows(self) -> tuple[float, float] | None:
        """Its first and last row, counted from the row's own, if those are fixed."""
        if self.has_frame:
            ends = None if self.goes_by_values else (self._offset("start"), self._offset("end"))
        elif self.name in ("lag", "lead"):
            by = _constant(self.arguments[1]) if self.arguments[1:] else 1
            by = by if by is None or self.name == "lead" else -by
            ends = by, by
            if by and self.node["ignore_nulls"]:
                ends = (by, math.inf) if by > 0 else (-math.inf, by)
        else:
            ends = -math.inf, math.inf if self.name in _SEE_ALL else 0
        return None if not ends or ends[0] is None or ends[1] is None else (ends[0], ends[1])

    def reach(self, backwards: bool) -> Reach:
        if rows := self.rows:
            count = max(-rows[0] if backwards else rows[1], 0)
            return Reach(count, math.inf if count else 0)
        if not self.has_frame:
            return Reach(math.inf)
        end = "start" if backwards else "end"
        if ("FOLLOWING" if end == "end" else "PRECEDING") not in self.node[end]:
            return Reach(0, 0)
        length = self._offset(end) if self.node[end].endswith("RANGE") else None
        return Reach(math.inf, math.inf if length is None else abs(length))

    def in_sql(self, falls: Sequence[bool]) -> str:
        """On rows that have `KEY`, `PLACE`, and an `order_column` for each term of the order."""
        node, place = self.node, duck.quoted(PLACE)
        if node["partitions"] or node["orders"]:
            raise ValueError(
                "OVER takes only a frame here. The step's `key` and `order_by` say the rest."
            )
        if any(inner["class"] == "WINDOW" for inner in list(syntax.nodes(node))[1:]):
            raise ValueError(
                "one window function cannot hold another. Make the inner one a column, in a "
                "window step above."
            )
        order = place
        if self.goes_by_values:
            if not falls:
                raise ValueError(f"this use of {self.name}() needs `order_by`.")
            terms = (duck.quoted(order_column(n)) + " DESC" * way for n, way in enumerate(falls))
            order = ", ".join(terms)
        elif node["exclude_clause"] in ("GROUP", "TIES"):
            raise ValueError("a frame of ROWS has no ties to exclude. Use RANGE or GROUPS.")
        over = f"PARTITION BY {duck.quoted(KEY)} ORDER BY {order}"
        model = syntax.parse(f"list(1 ORDER BY {place}) OVER ({over})")
        changes = {key: model[key] for key in ("partitions", "orders")}
        is_free = not (node["distinct"] or node["arg_orders"])
        if self.goes_by_values and is_free and _HEED_ORDER.fullmatch(self.name):
            changes["arg_orders"] = model["arg_orders"]
        return syntax.unparse(node | changes | {"alias": ""})

    def _offset(self, end: str) -> float | None:
        kind = self.node[end]
        if kind.startswith("CURRENT"):
            return 0
        size = math.inf if kind.startswith("UNBOUNDED") else _constant(self.node[f"{end}_expr"])
        return size if size is None or "FOLLOWING" in kind else -size


def with_functions_replaced(text: str, replacement: Callable[[WindowFunction], str]) -> str:
    def replaced(node: dict[str, Any]) -> Any:
        if node["class"] != "WINDOW":
            return None
        if body := syntax.macro_body(node):
            framed = syntax.rewritten(body, functools.partial(_with_frame_of, node))
            return syntax.rewritten(framed, replaced) | {"alias": node["alias"]}
        return syntax.parse(replacement(WindowFunction(node))) | {"alias": node["alias"]}

    return syntax.unparse(syntax.rewritten(syntax.parse(text), replaced))


def _with_frame_of(window: dict[str, Any], node: dict[str, Any]) -> Any:
    """For the aggregates that a macro such as `geomean` stands for."""
    if node["class"] != "FUNCTION" or not syntax.is_aggregate(node):
        return None
    call = syntax.parse(f"{syntax.unparse(node)} OVER ()")
    own = ("type", "function_name", "qualified_name", "children", "arguments")
    return window | {key: call[key] for key in own if key in call}


def _constant(node: dict[str, Any]) -> float | None:
    """Its value, unless that depends on the row. A month counts as 31 days."""
    if any(inner["class"] == "COLUMN_REF" for inner in syntax.nodes(node)):
        return None
    text = syntax.unparse(node)
    try:
        ((value,),) = duck.connection().execute(f"SELECT {text}").fetchall()
        if not isinstance(value, datetime.timedelta):
            return float(value)
        ((months,),) = (
            duck.connection().execute(f"SELECT 12 * year({text}) + month({text})").fetchall()
        )
        return (value + datetime.timedelta(days=months)) / _MICROSECOND
    except (duckdb.Error, TypeError, ValueError, OverflowError):
        return None
