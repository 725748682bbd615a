"""`Deduplicate`: keeps the first row of each key.

Only a 128-bit hash of each key crosses the exchange, and the places of the repeats come back.
The rows themselves stay where they are, so their order holds.
"""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.engine.compute.batch import Batch, Stream
from recordmill.engine.compute.fields import FieldPath, columns_of, match_fields
from recordmill.engine.compute.streams import POSITIONS, as_positions
from recordmill.engine.logical.bound_step import BoundStep, Use, reading
from recordmill.engine.logical.step import KEEPS_SOME, RowFacts, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.options import Location, Names
from recordmill.randomness import Hashes
from recordmill.schema import type_name
from recordmill.transforms.duplicates.step import (
    DuplicatesStep,
    IdColumn,
    Index,
    IndexAs,
    RowHasher,
)
from recordmill.transforms.relational.repeats import hashes_of, repeats_in

_REASON = "duplicate"
_USUAL_ROW_BYTES = 100


@step
class Deduplicate(DuplicatesStep):
    """Drops each row whose key an earlier row has. Nulls are equal to each other."""

    _wire_name = "Deduplicate"

    key: Names | None = None
    """The columns to compare. By default, all."""
    dropped: Location | None = None
    """A folder for the dropped rows, as Parquet with a column `reason`."""
    index: Index = None
    index_as: IndexAs = None
    id: IdColumn = None

    @property
    def _rows(self) -> RowFacts:
        key = self.key or ["*"]
        return replace(
            KEEPS_SOME,
            depends_on="earlier rows",
            key=key,
            unshared_inputs=(0,),
            sees_all_parts=True,
        )

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        (schema,) = inputs
        key = match_fields(schema, self.key or schema.names, "key")
        id_field = self._id_field(schema)
        settings = {
            "step": "deduplicate",
            "key": [f"{path}: {_kind(path.field(schema).type)}" for path in key],
        }
        hasher = RowHasher(functools.partial(_halves, key), 1, _USUAL_ROW_BYTES, settings)

        def build(context: BuildContext, builder: PlanBuilder) -> dict[str, PlanBuilder]:
            if self.index or self.id:
                return self._without_duplicates(_REASON, hasher, id_field, context, builder)
            repeats = repeats_in(builder, key, _positions_alone, POSITIONS)
            return self._dropping_positions(_REASON, builder, repeats)

        reads = reading(columns_of(key), Use.VALUES if self.key else Use.WHOLE)
        reads = reading([id_field.column] if id_field else ()) | reads
        return BoundStep(
            schema=self._schemas(schema),
            reads=[reads],
            drop_reason=_REASON,
            likeness=hasher.likeness,
            build=build,
        )


def _positions_alone(repeats: Stream) -> Stream:
    return (as_positions(rows.ids) for rows in repeats)


def _halves(key: list[FieldPath], rows: Batch) -> tuple[NDArray[np.intp], Hashes, Hashes]:
    high, low = map(np.asarray, hashes_of(key, rows).columns)
    return np.arange(rows.size), low, high


def _kind(kind: pa.DataType) -> str:
    """Numbers of any width hash alike."""
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return "integer" if pa.types.is_integer(kind) else "float"
    return type_name(kind)
