"""`Sql`: a whole query, in each partition of a key or else in one task.

DuckDB runs it on one thread, and gets the same vectors of rows in every run, so that even the
order of its rows and the last digits of its sums repeat.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import duckdb
import pyarrow as pa
import pydantic

from recordmill import batches, options, resources
from recordmill.casts import cast_batch
from recordmill.engine.compute.batch import Batch, Stream
from recordmill.engine.compute.content_ids import ContentIds
from recordmill.engine.compute.keys import Key
from recordmill.engine.compute.streams import in_slices
from recordmill.engine.logical.bound_step import BoundStep, Column, ColumnRef, reading
from recordmill.engine.logical.step import Fingerprint, RowFacts, Signature, Step, Wiring, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.metrics import ADDED, FILTERED
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.partitioning import HashPartitioning, Rebalancing, SinglePartition
from recordmill.engine.sql import duck
from recordmill.engine.sql.queries import Query
from recordmill.errors import ConfigError, DataError
from recordmill.transforms.relational.narrowing import narrowed
from recordmill.transforms.relational.row_limit import MOST_ADDED_ROWS, RowLimit


@step
class Sql(Step):
    """Runs a DuckDB query. It may use no files, clock or chance.

    Each input is a table with its step's name. They are also `input`, `input_2` and so on.
    """

    _wire_name = "Sql"
    takes_inputs = "any"

    query: options.Sql
    """One SELECT."""
    key: options.Names | None = None
    """Columns of every input. The query then runs on many tasks, and must join, group and
    partition by them."""
    max_added_rows: pydantic.NonNegativeInt = MOST_ADDED_ROWS
    """Fail once a task has given so many more rows than it got."""

    _names = ("input",)

    def wired(self, wiring: Wiring) -> Step:
        wired: Any = copy.copy(self)
        wired._names = tuple(wiring.names or map(_by_place, range(wiring.inputs)))
        return wired

    def signature(self) -> Signature:
        rows = RowFacts(
            depends_on="key" if self.key else "all",
            key=self.key or (),
            other_inputs="joined" if self._names[1:] else "consulted",
            whole_inputs=tuple(range(len(self._names))),
        )
        return Signature(rows=rows)

    def fingerprint(self) -> Fingerprint:
        named = {name: n for name, n in self._tables.items() if name.lower() in self.query.lower()}
        return Fingerprint([super().fingerprint().options, named])

    @property
    def _tables(self) -> dict[str, int]:
        names = {name: number for number, name in enumerate(self._names)}
        return {_by_place(number): number for number in range(len(self._names))} | names

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        keys = self._keys(inputs)
        try:
            query = Query.check(self.query, self._tables, inputs, keys[0].columns)
        except (ValueError, RecursionError) as invalid:
            raise ConfigError(str(invalid), key="query") from None

        def build(context: BuildContext, *builders: PlanBuilder) -> PlanBuilder:
            first, *others = map(narrowed, builders, query.uses)
            has_key = set(keys[0].columns) <= set(query.schema.names)
            limit = RowLimit.of(context, self.max_added_rows)
            run = _Run(query, [rows.schema for rows in (first, *others)], has_key, limit)
            needs = HashPartitioning(keys[0], tuple(keys[1:])) if self.key else SinglePartition()
            rows = first.map_partitions(run, query.schema, beside=others, needs=needs)
            rows = rows.sized(sum(builder.size for builder in builders))
            return rows if self.key else rows.repartition(Rebalancing())

        def column(name: str) -> Column:
            # A column that keeps its name is taken to come from itself.
            having = (number for number, uses in enumerate(query.uses) if name in uses)
            return Column(tuple(ColumnRef(number, name) for number in having), "opaque")

        return BoundStep(
            schema=query.schema,
            reads=list(map(reading, query.uses)),
            columns={name: column(name) for name in query.schema.names},
            build=build,
        )

    def _keys(self, inputs: Sequence[pa.Schema]) -> list[Key]:
        """That of each input, compared as the same types."""
        keys = []
        for name, schema in zip(self._names, inputs, strict=True):
            try:
                keys.append(Key.parse(self.key, schema, "key"))
            except ConfigError as error:
                error.reason = f"in '{name}', {error.reason}" if inputs[1:] else error.reason
                raise
        if nested := [path for path in keys[0].paths if path.names[1:]]:
            raise ConfigError(f"'{nested[0]}' is a field. Derive a column of it.", key="key")
        common = functools.reduce(lambda one, other: one.alike(other, "key")[0], keys)
        return [Key(key.paths, common.types) for key in keys]


def _by_place(number: int) -> str:
    return f"input_{number + 1}" if number else "input"


@dataclass(frozen=True)
class _Run:
    query: Query
    given: Sequence[pa.Schema]
    has_key: bool
    """Whether the result has the key, so that equal rows are in one partition."""
    limit: RowLimit

    def __call__(self, *arguments: Any) -> Stream:
        *partitions, context = arguments
        taken = [partition.spilled_rows or 0 for partition in partitions]
        ids, made = ContentIds(0 if self.has_key else partitions[0].number), 0
        for batch in batches.coalesce(self._results(partitions, context), resources.sizes().query):
            made += batch.num_rows
            self.limit.require(made - sum(taken), "Check the query's joins", at_least=True)
            # Ids are cheaper in large blocks, and the steps below in usual batches.
            most = batch.num_rows * resources.sizes().batch // (batch.nbytes + 1) + 1
            yield from in_slices([Batch(batch, ids.of(batch))], most)
            context.task.staging_area.heartbeat()
        context.count(ADDED if made > sum(taken) else FILTERED, abs(made - sum(taken)))

    def _results(
        self, partitions: Sequence[Partition], context: TaskContext
    ) -> Iterator[pa.RecordBatch]:
        schema, memory = self.query.schema, resources.sizes().query_memory
        tables = {
            name: duck.Table(
                duck.with_intervals(batches.no_rows(self.given[number])).schema,
                functools.partial(_in_whole_vectors, partitions[number]),
            )
            for name, number in self.query.tables.items()
        }
        try:
            with duck.Session(memory, all(one.fits_memory for one in partitions)) as session:
                for batch in session.query_tables(self.query.text, tables):
                    yield cast_batch(batch.rename_columns(schema.names), schema)
        except duckdb.OutOfMemoryException as failure:
            raise DataError(
                f"step '{context.label}' needs more than {memory} for its query. Give it a `key`, "
                "filter out the largest one, or use `window`, `join` or `group_by`."
            ) from failure
        except (duckdb.Error, pa.ArrowInvalid, OSError) as failure:
            raise DataError(
                f"step '{context.label}' cannot run its query: "
                f"{duck.first_line(failure).rstrip('.')}. Filter such rows out first, or use "
                "TRY_CAST or TRY."
            ) from failure


def _in_whole_vectors(partition: Partition) -> Iterator[pa.RecordBatch]:
    """So that nothing depends on where the batches above happened to end."""
    rest: list[pa.RecordBatch] = []
    for group in batches.groups((rows.data for rows in partition), _size, resources.sizes().batch):
        batch = batches.concat([*rest, *group])
        whole = batch.num_rows - batch.num_rows % duck.VECTOR_ROWS
        whole = batch.num_rows if _size(batch[whole:]) > resources.sizes().largest_batch else whole
        rest = [batch[whole:]]
        if whole:
            yield duck.with_intervals(batch[:whole])
    yield from map(duck.with_intervals, rest)


def _size(batch: pa.RecordBatch) -> int:
    return int(pa.ipc.get_record_batch_size(batch))
