"""`GroupBy`: one row for each key.

A row's id becomes the hash of its key. Partitions are ranges of those ids, and are sorted by them,
so a group's rows lie together and the groups come in one order however they are partitioned.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import duckdb
import numpy as np
import pyarrow as pa

from recordmill.engine import duck
from recordmill.engine.exchange.by_columns import ByColumns
from recordmill.engine.exchange.ordering import ByIds, Order
from recordmill.engine.exchange.partitioning import ByHash, Single
from recordmill.engine.fields import FieldPath, match_fields
from recordmill.engine.flow import Flow, Site
from recordmill.engine.hashing import key_hash, salt
from recordmill.engine.rows import Rows, Stream, anonymous
from recordmill.engine.step import Step, step
from recordmill.engine.tasks.partition import Partition
from recordmill.engine.tasks.task import Scope
from recordmill.errors import ConfigError, DataError
from recordmill.options import Names, Sql
from recordmill.schema import first_repeat, type_name
from recordmill.transforms.expressions import Expressions

_SEED = salt("group_by")
# When DuckDB runs short of memory, `first` and `last` no longer follow the order of their input.
# So a query gets only this much, and then the rest of its last group.
BLOCK_BYTES = 16 << 20
_MEMORY = "400MB"
_ID = pa.field("recordmill id", pa.uint64())


@step
class GroupBy(Step):
    """One row for each key: the key's columns, and then the aggregates. Null is a key too."""

    key: Names | None = None
    """The columns to group by. With none, all rows are one group."""
    columns: dict[str, Sql] | None = None
    """Name to SQL aggregate, such as `count(*)`, `avg(rating)` or `list(movie_id)`."""
    order_by: Names | None = None
    """The order that `list`, `first` and `last` follow, as for `sort`. Then input order counts."""

    def __post_init__(self) -> None:
        if not (self.key or self.columns):
            raise ConfigError("give `key`, `columns` or both.")

    def _query(self, schema: pa.Schema) -> _Query:
        texts = {name: (sql, ("columns", name)) for name, sql in (self.columns or {}).items()}
        key = match_fields(schema, self.key or [], "key")
        fields = [path.field(schema) for path in key]
        for field in fields:
            _require_groupable(field)
        aggregates = Expressions.aggregates(texts, schema)
        if repeated := first_repeat(field.name for field in [*fields, *aggregates.schema]):
            reason = f"'{repeated}' is already a key. Give the aggregate another name."
            raise ConfigError(reason, key=("columns", repeated))
        return _Query(key, aggregates, pa.schema([*fields, *aggregates.schema]))

    def _order(self, schema: pa.Schema) -> ByColumns:
        return ByColumns.parse(self.order_by or [], schema, "order_by")

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        return self._query(inputs[0]).schema

    def _uses(self, schema: pa.Schema) -> Sequence[str]:
        query = self._query(schema)
        names = [*(path.column for path in query.key), *query.aggregates.uses]
        return list(dict.fromkeys([*names, *self._order(schema).columns]))

    def _needs(self, wanted: set[str], *inputs: pa.Schema) -> list[set[str]]:
        return [set(self._uses(inputs[0]))]

    def _build(self, site: Site, *inputs: Flow) -> Flow:
        (flow,) = inputs
        query, names = self._query(flow.schema), self._uses(flow.schema) or flow.schema.names[:1]
        narrow = pa.schema([flow.schema.field(name) for name in names])
        keyed = flow.map_batches(functools.partial(_keyed, query.key, names), narrow)
        order: Order | None = ByIds() if self.key else None
        if self.order_by:
            order = dataclasses.replace(self._order(flow.schema), ids_first=True)
        needs = ByHash() if self.key else Single()
        aggregate = functools.partial(query.run, narrow)
        return keyed.map_partitions(aggregate, query.schema, needs=needs, order=order)


def _require_groupable(field: pa.Field) -> None:
    try:
        batch = pa.record_batch({"key": pa.nulls(1, field.type)})
        key_hash(batch.columns, 1)
        _as_type(duck.relation(batch).to_arrow_table().column(0).combine_chunks(), field.type)
    except (duckdb.Error, pa.ArrowException):
        reason = (
            f"column '{field.name}' is {type_name(field.type)}, which cannot be a key. Cast it."
        )
        raise ConfigError(reason, key="key") from None


