"""A whole SQL query on named tables, checked to give the same rows in every run."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import duckdb
import pyarrow as pa

from recordmill.batches import no_rows
from recordmill.engine.sql import duck, syntax
from recordmill.engine.sql.expressions import explained, planned_type
from recordmill.engine.sql.keyed_queries import require_by_key
from recordmill.errors import suggestion
from recordmill.schema import first_repeat, parts

_MAKE_ROWS = {"range", "generate_series", "unnest", "json_each", "json_tree"}
_ALLOWED = {"SUBQUERY", "WINDOW", "STAR", "POSITIONAL_REFERENCE", "unlist", *_MAKE_ROWS}
_OF_THE_MACHINE = {"current_setting", "getenv", "getvariable"}
_ONLY_ITS_INPUTS = "a query reads only its step's inputs. Read other data with a reader above."


@dataclass(frozen=True)
class Query:
    text: str
    tables: Mapping[str, int]
    """The names that it uses, each with its input's number."""
    uses: Sequence[Sequence[str]]
    """The columns that it needs of each input."""
    schema: pa.Schema

    @classmethod
    def check(
        cls,
        text: str,
        names: Mapping[str, int],
        inputs: Sequence[pa.Schema],
        key: Sequence[str] = (),
    ) -> Query:
        """Raises `ValueError`. With a `key`, its rows must not depend on other keys' rows."""
        tree = _parsed(text)
        columns = frozenset(name.lower() for schema in inputs for name in schema.names)
        _require_repeatable(tree, columns)
        tables = _tables(tree, names)
        if key:
            require_by_key(tree, set(tables), key)
        uses = [_uses(tree, schema, key) for schema in inputs]
        empty = [
            duck.with_intervals(no_rows(s).select(u)) for s, u in zip(inputs, uses, strict=True)
        ]
        with contextlib.closing(duck.connect()) as connection:
            for name, number in tables.items():
                connection.register(name, duck.BareStream(empty[number]))
            try:
                result = connection.sql(text)
                given = result.limit(0).to_arrow_table().schema.types
            except duckdb.Error as failure:
                known = [name for schema in inputs for name in schema.names]
                raise ValueError(explained(failure, text, known)) from None
            if twice := first_repeat(result.columns):
                raise ValueError(f"it gives two columns called '{twice}'. Rename one with AS.")
            read = (s.field(name).type for s, u in zip(inputs, uses, strict=True) for name in u)
            used = [part for kind in read for part in parts(kind)]
            types = (
                pa.int64()
                if str(in_sql) == "HUGEINT"
                else planned_type(kind, in_sql, tree, used, True)
                for kind, in_sql in zip(given, result.types, strict=True)
            )
            return cls(text, tables, uses, pa.schema(zip(result.columns, types, strict=True)))


def _parsed(text: str) -> Any:
    syntax.require_short(text, "a query")
    tree = syntax.serialized(text)
    if tree["error"] and "serialized" not in tree["error_message"]:
        raise ValueError(f"this is not one SELECT: {tree['error_message'].rstrip('.')}.")
    if len(tree.get("statements", ())) != 1:
        hint = " A PIVOT must list its values, with IN." * ("pivot" in text.lower())
        raise ValueError(f"this is not one SELECT.{hint}")
    return tree["statements"][0]["node"]


def _require_repeatable(tree: Any, columns: frozenset[str]) -> None:
    objection = None
    for part in syntax.parts_of(tree):
        kind, name = part.get("type"), str(part.get("function_name")).lower()
        if kind == "TABLE_FUNCTION" and part["function"]["function_name"].lower() not in _MAKE_ROWS:
            name = part["function"]["function_name"]
            raise ValueError(f"{name}() cannot be used: {_ONLY_ITS_INPUTS}")
        if kind == "SHOW_REF":
            raise ValueError("this is not one SELECT.")
        if part.get("sample"):
            objection = "SAMPLE"
        if name in _OF_THE_MACHINE:
            objection = f"{name}()"
    if objection := objection or syntax.objection_to(tree, True, columns, _ALLOWED):
        raise ValueError(
            f"{objection} cannot be used: a query must give the same rows in every run. Use a "
            "parameter for the date, and `sample`, `split` or `assign_shards` for chance."
        )


def _tables(tree: Any, names: Mapping[str, int]) -> dict[str, int]:
    inputs = {name.lower(): number for name, number in names.items()}
    defined = {name for part in syntax.parts_of(tree) for name in syntax.definitions_in(part)}
    tables = {}
    for part in (part for part in syntax.parts_of(tree) if part.get("type") == "BASE_TABLE"):
        outer = [part[level] for level in ("catalog_name", "schema_name") if part.get(level)]
        name = ".".join([*outer, part["table_name"]])
        if outer and name.lower() in inputs:
            raise ValueError(f'write the table as "{name}", in double quotes.')
        if name.lower() in inputs:
            tables[name.lower()] = inputs[name.lower()]
        elif outer or name.lower() not in defined:
            hint = _ONLY_ITS_INPUTS.capitalize() if {*"./"} & {*name} else suggestion(name, names)
            raise ValueError(f"there is no table '{name}'. {hint}")
    return tables


def _uses(tree: Any, schema: pa.Schema, key: Sequence[str]) -> list[str]:
    words = {word.lower() for word in _words(tree)} | {name.lower() for name in key}
    uses = [name for name in schema.names if "*" in words or name.lower() in words]
    if first_repeat(name.lower() for name in uses):
        raise ValueError("SQL cannot tell columns apart by letter case. Rename one with select.")
    # Rows cannot be counted without a column.
    return uses or schema.names[:1]


def _words(tree: Any) -> Iterator[str]:
    """Whatever may name a column, and `*` if it may read one without its name."""
    parts = list(syntax.parts_of(tree))
    tables = (part for part in parts if part.get("type") == "BASE_TABLE")
    rows = {name.lower() for part in tables for name in (part["table_name"], part["alias"])}
    for part in parts:
        names = part.get("column_names", [])
        yield from (*names, *part.get("using_columns", ()))
        if (
            part.get("class") in ("STAR", "POSITIONAL_REFERENCE")
            or part.get("ref_type") == "NATURAL"
            or part.get("type") == "PIVOT"
            or (part.get("type") == "BASE_TABLE" and part["column_name_alias"])
            or (len(names) == 1 and names[0].lower() in rows)
        ):
            yield "*"
