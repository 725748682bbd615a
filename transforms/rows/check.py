"""`Check`: conditions that the rows must meet before anything is published."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from recordmill.batches import items
from recordmill.engine.fields import named_values, require_field
from recordmill.engine.flow import Flow, Site
from recordmill.engine.rows import (
    Rows,
)
from recordmill.engine.step import Step, step
from recordmill.engine.tasks.ledger import Tally
from recordmill.engine.tasks.task import Scope
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.manifest import read_manifest
from recordmill.options import Location, Options
from recordmill.schema import describe_schema, is_number, item_type, type_name
from recordmill.transforms.rows.columns import by_field, convert

_ROWS = "rows_checked"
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


@step
class Check(Step):
    """Passes the rows on, and fails the run before anything is published if a condition fails."""

    min_rows: pydantic.NonNegativeInt | None = None
    """The fewest rows to accept."""
    max_rows: pydantic.NonNegativeInt | None = None
    """The most rows to accept."""
    columns: dict[str, Rule] | None = None
    """Name, range or pattern to `max_null_rate`, `min`, `max` and `allowed`."""
    like: Location | None = None
    """An earlier dataset, whose columns and types these rows must have."""
    max_row_change: pydantic.NonNegativeFloat | None = None
    """How far the row count may differ from that dataset's, as a share of it."""
    like_required: bool = True
    """If false, a missing earlier dataset is only a warning, as on a job's first day."""

    def __post_init__(self) -> None:
        if self.max_row_change is not None and self.like is None:
            raise ConfigError("needs `like`, the dataset to compare with.", key="max_row_change")
        if self.min_rows is None and self.max_rows is None and not (self.columns or self.like):
            raise ConfigError("give something to check: min_rows, max_rows, columns or like.")

    @property
    def _row_by_row(self) -> bool:  # type: ignore[override]
        return self.min_rows is None and self.max_rows is None and self.max_row_change is None

    def _tests(self, schema: pa.Schema) -> dict[str, dict[str, pa.Array]]:
        """For each column, the values of its `min`, `max` and `allowed` in the column's type."""
        rules = by_field(schema, self.columns or {})
        return {str(path): _typed(rule, path.field(schema)) for path, rule in rules.items()}

    def _uses(self, schema: pa.Schema) -> Sequence[str]:
        tested = [require_field(schema, name, "columns").column for name in self._tests(schema)]
        return list(schema.names) if self.like else tested

    def _build(self, site: Site, *inputs: Flow) -> Flow:
        (flow,) = inputs
        limits = {key: getattr(self, key) for key in _Verdict.LIMITS}
        rules = {str(p): rule for p, rule in by_field(flow.schema, self.columns or {}).items()}
        site.check(_Verdict(site.label, describe_schema(flow.schema), rules, **limits))
        count = functools.partial(_count, self._tests(flow.schema))
        return flow.map_batches(count, sees_every_row=True)


def _typed(rule: Rule, field: pa.Field) -> dict[str, pa.Array]:
    kind, typed = item_type(field.type), {}
    for key, given in {"min": [rule.min], "max": [rule.max], "allowed": rule.allowed}.items():
        if given not in (None, [None]) and not pa.types.is_null(kind):
            try:
                values = pa.array(given)
                # A bound such as 0.5 on integers is compared as it is.
                loose = key != "allowed" and pa.types.is_integer(kind) and is_number(values.type)
                typed[key] = values if loose else convert(values, kind)
            except (pa.ArrowException, OverflowError):
                reason = f"`{key}` does not fit column '{field.name}' ({type_name(kind)})."
                raise ConfigError(reason, key="columns") from None
    return typed


def _count(tests: Mapping[str, Mapping[str, pa.Array]], rows: Rows, scope: Scope) -> Rows:
    scope.count(_ROWS, rows.size)
    for name, own in tests.items():
        (column,) = named_values(rows.batch, [name])
        scope.count(f"{name}: null", column.null_count)
        values = items(column).drop_null()
        for key, given in own.items():
            if key == "allowed":
                good = pc.is_in(values, given)
            else:
                good = (pc.greater_equal if key == "min" else pc.less_equal)(values, given[0])
            scope.count(f"{name}: {key}", good.false_count)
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

    def __call__(self, tally: Tally) -> None:
        rows = tally.counts[self.label, _ROWS]
        failures = [*self._own_failures(rows, tally), *self._differences(rows, tally)]
        if failures:
            more = f"; and {len(failures) - 10} more" if len(failures) > 10 else ""
            raise DataError(
                f"step '{self.label}' failed, so nothing was published: "
                f"{'; '.join(failures[:10])}{more}."
            )

    def _own_failures(self, rows: int, tally: Tally) -> Iterator[str]:
        if self.min_rows is not None and rows < self.min_rows:
            yield f"there are {rows:,} rows, fewer than {self.min_rows:,}"
        if self.max_rows is not None and rows > self.max_rows:
            yield f"there are {rows:,} rows, more than {self.max_rows:,}"
        for name, rule in self.rules.items():
            rate = tally.counts[self.label, f"{name}: null"] / max(rows, 1)
            if rule.max_null_rate is not None and rate > rule.max_null_rate:
                yield f"column '{name}' has a null rate of {rate:.4g}, above {rule.max_null_rate}"
            faults = {
                "min": f"below {rule.min}",
                "max": f"above {rule.max}",
                "allowed": "not allowed",
            }
            for key, fault in faults.items():
                if count := tally.counts[self.label, f"{name}: {key}"]:
                    yield f"column '{name}' has {count:,} value(s) {fault}"

    def _differences(self, rows: int, tally: Tally) -> Iterator[str]:
        if self.like is None:
            return
        earlier, where = read_manifest(self.like), storage.display(self.like)
        if earlier is None:
            message = f"there is no dataset at {where} to compare with"
            if self.like_required:
                yield message
            tally.warnings[self.label, f"{message}."] = 1
            return
        for name in {**earlier.schema, **self.schema}:
            now, then = (schema.get(name, "missing") for schema in (self.schema, earlier.schema))
            if now != then:
                yield f"column '{name}' is {now} here and {then} in {where}"
        allowed = self.max_row_change
        if allowed is not None and abs(rows - earlier.rows) > allowed * earlier.rows:
            yield f"there are {rows:,} rows against {earlier.rows:,} in {where}"
