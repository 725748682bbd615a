"""`Mix`: sources in given shares.

Each row draws a number. A source's rows are used in full as often as its share allows, and those
with the lowest numbers once more. A histogram of the measure by that number says how many.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pydantic
from numpy.typing import NDArray

from recordmill.engine.compute.batch import Batch, Stream, anonymous, with_columns, with_fields
from recordmill.engine.logical.bound_step import BoundStep, Column, reading
from recordmill.engine.logical.step import RowFacts, Signature, Step, Wiring, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.metrics import FILTERED, Metrics
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.partitioning import RandomPartitioning
from recordmill.engine.sql.expressions import Expressions
from recordmill.errors import ConfigError, DataError, suggestion
from recordmill.options import INPUT_NAMES, Sql
from recordmill.randomness import salt, scramble, uniform
from recordmill.schema import is_number, require_new_column, type_name
from recordmill.transforms.relational.combine import Concat, aligned

_Weight = Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False)]
_AMOUNTS = pa.schema([("source", pa.int64()), ("bin", pa.int64()), ("amount", pa.float64())])
# Bins are the top bits of a float, so each is as narrow beside the sum of those below it.
_STEP_BITS, _OCTAVES = 9, 54
_BINS = _OCTAVES << _STEP_BITS
_MOST_REPEATS = 100_000
_TOLERANCE = 0.01
_REPEATED = "rows_repeated"


@step
class Mix(Step):
    """Draws from each input so that it makes up its share. Columns line up by name."""

    _wire_name = "Mix"
    takes_inputs = "several"

    weights: Annotated[dict[str, _Weight], INPUT_NAMES]
    """Each input's share, by its name. They need not add up to 1. In Python, in the inputs'
    order."""
    measure: Sql | None = None
    """How much a row counts, as in `len(input_ids)`. By default 1."""
    total: Annotated[float, pydantic.Field(gt=0, allow_inf_nan=False)] | None = None
    """The measure of the result. By default as much as the inputs give, repeated `max_repeats`
    times at most."""
    max_repeats: Annotated[int, pydantic.Field(ge=0, le=_MOST_REPEATS)] | None = None
    """How often a row may appear after its first time. By default never or, with `total`, as
    often as that takes."""
    source_column: str | None = None
    """A new column for the name of each row's input."""
    shuffle: bool = True
    """If false, the inputs follow one another."""
    fill_missing: bool = False
    """Fill a column that an input lacks with null, instead of refusing it."""
    seed: int | None = None
    """By default, the job's seed."""

    def __post_init__(self) -> None:
        if not sum(self.weights.values()):
            raise ConfigError("should have one that is above 0.", key="weights")

    def signature(self) -> Signature:
        whole = tuple(range(len(self.weights))) if self.total else ()
        rows = RowFacts(ids="derived", is_random=True, other_inputs="merged", whole_inputs=whole)
        repeats = self.max_repeats or (self.total and self.max_repeats is None)
        return Signature(rows=rows if repeats else dataclasses.replace(rows, count="fewer"))

    def wired(self, wiring: Wiring) -> Step:
        names = wiring.names or list(self.weights)
        if unknown := [name for name in self.weights if name not in names]:
            reason = f"`input` does not list it. {suggestion(unknown[0], names)}"
            raise ConfigError(reason, key=("weights", unknown[0]))
        if missing := [name for name in names if name not in self.weights]:
            raise ConfigError(f"should have one for '{missing[0]}'.", key="weights")
        return dataclasses.replace(self, weights={name: self.weights[name] for name in names})

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        if len(inputs) != len(self.weights):
            reason = f"should have one for each of the {len(inputs)} inputs."
            raise ConfigError(reason, key="weights")
        schema = Concat(fill_missing=self.fill_missing).common_schema(*inputs)
        require_new_column(schema.names, self.source_column, "source_column")
        added = [self.source_column] if self.source_column else []
        measures = list(map(self._measure, inputs))
        return BoundStep(
            schema=with_fields(schema, [pa.field(name, pa.string()) for name in added]),
            reads=[reading(measure.uses if measure else ()) for measure in measures],
            columns=dict.fromkeys(added, Column()),
            drop_reason="it was not drawn",
            build=functools.partial(self._build, measures),
        )

    def _build(
        self, measures: Sequence[Expressions | None], context: BuildContext, *inputs: PlanBuilder
    ) -> PlanBuilder:
        context.check(functools.partial(_add_up_sources, context.label))
        draws = max(builder.lineage.draws for builder in inputs)
        seed = salt("mix", context.seed(self.seed), draws)
        amounts, *more = (
            builder.map_partitions(functools.partial(_amounts, n, measures[n], seed), _AMOUNTS)
            for n, builder in enumerate(inputs)
        )
        quotas = amounts.followed_by(more).broadcast_value(
            _Quotas(self.weights, self.total, self.max_repeats)
        )
        drawn = [
            builder.map(functools.partial(_drawn, number, seed), using=quotas)
            for number, builder in enumerate(inputs)
        ]
        if self.source_column:
            drawn = [
                _named(builder, self.source_column, name)
                for builder, name in zip(drawn, self.weights, strict=True)
            ]
        mixed = aligned(context, *drawn).with_lineage(draws=draws + 1)
        return mixed.repartition(RandomPartitioning(seed)) if self.shuffle else mixed

    def _measure(self, schema: pa.Schema) -> Expressions | None:
        if self.measure is None:
            return None
        checked = Expressions.check({"measure": (self.measure, ("measure",))}, schema)
        kind = checked.schema.field(0).type
        if not is_number(kind):
            raise ConfigError(f"should be a number, not {type_name(kind)}.", key="measure")
        return checked


