"""`Deduplicate`: keeps the first row of each key.

Only a 128-bit hash of each key crosses the exchange, and the places of the repeats come back.
The rows themselves stay where they are, so their order holds.
"""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from recordmill.engine.compute.batch import Stream
from recordmill.engine.compute.fields import FieldPath, columns_of, match_fields
from recordmill.engine.compute.streams import POSITIONS, as_positions
from recordmill.engine.logical.step import step
from recordmill.engine.physical.builder import BuildContext, PlanBuilder
from recordmill.options import Location, Names
from recordmill.transforms.relational.repeats import repeats_in
from recordmill.transforms.rows.dropping import DroppingStep


@step
class Deduplicate(DroppingStep):
    """Drops each row whose key an earlier row has. Nulls are equal to each other."""

    _wire_name = "Deduplicate"
    _unshared_inputs = (0,)

    key: Names | None = None
    """The columns to compare. By default, all."""
    dropped: Location | None = None
    """A folder for the dropped rows, as Parquet with a column `reason`."""

    def _uses(self, schema: pa.Schema) -> Sequence[str]:
        return columns_of(self._paths(schema))

    def _paths(self, schema: pa.Schema) -> list[FieldPath]:
        return match_fields(schema, self.key or schema.names, "key")

    def _looks_at(self, *inputs: pa.Schema) -> set[str]:
        # Whole rows can be compared in any types.
        return set(self._uses(inputs[0])) if self.key else set()

    def _build(
        self, context: BuildContext, *inputs: PlanBuilder
    ) -> PlanBuilder | dict[str, PlanBuilder]:
        (builder,) = inputs
        repeats = repeats_in(builder, self._paths(builder.schema), _positions_alone, POSITIONS)
        return self._dropping_positions("duplicate", builder, repeats)


def _positions_alone(repeats: Stream) -> Stream:
    return (as_positions(rows.ids) for rows in repeats)
