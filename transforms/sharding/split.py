"""`Split`: every row goes to exactly one named part."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pydantic
from numpy.typing import NDArray

from recordmill.engine.compute.batch import (
    Batch,
    Stream,
    source_ids,
)
from recordmill.engine.compute.fields import columns_of, match_fields
from recordmill.engine.compute.keys import Key
from recordmill.engine.logical.bound_step import BoundStep, Span, Use, reading
from recordmill.engine.logical.plan_nodes import Division, Parts
from recordmill.engine.logical.step import ONE_TO_ONE, Signature, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.metrics import FILTERED, Metrics, part_count
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.by_columns import ByColumns
from recordmill.engine.sql.expressions import Expressions, revision_of
from recordmill.errors import ConfigError, DataError
from recordmill.options import Names, Sql
from recordmill.randomness import salt
from recordmill.transforms.relational.clock import Duration, Time
from recordmill.transforms.rows.filters import draw, holds
from recordmill.transforms.sharding.by_time import ByTime
from recordmill.transforms.sharding.latest import Latest
from recordmill.transforms.sharding.stratify import stratified
from recordmill.transforms.sharding.stratify_keys import stratified_by_key

_OF_LAST = ("order_by", "last", "rest", "min_rows")
_OTHERWISE = ("otherwise", "true")
PartName = Annotated[str, pydantic.Field(pattern=r"^[\w-]+$")]


@step
class Split(Parts):
    """Divides the rows into named parts. In Python it gives a dict of collections."""

    _wire_name = "Split"
    _later_options = (*_OF_LAST, "time", "at", "embargo", "folds", "fold")

    fractions: dict[PartName, Annotated[float, pydantic.Field(ge=0, le=1)]] | None = None
    """Part to its share. The shares add up to 1."""
    key: Names | None = None
    """Rows that agree in these columns share a part, whatever else the data holds. With `last`,
    they are the rows whose last ones are held out."""
    stratify: Names | None = None
    """Each value of these columns is divided by the fractions, exactly to one row. With `key`, the
    keys that have the same set of values are, exactly to one key."""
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
    time: str | None = None
    """With `at`: a timestamp, date or number, never null."""
    at: dict[PartName, Time] | None = None
    """Part to the time at which it starts. `train` has the rows before the first."""
    embargo: Duration | None = None
    """With `at`: drop the rows that lie this long before a start. By default, as far as any column
    looks ahead."""
    folds: Annotated[int, pydantic.Field(ge=2, le=1000)] | None = None
    """Divide the rows into so many equal folds, as `fractions` would."""
    fold: pydantic.NonNegativeInt | None = None
    """The fold, from 0, that is the part `eval`. The others are `train`."""

    def __post_init__(self) -> None:
        for one, other in (("time", "at"), ("at", "time"), ("embargo", "at"), ("fold", "folds")):
            if getattr(self, one) is not None and not getattr(self, other):
                raise ConfigError(f"needs `{other}`.", key=one)
        if sum(map(bool, (self.fractions, self.where, self.last, self.at, self.folds))) != 1:
            raise ConfigError("give either fractions or where, or else last, at or folds.")
        if self.folds and self.fold not in range(self.folds):
            raise ConfigError(f"give `fold`, from 0 to {self.folds - 1}.", key="folds")
        if "train" in (self.at or ()):
            raise ConfigError("is all that comes before the first start.", key=("at", "train"))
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
        if (self.key or self.stratify) and (self.where or self.at):
            raise ConfigError("give at most one of key or stratify, where and at.")
        if len(self._parts) - len(self._conditions) > 1 and self.where:
            raise ConfigError("only one part can take the rest.", key="where")

    @property
    def training(self) -> str | None:
        if "train" in self._parts:
            return "train"
        # Conditions with no part for training only send rows their several ways.
        return None if self.where else "rest" if "rest" in self._parts else self._parts[0]

    def embargoed(self, embargo: Span) -> Parts:
        return replace(self, embargo=str(embargo))

    def division(self, schema: pa.Schema) -> Division:
        if by_time := self._by_time(schema):
            return by_time.division(self._parts)
        if self.where:
            return Division(
                conditions={
                    n: sql if n in self._conditions else None for n, sql in self.where.items()
                }
            )
        key = columns_of(match_fields(schema, self.key or [], "key"))
        if not self.last:
            return Division(key=key, is_exact=bool(self.stratify))
        order = self._latest(schema).order
        rising = next((str(path) for path, falls in order.terms[:1] if not falls), None)
        return Division(
            key=key, takes_last=True, rising=rising, ties=order.further_terms, is_exact=True
        )

    def signature(self) -> Signature:
        rows = replace(ONE_TO_ONE, count="fewer", is_random=bool(self._shares and not self.key))
        rows = replace(rows, draws_by_source_row=rows.is_random and not self.stratify)
        if self.stratify and self.key:
            rows = replace(rows, depends_on="all", whole_inputs=(0,))
        elif self.stratify:
            rows = replace(rows, depends_on="key", key=self.stratify)
        elif self.last:
            rows = replace(rows, depends_on="key", key=self.key or (), whole_inputs=(0,))
        return Signature(rows=rows, outputs=self._parts)

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        (schema,) = inputs
        latest = self._latest(schema) if self.last else None
        conditions = Expressions.conditions(self._conditions, schema) if self.where else None
        by_time = self._by_time(schema)
        key, classes = (
            match_fields(schema, getattr(self, option) or [], option)
            for option in ("key", "stratify")
        )
        names, mark = list(map(str, key)), functools.partial(_mark, self._parts, self.fold)

        def tagged(builder: PlanBuilder) -> PlanBuilder:
            if latest:
                return latest.tagged(builder, mark)
            seed = salt("split", builder.context.seed(self.seed), builder.context.like_splits_above)
            edges = np.cumsum(self._shares)[:-1]
            if classes and key:
                return stratified_by_key(builder, names, list(map(str, classes)), edges, seed, mark)
            if classes:
                return stratified(builder, list(map(str, classes)), edges, seed, mark)
            choose = (
                by_time.choose if by_time else functools.partial(_by_chance, names, edges, seed)
            )
            if conditions:
                choose = functools.partial(_by_condition, conditions, self._parts)
            return builder.map(functools.partial(mark, choose), sees_every_row=True)

        def build(context: BuildContext, builder: PlanBuilder) -> dict[str, PlanBuilder]:
            if not self.allow_empty:
                excused = set(filter(context.may_be_empty, self._parts))
                context.check(_NoEmptyPart(context.label, self._parts, excused))
            counted = tagged(builder).with_lineage(draws=builder.lineage.draws + 1)
            parts = zip(self._parts, counted.divide(len(self._parts)), strict=True)
            return {
                n: part.sized(builder.size * (self.fractions or {}).get(n, 1)) for n, part in parts
            }

        uses = latest.uses if latest else conditions.uses if conditions else columns_of(classes)
        uses = [by_time.clock.path.column] if by_time else uses
        return BoundStep(
            schema=schema,
            reads=[reading(uses) | reading(() if latest else columns_of(key), Use.HASHED)],
            revision=revision_of((text for text, _ in self._conditions.values()), schema),
            drop_reason="it is in the embargo before a later part" if self.at else "",
            build=build,
        )

    @property
    def _parts(self) -> list[str]:
        if self.last:
            return [self.rest or "rest", *self.last]
        if self.at or self.folds:
            return ["train", *(self.at or ["eval"])]
        return list(self.fractions or self.where or ())

    @property
    def _shares(self) -> list[float]:
        return (
            [1 / self.folds] * self.folds if self.folds else list((self.fractions or {}).values())
        )

    def _by_time(self, schema: pa.Schema) -> ByTime | None:
        return (
            ByTime.of(self.time, self.at, self.embargo, schema) if self.time and self.at else None
        )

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
    fold: int | None,
    choose: Callable[[Batch, TaskContext], NDArray[Any]],
    stream: Stream,
    context: TaskContext,
) -> Stream:
    for rows in stream:
        parts = choose(rows, context) if fold is None else (choose(rows, context) == fold) * 1
        if not (is_kept := parts < len(names)).all():
            for kind in (FILTERED, "rows_in_embargo"):
                context.count(kind, int(np.count_nonzero(~is_kept)))
            rows, parts = rows.keep(is_kept), parts[is_kept]
        for name, count in zip(names, np.bincount(parts, minlength=len(names)), strict=True):
            context.count(part_count(name), int(count))
        yield rows.tagged(parts)


def _by_chance(
    key: Sequence[str], edges: Any, seed: int, rows: Batch, _: TaskContext
) -> NDArray[Any]:
    return np.searchsorted(edges, draw(Batch(rows.data, source_ids(rows)), key, seed), "right")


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
