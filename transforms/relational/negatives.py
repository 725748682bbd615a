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
from recordmill.options import Names, StepName
from recordmill.schema import is_list, require_new_column, type_name
from recordmill.transforms.relational import drawing
from recordmill.transforms.relational.group_by import GroupBy

_MAX_COUNT = 10_000


@step
class Negatives(Step):
    """Adds a list of distinct values drawn at random, never the row's own.

    In Python, pass the rows to draw from as a second input: `(rows, items) | Negatives(...)`.
    """

    _wire_name = "Negatives"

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

    _two_inputs = False

    def signature(self) -> Signature:
        rows = replace(ONE_TO_ONE, is_random=True, whole_inputs=(1,))
        if self.exclude_seen_by or not (self.from_ or self._two_inputs):
            rows = replace(rows, depends_on="all", whole_inputs=(0, 1))
        return Signature(rows=rows)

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
        counting = GroupBy(key=[self.column], columns={"recordmill rows": "count(*)"}).aggregation(
            source
        )
        counted = Key((FieldPath((self.column,)),), value.types)
        save = functools.partial(drawing.save_candidates, counted, self.popularity_power)

        def build(context: BuildContext, *builders: PlanBuilder) -> PlanBuilder:
            builder, pool, schema = builders[0], builders[-1], context.schema
            candidates = counting.build(pool).broadcast(save, drawing.Candidates)
            seed = builder.random_salt("negatives", self.seed)
            draws = drawing.Draws(value, owner, self.count, seed, schema)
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
        reads = [reading([*value.columns, *owner.columns]), reading(in_source)][: len(inputs)]
        sources = (ColumnRef(number, name) for number, names in enumerate(reads) for name in names)
        return BoundStep(
            schema=given.append(pa.field(self.into, pa.list_(value.types[0]))),
            reads=reads,
            columns={self.into: Column(tuple(sources))},
            build=build,
        )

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
