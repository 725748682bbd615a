"""SQL expressions over one row or one group, checked and evaluated by DuckDB."""

from __future__ import annotations

import contextlib
import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.batches import concat, groups, no_rows
from recordmill.casts import LossError, cast
from recordmill.engine.sql import duck, syntax
from recordmill.engine.sql.prepared import project
from recordmill.errors import ConfigError, DataError, suggestion
from recordmill.schema import (
    JSON,
    TIMESTAMP,
    is_json,
    is_list,
    is_number,
    parts,
    standard_type,
    with_parts,
)

Key = tuple[str | int, ...]

_NO_AGGREGATE = "every column should be inside an aggregate, as in `sum(x)` or `first(x)`."
_COUNT_MONTHS = re.compile(r"age|to_(months|quarters|years|decades|centuries|millennia)")
_MAKES_ZONED_TIMES = re.compile(r"(?i)to_timestamp|timestamptz|time ?zone|%z")
_PARTS_OF_A_TIME = frozenset(
    {"year", "quarter", "month", "week", "day", "dayofweek", "isodow", "dayofyear", "weekday"}
    | {"hour", "minute", "second", "dayname", "monthname"}
)
_DATE = re.compile(r'(?i)"(id|name|type_name)": "date"')
_PROBE_ROWS = 32


def with_column(expression: str, column: str) -> str:
    """The expression with each lone `_` replaced by the column."""
    source = expression.encode()
    for start, _ in reversed(duckdb.tokenize(expression)):
        if re.match(rb"_(?![\w\x80-\xff])", source[start:]):
            source = source[:start] + duck.quoted(column).encode() + source[start + 1 :]
    return source.decode()


def _query(select_list: str, batch: pa.RecordBatch) -> pa.Table:
    return duck.relation(batch).project(select_list).to_arrow_table()


@dataclass(frozen=True)
class Expressions:
    """Expressions that have been checked against a schema. They pickle."""

    select_list: str
    uses: tuple[str, ...]
    schema: pa.Schema
    """One field for each expression."""
    zoneless: frozenset[str] = frozenset()
    """Times of which only parts are taken. DuckDB does that far faster if they have no zone."""

    @classmethod
    def check(
        cls,
        texts: Mapping[str, tuple[str, Key]],
        schema: pa.Schema,
        aggregate: bool = False,
        windows: bool = False,
    ) -> Expressions:
        """`texts` gives, by the result's name, each expression and the option that holds it."""
        uses: dict[str, None] = {}
        fields, zoned = [], set[str]()
        for name, (text, key) in texts.items():
            try:
                checked = _check_one(text, schema.remove_metadata(), aggregate, windows)
            except (ValueError, RecursionError) as invalid:
                raise ConfigError(str(invalid), key=key) from None
            uses |= dict.fromkeys(checked.uses)
            zoned |= checked.whole
            fields.append(pa.field(name, checked.kind))
        items = ", ".join(f"({text}\n)" for text, _ in texts.values())
        times = (name for name in uses if schema.field(name).type == TIMESTAMP)
        zoneless = frozenset(name for name in times if name.lower() not in zoned)
        return cls(items, tuple(uses), pa.schema(fields), zoneless)

    @classmethod
    def aggregates(cls, texts: Mapping[str, tuple[str, Key]], schema: pa.Schema) -> Expressions:
        return cls.check(texts, schema, aggregate=True)

    @classmethod
    def conditions(cls, texts: Mapping[str, tuple[str, Key]], schema: pa.Schema) -> Expressions:
        checked = cls.check(texts, schema)
        for field, (_, key) in zip(checked.schema, texts.values(), strict=True):
            if field.type != pa.bool_():
                raise ConfigError("should be true or false for each row, as in `x > 0`.", key=key)
        return checked

    def evaluate(
        self, batches: Sequence[pa.RecordBatch], label: str, prepared: bool = False
    ) -> list[pa.Array]:
        """One array for each expression, over all the batches' rows."""
        with self._reporting(label):
            rows = self._input(batches)
            table = (project if prepared else _query)(self.select_list, rows)
            return self._typed(table.to_batches()).columns

    def of_column(self) -> Callable[[pa.Array], pa.Array]:
        """`evaluate` for requests, if this is one expression of one column."""
        (name,), (kind,) = self.uses, self.schema.types

        def evaluate(column: pa.Array) -> pa.Array:
            rows = pa.RecordBatch.from_arrays([column], [name])
            with self._reporting(""):
                # A number goes in as it is.
                rows = rows if is_number(column.type) else self._input([rows])
                values = project(self.select_list, rows).column(0)
                return cast(
                    values.chunk(0) if values.num_chunks == 1 else values.combine_chunks(), kind
                )

        return evaluate

    def in_pieces(
        self, batches: Sequence[pa.RecordBatch], label: str, size: int
    ) -> Iterator[pa.RecordBatch]:
        """The same values about `size` bytes at a time, however much larger than their input."""
        rest, most = self._input(batches), _PROBE_ROWS
        while rest.num_rows:
            with self._reporting(label):
                piece = self._first_bytes(rest[:most], size)
            rest, most = rest[piece.num_rows :], size * piece.num_rows // (piece.nbytes + 1) + 1
            most = most if most < duck.VECTOR_ROWS else rest.num_rows
            yield piece

    def _input(self, batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
        rows = concat([_only(one, self.uses) for one in batches])
        for name in self.zoneless:
            place = rows.schema.get_field_index(name)
            rows = rows.set_column(place, name, rows[place].view(pa.timestamp("us")))
        return rows

    def _first_bytes(self, rows: pa.RecordBatch, size: int) -> pa.RecordBatch:
        # The query ends here, since the next step may use the same connection.
        with (
            duck.relation(rows)
            .project(self.select_list)
            .to_arrow_reader(duck.VECTOR_ROWS) as reader
        ):
            return self._typed(next(groups(reader, pa.RecordBatch.get_total_buffer_size, size)))

    def _typed(self, results: list[pa.RecordBatch]) -> pa.RecordBatch:
        columns = map(cast, concat(results).columns, self.schema.types)
        return pa.RecordBatch.from_arrays(list(columns), schema=self.schema)

    @contextlib.contextmanager
    def _reporting(self, label: str) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, pa.ArrowInvalid, OSError) as failure:
            advice = "Filter such rows out first, or use TRY_CAST or TRY."
            if isinstance(failure, LossError) and failure.remedy:
                advice = f"If that is meant, write `{failure.remedy.format('...')}`."
            raise DataError(
                f"step '{label}' cannot evaluate its expression on {', '.join(self.uses)}: "
                f"{duck.first_line(failure)}. {advice}"
            ) from failure