def _keyed(key: Sequence[FieldPath], names: Sequence[str], rows: Rows, _: Scope) -> Rows:
    ids = key_hash((path.values(rows.batch) for path in key), rows.size, _SEED)
    return Rows(rows.batch.select(names), ids)


def _as_type(values: pa.Array, kind: pa.DataType) -> pa.Array:
    return pa.nulls(len(values)) if pa.types.is_null(kind) else values.cast(kind)


@dataclass(frozen=True)
class _Query:
    key: Sequence[FieldPath]
    aggregates: Expressions
    schema: pa.Schema

    def run(self, given: pa.Schema, partition: Partition, scope: Scope) -> Stream:
        blocks = _Blocks(iter(partition))
        empty = self._input(anonymous(pa.RecordBatch.from_pylist([], given)))
        with duck.Session(_MEMORY) as session:
            # As in SQL, no rows with no key are still one group.
            wanted = blocks.has_more or not self.key
            while wanted:
                batches = (self._input(rows) for rows in blocks.next_block(scope))
                yield from self._aggregated(session.query(self._sql, empty.schema, batches), scope)
                wanted = blocks.has_more

    @property
    def _key_names(self) -> list[str]:
        return [f"recordmill key {number}" for number in range(len(self.key))]

    @property
    def _sql(self) -> str:
        if not self.key:
            return f"SELECT 0::UBIGINT, {self.aggregates.select_list} FROM input"
        key = ", ".join(map(duck.quoted, [_ID.name, *self._key_names]))
        return f"SELECT {key}, {self.aggregates.select_list} FROM input GROUP BY {key} ORDER BY 1"

    def _input(self, rows: Rows) -> pa.RecordBatch:
        key = (path.values(rows.batch) for path in self.key)
        columns = {name: rows.batch.column(name) for name in self.aggregates.uses}
        own = dict(zip(self._key_names, key, strict=True))
        return pa.record_batch(columns | own | {_ID.name: pa.array(rows.ids)})

    def _aggregated(self, results: Iterator[pa.RecordBatch], scope: Scope) -> Stream:
        try:
            for batch in results:
                ids, *columns = batch.columns
                typed = [_as_type(*pair) for pair in zip(columns, self.schema.types, strict=True)]
                scope.count("groups", batch.num_rows)
                yield Rows(pa.RecordBatch.from_arrays(typed, schema=self.schema), ids.to_numpy())
        except duckdb.OutOfMemoryException as failure:
            raise DataError(
                f"step '{scope.label}' needs more than {_MEMORY} for the aggregates of one key. "
                "Filter or sample that key's rows first, or collect fewer values."
            ) from failure
        except (duckdb.Error, pa.ArrowInvalid, OSError) as failure:
            raise DataError(
                f"step '{scope.label}' cannot aggregate {', '.join(self.aggregates.uses)}: "
                f"{duck.first_line(failure)}. Filter such rows out first, or cast to a wider type."
            ) from failure


class _Blocks:
    """Rows that are sorted by id, in blocks that no id's rows are divided between."""

    def __init__(self, stream: Stream) -> None:
        self._stream = (rows for rows in stream if rows.size)
        self._next = next(self._stream, None)

    @property
    def has_more(self) -> bool:
        return self._next is not None

    def next_block(self, scope: Scope) -> Stream:
        filled, last = 0, None
        while (rows := self._next) is not None:
            if last is not None and filled >= BLOCK_BYTES and rows.ids[-1] != last:
                end = int(np.searchsorted(rows.ids, last, "right"))
                self._next = rows.slice(end, rows.size)
                scope.count("rows_grouped", end)
                yield rows.slice(0, end)
                return
            scope.count("rows_grouped", rows.size)
            yield rows
            filled, last = filled + rows.nbytes + rows.ids.nbytes, rows.ids[-1]
            self._next = next(self._stream, None)
