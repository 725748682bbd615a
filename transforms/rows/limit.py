"""`Limit`: the first rows, read without touching the rest."""

from __future__ import annotations

from dataclasses import replace

import pyarrow as pa
import pydantic

from recordmill.engine.logical.bound_step import BoundStep
from recordmill.engine.logical.step import KEEPS_SOME, Signature, Step, step
from recordmill.engine.runtime.metrics import FILTERED


@step
class Limit(Step):
    """Keeps the first rows. One worker reads until it has them."""

    _wire_name = "Limit"

    rows: pydantic.NonNegativeInt
    """How many to keep."""

    def signature(self) -> Signature:
        return Signature(rows=replace(KEEPS_SOME, depends_on="earlier rows"))

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        return BoundStep(
            schema=inputs[0],
            drop_reason=f"it comes after the first {self.rows:,} rows",
            build=lambda _, builder: builder.head(self.rows, FILTERED),
        )
