"""`Limit`: the first rows, read without touching the rest."""

from __future__ import annotations

import pydantic

from recordmill.engine.flow import Flow, Site
from recordmill.engine.step import Step, step
from recordmill.engine.tasks.ledger import FILTERED


@step
class Limit(Step):
    """Keeps the first rows. One worker reads until it has them."""

    _wire_name = "Limit"
    _in_serving = "left out"

    rows: pydantic.NonNegativeInt
    """How many to keep."""

    def _build(self, site: Site, *inputs: Flow) -> Flow:
        return inputs[0].head(self.rows, FILTERED)
