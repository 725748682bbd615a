"""`Image`: what a picture really is, and optionally a resized copy."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import pydantic

from recordmill.engine.flow import Flow, Site
from recordmill.engine.rows import (
    Stream,
    with_columns,
    with_fields,
)
from recordmill.engine.step import Step, step
from recordmill.engine.tasks.rejects import RejectBudget
from recordmill.engine.tasks.task import RejectingScope, Scope
from recordmill.errors import ConfigError, DataError
from recordmill.options import require_extra
from recordmill.schema import require_column, type_name

_FACTS = pa.schema(
    {"format": pa.string(), "height": pa.int64(), "width": pa.int64(), "channels": pa.int64()}
)
# Pillow would hand some other formats, such as EPS, to an outside program.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "PPM", "AVIF", "JPEG2000")
Side = Annotated[int, pydantic.Field(ge=1, le=16384)]


@step
class Image(Step):
    """Decodes each picture, and adds its true `format`, `height`, `width` and `channels`."""

    _row_by_row = True
    _in_serving = "applied"

    column: str = "content"
    """The column of encoded pictures. One that needs no change keeps its bytes."""
    resize: tuple[Side, Side] | Side | None = None
    """`[height, width]`, or one number for the shorter side, keeping the shape."""
    rgb: bool = False
    """Convert grey, palette, CMYK and transparent pictures to three channels."""
    encode_as: Literal["jpeg", "png"] | None = None
    """The format of the result. By default a changed JPEG stays one, and others become PNG."""
    quality: Annotated[int, pydantic.Field(ge=1, le=100)] = 95
    """For JPEGs that are written."""
    max_pixels: Annotated[int, pydantic.Field(ge=1, le=178_000_000)] = 64_000_000
    """A larger picture is a bad row, and is not decoded."""
    max_bad_rows: pydantic.NonNegativeInt = 0
    """How many undecodable pictures may go to `_rejects/` before the run fails."""

    def __post_init__(self) -> None:
        require_extra("image", "PIL")

    def _uses(self, schema: pa.Schema) -> Sequence[str]:
        if (kind := require_column(schema, self.column, "column").type) != pa.binary():
            raise ConfigError(f"should be a column of bytes, not {type_name(kind)}.", key="column")
        # The path names a bad picture.
        return [self.column, *(["path"] if "path" in schema.names else [])]

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        return with_fields(inputs[0], _FACTS)

    def _made_from(self, schema: pa.Schema) -> dict[str, list[str]]:
        return {name: [self.column] for name in [self.column, *_FACTS.names]}

    def _served_options(self, schema: pa.Schema) -> dict[str, Any]:
        # A request's row is never left out.
        return super()._served_options(schema) | {"max_bad_rows": 0}

    def _build(self, site: Site, *inputs: Flow) -> Flow:
        (flow,) = inputs
        schema = self._schema(flow.schema)
        site.check(RejectBudget(site.label, self.max_bad_rows))
        options = self.resize, self.rgb, self.encode_as, self.quality, self.max_pixels
        return flow.map(_Decode(self.column, schema, self.max_bad_rows, *options), schema)


@dataclass(frozen=True)
class _Decode:
    column: str
    schema: pa.Schema
    budget: int
    resize: tuple[int, int] | int | None
    rgb: bool
    encode_as: str | None
    quality: int
    max_pixels: int

    def __call__(self, stream: Stream, scope: Scope) -> Stream:
        for rows in stream:
            with RejectingScope(scope.task, scope.label, self.budget, int(rows.ids[0])) as own:
                # Pillow takes one picture at a time, and decoding dwarfs the loop.
                results = [self._row(rows.batch, row, own) for row in range(rows.size)]
            good = [result for result in results if result]
            fields = [self.schema.field(self.column), *_FACTS]
            columns = {f.name: pa.array([r[n] for r in good], f.type) for n, f in enumerate(fields)}
            kept = rows.keep(np.array([result is not None for result in results]))
            scope.task.workspace.heartbeat()
            yield with_columns(kept, self.schema, columns)

    def _row(self, batch: pa.RecordBatch, row: int, scope: Scope) -> tuple[Any, ...] | None:
        try:
            return self._picture(batch.column(self.column)[row].as_py() or b"")
        except Exception as failure:  # Pillow's decoders raise all sorts on damaged files.
            unknown = type(failure).__name__ == "UnidentifiedImageError"
            cause = "it is in no known image format" if unknown else failure
            file = str(batch.column("path")[row]) if "path" in batch.schema.names else None
            reason = f"cannot decode the picture: {cause}. Remove it, or raise max_bad_rows."
            scope.reject(DataError(reason, file=file, column=self.column))
            return None

    def _picture(self, content: bytes) -> tuple[Any, ...]:
        from PIL import Image as Pillow
        from PIL import ImageOps

        stored = Pillow.open(io.BytesIO(content), formats=_FORMATS)
        if stored.width * stored.height > self.max_pixels:
            raise ValueError(f"its {stored.width} x {stored.height} pixels exceed max_pixels")
        stored.load()
        # Cameras write JPEGs with extra frames, which Pillow calls MPO.
        format = (stored.format or "").lower().replace("mpo", "jpeg")
        picture: Pillow.Image = stored
        to_rgb = self.rgb and stored.mode != "RGB"
        if to_rgb or self._size(stored) != stored.size or self.encode_as not in (None, format):
            format = self.encode_as or ("jpeg" if format == "jpeg" else "png")
            # Saving drops the note that says which way is up, so it is applied now.
            picture = _in_mode(ImageOps.exif_transpose(stored), self.rgb, format)
            picture = picture.resize(self._size(picture), Pillow.Resampling.BILINEAR)
            saved = io.BytesIO()
            picture.save(saved, format, quality=self.quality)
            content = saved.getvalue()
        channels = len(_without_palette(picture).getbands())
        return content, format, picture.height, picture.width, channels

    def _size(self, picture: Any) -> tuple[int, int]:
        if self.resize is None:
            return picture.width, picture.height
        if not isinstance(self.resize, int):
            return self.resize[1], self.resize[0]
        factor = self.resize / min(picture.size)
        width, height = round(picture.width * factor), round(picture.height * factor)
        if width * height > self.max_pixels:
            raise ValueError(f"resized, its {width} x {height} pixels would exceed max_pixels")
        return width, height


def _without_palette(picture: Any) -> Any:
    if picture.mode not in ("P", "PA"):
        return picture
    return picture.convert("RGBA" if picture.has_transparency_data else "RGB")


def _in_mode(picture: Any, rgb: bool, format: str) -> Any:
    picture = _without_palette(picture)
    storable = ("L", "RGB", "CMYK") if format == "jpeg" else ("L", "LA", "RGB", "RGBA", "I;16")
    if not rgb and picture.mode in storable:
        return picture
    if picture.mode.startswith("I;16"):
        # Pillow would clip 16-bit values at 255 instead of scaling them.
        picture = picture.convert("I").point(lambda value: value / 256).convert("L")
    return picture.convert("L" if picture.mode in ("1", "L") and not rgb else "RGB")
