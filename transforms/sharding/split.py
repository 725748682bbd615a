"""`Split`: every row goes to exactly one named part."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import pydantic
from numpy.typing import NDArray

from recordmill.engine.compute.batch import (
    Batch,
    Stream,
)
from recordmill.engine.compute.fields import columns_of, match_fields
from recordmill.engine.compute.keys import Key
from recordmill.engine.logical.bound_step import BoundStep, reading
from recordmill.engine.logical.plan_nodes import Parts
from recordmill.engine.logical.step import ONE_TO_ONE, Signature, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.metrics import Metrics, part_count
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.by_columns import ByColumns
from recordmill.engine.sql.expressions import Expressions, revision_of
from recordmill.errors import ConfigError, DataError
from recordmill.options import Names, Sql
from recordmill.randomness import salt
from recordmill.transforms.rows.filters import draw, holds
from recordmill.transforms.sharding.latest import Latest
from recordmill.transforms.sharding.stratify import stratified

_OF_LAST = ("order_by", "last", "rest", "min_rows")
_OTHERWISE = ("otherwise", "true")
PartName = Annotated[str, pydantic.Field(pattern=r"^[\w-]+$")]


@step
class Split(Parts):
    """Divides the rows into named parts. In Python it gives a dict of collections."""

    _wire_name = "Split"
    _later_options = (*_OF_LAST, "allow_leak")

    fractions: dict[PartName, Annotated[float, pydantic.Field(ge=0, le=1)]] | None = None
    """Part to its share. The shares add up to 1."""
    key: Names | None = None
    """Rows that agree in these columns share a part, whatever else the data holds. With `last`,
    they are the rows whose last ones are held out."""
    stratify: Names | None = None
    """Each value of these columns is divided by the fractions, exactly to one row."""
    where: dict[PartName, Sql] | None = None
    """Part to SQL condition. One must hold for each row; `otherwise` takes the rest."""
    seed: int | None = None
    """By default, the job's seed."""
    allow_empty: bool = False
    """Accept a part with no rows, and write it."""
    last: dict[PartName, pydantic.PositiveInt] | None = None
    """Part to how many of each key's last rows it takes. The last part named takes the latest."""
    order_by: Names | None = None
    """With `last`: the order of a key's rows, as for `sort`. Then input order counts."""
    rest: PartName | None = None
    """With `last`: the part that takes all other rows. By default, `rest`."""
    min_rows: pydantic.PositiveInt | None = None
    """With `last`: a key with fewer rows stays in the rest. By default, one more than are taken."""
    allow_leak: Literal["parts_differ"] | None = None
    """Accept parts that encode one column in different ways."""

    def __post_init__(self) -> None:
        if sum(map(bool, (self.fractions, self.where, self.last))) != 1:
            raise ConfigError("give either fractions or where, or else last.")
        for option in _OF_LAST:
            if getattr(self, option) and not self.last:
                raise ConfigError("needs `last`, the rows to hold out of each key.", key=option)
        if self.last and self.stratify:
            raise ConfigError("needs `fractions`.", key="stratify")
        if self.last and self._parts[0] in self.last:
            raise ConfigError(f"'{self._parts[0]}' is already a part of `last`.", key="rest")
        if self.fractions and abs(sum(self.fractions.values()) - 1) > 1e-6:
            total = sum(self.fractions.values())
            raise ConfigError(f"should add up to 1, not {total:g}.", key="fractions")
        if sum(map(bool, (self.key, self.stratify, self.where))) > 1:
            raise ConfigError("give at most one of key, stratify and where.")
        if len(self._parts) - len(self._conditions) > 1 and self.where:
            raise ConfigError("only one part can take the rest.", key="where")

    @property
    def parts_must_agree(self) -> bool:
        # Conditions with no part for training only send rows their several ways.
        return not self.allow_leak and (not self.where or "train" in self.where)

    def signature(self) -> Signature:
        rows = replace(ONE_TO_ONE, count="fewer", is_random=bool(self.fractions and not self.key))
        if self.stratify:
            rows = replace(rows, depends_on="key", key=self.stratify)
        elif self.last:
            rows = replace(rows, depends_on="key", key=self.key or (), whole_inputs=(0,))
        return Signature(rows=rows, outputs=self._parts)

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        (schema,) = inputs
        latest = self._latest(schema) if self.last else None
        conditions = Expressions.conditions(self._conditions, schema) if self.where else None
        key = match_fields(
            schema, self.key or self.stratify or [], "key" if self.key else "stratify"
        )
        names, mark = list(map(str, key)), functools.partial(_mark, self._parts)

        def tagged(builder: PlanBuilder) -> PlanBuilder:
            if latest:
                return latest.tagged(builder, mark)
            seed = builder.random_salt("split", self.seed)
            edges = np.cumsum(list((self.fractions or {}).values()))[:-1]
            if self.stratify:
                return stratified(builder, names, edges, seed, mark)
            if self.key:
                # A key's part must not change when a sample is added above; only splits nest.
                seed = salt("split", builder.context.seed(self.seed), builder.lineage.splits)
            choose = functools.partial(_by_chance, names, edges, seed)
            if conditions:
                choose = functools.partial(_by_condition, conditions, self._parts)
            return builder.map(functools.partial(mark, choose), sees_every_row=True)

        def build(context: BuildContext, builder: PlanBuilder) -> dict[str, PlanBuilder]:
            if not self.allow_empty:
                excused = set(filter(context.may_be_empty, self._parts))
                context.check(_NoEmptyPart(context.label, self._parts, excused))
            above = builder.lineage
            counted = tagged(builder).with_lineage(draws=above.draws + 1, splits=above.splits + 1)
            parts = zip(self._parts, counted.divide(len(self._parts)), strict=True)
            return {
                n: part.sized(builder.size * (self.fractions or {}).get(n, 1)) for n, part in parts
            }

        return BoundStep(
            schema=schema,
            reads=[
                reading(
                    latest.uses if latest else conditions.uses if conditions else columns_of(key)
                )
            ],
            revision=revision_of((text for text, _ in self._conditions.values()), schema),
            build=build,
        )

    @property
    def _parts(self) -> list[str]:
        if self.last:
            return [self.rest or "rest", *self.last]
        return list(self.fractions or self.where or ())

    @property
    def _conditions(self) -> dict[str, tuple[str, tuple[str | int, ...]]]:
        conditions = (self.where or {}).items()
        return {n: (sql, ("where", n)) for n, sql in conditions if sql.lower() not in _OTHERWISE}

    def _latest(self, schema: pa.Schema) -> Latest:
        key, counts = Key.parse(self.key, schema, "key"), list((self.last or {}).values())
        order = ByColumns.parse(self.order_by or [], schema, "order_by")
        if not (self.key or self.order_by):
            raise ConfigError("needs `key`, `order_by` or both.", key="last")
        return Latest(key, order, counts, self.min_rows or sum(counts) + 1)


