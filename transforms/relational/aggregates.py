"""SQL aggregates taken apart, so that each call can be computed in the way that suits it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from recordmill.engine.sql import syntax

_ALIASES = {
    "count_star": "count",
    "mean": "avg",
    "array_agg": "list",
    "arbitrary": "first",
    "countif": "count_if",
}

_IGNORE_ORDER = {"count", "count_if", "sum", "avg", "min", "max", "bool_and", "bool_or", "median"}


@dataclass(frozen=True)
class Call:
    """One aggregate function with its arguments, as in `sum(x) FILTER (WHERE x > 0)`."""

    text: str
    function: str
    arguments: tuple[str, ...]
    condition: str | None
    is_plain: bool
    """It has at most one argument, no DISTINCT and no ORDER BY."""
    column: str | None
    """Its argument, if that is just a name."""

    def as_function(self, name: str) -> str:
        condition = f" FILTER (WHERE {self.condition})" if self.condition else ""
        return f"{name}({', '.join(self.arguments)}){condition}"


def with_calls_replaced(text: str, replacement: Callable[[Call], str]) -> str:
    def replaced(node: dict[str, Any]) -> Any:
        if node["class"] != "FUNCTION" or not syntax.is_aggregate(node):
            return None
        body = syntax.macro_body(node)
        new = syntax.rewritten(body, replaced) if body else syntax.parse(replacement(_call(node)))
        return new | {"alias": node["alias"]}

    return syntax.unparse(syntax.rewritten(syntax.parse(text), replaced))


def heeds_order(text: str) -> bool:
    """Whether the value of some aggregates may depend on the order of their rows."""
    functions = set()

    def noted(call: Call) -> str:
        functions.add(call.function)
        return call.text

    with_calls_replaced(text, noted)
    return not functions <= _IGNORE_ORDER


def call_in(text: str) -> Call:
    """Of an expression that is one call."""
    return _call(syntax.parse(text))


def _call(node: dict[str, Any]) -> Call:
    name, given = node["function_name"].lower(), syntax.arguments_of(node)
    arguments = tuple(map(syntax.unparse, given))
    # In `x.sum()`, the parser takes x for a schema.
    modified = node["distinct"] or node["order_bys"]["orders"] or node["schema"]
    condition = node["filter"] and syntax.unparse(node["filter"])
    plain = not modified and len(arguments) <= 1
    names = given[0].get("column_names", []) if len(arguments) == 1 else []
    column = names[0] if len(names) == 1 else None
    return Call(syntax.unparse(node), _ALIASES.get(name, name), arguments, condition, plain, column)
