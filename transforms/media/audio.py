"""`Audio`: what a clip really is, and optionally a resampled copy."""

from __future__ import annotations

from typing import Annotated, Literal

import pyarrow as pa
import pydantic

from recordmill.engine.logical.bound_step import BoundStep
from recordmill.engine.logical.step import KEEPS_SOME, ONE_TO_ONE, Signature, Step, step
from recordmill.options import require_extra
from recordmill.transforms.media.decoding import bound_decoder

_FACTS = pa.schema({"seconds": pa.float64(), "sample_rate": pa.int64(), "channels": pa.int64()})


@step
class Audio(Step):
    """Decodes each clip whole, and adds its true `seconds`, `sample_rate` and `channels`."""

    _wire_name = "Audio"

    column: str = "content"
    """Encoded clips, or lists of them. One that needs no change keeps its bytes."""
    sample_rate: Annotated[int, pydantic.Field(ge=1000, le=384_000)] | None = None
    """Resample to this many samples a second."""
    mono: bool = False
    """Keep only the mean of the channels."""
    encode_as: Literal["flac", "wav"] | None = None
    """The format of the result. By default a changed WAV stays one, and others become FLAC."""
    max_seconds: pydantic.PositiveFloat = 3600
    """A longer clip is a bad row, and is decoded no further."""
    max_bad_rows: pydantic.NonNegativeInt = 0
    """How many rows with a broken, cut or too long clip may go to `_rejects/`."""

    def __post_init__(self) -> None:
        require_extra("audio", "av", "soundfile", "soxr")

    def signature(self) -> Signature:
        return Signature(rows=KEEPS_SOME if self.max_bad_rows else ONE_TO_ONE)

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        from recordmill.transforms.media.samples import Preparation

        preparation = Preparation(self.sample_rate, self.mono, self.encode_as, self.max_seconds)
        return bound_decoder(self, inputs[0], preparation, _FACTS, "clip")
