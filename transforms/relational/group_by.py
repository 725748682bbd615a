"""`GroupBy`: one row for each key.

A row's id becomes the hash of its key. Partitions are ranges of those ids, and each one's groups
are sorted by them, so they come in one order however they are partitioned.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import duckdb
import numpy as np
import pyarrow as pa

from recordmill import resources
from recordmill.batches import concat, no_rows
from recordmill.casts import cast_batch
from recordmill.engine.compute.batch import Batch, Stream, anonymous, concat_batches, take_column
from recordmill.engine.compute.hashing import key_hash
from recordmill.engine.compute.int64_keys import sorted_order, to_int64_keys
from recordmill.engine.compute.keys import Key, KeyNumbers
from recordmill.engine.logical.bound_step import BoundStep, Column, reading
from recordmill.engine.logical.step import RowFacts, Signature, Step, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.by_columns import ByColumns
from recordmill.engine.shuffle.ordering import ByIds
from recordmill.engine.shuffle.partitioning import HashPartitioning, Merging, SinglePartition
from recordmill.engine.sql import duck
from recordmill.engine.sql.expressions import Expressions, revision_of, spelling
from recordmill.errors import ConfigError, DataError
from recordmill.options import Names, Sql
from recordmill.randomness import salt
from recordmill.schema import first_repeat
from recordmill.transforms.relational.partial_aggregates import Partials, key_names, query_input

_SEED = salt("group_by")
_ID = pa.field("recordmill id", pa.uint64())


@step
class GroupBy(Step):
    """One row for each key: the key's columns, and then the aggregates. Null is a key too."""

    _wire_name = "GroupBy"

    key: Names | None = None
    """The columns to group by. With none, all rows are one group."""
    columns: dict[str, Sql] | None = None
    """Name to SQL aggregate, such as `count(*)`, `avg(rating)` or `list(movie_id)`."""
    order_by: Names | None = None
    """The order that `list`, `first` and `last` follow, as for `sort`. Then input order counts."""

    def __post_init__(self) -> None:
        if not (self.key or self.columns):
            raise ConfigError("give `key`, `columns` or both.")

    def signature(self) -> Signature:
        rows = RowFacts(ids="by key", depends_on="key", key=self.key or (), whole_inputs=(0,))
        return Signature(rows=rows)

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        (schema,) = inputs
        aggregation = self.aggregation(schema)
        key, order = aggregation.query.key, aggregation.order
        columns = {
            str(path): Column.of([path.column], definition=path.names[1:])
            for path in key.paths
            if path.names[1:]
        }
        for name, text in self._texts.items():
            uses = Expressions.aggregates({name: text}, schema).uses
            columns[name] = Column.of(
                [*uses, *key.columns, *order.columns], definition=[spelling(text[0]), self.order_by]
            )

        def build(context: BuildContext, builder: PlanBuilder) -> PlanBuilder:
            rows = builder.map_batches(functools.partial(counted, "rows_grouped"))
            return aggregation.build(rows).map_batches(functools.partial(counted, "groups"))

        return BoundStep(
            schema=aggregation.query.schema,
            reads=[reading(aggregation.uses)],
            columns=columns,
            revision=revision_of(aggregation.texts, schema, aggregate=True),
            build=build,
        )

    @property
    def _texts(self) -> dict[str, tuple[str, tuple[str | int, ...]]]:
        return {name: (sql, ("columns", name)) for name, sql in (self.columns or {}).items()}

    def aggregation(self, schema: pa.Schema) -> Aggregation:
        key = Key.parse(self.key, schema, "key")
        aggregates = Expressions.aggregates(self._texts, schema)
        result = pa.schema([*(path.field(schema) for path in key.paths), *aggregates.schema])
        if repeated := first_repeat(result.names):
            reason = f"'{repeated}' is already a key. Give the aggregate another name."
            raise ConfigError(reason, key=("columns", repeated))
        query = _Query(
            key, aggregates.select_list, aggregates.uses, result, ", ".join(aggregates.uses)
        )
        order = ByColumns.parse(self.order_by or [], schema, "order_by")
        return Aggregation(query, list((self.columns or {}).values()), order)


@dataclass(frozen=True)
class Aggregation:
    query: _Query
    texts: Sequence[str]
    order: ByColumns

    @property
    def uses(self) -> list[str]:
        return list(dict.fromkeys([*self.query.key.columns, *self.query.uses, *self.order.columns]))

    def build(self, builder: PlanBuilder) -> PlanBuilder:
        query, names = self.query, self.uses or builder.schema.names[:1]
        order, partials = None, None
        if self.order.terms:
            order = dataclasses.replace(self.order, ids_first=True)
        elif partials := Partials.of(self.texts, query.key, query.uses, builder.schema):
            is_large = (
                builder.size >= 2 * resources.sizes().fewest_merged * resources.sizes().partition
            )
            if partials.fast_path and is_large and builder.is_quick_to_read:
                builder = builder.repartition(Merging())
            builder, names = builder.map(partials.run, partials.schema), partials.schema.names
            key = Key.parse(key_names(query.key), partials.schema, "key")
            merges, parts = ", ".join(partials.merges), tuple(names[len(key.paths) :])
            query = dataclasses.replace(query, key=key, select_list=merges, uses=parts)
        narrow = pa.schema([builder.schema.field(name) for name in names])
        keyed = builder.map_batches(functools.partial(_keyed, query.key, names), narrow)
        needs = HashPartitioning() if query.key.paths else SinglePartition()
        aggregate = functools.partial(query.run, narrow, bool(order))
        return keyed.map_partitions(aggregate, query.schema, needs=needs, order=order)


