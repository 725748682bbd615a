"""`Deduplicate`: keeps the first row of each key.

Only a 128-bit hash of each key crosses the exchange, and the places of the repeats come back.
The rows themselves stay where they are, so their order holds.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from recordmill.engine.exchange.partitioning import ToPlaces
from recordmill.engine.fields import FieldPath, columns_of, match_fields
from recordmill.engine.flow import Flow, Site
from recordmill.engine.rows import Rows, Stream, with_places
from recordmill.engine.step import Step, step
from recordmill.engine.tasks.partition import Partition
from recordmill.engine.tasks.task import Scope
from recordmill.options import Names
from recordmill.transforms.relational.repeats import repeats_in
from recordmill.transforms.rows.filters import keep_counted

_NO_COLUMNS = pa.schema([("repeat", pa.null())])


@step
class Deduplicate(Step):
    """Drops each row whose key an earlier row has. Nulls are equal to each other."""

    _in_serving = "left out"

    key: Names | None = None
    """The columns to compare. By default, all."""

    def _uses(self, schema: pa.Schema) -> Sequence[str]:
        return columns_of(self._paths(schema))

    def _paths(self, schema: pa.Schema) -> list[FieldPath]:
        return match_fields(schema, self.key or schema.names, "key")

    def _looks_at(self, *inputs: pa.Schema) -> set[str]:
        # Whole rows can be compared in any types.
        return set(self._uses(inputs[0])) if self.key else set()

    def _build(self, site: Site, *inputs: Flow) -> Flow:
        (flow,) = inputs
        repeats = repeats_in(flow, self._paths(flow.schema), _places_alone, _NO_COLUMNS)
        return flow.map_partitions(_without, beside=[repeats], needs=ToPlaces())


def _places_alone(repeats: Stream) -> Stream:
    for rows in repeats:
        yield Rows(pa.record_batch([pa.nulls(rows.size)], schema=_NO_COLUMNS), rows.ids)


def _without(partition: Partition, repeats: Partition, scope: Scope) -> Stream:
    dropped = np.sort(np.concatenate([np.empty(0, np.uint64), *(rows.ids for rows in repeats)]))
    for rows, places in with_places(partition, partition.first_place):
        first, last = (
            np.searchsorted(dropped, places[0]),
            np.searchsorted(dropped, places[-1], "right"),
        )
        mask = np.ones(rows.size, bool)
        mask[dropped[first:last] - places[0]] = False
        yield keep_counted(rows, mask, scope)
