"""SQL expressions over one row at a time, checked and evaluated by DuckDB."""

from __future__ import annotations

import functools
import json
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import duckdb
import pyarrow as pa

from recordmill.batches import concat
from recordmill.errors import ConfigError, DataError, suggestion
from recordmill.schema import standard_type

Key = tuple[str | int, ...]

_SETTINGS: dict[str, Any] = {
    "threads": 1,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
_MAX_CHARACTERS = 100_000
_SEES_OTHER_ROWS = {
    "SUBQUERY": "a subquery",
    "WINDOW": "a window function",
    "STAR": "* or COLUMNS",
    "PARAMETER": "a placeholder",
    "POSITIONAL_REFERENCE": "a column number",
}
# DuckDB lists these as consistent, but they read the clock or change the number of rows.
_ALSO_REFUSED = {"unnest", "unlist", "current_localtime", "current_localtimestamp", "version"}
_CLOCK_WORDS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
_threads = threading.local()


def connect(**settings: str) -> duckdb.DuckDBPyConnection:
    """A DuckDB with one thread, no access to files and no extension downloads."""
    connection = duckdb.connect(config={**settings, **_SETTINGS})
    connection.execute("SET enable_external_access = false; SET TimeZone = 'UTC'")
    connection.execute("SET enable_progress_bar = false; SET lock_configuration = true")
    return connection


def _connection() -> duckdb.DuckDBPyConnection:
    if not hasattr(_threads, "connection"):
        _threads.connection = connect()
    found: duckdb.DuckDBPyConnection = _threads.connection
    return found


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def with_column(expression: str, column: str) -> str:
    """The expression with each lone `_` replaced by the column."""
    source = expression.encode()
    for start, _ in reversed(duckdb.tokenize(expression)):
        if re.match(rb"_(?![\w\x80-\xff])", source[start:]):
            source = source[:start] + quoted(column).encode() + source[start + 1 :]
    return source.decode()


def _first_line(failure: Exception) -> str:
    return str(failure).partition("\n")[0].partition(" Error: ")[2] or str(failure)


def _parse(expression: str) -> dict[str, Any]:
    if len(expression) > _MAX_CHARACTERS:
        raise ValueError(f"an expression may have at most {_MAX_CHARACTERS:,} characters.")
    trees = []
    # It must be one expression both bare and in brackets, or it could reach outside them.
    for query in (f"SELECT {expression}\n", f"SELECT ({expression}\n)"):
        ((text,),) = _connection().execute("SELECT json_serialize_sql(?)", [query]).fetchall()
        tree = json.loads(text)
        if tree["error"]:
            raise ValueError(f"this is not one SQL expression: {tree['error_message']}.")
        if len(tree["statements"]) != 1 or len(tree["statements"][0]["node"]["select_list"]) != 1:
            raise ValueError("this is not one SQL expression.")
        trees.append(tree["statements"][0]["node"]["select_list"][0])
    return dict(trees[1])


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict) and "class" in tree:
        yield tree
    if isinstance(tree, dict | list):
        for child in tree.values() if isinstance(tree, dict) else tree:
            yield from _nodes(child)


@functools.cache
def _functions() -> dict[str, list[tuple[str, str | None, str | None]]]:
    query = (
        "SELECT function_name, function_type, stability, macro_definition FROM duckdb_functions()"
    )
    functions: dict[str, list[tuple[str, str | None, str | None]]] = {}
    for name, kind, stability, macro in _connection().execute(query).fetchall():
        functions.setdefault(name, []).append((kind, stability, macro))
    return functions


def _objection(tree: Any, columns: frozenset[str] = frozenset()) -> str | None:
    """What in the expression would make a row's value depend on more than the row."""
    for node in _nodes(tree):
        if node["class"] in _SEES_OTHER_ROWS:
            return _SEES_OTHER_ROWS[node["class"]]
        word = node["column_names"][0].lower() if node["class"] == "COLUMN_REF" else None
        if word in _CLOCK_WORDS - columns:
            return f"the volatile {word}"
        if node["class"] == "FUNCTION" and not node["is_operator"]:
            name = node["function_name"].lower()
            if objection := _function_objection(name, len(node["children"])):
                return objection
    return None


@functools.cache
def _function_objection(name: str, arguments: int) -> str | None:
    overloads = _functions().get(name, [])
    if overloads and all(kind == "aggregate" for kind, _, _ in overloads):
        return f"the aggregate {name}()"
    volatile = any(stability not in ("CONSISTENT", None) for _, stability, _ in overloads)
    if volatile or name in _ALSO_REFUSED or (name, arguments) == ("age", 1):
        return f"the volatile function {name}()"
    for kind, _, macro in overloads:
        expands = kind == "macro" and macro and not macro.startswith(f"{name}(")
        if expands and macro and (objection := _objection(_parse(macro))):
            return f"{name}(), which uses {objection}"
    return None