def counted(kind: str, rows: Batch, context: TaskContext) -> Batch:
    context.count(kind, rows.size)
    return rows


def _keyed(key: Key, names: Sequence[str], rows: Batch, _: TaskContext) -> Batch:
    return Batch(rows.data.select(names), key_hash(key.values(rows.data), rows.size, _SEED))


@dataclass(frozen=True)
class _Query:
    key: Key
    select_list: str
    uses: tuple[str, ...]
    schema: pa.Schema
    subject: str
    """The user's columns, for a message."""

    def run(
        self, given: pa.Schema, is_sorted: bool, partition: Partition, context: TaskContext
    ) -> Stream:
        memory = resources.sizes().aggregate_memory
        if self.key.paths and partition.size <= resources.sizes().group_block:
            with duck.Session(memory, is_small=True) as session:
                yield from self._at_once(session, list(partition), context)
            return
        is_sorted = is_sorted or not self.key.paths
        blocks = _Blocks(iter(partition) if is_sorted else partition.sorted(ByIds()))
        empty = self._input(anonymous(no_rows(given)))
        with duck.Session(memory) as session:
            # As in SQL, no rows with no key are still one group.
            wanted = blocks.has_more or not self.key.paths
            while wanted:
                batches = map(self._input, blocks.next_block())
                with self._reporting(context):
                    yield from map(self._result, session.query(self._sql, empty.schema, batches))
                wanted = blocks.has_more

    def _at_once(self, session: duck.Session, parts: list[Batch], context: TaskContext) -> Stream:
        """DuckDB groups by the keys' numbers, which is quicker than by their values."""
        if not (parts := [rows for rows in parts if rows.size]):
            return
        rows, numbers = concat_batches(parts), KeyNumbers(nulls_match=True)
        groups = numbers.add(self.key, rows.data)
        firsts = np.empty(len(numbers) + 1, np.intp)
        firsts[groups[::-1]] = np.arange(rows.size)[::-1]
        given = query_input(rows.data, Key(), self.uses).append_column(_ID.name, pa.array(groups))
        sql = f"SELECT {duck.quoted(_ID.name)}, {self.select_list} FROM input GROUP BY 1"
        with self._reporting(context):
            result = concat(list(session.query(sql, given.schema, [given])))
            picked = firsts[result.column(0).to_numpy()]
            order = sorted_order([to_int64_keys(pa.array(rows.ids[picked])), picked])
            keys = [take_column(column, picked[order]) for column in self.key.values(rows.data)]
            columns = [*keys, *(take_column(column, order) for column in result.columns[1:])]
            batch = cast_batch(pa.record_batch(columns, self.schema.names), self.schema)
        yield Batch(batch, rows.ids[picked[order]])

    @property
    def _sql(self) -> str:
        if not self.key.paths:
            return f"SELECT 0::UBIGINT, {self.select_list} FROM input"
        key = ", ".join(map(duck.quoted, [_ID.name, *key_names(self.key)]))
        return f"SELECT {key}, {self.select_list} FROM input GROUP BY {key} ORDER BY 1"

    def _input(self, rows: Batch) -> pa.RecordBatch:
        return query_input(rows.data, self.key, self.uses).append_column(_ID, pa.array(rows.ids))

    def _result(self, batch: pa.RecordBatch) -> Batch:
        return Batch(cast_batch(batch.remove_column(0), self.schema), batch.column(0).to_numpy())

    @contextlib.contextmanager
    def _reporting(self, context: TaskContext) -> Iterator[None]:
        try:
            yield
        except duckdb.OutOfMemoryException as failure:
            raise DataError(
                f"step '{context.label}' needs more than {resources.sizes().aggregate_memory} for "
                "the aggregates of one key. "
                "Filter or sample that key's rows first, or collect fewer values."
            ) from failure
        except (duckdb.Error, pa.ArrowInvalid, OSError) as failure:
            raise duck.cannot_aggregate(context.label, self.subject, failure) from failure


class _Blocks:
    """Rows that are sorted by id, in blocks that no id's rows are divided between."""

    def __init__(self, stream: Stream) -> None:
        self._stream = (rows for rows in stream if rows.size)
        self._next = next(self._stream, None)

    @property
    def has_more(self) -> bool:
        return self._next is not None

    def next_block(self) -> Stream:
        filled, last = 0, None
        while (rows := self._next) is not None:
            if (
                last is not None
                and filled >= resources.sizes().group_block
                and rows.ids[-1] != last
            ):
                end = int(np.searchsorted(rows.ids, last, "right"))
                self._next = rows.slice(end, rows.size)
                yield rows.slice(0, end)
                return
            yield rows
            filled, last = filled + rows.nbytes + rows.ids.nbytes, rows.ids[-1]
            self._next = next(self._stream, None)
