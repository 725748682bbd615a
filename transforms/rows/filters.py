"""Steps that keep some rows, each judged by itself."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic
from numpy.typing import NDArray

from recordmill.engine.compute.batch import (
    Batch,
)
from recordmill.engine.compute.fields import columns_of, match_fields, named_values
from recordmill.engine.compute.hashing import key_hash
from recordmill.engine.logical.step import RowStep, Step, step
from recordmill.engine.physical.builder import BuildContext, PlanBuilder
from recordmill.engine.runtime.metrics import FILTERED
from recordmill.engine.runtime.task import RowFunction, TaskContext
from recordmill.engine.sql import syntax
from recordmill.engine.sql.bounds import bounds_of
from recordmill.engine.sql.expressions import Expressions, revision_of
from recordmill.errors import ConfigError, DataError
from recordmill.options import Names, Sql
from recordmill.provenance import Bounds
from recordmill.randomness import scramble, uniform


@step
class Filter(RowStep):
    """Keeps the rows for which a condition is true."""

    _wire_name = "Filter"
    _in_serving = "left out"
    _is_filter = True

    where: Sql
    """A SQL condition. A row for which it is null is dropped."""

    def _uses(self, schema: pa.Schema) -> Sequence[str]:
        return _condition(self.where, schema).uses

    def _revision(self, *schemas: pa.Schema) -> int:
        return revision_of([self.where], schemas[0])

    def _bounds(self) -> Bounds:
        return bounds_of(self.where)

    def _may_keep(self, known: pa.RecordBatch) -> pa.Array:
        kept = pa.repeat(True, known.num_rows)
        for term in syntax.conjuncts(self.where):
            # A term that needs other columns, or that fails, is left for the rows.
            with contextlib.suppress(ConfigError, DataError):
                (value,) = _condition(term, known.schema).evaluate([known], "")
                kept = pc.and_(kept, value.fill_null(False))
        return kept

    def _function(self, schema: pa.Schema) -> RowFunction:
        return functools.partial(_filter, _condition(self.where, schema))


@step
class Sample(Step):
    """Keeps each row, or each key with all its rows, by a seeded chance."""

    _wire_name = "Sample"
    _row_by_row = True
    _in_serving = "left out"

    fraction: Annotated[float, pydantic.Field(ge=0, le=1)]
    """The chance of being kept."""
    key: Names | None = None
    """Rows that agree in these columns are kept or dropped together."""
    where: Sql | None = None
    """Only rows for which this is true can be dropped, as in `label = 0`."""
    seed: int | None = None
    """By default, the job's seed."""

    @property
    def _draws_by_id(self) -> bool:  # type: ignore[override]
        return not self.key

    def _uses(self, schema: pa.Schema) -> Sequence[str]:
        condition = _condition(self.where, schema).uses if self.where else ()
        return [*columns_of(match_fields(schema, self.key or [], "key")), *condition]

    def _revision(self, *schemas: pa.Schema) -> int:
        return revision_of(filter(None, [self.where]), schemas[0])

    def _build(self, context: BuildContext, *inputs: PlanBuilder) -> PlanBuilder:
        (builder,) = inputs
        sample = functools.partial(
            _sample,
            self.fraction,
            list(map(str, match_fields(builder.schema, self.key or [], "key"))),
            _condition(self.where, builder.schema) if self.where else None,
            builder.random_salt("sample", self.seed),
        )
        return builder.map_batches(sample).with_lineage(draws=builder.lineage.draws + 1)


def _condition(where: str, schema: pa.Schema) -> Expressions:
    return Expressions.conditions({"where": (where, ("where",))}, schema)


def holds(conditions: Expressions, rows: Batch, context: TaskContext) -> list[NDArray[np.bool_]]:
    """For each condition, the rows for which it is true."""
    values = conditions.evaluate([rows.data], context.label)
    return [value.fill_null(False).to_numpy(zero_copy_only=False) for value in values]


def draw(rows: Batch, key: Sequence[str], seed: int) -> NDArray[np.float64]:
    """A number in [0, 1) for each row, decided by its key or else by its id."""
    if key:
        return uniform(key_hash(named_values(rows.data, key), rows.size, seed))
    return uniform(scramble(rows.ids, seed))


def _keep_counted(rows: Batch, mask: NDArray[np.bool_], context: TaskContext) -> Batch:
    kept = rows.keep(mask)
    context.count(FILTERED, rows.size - kept.size)
    return kept


def _filter(condition: Expressions, rows: Batch, context: TaskContext) -> Batch:
    return _keep_counted(rows, holds(condition, rows, context)[0], context)


def _sample(
    fraction: float,
    key: Sequence[str],
    condition: Expressions | None,
    seed: int,
    rows: Batch,
    context: TaskContext,
) -> Batch:
    mask = draw(rows, key, seed) < fraction
    return _keep_counted(
        rows, mask | ~holds(condition, rows, context)[0] if condition else mask, context
    )
