"""What the fitted steps on categories share."""

from __future__ import annotations

from typing import Annotated

import pyarrow as pa

from recordmill.engine.logical.step import step
from recordmill.options import APPLIED_FILE, Location
from recordmill.transforms.fitted.base import FittedStep
from recordmill.transforms.fitted.values_file import can_list


@step
class ListingStep(FittedStep):
    _accepts = "text, integers and booleans"

    path: Annotated[Location | None, APPLIED_FILE] = None
    """Where the fitted file is kept: as Parquet if it ends in `.parquet`, and else as JSON.
    Without `fit_on`, it is read from there."""

    @staticmethod
    def _can_take(kind: pa.DataType) -> bool:
        return can_list(kind)

    @property
    def _is_columnar(self) -> bool:
        return bool(self.path and self.path.lower().endswith(".parquet"))