class BareStream:
    """Rows as a bare Arrow stream, which DuckDB reads without importing pyarrow.dataset."""

    def __init__(self, rows: pa.RecordBatch | pa.RecordBatchReader) -> None:
        self._rows = rows

    def __arrow_c_schema__(self) -> Any:
        return self._rows.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self._rows.__arrow_c_stream__(requested_schema)


def _query(select_list: str, batch: pa.RecordBatch) -> pa.Table:
    return _connection().from_arrow(BareStream(batch)).project(select_list).to_arrow_table()


@dataclass(frozen=True)
class Expressions:
    """Expressions that have been checked against a schema. They pickle."""

    select_list: str
    uses: tuple[str, ...]
    schema: pa.Schema
    """One field for each expression."""

    @classmethod
    def check(cls, texts: Mapping[str, tuple[str, Key]], schema: pa.Schema) -> Expressions:
        """`texts` gives, by the result's name, each expression and the option that holds it."""
        uses: dict[str, None] = {}
        fields = []
        for name, (text, key) in texts.items():
            try:
                columns, kind = _check_one(text, schema.remove_metadata())
            except (ValueError, RecursionError) as invalid:
                raise ConfigError(str(invalid), key=key) from None
            uses |= dict.fromkeys(columns)
            fields.append(pa.field(name, kind))
        items = ", ".join(f"({text}\n)" for text, _ in texts.values())
        return cls(items, tuple(uses), pa.schema(fields))

    @classmethod
    def conditions(cls, texts: Mapping[str, tuple[str, Key]], schema: pa.Schema) -> Expressions:
        checked = cls.check(texts, schema)
        for field, (_, key) in zip(checked.schema, texts.values(), strict=True):
            if field.type != pa.bool_():
                raise ConfigError("should be true or false for each row, as in `x > 0`.", key=key)
        return checked

    def evaluate(self, batches: Sequence[pa.RecordBatch], label: str) -> list[pa.Array]:
        """One array for each expression, over all the batches' rows."""
        try:
            table = _query(self.select_list, concat([_only(one, self.uses) for one in batches]))
            columns = concat(table.to_batches()).columns
            return [column.cast(f.type) for column, f in zip(columns, self.schema, strict=True)]
        except (duckdb.Error, pa.ArrowInvalid, OSError) as failure:
            raise DataError(
                f"step '{label}' cannot evaluate its expression on {', '.join(self.uses)}: "
                f"{_first_line(failure)}. Filter such rows out first, or use TRY_CAST or TRY."
            ) from failure


def _only(batch: pa.RecordBatch, columns: tuple[str, ...]) -> pa.RecordBatch:
    if columns:
        return batch.select(columns)
    return pa.record_batch({"rows": pa.nulls(batch.num_rows, pa.bool_())})


@functools.lru_cache(maxsize=4096)
def _check_one(text: str, schema: pa.Schema) -> tuple[tuple[str, ...], pa.DataType]:
    tree = _parse(text)
    if objection := _objection(tree, frozenset(name.lower() for name in schema.names)):
        raise ValueError(
            f"{objection} cannot be used: a value must depend on its own row alone, so that it "
            "is the same in every run and however rows are batched."
        )
    references = [node["column_names"] for node in _nodes(tree) if node["class"] == "COLUMN_REF"]
    mentioned = {names[0].lower() for names in references}
    uses = tuple(name for name in schema.names if name.lower() in mentioned)
    if len({name.lower() for name in uses}) < len(uses):
        raise ValueError("SQL cannot tell columns apart by letter case. Rename one with select.")
    empty = pa.RecordBatch.from_pylist([], schema)
    try:
        kind = _query(f"({text}\n)", _only(empty, uses)).schema.field(0).type
    except duckdb.Error as failure:
        if missing := re.search(r'Referenced (?:column|table) "(.*?)"', str(failure)):
            hint = suggestion(missing[1], schema.names)
            raise ValueError(f"there is no column '{missing[1]}'. {hint}") from None
        raise ValueError(_first_line(failure)) from None
    exact = any(pa.types.is_decimal(schema.field(name).type) for name in uses)
    return uses, _result_type(kind, exact or bool(re.search("(?i)decimal|numeric", text)))


def _result_type(kind: pa.DataType, exact: bool) -> pa.DataType:
    # To SQL a literal such as 0.5 is a decimal. People mean a float, unless decimals are in play.
    kind = standard_type(kind)
    if pa.types.is_decimal(kind) and kind.scale and not exact:
        return pa.float64()
    return pa.list_(_result_type(kind.value_type, exact)) if pa.types.is_list(kind) else kind
