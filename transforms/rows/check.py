"""`Check`: conditions that the rows must meet before anything is published."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any

import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from recordmill.batches import items
from recordmill.casts import cast
from recordmill.engine.compute.batch import (
    Batch,
)
from recordmill.engine.compute.distributions import Distribution, distance, measures_of
from recordmill.engine.compute.fields import columns_of, match_fields, named_values
from recordmill.engine.logical.bound_step import BoundStep, reading
from recordmill.engine.logical.step import ONE_TO_ONE, Fingerprint, SideData, Signature, Step, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.metrics import Metrics
from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors import storage
from recordmill.options import Location, Names, Options
from recordmill.schema import describe_schema, is_number, item_type, type_name
from recordmill.transforms.rows import statistics
from recordmill.transforms.rows.columns import by_field

_ROWS = "rows_checked"
_ROUNDING = 1e-9
_UNSET = [("min_mean", None), ("max_mean", None), ("max_drift", None)]
Rate = Annotated[float, pydantic.Field(ge=0, le=1)]


class Rule(Options):
    """What one column must meet. The items of a list are each held to it."""

    max_null_rate: Rate | None = None
    """The largest share of rows that may be null."""
    min: int | float | str | None = None
    """No value may be lower. NaN is in no range."""
    max: int | float | str | None = None
    """No value may be higher."""
    allowed: list[Any] | None = None
    """The only values that may occur, null aside."""
    min_mean: pydantic.FiniteFloat | None = None
    """The lowest mean to accept. True counts as 1, and null, NaN and infinity are left out."""
    max_mean: pydantic.FiniteFloat | None = None
    """The highest mean to accept."""
    max_drift: Rate | None = None
    """With `like`: the largest share of rows that may lie differently, as in the report."""

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        # Stored fingerprints hold this text.
        return (one for one in super().__repr_args__() if one not in _UNSET)

    @property
    def bounds_mean(self) -> bool:
        return self.min_mean is not None or self.max_mean is not None


@step
class Check(Step):
    """Passes the rows on, and fails the run before anything is published if a condition fails."""

    _wire_name = "Check"
    _later_options = ("unique",)

    min_rows: pydantic.NonNegativeInt | None = None
    """The fewest rows to accept."""
    max_rows: pydantic.NonNegativeInt | None = None
    """The most rows to accept."""
    columns: dict[str, Rule] | None = None
    """Name, range or pattern to `max_null_rate`, `min`, `max`, `allowed`, `min_mean`,
    `max_mean` and `max_drift`."""
    like: Location | None = None
    """An earlier dataset, whose columns and types these rows must have."""
    max_row_change: pydantic.NonNegativeFloat | None = None
    """How far the row count may differ from that dataset's, as a share of it."""
    like_required: bool = True
    """If false, a missing earlier dataset or statistic is only a warning, as on a first day."""
    unique: Names | None = None
    """Columns in which no two rows may agree. Nulls are equal to each other."""

    def __post_init__(self) -> None:
        if self.max_row_change is not None and self.like is None:
            raise ConfigError("needs `like`, the dataset to compare with.", key="max_row_change")
        for name, rule in (self.columns or {}).items():
            if rule.max_drift is not None and self.like is None:
                reason = "needs `like`, the dataset to compare with."
                raise ConfigError(reason, key=("columns", name, "max_drift"))
        if not self._judges_the_whole and not (self.columns or self.like):
            raise ConfigError(
                "give something to check: min_rows, max_rows, columns, unique or like."
            )

    def signature(self) -> Signature:
        rows = replace(ONE_TO_ONE, depends_on="all") if self._judges_the_whole else ONE_TO_ONE
        return Signature(rows=replace(rows, unshared_inputs=(0,) if self.unique else ()))

    def fingerprint(self) -> Fingerprint:
        return replace(super().fingerprint(), data=[SideData(self.like)] if self.like else ())

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        (schema,) = inputs
        key, by_path = (
            match_fields(schema, self.unique or (), "unique"),
            by_field(schema, self.columns or {}),
        )
        rules = {str(path): rule for path, rule in by_path.items()}
        tests = {str(path): _typed(rule, path.field(schema)) for path, rule in by_path.items()}
        measured = [
            n for n, rule in rules.items() if rule.bounds_mean or rule.max_drift is not None
        ]
        limits = {option: getattr(self, option) for option in _Verdict.LIMITS}
        count = functools.partial(_count, tests)

        def build(context: BuildContext, builder: PlanBuilder) -> PlanBuilder:
            context.check(_Verdict(context.label, describe_schema(builder.schema), rules, **limits))
            checked = builder
            if key:
                # It loads DuckDB, which other checks should not wait for.
                from recordmill.transforms.rows.uniqueness import require_unique

                checked = require_unique(builder, key)
            if not measured:
                return checked.map_batches(count, sees_every_row=True)
            kept = statistics.measured(builder, measured)
            checked = checked.map_batches(count, using=kept, sees_every_row=True)
            return checked.attaching(statistics.ATTACHMENT, kept.file.name)

        reads = schema.names if self.like else columns_of([*by_path, *key])
        return BoundStep(schema=schema, reads=[reading(reads)], build=build)

    @property
    def _judges_the_whole(self) -> bool:
        limits = self.min_rows, self.max_rows, self.max_row_change, self.unique
        return any(limit is not None for limit in limits)


