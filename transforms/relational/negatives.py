"""`Negatives`: for each row, values that it does not have."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Annotated

import pyarrow as pa
import pydantic

from recordmill.engine.compute.fields import FieldPath, find_field, require_field
from recordmill.engine.compute.keys import Key
from recordmill.engine.logical.step import Step, step
from recordmill.engine.physical.builder import BuildContext, PlanBuilder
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
    _draws_by_id = True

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

    @property
    def _whole_inputs(self) -> tuple[int, ...]:  # type: ignore[override]
        has_own_source = self.from_ or self._two_inputs
        return (1,) if has_own_source and not self.exclude_seen_by else (0, 1)

    def _given(self, inputs: int) -> Step:
        if inputs != 2:
            return super()._given(inputs)
        self._two_inputs = True
        return self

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

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        require_new_column(inputs[0].names, self.into, "into")
        self._owners(inputs[0], inputs[-1])
        (kind,) = self._values(inputs[0], inputs[-1])[0].types
        return inputs[0].append(pa.field(self.into, pa.list_(kind)))

    def _uses(self, schema: pa.Schema) -> Sequence[str]:
        return [*self._values(schema, schema)[0].columns, *self._owners(schema, schema)[0].columns]

    def _needs(self, wanted: set[str], *inputs: pa.Schema) -> list[set[str]]:
        keys = self._values(inputs[0], inputs[-1])[1], self._owners(inputs[0], inputs[-1])[1]
        in_source = {name for key in keys if key for name in key.columns}
        return [*super()._needs(wanted, inputs[0]), in_source][: len(inputs)]

    def _build(self, context: BuildContext, *inputs: PlanBuilder) -> PlanBuilder:
        builder, source = inputs[0], inputs[-1]
        value, source_value = self._values(builder.schema, source.schema)
        owner, source_owner = self._owners(builder.schema, source.schema)
        counter = GroupBy(key=[self.column], columns={"recordmill rows": "count(*)"})
        counted = Key((FieldPath((self.column,)),), value.types)
        save = functools.partial(drawing.save_candidates, counted, self.popularity_power)
        candidates = counter._grouped(source).broadcast(save, drawing.Candidates)

        schema = self._schema(builder.schema, source.schema)
        seed = builder.random_salt("negatives", self.seed)
        draws = drawing.Draws(value, owner, self.count, seed, schema)
        if not self.exclude_seen_by:
            result = builder.map(draws.for_any_row, schema, using=candidates)
        else:
            sides = {builder.node: (builder, owner, value)}
            if source_owner:
                sides[source.node] = source, source_owner, source_value
            first, *others = (
                own.map_batches(
                    functools.partial(draws.seen, whose, what), draws.seen_schema, using=candidates
                )
                for own, whose, what in sides.values()
            )
            seen = (first.followed_by(others) if others else first).with_lineage(source.lineage)
            needs = BroadcastOrHash(owner, draws.seen_key)
            result = builder.map_partitions(
                draws.for_owners, schema, beside=[seen], needs=needs, using=candidates
            )
        drawn = result.with_lineage(
            builder.lineage,
            draws=builder.lineage.draws + 1,
            inputs={**builder.lineage.inputs, **source.lineage.inputs},
        )
        return drawn.sized(builder.size * (1 + self.count / len(builder.schema)))