def _only(batch: pa.RecordBatch, columns: tuple[str, ...]) -> pa.RecordBatch:
    if columns:
        return duck.with_intervals(batch.select(columns))
    return pa.record_batch({"rows": pa.nulls(batch.num_rows, pa.bool_())})


class _Checked(NamedTuple):
    uses: tuple[str, ...]
    kind: pa.DataType
    revision: int
    whole: frozenset[str]
    """In lower case, the columns of which it takes more than a part of a time."""


@functools.lru_cache(maxsize=4096)
def _check_one(text: str, schema: pa.Schema, aggregate: bool, windows: bool) -> _Checked:
    tree, columns = syntax.parse(text), frozenset(name.lower() for name in schema.names)
    if objection := syntax.objection_to(tree, aggregate, columns, ["WINDOW"] * windows):
        scope = "key's rows" if windows else "group" if aggregate else "row"
        raise ValueError(
            f"{objection} cannot be used: a value must depend on its own "
            f"{scope} alone, so that it is the same in every run and "
            "however rows are batched."
        )
    references = [
        node["column_names"] for node in syntax.nodes(tree) if node["class"] == "COLUMN_REF"
    ]
    mentioned = {names[0].lower() for names in references}
    uses = tuple(name for name in schema.names if name.lower() in mentioned)
    if len({name.lower() for name in uses}) < len(uses):
        raise ValueError("SQL cannot tell columns apart by letter case. Rename one with select.")
    empty = duck.relation(_only(no_rows(schema), uses))
    try:
        result = empty.aggregate(f"({text}\n)", "()") if aggregate else empty.project(f"({text}\n)")
        kind = result.to_arrow_table().schema.field(0).type
    except duckdb.Error as failure:
        bare = re.search("GROUP BY clause|non-aggregated columns", str(failure))
        reason = _NO_AGGREGATE if bare else explained(failure, text, schema.names)
        raise ValueError(reason) from None
    if aggregate and not syntax.objection_to(tree, False, columns):
        raise ValueError(_NO_AGGREGATE)
    used = [part for name in uses for part in parts(schema.field(name).type)]
    planned = planned_type(kind, result.types[0], tree, used, sums=aggregate or windows)
    has_times = any(map(pa.types.is_timestamp, used)) or _MAKES_ZONED_TIMES.search(text)
    gives_floats = any(
        pa.types.is_decimal(given) and pa.types.is_floating(wanted)
        for given, wanted in zip(parts(kind), parts(planned), strict=False)
    )
    has_durations = any(map(pa.types.is_duration, [*used, *parts(planned)]))
    is_revised = has_durations or gives_floats or (has_times and duck.locale_has_other_calendar())
    return _Checked(uses, planned, 2 if is_revised else 1, frozenset(_taken_whole(tree)))


