"""Whether a query gives the same rows if it sees only some keys at a time.

It goes by names, and refuses what it cannot tell.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NoReturn

from recordmill.engine.sql import syntax

_Rows = Literal["constant", "with key", "without key"]
"""A table reads no input, or it does and has the key's columns, or it has lost them."""
_Scope = Mapping[str, _Rows]


def require_by_key(tree: Any, inputs: Collection[str], key: Sequence[str]) -> None:
    """Raises `ValueError`."""
    check = _Check(key)
    if check.query(tree, dict.fromkeys(inputs, "with key")) == "constant":
        check.refuse("FROM", "read an input")
    for modifier in (one for one in tree["modifiers"] if one["type"] == "ORDER_MODIFIER"):
        if not check.has_key(order["expression"] for order in modifier["orders"][: len(key)]):
            check.refuse("ORDER BY", f"start with {check.shown}. A `sort` below orders all rows")


class _Check:
    def __init__(self, key: Sequence[str]) -> None:
        self.key = {name.lower() for name in key}
        self.shown = " and ".join(f"'{name}'" for name in key)

    def refuse(self, what: str, need: str = "") -> NoReturn:
        raise ValueError(
            f"with `key`, the query sees only some keys at a time, so its {what} must "
            f"{need or f'go by {self.shown}'}. Mend that, or leave out `key`."
        )

    def has_key(self, expressions: Iterable[Any]) -> bool:
        return self.key <= set(map(_column_of, expressions))

    def query(self, node: Any, scope: _Scope, may_correlate: bool = False) -> _Rows:
        for name, inner in syntax.definitions_in(node).items():
            scope = {**scope, name: self.query(inner, scope)}
        if node["type"] == "SELECT_NODE":
            rows, is_correlated = self._select(node, scope, may_correlate)
        else:
            rows, is_correlated = self._union(node, scope), False
        for modifier in node["modifiers"] if rows != "constant" and not is_correlated else ():
            if modifier["type"].startswith("LIMIT"):
                self.refuse("LIMIT", "give way to QUALIFY, or to a `limit` below")
            if modifier["type"] == "DISTINCT_MODIFIER":
                compared = modifier["distinct_on_targets"]
                if not (self.has_key(compared) if compared else rows == "with key"):
                    self.refuse("DISTINCT")
        return rows

    def _union(self, node: Any, scope: _Scope) -> _Rows:
        sides = []
        for side in node.get("children") or (node["left"], node["right"]):
            sides.append(self.query(side, scope))
            if "cte_name" in node:
                scope = {**scope, node["cte_name"].lower(): sides[0]}
        if "constant" in sides and len(set(sides)) > 1:
            self.refuse("UNION", "read an input on every side")
        keeps_all = node.get("setop_type", "UNION").startswith("UNION") and (
            node.get("setop_all") or node.get("union_all")
        )
        if "without key" in sides and not keeps_all:
            self.refuse(node.get("setop_type", "UNION"))
        return "without key" if "without key" in sides else sides[0]

    def _select(self, node: Any, scope: _Scope, may_correlate: bool) -> tuple[_Rows, bool]:
        loose: list[Any] = []
        rows = self._table(node["from_table"], scope, loose)
        spare = self._equalities(node["where_clause"]) - len(loose)
        if spare < 0:
            self.refuse("JOIN")
        own = list(_outside_subqueries({k: v for k, v in node.items() if k != "cte_map"}))
        for subquery in (part for part in own if part.get("class") == "SUBQUERY"):
            self._subquery(subquery, scope, rows)
        if rows == "constant" or (may_correlate and spare):
            return rows, rows != "constant"
        if any(part["class"] == "WINDOW" and not self.has_key(part["partitions"]) for part in own):
            self.refuse("OVER", f"have PARTITION BY {self.shown}")
        calls = (part["function_name"].lower() for part in own if part["class"] == "FUNCTION")
        aggregates = node["group_sets"] or any(map(syntax.takes_rows, calls))
        if aggregates and not all(map(self.has_key, _groupings(node))):
            self.refuse("aggregates", f"have GROUP BY {self.shown}")
        return "with key" if self._kept(node, rows) >= self.key else "without key", False

    def _kept(self, node: Any, rows: _Rows) -> set[str]:
        """The key's columns that it gives."""
        kept = set()
        for item in node["select_list"]:
            name, alias = _column_of(item), item["alias"].lower()
            changed = {alias} - {name}
            if item["class"] == "STAR":
                changed = _strings([item["replace_list"], item["rename_list"]])
                left_out = _strings([item["exclude_list"], item["qualified_exclude_list"]])
                kept |= self.key - left_out if rows == "with key" and not item["expr"] else set()
            if changed & self.key:
                self.refuse("SELECT", f"leave {self.shown} as it is")
            kept |= {name} if alias in ("", name) else set()
        return kept

    def _subquery(self, subquery: Any, scope: _Scope, outer: _Rows) -> None:
        inner = subquery["subquery"]["node"]
        if self.query(inner, scope, may_correlate=True) == "constant":
            return
        is_by_key = subquery["subquery_type"] == "ANY" and all(
            map(self.has_key, ([subquery["child"]], inner.get("select_list", ())))
        )
        if outer == "constant" or not (is_by_key or self._equalities(inner.get("where_clause"))):
            self.refuse("subquery")

    def _table(self, table: Any, scope: _Scope, loose: list[Any]) -> _Rows:
        """`loose` gets the joins that leave it to WHERE to compare the keys."""
        if table["type"] == "JOIN":
            return self._join(table, scope, loose)
        rows: _Rows = "constant"
        if table["type"] == "BASE_TABLE":
            rows = scope.get(table["table_name"].lower(), "constant")
        elif table["type"] == "SUBQUERY":
            rows = self.query(table["subquery"]["node"], scope)
        elif table["type"] == "PIVOT":
            rows = self._table(table["source"], scope, loose)
            is_by_key = self.key <= _strings(table["groups"])
            if rows != "constant" and table["aggregates"] and not is_by_key:
                self.refuse("PIVOT", f"have GROUP BY {self.shown}")
        if rows != "constant" and table.get("column_name_alias"):
            self.refuse("FROM", "keep the columns' names")
        return rows

    def _join(self, join: Any, scope: _Scope, loose: list[Any]) -> _Rows:
        left, right = (self._table(join[side], scope, loose) for side in ("left", "right"))
        kind, way = join["join_type"], join["ref_type"]
        if left == right == "constant":
            return "constant"
        if way == "POSITIONAL":
            self.refuse("JOIN")
        if "constant" in (left, right):
            keeps_constant = ("RIGHT",) if right == "constant" else ("LEFT", "SEMI", "ANTI")
            is_nearest = way == "ASOF" and left == "constant"
            if kind in (*keeps_constant, "FULL", "OUTER") or is_nearest:
                self.refuse("JOIN", "keep only rows that come from an input")
        elif way == "NATURAL" and left == right == "with key":
            pass
        elif not (
            self.key <= _strings(join["using_columns"]) or self._equalities(join["condition"])
        ):
            if kind != "INNER" or way == "ASOF":
                self.refuse("JOIN")
            loose.append(join)
        return "with key" if "with key" in (left, right) else "without key"

    def _equalities(self, condition: Any) -> int:
        """How often the terms that AND joins compare one table's whole key with another's."""
        names = [
            _column_of(term["left"])
            for term in _terms(condition)
            if term["type"] in ("COMPARE_EQUAL", "COMPARE_NOT_DISTINCT_FROM")
            and _column_of(term["left"]) == _column_of(term["right"])
            and term["left"].get("column_names") != term["right"].get("column_names")
        ]
        return min(map(names.count, self.key))