def _mark(
    names: Sequence[str],
    choose: Callable[[Batch, TaskContext], NDArray[Any]],
    stream: Stream,
    context: TaskContext,
) -> Stream:
    for rows in stream:
        parts = choose(rows, context)
        for name, count in zip(names, np.bincount(parts, minlength=len(names)), strict=True):
            context.count(part_count(name), int(count))
        yield rows.tagged(parts)


def _by_chance(
    key: Sequence[str], edges: Any, seed: int, rows: Batch, _: TaskContext
) -> NDArray[Any]:
    return np.searchsorted(edges, draw(rows, key, seed), "right")


def _by_condition(
    conditions: Expressions, parts: list[str], rows: Batch, context: TaskContext
) -> NDArray[Any]:
    names = conditions.schema.names
    rest = [number for number, name in enumerate(parts) if name not in names]
    matches = np.zeros((len(parts), rows.size), bool)
    if names:
        matches[[parts.index(name) for name in names]] = holds(conditions, rows, context)
    matches[rest] = ~matches.any(axis=0)
    if len(wrong := np.flatnonzero(matches.sum(axis=0) != 1)):
        met = [name for name, holding in zip(parts, matches[:, wrong[0]], strict=True) if holding]
        values = str(rows.data.select(conditions.uses).slice(wrong[0], 1).to_pylist()[0])[:200]
        problem = (
            f"meets the conditions of both {met[0]} and {met[1]}. Make them exclusive"
            if met
            else "meets no condition. Add a part whose condition is `otherwise`, or filter first"
        )
        raise DataError(f"step '{context.label}': the row with {values} {problem}.")
    return np.asarray(matches.argmax(axis=0))


@dataclass(frozen=True)
class _NoEmptyPart:
    label: str
    parts: Sequence[str]
    excused: set[str]

    def __call__(self, metrics: Metrics) -> None:
        counts = {name: metrics.counts[self.label, part_count(name)] for name in self.parts}
        for name, count in counts.items():
            # With no rows at all, the write has the better message.
            if not count and any(counts.values()) and name not in self.excused:
                raise DataError(
                    f"step '{self.label}': the part '{name}' is empty ({sum(counts.values()):,} "
                    "rows in all). Set `allow_empty: true` on the split if that is expected."
                )
