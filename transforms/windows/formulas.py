"""A `window` step's SQL taken apart: the calls of window functions, and what is made of them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from recordmill.casts import cast
from recordmill.engine.logical.bound_step import Match
from recordmill.engine.sql import duck
from recordmill.engine.sql.expressions import Expressions, Key
from recordmill.engine.sql.windows import WindowFunction, with_frames, with_functions_replaced
from recordmill.errors import ConfigError, suggestion
from recordmill.transforms.windows.frames import InDuckDb, Ranged
from recordmill.transforms.windows.key_order import KeyOrder

_NOT_YET = "A window function cannot take a column of its own step. Use a second window step."


@dataclass(frozen=True)
class Formula:
    """One new column, or the condition."""

    field: pa.Field
    uses: Sequence[str]
    functions: Sequence[WindowFunction]
    match: Match | None
    around: Expressions | str
    """The value from the row's columns and the calls' results, or the name of its one call."""

    def evaluate(self, batch: pa.RecordBatch, label: str) -> pa.Array:
        if isinstance(self.around, str):
            return cast(batch.column(self.around), self.field.type)
        return cast(self.around.evaluate([batch], label)[0], self.field.type)


class Calls:
    """Gathers the calls of several formulas. One that is written twice is computed once."""

    def __init__(self, keyed: KeyOrder, schema: pa.Schema) -> None:
        self._keyed, self._schema = keyed, schema
        self._for_duckdb = InDuckDb.schema_for(schema, keyed.order)
        self._fields: dict[str, pa.Field] = {}
        self._in_duckdb: dict[str, tuple[str, Key]] = {}
        self.ranged: list[Ranged] = []

    @property
    def in_duckdb(self) -> InDuckDb | None:
        if not self._in_duckdb:
            return None
        calls = Expressions.check(self._in_duckdb, self._for_duckdb, windows=True)
        return InDuckDb(calls, self._keyed.order)

    def formula(self, name: str, text: str, option: Key, made: Sequence[Formula]) -> Formula:
        """Outside its calls, it may use the columns that have been `made`."""
        functions: list[WindowFunction] = []
        uses: list[str] = []
        results: list[pa.Field] = []

        def placeholder(function: WindowFunction) -> str:
            sql = function.in_sql([falls for _, falls in self._keyed.order.terms])
            checked = self._checked(sql, option, made)
            if sql not in self._fields:
                self._fields[sql] = self._add(function, sql, checked.schema.types[0], option)
            functions.append(function)
            uses.extend(checked.uses)
            results.append(self._fields[sql])
            return duck.quoted(results[-1].name)

        try:
            rest = with_functions_replaced(
                with_frames(text, bool(self._keyed.order.terms)), placeholder
            )
        except (ValueError, RecursionError) as invalid:
            raise ConfigError(str(invalid), key=option) from None
        known = {f.name: f for f in [*self._schema, *(one.field for one in made), *results]}
        around = Expressions.check({name: (rest, option)}, pa.schema(known.values()))
        uses += around.uses
        for earlier in [one for one in made if one.field.name in uses]:
            uses += earlier.uses
            functions += earlier.functions
        is_one_call = bool(results) and rest == duck.quoted(results[0].name)
        return Formula(
            results[0].with_name(name) if is_one_call else around.schema.field(0),
            [used for used in dict.fromkeys(uses) if used in self._schema.names],
            functions,
            self._match(functions),
            results[0].name if is_one_call else around,
        )

    def _checked(self, sql: str, option: Key, made: Sequence[Formula]) -> Expressions:
        try:
            return Expressions.check({"": (sql, option)}, self._for_duckdb, windows=True)
        except ConfigError as error:
            # The usual hint would offer the planner's own columns.
            if missing := re.match("there is no column '(.*?)'. (?=Did|Choose)", error.reason):
                is_new = any(one.field.name == missing[1] for one in made)
                hint = suggestion(missing[1], self._schema.names)
                error.reason = missing[0] + (_NOT_YET if is_new else hint)
            raise

    def _add(self, function: WindowFunction, sql: str, kind: pa.DataType, option: Key) -> pa.Field:
        name = f"recordmill call {len(self._fields)}"
        if ranged := Ranged.of(function, name, self._schema, option):
            self.ranged.append(ranged)
            return ranged.call.field
        self._in_duckdb[name] = sql, option
        return pa.field(name, kind)

    def _match(self, functions: Sequence[WindowFunction]) -> Match | None:
        if not functions:
            return None
        reaches = [function.reach(backwards=self._keyed.falls) for function in functions]
        sees_ties = any(one.goes_by_values and one.has_frame for one in functions)
        return self._keyed.match(
            self._schema,
            max(reach.length for reach in reaches),
            max(reach.rows for reach in reaches),
            **({"ties": "all"} if sees_ties else {}),
        )