def _column_of(expression: Any) -> str:
    """The column that it is, or the one name of those that it coalesces."""
    if expression["type"] == "OPERATOR_COALESCE":
        names = set(map(_column_of, expression["children"]))
        return names.pop() if len(names) == 1 else ""
    return str(expression.get("column_names", [""])[-1]).lower()


def _terms(condition: Any) -> Iterator[Any]:
    if condition and condition["type"] == "CONJUNCTION_AND":
        for child in condition["children"]:
            yield from _terms(child)
    elif condition:
        yield condition


def _groupings(node: Any) -> list[list[Any]]:
    items = node["select_list"]
    if node["aggregate_handling"] == "FORCE_AGGREGATES":
        return [items]

    def resolved(expression: Any) -> Any:
        number = syntax.unparse(expression) if expression["class"] == "CONSTANT" else ""
        return (
            items[int(number) - 1] if number in map(str, range(1, len(items) + 1)) else expression
        )

    groups = list(map(resolved, node["group_expressions"]))
    return [[groups[number] for number in chosen] for chosen in node["group_sets"]] or [[]]


def _outside_subqueries(tree: Any) -> Iterator[Any]:
    """The expressions of one SELECT."""
    if isinstance(tree, dict):
        yield from [tree] if "class" in tree else []
        tree = [child for key, child in tree.items() if key != "subquery"]
    for child in tree if isinstance(tree, list) else ():
        yield from _outside_subqueries(child)


def _strings(tree: Any) -> set[str]:
    """The names in it, but for those in an expression."""
    if isinstance(tree, str):
        return {tree.lower()}
    if isinstance(tree, dict):
        tree = [] if "class" in tree else list(tree.values())
    return set().union(*map(_strings, tree)) if isinstance(tree, list) else set()
