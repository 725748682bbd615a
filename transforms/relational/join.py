"""`Join`: its options, and the columns that it gives."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import pyarrow as pa
import pydantic

from recordmill.engine.compute.batch import Batch
from recordmill.engine.compute.keys import Key
from recordmill.engine.logical.bound_step import BoundStep, Column, ColumnRef, Match, reading
from recordmill.engine.logical.step import KEEPS_SOME, ONE_TO_ONE, RowFacts, Signature, Step, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.metrics import Metrics
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.broadcast_or_hash import BroadcastOrHash
from recordmill.errors import ConfigError, DataError
from recordmill.options import Names
from recordmill.schema import first_repeat, require_new_column
from recordmill.transforms.relational.clock import Duration, Time
from recordmill.transforms.relational.matching import MATCHED, UNMATCHED, Matching, Timing
from recordmill.transforms.relational.row_limit import MOST_ADDED_ROWS, RowLimit, checked_product
from recordmill.transforms.relational.two_sides import Dates, NamePair, NamePairs, TwoSides, paired
from recordmill.transforms.relational.unfinished import Unfinished, latest_time
from recordmill.transforms.relational.unmatched_right import (
    outer_schema,
    unmatched_right,
    with_outer_schema,
)

_Unfinished = Literal["error", "drop", "null", "keep"]


@step
class Join(Step):
    """Gives each row of the left input the columns of its match in the right."""

    _wire_name = "Join"
    takes_inputs = "several"
    _later_options = ("dates", "complete_until", "unfinished", "max_added_rows")

    key: Names | NamePairs | None = None
    """The columns that must be equal: names, or left name to right name. Null never matches."""
    how: Literal["inner", "left", "semi", "anti", "outer", "cross"] = "inner"
    """`inner` drops a row with no match and `left` gives it nulls. `semi` and `anti` add no
    columns, and keep the rows with a match or those without. `outer` is `left`, and then the
    right's rows with no match. `cross` pairs every row with every other, and takes no key."""
    keep: Literal["error", "first", "last", "all"] = "error"
    """With several matches: fail, take the `first` or `last` in the right's order, or give a row
    for `all` of them."""
    prefix: str = ""
    """Put before the names of the right's columns."""
    matched: str | None = None
    """The name of a new column that says whether the row has a match."""
    max_unmatched_rate: Annotated[float, pydantic.Field(ge=0, le=1)] | None = None
    """Fail if a larger share of the left's rows has no match."""
    time: str | NamePair | None = None
    """Match by this column too: a name, or left name to right name."""
    match: Literal["before", "after", "nearest"] | None = None
    """`before`, the default: the latest right row that is earlier. `after`: the earliest one at
    or after the left's time. `nearest`: the closer of the two, or else the earlier."""
    within: Duration | None = None
    """How far apart the times may be at most, as in `30m`."""
    inclusive: bool | None = None
    """Whether equal times match. By default they do, except for `before`."""
    dates: Dates | None = None
    """Where a date is matched with a timestamp: whether it stands for its day's `start`, as the day
    from which a price holds, or its `end`, as that of a daily total."""
    complete_until: Time | None = None
    """With `match: after` and `within`: up to when the right input has all its rows. By default,
    the latest time in either input."""
    unfinished: Annotated[_Unfinished, pydantic.BeforeValidator(lambda given: given or "null")] = (
        "error"
    )
    """What becomes of a row with no match whose window reaches past that time. With `null`, its
    `matched` is null. `keep` treats it like any row with no match."""
    max_added_rows: pydantic.NonNegativeInt = MOST_ADDED_ROWS
    """With `how: cross`: fail if the result would have so many more rows than the left."""

    def __post_init__(self) -> None:
        for option in {"cross": ("key", "time"), "outer": ("time",)}.get(self.how, ()):
            if getattr(self, option):
                raise ConfigError(f"does not go with `how: {self.how}`.", key=option)
        if self.how == "cross" and self.keep in ("first", "last"):
            raise ConfigError("does not go with `how: cross`.", key="keep")
        if not (self.key or self.time or self.how == "cross"):
            raise ConfigError("this key is required.", key="key")
        for option in ("match", "within", "inclusive", "dates"):
            if self.time is None and getattr(self, option) is not None:
                raise ConfigError("needs `time`, the column to match by.", key=option)
        is_set = self.complete_until is not None or self.unfinished != "error"
        if is_set and not (self.match == "after" and self.within is not None):
            option = "unfinished" if self.complete_until is None else "complete_until"
            raise ConfigError("needs `match: after` and `within`.", key=option)

    def signature(self) -> Signature:
        rows = ONE_TO_ONE if self.how == "left" and self.unfinished != "drop" else KEEPS_SOME
        if self._keep == "all":
            rows = RowFacts(ids="derived", depends_on="row")
        if self.how == "outer":
            return Signature(
                rows=RowFacts(ids="derived", other_inputs="joined", whole_inputs=(0, 1))
            )
        return Signature(rows=replace(rows, other_inputs="joined", whole_inputs=(1,)))

    @property
    def _keep(self) -> str:
        return "all" if self.how == "cross" else self.keep

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        matching = self._matching(*inputs)
        match = self._match(matching)
        columns = {self.prefix + n: Column.copy_of(n, 1, match=match) for n in matching.added.names}
        if self.how == "outer":
            columns |= {
                mine: Column((ColumnRef(0, mine), ColumnRef(1, theirs)), "copied")
                for mine, theirs in match.key
            }
        if self.matched:
            compared = (
                ColumnRef(n, name) for n, side in enumerate(matching.compared) for name in side
            )
            columns[self.matched] = Column(
                tuple(compared), definition=[self.match, match.ahead], match=match
            )
        return BoundStep(
            schema=matching.schema,
            reads=list(map(reading, matching.compared)),
            columns=columns,
            rows_match=match if self.how != "left" or self.keep == "all" else None,
            drop_reason="it has a match" if self.how == "anti" else "it has no match",
            build=functools.partial(self._build, matching),
        )

    def _match(self, matching: Matching) -> Match:
        key = paired(matching.left_key, matching.right_key)
        match = Match(input=1, key=key, is_single=self._keep == "error" and self.how != "outer")
        if not (timing := matching.timing):
            return match
        looks_ahead = timing.match != "before"
        ahead = (math.inf if timing.within is None else timing.within) if looks_ahead else 0
        return replace(
            match,
            time=(timing.left.path.column, timing.right.path.column),
            ahead=timing.left.span(ahead),
            delay=timing.left.span(0) if self.dates else None,
        )

    def _build(
        self, whole: Matching, context: BuildContext, left: PlanBuilder, right: PlanBuilder
    ) -> PlanBuilder:
        added = pa.schema(field for field in whole.added if field.name in right.schema.names)
        matching = replace(whole, added=added, schema=context.schema)
        if self.max_unmatched_rate is not None:
            context.check(_FewUnmatched(context.label, self.max_unmatched_rate))
        latest, timing = None, matching.timing
        if timing and timing.unfinished and timing.unfinished.until is None:
            sides = (
                (left, timing.left, matching.left_key),
                (right, timing.right, matching.right_key),
            )
            latest = latest_time(sides)
        if self.how == "cross":
            left = checked_product(left, right, RowLimit.of(context, self.max_added_rows))
        others = []
        if self.how == "outer":
            others.append(unmatched_right(matching, left, right))
            left = with_outer_schema(left, matching.left_key)
        names = list(dict.fromkeys([*matching.compared[1], *added.names])) or right.schema.names[:1]
        narrow = functools.partial(_matchable, matching.right_key, names)
        right = right.map_batches(narrow, pa.schema([right.schema.field(n) for n in names]))
        needs = BroadcastOrHash(matching.left_key, matching.right_key)
        joined = left.map_partitions(
            matching.run, matching.schema, beside=[right], needs=needs, using=latest
        )
        joined = joined.sized(left.size * len(matching.schema) / len(left.schema))
        return joined.followed_by(others) if others else joined

    def _matching(self, *inputs: pa.Schema) -> Matching:
        if len(inputs) != 2:
            raise ConfigError("should list two steps: the left, then the right.", key="input")
        left, right = inputs
        (one, other), timing = TwoSides(inputs).keys(self.key, "key"), self._timing(inputs)
        left = outer_schema(left, one) if self.how == "outer" else left
        left_out = {str(path) for path in other.paths}
        if timing and not self.prefix and timing.left.path == timing.right.path:
            left_out.add(str(timing.right.path))
        adds = self.how not in ("semi", "anti")
        added = [field for field in right if adds and field.name not in left_out]
        fields = [*left, *(f.with_name(self.prefix + f.name).with_nullable(True) for f in added)]
        if clash := first_repeat(field.name for field in fields):
            reason = f"both inputs have a column '{clash}'. Give a `prefix`, or drop or rename one."
            raise ConfigError(reason, key="prefix" if self.prefix else "input")
        require_new_column([field.name for field in fields], self.matched, "matched")
        flag = [pa.field(self.matched, pa.bool_())] if self.matched else []
        schema = pa.schema([*fields, *flag])
        how = {"outer": "left", "cross": "inner"}.get(self.how, self.how)
        return Matching(one, other, timing, how, self._keep, pa.schema(added), bool(flag), schema)

    def _timing(self, inputs: Sequence[pa.Schema]) -> Timing | None:
        if self.time is None:
            return None
        left, right = TwoSides(inputs).clocks(self.time, self.dates)
        match, within = self.match or "before", left.length(self.within, ("within",))
        inclusive = match != "before" if self.inclusive is None else self.inclusive
        unfinished, keeps_unmatched = None, self.how in ("left", "anti")
        if (
            match == "after"
            and within is not None
            and keeps_unmatched
            and self.unfinished != "keep"
        ):
            given = self.complete_until
            until = None if given is None else left.time_of(given, ("complete_until",))
            unfinished = Unfinished(self.unfinished, until)
        return Timing(left, right, match, inclusive, within, unfinished)


def _matchable(key: Key, names: Sequence[str], rows: Batch, context: TaskContext) -> Batch:
    context.count("rows_on_the_right", rows.size)
    return key.without_nulls(Batch(rows.data.select(names), rows.ids))


@dataclass(frozen=True)
class _FewUnmatched:
    label: str
    most: float

    def __call__(self, metrics: Metrics) -> None:
        unmatched = metrics.counts[self.label, UNMATCHED]
        rows = unmatched + metrics.counts[self.label, MATCHED]
        if rows and unmatched / rows > self.most:
            raise DataError(
                f"step '{self.label}': {unmatched:,} of {rows:,} rows have no match, a rate of "
                f"{unmatched / rows:.4g}, above max_unmatched_rate ({self.most}). Nothing was "
                "published. Check that the right input is complete, and that keys are spelt alike."
            )