def _taken_whole(tree: Any) -> Iterator[str]:
    def without_part(node: dict[str, Any]) -> Any:
        given = syntax.arguments_of(node)
        if node["class"] == "CAST":
            is_part, given = (
                bool(_DATE.search(json.dumps(syntax.cast_types(node)[0]))),
                [node["child"]],
            )
        else:
            name = node.get("function_name", "").lower()
            if name == "date_part" and given and given[0]["class"] == "CONSTANT":
                name, given = syntax.unparse(given[0]).strip("'").lower(), given[1:]
            is_part = name in _PARTS_OF_A_TIME
        is_of_column = [one["class"] for one in given] == ["COLUMN_REF"]
        return {"class": "CONSTANT"} if is_part and is_of_column else None

    for node in syntax.nodes(syntax.rewritten(tree, without_part)):
        yield from map(str.lower, node.get("column_names", ()))


def explained(failure: Exception, text: str, columns: Iterable[str]) -> str:
    """Why DuckDB cannot bind some SQL."""
    missing = re.search(r'Referenced (?:column|table) "(.*?)"', str(failure))
    if not missing:
        return duck.first_line(failure)
    hint = suggestion(missing[1], columns)
    if f'"{missing[1]}"' in text:
        spelt = missing[1].replace("'", "''")
        hint = f"Double quotes name a column; text takes single ones: '{spelt}'. {hint}"
    return f"there is no column '{missing[1]}'. {hint}"


def planned_type(
    kind: pa.DataType, in_sql: Any, tree: Any, used: Sequence[pa.DataType], sums: bool
) -> pa.DataType:
    """Of a result that DuckDB hands over as `kind`. `used` are the types of what it reads."""
    kind = standard_type(kind)
    if any(map(is_json, used)):
        kind = _with_json(kind, in_sql)
    if not (any(map(pa.types.is_decimal, used)) or _asks_for_decimal(tree)):
        kind = _without_decimals(kind, sums)
    has_months = any(map(pa.types.is_interval, used)) or _counts_months(tree)
    return kind if has_months else _with_durations(kind)


def may_hold(condition: str, known: pa.RecordBatch) -> NDArray[np.bool_]:
    """Given only some columns of rows, those for which the condition might be true."""
    kept = np.ones(known.num_rows, bool)
    for term in syntax.conjuncts(condition):
        # A term that needs other columns, or that fails, is left for the rows.
        with contextlib.suppress(ConfigError, DataError):
            (value,) = Expressions.conditions({"": (term, ())}, known.schema).evaluate([known], "")
            kept &= value.fill_null(False).to_numpy(zero_copy_only=False)
    return kept


def revision_of(texts: Iterable[str], schema: pa.Schema, aggregate: bool = False) -> int:
    """Of a step with these expressions. See `BoundStep.revision`.

    Revision 2 has one calendar, durations, and the nearest float for a result such as `n * 0.1`.
    """
    plain = schema.remove_metadata()
    return max((_check_one(text, plain, aggregate, False).revision for text in texts), default=1)


def _counts_months(tree: Any) -> bool:
    """A month has no fixed length, so an interval with months cannot be a duration."""
    calls = (node["function_name"] for node in syntax.nodes(tree) if node["class"] == "FUNCTION")
    return any(_COUNT_MONTHS.fullmatch(name.lower()) for name in calls)


def _with_durations(kind: pa.DataType) -> pa.DataType:
    return pa.duration("us") if pa.types.is_interval(kind) else with_parts(kind, _with_durations)


def _with_json(kind: pa.DataType, in_sql: Any) -> pa.DataType:
    """DuckDB hands its JSON over as plain text."""
    if is_list(kind) or pa.types.is_map(kind) or in_sql.id == "struct":
        inner = iter(in_sql.children)
        return with_parts(kind, lambda part: _with_json(part, next(inner)[1]))
    return JSON if str(in_sql) == "JSON" else kind


def _asks_for_decimal(tree: Any) -> bool:
    types = map(json.dumps, syntax.cast_types(tree))
    return any(re.search(r'(?i)"(id|name|type_name)": "(decimal|numeric|dec)"', t) for t in types)


def _without_decimals(kind: pa.DataType, sums: bool) -> pa.DataType:
    # To SQL a literal such as 0.5 is a decimal, and so to Arrow is a sum of integers. People mean
    # a float and an integer, unless decimals are in play.
    if pa.types.is_decimal(kind):
        return pa.float64() if kind.scale else pa.int64() if sums else kind
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _without_decimals(field.type, sums)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(_without_decimals(kind.value_type, sums), getattr(kind, "list_size", -1))
    return kind


def spelling(text: str) -> str:
    """Alike for expressions that differ only in spaces and letter case, outside quotes."""
    pieces = re.split(r"('(?:[^']|'')*')", text)
    pieces[::2] = ("".join(piece.lower().replace('"', "").split()) for piece in pieces[::2])
    return "".join(pieces)
