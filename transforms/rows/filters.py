"""Steps that keep some rows, each judged by itself."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import numpy as np
import pyarrow as pa
import pydantic
from numpy.typing import NDArray

from recordmill.engine.compute.batch import Batch, with_fields
from recordmill.engine.compute.fields import columns_of, match_fields, named_values
from recordmill.engine.compute.hashing import key_hash
from recordmill.engine.logical.bound_step import BoundStep, Column, Use, reading
from recordmill.engine.logical.plan_nodes import Selection
from recordmill.engine.logical.step import KEEPS_SOME, Signature, Step, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.metrics import FILTERED
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.sql.expressions import Expressions, revision_of
from recordmill.options import Names, Sql, column_named
from recordmill.randomness import scramble, uniform
from recordmill.schema import require_new_column


@step
class Filter(Selection):
    """Keeps the rows for which a condition is true."""

    _wire_name = "Filter"

    where: Sql
    """A SQL condition. A row for which it is null is dropped."""

    def signature(self) -> Signature:
        return Signature(rows=KEEPS_SOME)

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        (schema,) = inputs
        condition = _condition(self.where, schema)
        return BoundStep(
            schema=schema,
            reads=[reading(condition.uses)],
            revision=revision_of([self.where], schema),
            drop_reason=f"`{self.where}` is not true",
            build=lambda _, builder: builder.map_batches(functools.partial(_filter, condition)),
        )


@step
class Sample(Step):
    """Keeps each row, or each key with all its rows, by a seeded chance."""

    _wire_name = "Sample"
    _later_options = ("weight",)

    fraction: Annotated[float, pydantic.Field(ge=0, le=1)]
    """The chance of being kept."""
    key: Names | None = None
    """Rows that agree in these columns are kept or dropped together."""
    where: Sql | None = None
    """Only rows for which this is true can be dropped, as in `label = 0`."""
    seed: int | None = None
    """By default, the job's seed."""

    weight: bool | str | None = None
    """The name of a new column with one over the row's chance. `true` stands for `weight`."""

    def signature(self) -> Signature:
        return Signature(rows=replace(KEEPS_SOME, is_random=not self.key))

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        (schema,) = inputs
        condition = _condition(self.where, schema) if self.where else None
        key = match_fields(schema, self.key or [], "key")
        weight = column_named(self.weight, "weight")
        require_new_column(schema.names, weight, "weight")
        added = [pa.field(weight, pa.float64())] if weight else []
        made = Column.of(condition.uses if condition else ())

        def build(context: BuildContext, builder: PlanBuilder) -> PlanBuilder:
            seed = builder.random_salt("sample", self.seed)
            names, result = list(map(str, key)), pa.schema([*builder.schema, *added])
            sample = functools.partial(_sample, self.fraction, names, condition, seed, weight)
            sampled = builder.map_batches(sample, result if weight else None)
            return sampled.with_lineage(draws=builder.lineage.draws + 1)

        return BoundStep(
            schema=with_fields(schema, added) if weight else schema,
            columns={weight: made} if weight else {},
            reads=[
                reading(condition.uses if condition else ()) | reading(columns_of(key), Use.HASHED)
            ],
            revision=revision_of(filter(None, [self.where]), schema),
            drop_reason="it was not drawn",
            build=build,
        )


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
    weight: str | None,
    rows: Batch,
    context: TaskContext,
) -> Batch:
    is_safe = ~holds(condition, rows, context)[0] if condition else np.zeros(rows.size, bool)
    mask = (draw(rows, key, seed) < fraction) | is_safe
    kept = _keep_counted(rows, mask, context)
    if not weight:
        return kept
    weights = pa.array(1 / np.where(is_safe[mask], 1.0, fraction))
    return Batch(kept.data.append_column(weight, weights), kept.ids)
