"""The options of every step that runs a model."""

from __future__ import annotations

from typing import Annotated, Any

import pydantic

from recordmill.engine.logical.step import Fingerprint, Step, given_options, step
from recordmill.options import ONE_OR_MORE

_PLACEMENT = ("concurrency", "devices")
_FAILURES = ("max_bad_rows", "retries", "timeout")
RUNNING_OPTIONS = ("batch_size", *_PLACEMENT, *_FAILURES)
USUAL_BATCH_SIZE = 64


@step
class ModelStep(Step):
    batch_size: pydantic.PositiveInt | None = None
    """The most rows in one call. For a model or a class, 64 by default."""
    concurrency: Annotated[int, pydantic.Field(ge=1, le=1024)] | None = None
    """How many copies run at once on a machine. By default one for each device, or worker."""
    devices: Annotated[list[str], pydantic.Field(min_length=1), ONE_OR_MORE] | None = None
    """Such as `[cuda:0, cuda:1]`. The copies are given them in turn."""
    max_bad_rows: pydantic.NonNegativeInt = 0
    """How many rows on which it raises, hangs or crashes may go to `_rejects/`."""
    retries: Annotated[int, pydantic.Field(ge=0, le=100)] = 0
    """How often a failed call is repeated, after pauses that double from 0.1 s up to 30 s."""
    timeout: pydantic.PositiveFloat | None = None
    """The seconds after which a call counts as failed, and its process is ended."""

    def fingerprint(self) -> Fingerprint:
        name, options = super().fingerprint().options
        # How many copies run changes no result. A device may.
        return Fingerprint([name, {key: options[key] for key in options if key != "concurrency"}])

    def _running_options(self, batch_size: int | None) -> dict[str, Any]:
        given = {name: getattr(self, name) for name in RUNNING_OPTIONS}
        return given | {"batch_size": self.batch_size or batch_size, "devices": self.devices or ()}

    def _served_options(self) -> dict[str, Any]:
        """A server has devices of its own, and leaves no row out."""
        given = given_options(self)
        return {key: given[key] for key in given if key not in (*_PLACEMENT, *_FAILURES)}
