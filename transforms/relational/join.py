"""`Join`: its options, and the columns that it gives."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import pyarrow as pa
import pydantic

from recordmill.engine.compute.batch import Batch
from recordmill.engine.compute.keys import Key
from recordmill.engine.logical.bound_step import BoundStep, Column, ColumnRef, reading
from recordmill.engine.logical.step import KEEPS_SOME, ONE_TO_ONE, RowFacts, Signature, Step, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.metrics import Metrics
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.broadcast_or_hash import BroadcastOrHash
from recordmill.errors import ConfigError, DataError
from recordmill.options import Names
from recordmill.schema import first_repeat, require_new_column
from recordmill.transforms.relational.clock import Clock, Duration
from recordmill.transforms.relational.matching import MATCHED, UNMATCHED, Matching, Timing

_Pairs = Annotated[dict[str, str], pydantic.Field(min_length=1)]


@step
class Join(Step):
    """Gives each row of the left input the columns of its match in the right."""

    _wire_name = "Join"

    key: Names | _Pairs | None = None
    """The columns that must be equal: names, or left name to right name. Null never matches."""
    how: Literal["inner", "left", "semi", "anti"] = "inner"
    """`inner` drops a row with no match and `left` gives it nulls. `semi` and `anti` add no
    columns, and keep the rows with a match or those without."""
    keep: Literal["error", "first", "last", "all"] = "error"
    """With several matches: fail, take the `first` or `last` in the right's order, or give a row
    for `all` of them."""
    prefix: str = ""
    """Put before the names of the right's columns."""
    matched: str | None = None
    """The name of a new column that says whether the row has a match."""
    max_unmatched_rate: Annotated[float, pydantic.Field(ge=0, le=1)] | None = None
    """Fail if a larger share of the left's rows has no match."""
    time: str | Annotated[_Pairs, pydantic.Field(max_length=1)] | None = None
    """Match by this column too: a name, or left name to right name."""
    match: Literal["before", "after"] | None = None
    """`before`, the default: the latest right row that is earlier. `after`: the earliest one at
    or after the left's time."""
    within: Duration | None = None
    """How far apart the times may be at most, as in `30m`."""
    inclusive: bool | None = None
    """Whether equal times match. By default they do for `after`, and not for `before`."""

    def __post_init__(self) -> None:
        if not (self.key or self.time):
            raise ConfigError("this key is required.", key="key")
        for option in ("match", "within", "inclusive"):
            if self.time is None and getattr(self, option) is not None:
                raise ConfigError("needs `time`, the column to match by.", key=option)

    def signature(self) -> Signature:
        rows = ONE_TO_ONE if self.how == "left" else KEEPS_SOME
        if self.keep == "all":
            rows = RowFacts(ids="derived", depends_on="row")
        return Signature(rows=replace(rows, other_inputs="joined", whole_inputs=(1,)))

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        matching = self._matching(*inputs)
        ahead, timing = 0.0, matching.timing
        if timing and timing.after:
            ahead = math.inf if timing.within is None else timing.within
        columns = {
            self.prefix + n: Column.copy_of(n, 1, looks_ahead=ahead) for n in matching.added.names
        }
        if self.matched:
            compared = (
                ColumnRef(n, name) for n, side in enumerate(matching.compared) for name in side
            )
            columns[self.matched] = Column(tuple(compared), looks_ahead=ahead)
        return BoundStep(
            schema=matching.schema,
            reads=list(map(reading, matching.compared)),
            columns=columns,
            build=functools.partial(self._build, matching),
        )

    def _build(
        self, whole: Matching, context: BuildContext, left: PlanBuilder, right: PlanBuilder
    ) -> PlanBuilder:
        added = pa.schema(field for field in whole.added if field.name in right.schema.names)
        matching = replace(whole, added=added, schema=context.schema)
        if self.max_unmatched_rate is not None:
            context.check(_FewUnmatched(context.label, self.max_unmatched_rate))
        names = list(dict.fromkeys([*matching.compared[1], *added.names]))
        narrow = functools.partial(_matchable, matching.right_key, names)
        right = right.map_batches(narrow, pa.schema([right.schema.field(n) for n in names]))
        needs = BroadcastOrHash(matching.left_key, matching.right_key)
        joined = left.map_partitions(matching.run, matching.schema, beside=[right], needs=needs)
        return joined.sized(left.size * len(matching.schema) / len(left.schema))

    def _matching(self, *inputs: pa.Schema) -> Matching:
        if len(inputs) != 2:
            raise ConfigError("should list two steps: the left, then the right.", key="input")
        left, right = inputs
        one, other = _on_both_sides(functools.partial(Key.parse, option="key"), self.key, inputs)
        (one, other), timing = one.alike(other, "key"), self._timing(inputs)
        left_out = {str(path) for path in other.paths}
        if timing and not self.prefix and timing.left.path == timing.right.path:
            left_out.add(str(timing.right.path))
        adds = self.how in ("inner", "left")
        added = [field for field in right if adds and field.name not in left_out]
        fields = [*left, *(f.with_name(self.prefix + f.name).with_nullable(True) for f in added)]
        if clash := first_repeat(field.name for field in fields):
            reason = f"both inputs have a column '{clash}'. Give a `prefix`, or drop or rename one."
            raise ConfigError(reason, key="prefix" if self.prefix else "input")
        require_new_column([field.name for field in fields], self.matched, "matched")
        flag = [pa.field(self.matched, pa.bool_())] if self.matched else []
        schema = pa.schema([*fields, *flag])
        return Matching(
            one, other, timing, self.how, self.keep, pa.schema(added), bool(flag), schema
        )

    def _timing(self, inputs: Sequence[pa.Schema]) -> Timing | None:
        if self.time is None:
            return None
        names = self.time if isinstance(self.time, dict) else [self.time]
        one, other = _on_both_sides(lambda own, schema: Clock.parse(own[0], schema), names, inputs)
        left, right = one.alike(other)
        after = self.match == "after"
        inclusive = after if self.inclusive is None else self.inclusive
        return Timing(left, right, after, inclusive, left.length(self.within, ("within",)))


def _on_both_sides(parse: Any, names: Any, inputs: Sequence[pa.Schema]) -> list[Any]:
    pairs = (list(names), list(names.values())) if isinstance(names, dict) else (names, names)
    found = []
    for side, own, schema in zip(("left", "right"), pairs, inputs, strict=True):
        try:
            found.append(parse(own, schema))
        except ConfigError as error:
            error.reason = f"in the {side} input, {error.reason}"
            raise
    return found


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
