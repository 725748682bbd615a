"""`Negatives`: for each row, values that it does not have."""

from __future__ import annotations

import copy
import functools
from dataclasses import replace
from typing import Annotated

import pyarrow as pa
import pydantic

from recordmill.engine.compute.fields import FieldPath, find_field, require_field
from recordmill.engine.compute.keys import Key
from recordmill.engine.logical.bound_step import BoundStep, Column, ColumnRef, reading
from recordmill.engine.logical.step import ONE_TO_ONE, Signature, Step, Wiring, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.shuffle.broadcast_or_hash import BroadcastOrHash
from recordmill.errors import ConfigError
from recordmill.options import Names, StepName, column_named
from recordmill.schema import is_list, require_new_column, type_name
from recordmill.transforms.relational import drawing
from recordmill.transforms.relational.candidates import FIRST_SEEN, ROWS, Candidates, Counted
from recordmill.transforms.relational.clock import Clock
from recordmill.transforms.relational.group_by import Aggregation, GroupBy
from recordmill.transforms.relational.two_sides import Dates, NamePair, NamePairs, TwoSides

_MAX_COUNT = 10_000


@step
class Negatives(Step):
    """Adds a list of distinct values drawn at random, never the row's own.

    In Python, pass the rows to draw from as a second input: `(rows, items) | Negatives(...)`.
    """

    _wire_name = "Negatives"
    _later_options = ("same", "time", "dates", "log_probability")

    column: str
    """The column whose values are drawn."""
    count: Annotated[int, pydantic.Field(ge=1, le=_MAX_COUNT)] = 1
    """How many to draw for each row. It gets fewer if no more are left."""
    from_: StepName | None = pydantic.Field(default=None, alias="from")
    """The step in whose `column` the values are found. By default, the input itself."""
    exclude_seen_by: Names | None = None
    """Never draw a value that rows with the same key have, in the input or in `from`."""
    popularity_power: Annotated[float, pydantic.Field(ge=-10, le=10)] = 0
    """A value's chance goes by its row count in `from` to this power. With 0, all are alike."""
    into: str = "negatives"
    """The new column's name."""
    seed: int | None = None
    """By default, the job's seed."""
    same: Names | NamePairs | None = None
    """Draw only values that `from` has beside the row's values of these columns. Names, or the
    input's name to that in `from`."""
    time: str | NamePair | None = None
    """Draw only values that `from` has at an earlier time than the row's."""
    dates: Dates | None = None
    """Where a date is compared with a timestamp: as for `join`."""
    log_probability: bool | str | None = None
    """The name of a new list with the logarithm of each draw's chance, given the row's earlier
    draws. `true` stands for `into` and `_log_probability`."""

    _two_inputs = False

    def signature(self) -> Signature:
        rows = replace(ONE_TO_ONE, is_random=True, whole_inputs=(1,))
        if self.exclude_seen_by or not (self.from_ or self._two_inputs):
            rows = replace(rows, depends_on="all", whole_inputs=(0, 1), sees_all_parts=True)
        return Signature(rows=replace(rows, key=self.exclude_seen_by or ()))

    def wired(self, wiring: Wiring) -> Step:
        wired = copy.copy(self)
        wired._two_inputs = wiring.inputs == 2
        return wired

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        given, source = inputs[0], inputs[-1]
        require_new_column(given.names, self.into, "into")
        (value, source_value), (owner, source_owner) = (
            self._values(given, source),
            self._owners(given, source),
        )
        chances = column_named(self.log_probability, f"{self.into}_log_probability")
        require_new_column([*given.names, self.into], chances, "log_probability")
        sides = TwoSides.with_from(inputs)
        group, source_group = sides.keys(self.same, "same")
        if value.paths[0] in (*group.paths, *source_group.paths):
            raise ConfigError("cannot have `column`, or nothing is left to draw.", key="same")
        clock, source_clock = sides.clocks(self.time, self.dates) if self.time else (None, None)
        counting, counted = self._counting(source, source_value, source_group, source_clock)

        def build(context: BuildContext, *builders: PlanBuilder) -> PlanBuilder:
            builder, pool, schema = builders[0], builders[-1], context.schema
            candidates = counting.build(pool).broadcast(counted.save, Candidates)
            seed = builder.random_salt("negatives", self.seed)
            draws = drawing.Draws(
                value, owner, group, clock, self.count, seed, schema, bool(chances)
            )
            if not self.exclude_seen_by:
                result = builder.map(draws.for_any_row, schema, using=candidates)
            else:
                sides = {builder.node: (builder, owner, value)}
                if source_owner:
                    sides[pool.node] = pool, source_owner, source_value
                first, *others = (
                    side.map_batches(
                        functools.partial(draws.seen, whose, what),
                        draws.seen_schema,
                        using=candidates,
                    )
                    for side, whose, what in sides.values()
                )
                seen = first.followed_by(others) if others else first
                needs = BroadcastOrHash(owner, draws.seen_key)
                result = builder.map_partitions(
                    draws.for_owners, schema, beside=[seen], needs=needs, using=candidates
                )
            drawn = result.with_lineage(builder.lineage, draws=builder.lineage.draws + 1)
            return drawn.sized(builder.size * (1 + self.count / len(builder.schema)))

        in_source = [*source_value.columns, *(source_owner.columns if source_owner else ())]
        in_source += [*source_group.columns, *([source_clock.path.column] if source_clock else ())]
        own = [
            *value.columns,
            *owner.columns,
            *group.columns,
            *([clock.path.column] if clock else ()),
        ]
        reads = [reading(own), reading(in_source)] if inputs[1:] else [reading(own + in_source)]
        sources = tuple(ColumnRef(n, name) for n, names in enumerate(reads) for name in names)
        schema = given.append(pa.field(self.into, pa.list_(value.types[0])))
        columns = {self.into: Column(sources, "rearranged")}
        if chances:
            schema = schema.append(pa.field(chances, pa.list_(pa.float32())))
            columns[chances] = Column(sources, definition="log probability")
        return BoundStep(schema=schema, reads=reads, columns=columns, build=build)

    def _counting(
        self, source: pa.Schema, value: Key, group: Key, clock: Clock | None
    ) -> tuple[Aggregation, Counted]:
        names, columns = [str(path) for path in (*value.paths, *group.paths)], {ROWS: "count(*)"}
        if clock:
            columns[FIRST_SEEN] = f"min({clock.in_sql})"
            clock = replace(clock, path=FieldPath((FIRST_SEEN,)))
        counting = GroupBy(key=names, columns=columns).aggregation(source)
        paths = tuple(FieldPath((name,)) for name in names)
        keys = Key(paths[:1], value.types), Key(paths[1:], group.types)
        return counting, Counted(counting.query.schema, *keys, clock, self.popularity_power)

    def _values(self, rows: pa.Schema, source: pa.Schema) -> tuple[Key, Key]:
        kind = require_field(rows, self.column, "column").field(rows).type
        if is_list(kind):
            reason = f"column '{self.column}' is {type_name(kind)}. Explode it first."
            raise ConfigError(reason, key="column")
        require_field(source, self.column, "from")
        own, others = (Key.parse([self.column], one, "column") for one in (rows, source))
        return own.alike(others, "column")

    def _owners(self, rows: pa.Schema, source: pa.Schema) -> tuple[Key, Key | None]:
        """The key in each input. A plain list of the values has none."""
        own = Key.parse(self.exclude_seen_by, rows, "exclude_seen_by")
        names = [str(path) for path in own.paths]
        if not any(find_field(source, name) for name in names):
            return own, None
        return own.alike(Key.parse(names, source, "from"), "exclude_seen_by")
