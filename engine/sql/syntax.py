"""SQL expressions as DuckDB's parse trees, and checks that one is deterministic and row-wise."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Collection, Iterator
from typing import Any

from recordmill.engine.sql import duck

_MAX_CHARACTERS = 100_000
_SEES_OTHER_ROWS = {
    "SUBQUERY": "a subquery",
    "WINDOW": "a window function",
    "STAR": "* or COLUMNS",
    "PARAMETER": "a placeholder",
    "POSITIONAL_REFERENCE": "a column number",
}
# DuckDB calls these consistent, but they draw at random, read the clock or add rows.
_ALSO_REFUSED = {
    "reservoir_quantile",
    "unnest",
    "unlist",
    "current_localtime",
    "current_localtimestamp",
    "version",
}
_CLOCK_WORDS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}


def require_short(text: str, what: str = "an expression") -> None:
    if len(text) > _MAX_CHARACTERS:
        raise ValueError(f"{what} may have at most {_MAX_CHARACTERS:,} characters.")


def serialized(query: str) -> Any:
    return json.loads(_called("json_serialize_sql", query))


def _called(function: str, text: str) -> str:
    return str(
        duck.connection().execute(f"SELECT {function}({duck.literal(text)})").fetchall()[0][0]
    )


def parse(expression: str) -> dict[str, Any]:
    require_short(expression)
    trees = []
    # It must be one expression both bare and in brackets, or it could reach outside them.
    for query in (f"SELECT {expression}\n", f"SELECT ({expression}\n)"):
        tree = serialized(query)
        if tree["error"]:
            raise ValueError(f"this is not one SQL expression: {tree['error_message']}.")
        if len(tree["statements"]) != 1 or len(tree["statements"][0]["node"]["select_list"]) != 1:
            raise ValueError("this is not one SQL expression.")
        trees.append(tree["statements"][0]["node"]["select_list"][0])
    return dict(trees[1])


def unparse(tree: Any) -> str:
    query = serialized("SELECT 1")
    query["statements"][0]["node"]["select_list"] = [tree]
    return _called("json_deserialize_sql", json.dumps(query)).removeprefix("SELECT ")


def conjuncts(condition: str) -> list[str]:
    """The terms that AND joins, or else the condition itself."""
    tree = parse(condition)
    if tree["type"] != "CONJUNCTION_AND":
        return [condition]
    return [term for child in tree["children"] for term in conjuncts(unparse(child))]


def parts_of(tree: Any) -> Iterator[dict[str, Any]]:
    """Its expressions, tables, queries and all else that has fields."""
    if isinstance(tree, dict):
        yield tree
    if isinstance(tree, dict | list):
        for child in tree.values() if isinstance(tree, dict) else tree:
            yield from parts_of(child)


def nodes(tree: Any) -> Iterator[dict[str, Any]]:
    """Its expressions."""
    return (part for part in parts_of(tree) if "class" in part)


def definitions_in(query: dict[str, Any]) -> dict[str, Any]:
    """The queries of its WITH, by name."""
    entries = query.get("cte_map", {}).get("map", ())
    # DuckDB 1 has one more level.
    return {
        entry["key"].lower(): entry["value"].get("query_node") or entry["value"]["query"]["node"]
        for entry in entries
    }


def arguments_of(call: dict[str, Any]) -> list[dict[str, Any]]:
    # DuckDB 1 calls them children.
    named = (argument["expression"] for argument in call.get("arguments", ()))
    return [*call.get("children", ()), *named]


def cast_types(tree: Any) -> list[Any]:
    casts = (node for node in nodes(tree) if node["class"] == "CAST")
    return [cast.get("type_expr") or cast["cast_type"] for cast in casts]


def rewritten(tree: Any, change: Callable[[dict[str, Any]], Any]) -> Any:
    """The tree with each outermost node for which `change` gives another replaced by that."""
    if isinstance(tree, list):
        return [rewritten(child, change) for child in tree]
    if not isinstance(tree, dict):
        return tree
    changed = change(tree) if "class" in tree else None
    return changed or {key: rewritten(child, change) for key, child in tree.items()}


def macro_body(call: dict[str, Any]) -> Any:
    """What a call such as `geomean(x)` stands for, or None if it is no macro."""
    query = (
        "SELECT macro_definition, parameters FROM duckdb_functions() "
        "WHERE function_type = 'macro' AND function_name = ? AND len(parameters) = ?"
    )
    name = call["function_name"].lower()
    if not any(kind == "macro" for kind, _, _ in _functions().get(name, ())):
        return None
    definitions = duck.connection().execute(query, [name, len(arguments_of(call))]).fetchall()
    if not definitions:
        return None
    body, parameters = definitions[0]
    given = dict(zip(parameters, arguments_of(call), strict=True))
    return rewritten(parse(body), lambda node: given.get(node.get("column_names", [""])[0]))


@functools.cache
def _functions() -> dict[str, list[tuple[str, str | None, str | None]]]:
    query = (
        # DuckDB 2 doubts a function of a zoned time because of the zone, which is fixed here.
        "SELECT function_name, function_type, if(stability = 'CONSISTENT_WITHIN_QUERY' AND "
        "(regexp_matches(parameter_types::VARCHAR, 'TIME ZONE|TIMESTAMPTZ') OR function_name IN "
        "('make_timestamptz', 'timezone')), 'CONSISTENT', stability), macro_definition "
        "FROM duckdb_functions()"
    )
    functions: dict[str, list[tuple[str, str | None, str | None]]] = {}
    for name, kind, stability, macro in duck.connection().execute(query).fetchall():
        functions.setdefault(name, []).append((kind, stability, macro))
    return functions


def objection_to(
    tree: Any,
    aggregates: bool,
    columns: frozenset[str] = frozenset(),
    allowed: Collection[str] = (),
) -> str | None:
    """What in the expression would make a value depend on more than its row or group.

    `allowed` has classes of nodes, and names of functions.
    """
    for node in nodes(tree):
        if node["class"] in _SEES_OTHER_ROWS and node["class"] not in allowed:
            return _SEES_OTHER_ROWS[node["class"]]
        word = node["column_names"][0].lower() if node["class"] == "COLUMN_REF" else None
        if word in _CLOCK_WORDS - columns:
            return f"the volatile {word}"
        is_window, name = node["class"] == "WINDOW", node.get("function_name", "").lower()
        is_call = is_window or (node["class"] == "FUNCTION" and not node["is_operator"])
        if is_call and name not in allowed:
            count = len(arguments_of(node))
            if objection := _function_objection(name, count, aggregates or is_window):
                return objection
    return None


@functools.cache
def _function_objection(name: str, arguments: int, aggregates: bool) -> str | None:
    overloads = _functions().get(name, [])
    if not aggregates and overloads and all(kind == "aggregate" for kind, _, _ in overloads):
        return f"the aggregate {name}()"
    volatile = any(stability not in ("CONSISTENT", None) for _, stability, _ in overloads)
    if volatile or name in _ALSO_REFUSED or (name, arguments) == ("age", 1):
        return f"the volatile function {name}()"
    for kind, _, macro in overloads:
        expands = kind == "macro" and macro and not macro.startswith(f"{name}(")
        if expands and macro and (objection := objection_to(parse(macro), aggregates)):
            return f"{name}(), which uses {objection}"
    return None


def is_aggregate(call: dict[str, Any]) -> bool:
    """Whether a call in a checked expression is an aggregate, or a macro that expands to one."""
    name, arguments = call["function_name"].lower(), len(arguments_of(call))
    return not call["is_operator"] and bool(_function_objection(name, arguments, False))


def takes_rows(function: str) -> bool:
    """Whether that is the name of an aggregate or a window function, or of a macro for one."""
    if any(kind == "window" for kind, _, _ in _functions().get(function, ())):
        return True
    return "the aggregate" in (_function_objection(function, 0, False) or "")