def _named(builder: PlanBuilder, column: str, name: str) -> PlanBuilder:
    schema = builder.schema.append(pa.field(column, pa.string()))
    return builder.map_batches(functools.partial(_with_name, schema, name), schema)


def _with_name(schema: pa.Schema, name: str, rows: Batch, _: TaskContext) -> Batch:
    return with_columns(rows, schema, {schema.names[-1]: pa.repeat(name, rows.size)})


def _bins(rows: Batch, source: int, seed: int) -> NDArray[np.int64]:
    bits = uniform(scramble(rows.ids, salt("source", seed, source))).view(np.int64)
    return np.maximum((bits >> (52 - _STEP_BITS)) - ((1023 - _OCTAVES) << _STEP_BITS), 0)


def _amounts(
    source: int, measure: Expressions | None, seed: int, partition: Partition, context: TaskContext
) -> Stream:
    totals = np.zeros(_BINS)
    for rows in partition:
        amounts = None
        if measure:
            (values,) = measure.evaluate([rows.data], context.label)
            amounts = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            if not (np.isfinite(amounts) & (amounts >= 0)).all():
                raise DataError(
                    f"the `measure` of step '{context.label}' is null, negative or infinite for a "
                    f"row of input {source + 1}. Filter such rows out first."
                )
        totals += np.bincount(_bins(rows, source, seed), amounts, _BINS)
    if len(bins := np.flatnonzero(totals)):
        yield anonymous(pa.record_batch([np.full_like(bins, source), bins, totals[bins]], _AMOUNTS))


@dataclass(frozen=True)
class _Quotas:
    weights: Mapping[str, float]
    total: float | None
    max_repeats: int | None

    def __call__(self, amounts: Partition, context: TaskContext) -> list[tuple[int, int]]:
        """For each source: how often all its rows appear, and how many bins appear once more."""
        below = np.zeros((len(self.weights), _BINS + 1))
        for rows in amounts:
            sources, numbers, own = map(np.asarray, rows.data.columns)
            np.add.at(below, (sources, numbers + 1), own)
        below = below.cumsum(axis=1)
        shares = np.array([*self.weights.values()]) / sum(self.weights.values())
        targets = shares * self._total(shares, below[:, -1], context.label)
        quotas, facts = [], {}
        for name, own, target in zip(self.weights, below, targets, strict=True):
            whole = int(target / own[-1] + 1e-9) if target else 0
            bins = int(np.abs(own - (target - whole * own[-1])).argmin())
            whole, bins = (whole + 1, 0) if target and own[bins] == own[-1] else (whole, bins)
            taken = whole * own[-1] + own[bins]
            quotas.append((whole, bins))
            facts[name] = {"available": _plain(own[-1]), "taken": _plain(taken)}
            if abs(taken - target) > _TOLERANCE * target:
                context.warn(
                    f"step '{context.label}' takes {taken:,.0f} of '{name}' in place of "
                    f"{target:,.0f}, since its rows are large beside that."
                )
        context.note("sources", facts)
        return quotas

    def _total(self, shares: NDArray[Any], sizes: NDArray[Any], label: str) -> float:
        repeats = (
            (_MOST_REPEATS if self.total else 0) if self.max_repeats is None else self.max_repeats
        )
        most = np.divide(
            sizes * (1 + repeats), shares, out=np.full(len(sizes), np.inf), where=shares > 0
        )
        scarcest = list(self.weights)[most.argmin()]
        if not most.min():
            raise DataError(f"step '{label}' found nothing in '{scarcest}'. Give it the weight 0.")
        if self.total and self.total > most.min() * (1 + 1e-9):
            raise DataError(
                f"step '{label}' would repeat '{scarcest}' more than {repeats:,} times. Raise "
                f"`max_repeats`, or lower `total` to {int(most.min()):,}."
            )
        return self.total or float(most.min())


def _plain(amount: float) -> float:
    return int(amount) if amount == int(amount) else float(amount)


def _drawn(
    source: int, seed: int, stream: Stream, context: TaskContext, side: list[tuple[int, int]]
) -> Stream:
    whole, bins = side[source]
    for rows in stream:
        once_more = rows.keep(_bins(rows, source, seed) < bins)
        gained = whole * rows.size + once_more.size - rows.size
        context.count(f"{_REPEATED if whole else FILTERED} of {source}", abs(gained))
        for copy in range(whole + 1):
            own = rows if copy < whole else once_more
            yield Batch(own.data, scramble(own.ids, salt("repeat", copy)))


def _add_up_sources(label: str, metrics: Metrics) -> None:
    """Sources are counted apart, since one count does not add up over stages."""
    for key in [key for key in metrics.counts if key[0] == label and " of " in key[1]]:
        metrics.counts[label, key[1].partition(" of ")[0]] += metrics.counts.pop(key)
