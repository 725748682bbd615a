"""`Limit`: the first rows, read without touching the rest."""

from __future__ import annotations

import pydantic

from recordmill.engine.logical.step import Step, step
from recordmill.engine.physical.builder import BuildContext, PlanBuilder
from recordmill.engine.runtime.metrics import FILTERED


@step
class Limit(Step):
    """Keeps the first rows. One worker reads until it has them."""

    _wire_name = "Limit"
    _in_serving = "left out"

    rows: pydantic.NonNegativeInt
    """How many to keep."""

    def _build(self, context: BuildContext, *inputs: PlanBuilder) -> PlanBuilder:
        return inputs[0].head(self.rows, FILTERED)