def _typed(rule: Rule, field: pa.Field) -> dict[str, pa.Array]:
    kind, typed = item_type(field.type), {}
    if rule.bounds_mean and not (is_number(kind) or kind in (pa.bool_(), pa.null())):
        reason = f"column '{field.name}' is {type_name(kind)}, and so has no mean."
        raise ConfigError(reason, key="columns")
    is_measurable = kind == pa.null() or measures_of(pa.nulls(0, field.type))
    if rule.max_drift is not None and not is_measurable:
        reason = f"the drift of '{field.name}' ({type_name(kind)}) cannot be measured."
        raise ConfigError(f"{reason} Flatten or cast it.", key="columns")
    for key, given in {"min": [rule.min], "max": [rule.max], "allowed": rule.allowed}.items():
        if given not in (None, [None]) and not pa.types.is_null(kind):
            try:
                values = pa.array(given)
                # A bound such as 0.5 on integers is compared as it is.
                loose = key != "allowed" and pa.types.is_integer(kind) and is_number(values.type)
                typed[key] = values if loose else cast(values, kind)
            except (pa.ArrowException, OverflowError):
                reason = f"`{key}` does not fit column '{field.name}' ({type_name(kind)})."
                raise ConfigError(reason, key="columns") from None
    return typed


def _count(
    tests: Mapping[str, Mapping[str, pa.Array]], rows: Batch, context: TaskContext, side: Any = None
) -> Batch:
    context.count(_ROWS, rows.size)
    for name, own in tests.items():
        (column,) = named_values(rows.data, [name])
        context.count(f"{name}: null", column.null_count)
        values = items(column).drop_null()
        for key, given in own.items():
            if key == "allowed":
                good = pc.is_in(values, given)
            else:
                good = (pc.greater_equal if key == "min" else pc.less_equal)(values, given[0])
            context.count(f"{name}: {key}", good.false_count)
    return rows


@dataclass(frozen=True)
class _Verdict:
    LIMITS = ("min_rows", "max_rows", "like", "max_row_change", "like_required")

    label: str
    schema: Mapping[str, str]
    rules: Mapping[str, Rule]
    min_rows: int | None
    max_rows: int | None
    like: str | None
    max_row_change: float | None
    like_required: bool

    def __call__(self, metrics: Metrics) -> None:
        rows = metrics.counts[self.label, _ROWS]
        own = metrics.facts.pop((self.label, statistics.FACT), None)
        measured = own.columns if own else {}
        failures = [
            *self._own_failures(rows, metrics),
            *self._odd_means(measured, metrics),
            *self._differences(rows, measured, metrics),
        ]
        if failures:
            more = f"; and {len(failures) - 10} more" if len(failures) > 10 else ""
            raise DataError(
                f"step '{self.label}' failed, so nothing was published: "
                f"{'; '.join(failures[:10])}{more}."
            )

    def _own_failures(self, rows: int, metrics: Metrics) -> Iterator[str]:
        if self.min_rows is not None and rows < self.min_rows:
            yield f"there are {rows:,} rows, fewer than {self.min_rows:,}"
        if self.max_rows is not None and rows > self.max_rows:
            yield f"there are {rows:,} rows, more than {self.max_rows:,}"
        for name, rule in self.rules.items():
            rate = metrics.counts[self.label, f"{name}: null"] / max(rows, 1)
            if rule.max_null_rate is not None and rate > rule.max_null_rate:
                yield f"column '{name}' has a null rate of {rate:.4g}, above {rule.max_null_rate}"
            faults = {
                "min": f"below {rule.min}",
                "max": f"above {rule.max}",
                "allowed": "not allowed",
            }
            for key, fault in faults.items():
                if count := metrics.counts[self.label, f"{name}: {key}"]:
                    yield f"column '{name}' has {count:,} value(s) {fault}"

    def _odd_means(self, measured: Mapping[str, Distribution], metrics: Metrics) -> Iterator[str]:
        for name, rule in (one for one in self.rules.items() if one[1].bounds_mean):
            if not measured[name].count:
                yield f"column '{name}' has no value to take the mean of"
                continue
            mean = measured[name].total / measured[name].count
            metrics.facts.setdefault((self.label, "means"), {})[name] = mean
            if rule.min_mean is not None and mean < rule.min_mean:
                yield f"column '{name}' has a mean of {mean:.6g}, below {rule.min_mean}"
            if rule.max_mean is not None and mean > rule.max_mean:
                yield f"column '{name}' has a mean of {mean:.6g}, above {rule.max_mean}"

    def _differences(
        self, rows: int, measured: Mapping[str, Distribution], metrics: Metrics
    ) -> Iterator[str]:
        if self.like is None:
            return
        limits = {n: rule.max_drift for n, rule in self.rules.items() if rule.max_drift is not None}
        earlier = statistics.earlier_statistics(
            self.like, self.label, list(limits), bool(measured), self.schema
        )
        where = storage.display(self.like)
        if earlier is None:
            message = f"there is no dataset at {where} to compare with"
            if self.like_required:
                yield message
            metrics.warnings[self.label, f"{message}."] = 1
            return
        for name in {**earlier.schema, **self.schema}:
            now, then = (schema.get(name, "missing") for schema in (self.schema, earlier.schema))
            if now != then:
                yield f"column '{name}' is {now} here and {then} in {where}"
        allowed = self.max_row_change
        if allowed is not None and abs(rows - earlier.rows) > allowed * earlier.rows:
            yield f"there are {rows:,} rows against {earlier.rows:,} in {where}"
        for name, limit in limits.items():
            if name in earlier.columns:
                drift = distance([measured[name], earlier.columns[name]])
                metrics.facts.setdefault((self.label, "drift"), {})[name] = drift
                if drift > limit + _ROUNDING:
                    yield f"column '{name}' has a drift of {drift:.3g} from {where}, above {limit}"
            else:
                message = f"{where} has no statistics of '{name}', so its drift was not checked"
                if self.like_required:
                    yield f"{message} (`like_required: false` accepts that)"
                metrics.warnings[self.label, f"{message}."] = 1
