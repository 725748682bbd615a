"""`Image`: what a picture really is, and optionally a resized copy."""

from __future__ import annotations

from dataclasses import fields
from typing import Annotated, Literal

import pyarrow as pa
import pydantic

from recordmill.engine.logical.bound_step import (
    BoundStep,
)
from recordmill.engine.logical.step import (
    KEEPS_SOME,
    ONE_TO_ONE,
    Signature,
    Step,
    step,
)
from recordmill.errors import ConfigError
from recordmill.options import require_extra
from recordmill.transforms.media.decoding import bound_decoder

_FACTS = pa.schema(
    {"format": pa.string(), "height": pa.int64(), "width": pa.int64(), "channels": pa.int64()}
)
Side = Annotated[int, pydantic.Field(ge=1, le=16384)]


@step
class Image(Step):
    """Turns each picture upright, and adds its true `format`, `height`, `width` and `channels`."""

    _wire_name = "Image"
    _later_options = ("resample", "max_side", "crop")

    column: str = "content"
    """Encoded pictures, or lists of them. One that needs no change keeps its bytes."""
    resize: tuple[Side, Side] | Side | None = None
    """`[height, width]`, or one number for the shorter side, keeping the shape."""
    max_side: Side | None = None
    """Instead: shrink a picture whose longer side is more than this. None is enlarged."""
    crop: tuple[Side, Side] | Side | None = None
    """Then keep `[height, width]` of the middle, or a square. A smaller picture is a bad row."""
    resample: Literal["bilinear", "nearest"] | None = None
    """`nearest` keeps the classes of a grey or colour mask. Palette pictures always get it."""
    rgb: bool = False
    """Convert every picture to one frame of three 8-bit channels, with white behind it."""
    encode_as: Literal["jpeg", "png"] | None = None
    """The format of the result. By default a changed JPEG stays one, and others become PNG, or
    TIFF where PNG cannot hold their pixels."""
    quality: Annotated[int, pydantic.Field(ge=1, le=100)] = 95
    """For JPEGs that are written."""
    max_pixels: Annotated[int, pydantic.Field(ge=1, le=178_000_000)] = 64_000_000
    """A larger picture is a bad row, and is not decoded."""
    max_bad_rows: pydantic.NonNegativeInt = 0
    """How many undecodable pictures may go to `_rejects/` before the run fails."""

    def __post_init__(self) -> None:
        require_extra("image", "PIL")
        if self.resize and self.max_side:
            raise ConfigError("cannot go with `resize`. Give one of them.", key="max_side")

    def signature(self) -> Signature:
        return Signature(rows=KEEPS_SOME if self.max_bad_rows else ONE_TO_ONE)

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        from recordmill.transforms.media.pixels import Preparation

        preparation = Preparation(
            **{one.name: getattr(self, one.name) for one in fields(Preparation)}
        )
        # Nulls were once bad rows.
        revision = 3 if self.max_bad_rows else 2 if self.resize or self.rgb or self.encode_as else 1
        return bound_decoder(self, inputs[0], preparation, _FACTS, "picture", revision)
