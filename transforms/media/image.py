"""`Image`: what a picture really is, and optionally a resized copy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import pydantic

from recordmill.engine.compute.batch import (
    Batch,
    Stream,
    with_columns,
    with_fields,
)
from recordmill.engine.compute.fields import FieldPath, require_field, with_replaced
from recordmill.engine.logical.step import Step, step
from recordmill.engine.physical.builder import BuildContext, PlanBuilder
from recordmill.engine.runtime.rejects import RejectBudget
from recordmill.engine.runtime.row_names import RowNames
from recordmill.engine.runtime.task import RejectingContext, TaskContext
from recordmill.errors import ConfigError, DataError
from recordmill.options import require_extra
from recordmill.schema import type_name

if TYPE_CHECKING:
    from recordmill.transforms.media.pixels import Preparation

_FACTS = pa.schema(
    {"format": pa.string(), "height": pa.int64(), "width": pa.int64(), "channels": pa.int64()}
)
Side = Annotated[int, pydantic.Field(ge=1, le=16384)]


@step
class Image(Step):
    """Turns each picture upright, and adds its true `format`, `height`, `width` and `channels`."""

    _wire_name = "Image"
    _row_by_row = True
    _in_serving = "applied"
    _later_options = ("resample",)

    column: str = "content"
    """The column of encoded pictures. One that needs no change keeps its bytes."""
    resize: tuple[Side, Side] | Side | None = None
    """`[height, width]`, or one number for the shorter side, keeping the shape."""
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

    def _path(self, schema: pa.Schema) -> FieldPath:
        path = require_field(schema, self.column, "column")
        if (kind := path.field(schema).type) != pa.binary():
            raise ConfigError(f"should be a column of bytes, not {type_name(kind)}.", key="column")
        return path

    def _uses(self, schema: pa.Schema) -> Sequence[str]:
        return [self._path(schema).column, *_naming(schema)]

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        return with_fields(inputs[0], _FACTS)

    def _made_from(self, schema: pa.Schema) -> dict[str, list[str]]:
        column = self._path(schema).column
        return {name: [column] for name in [column, *_FACTS.names]}

    def _revision(self, *schemas: pa.Schema) -> int:
        return 2 if self.resize or self.rgb or self.encode_as else 1

    def _served_options(self, schema: pa.Schema) -> dict[str, Any]:
        # A request's row is never left out.
        return super()._served_options(schema) | {"max_bad_rows": 0}

    def _build(self, context: BuildContext, *inputs: PlanBuilder) -> PlanBuilder:
        from recordmill.transforms.media.pixels import Preparation

        (builder,) = inputs
        schema = self._schema(builder.schema)
        context.check(RejectBudget(context.label, self.max_bad_rows))
        options = self.resize, self.rgb, self.encode_as, self.quality, self.max_pixels
        path, preparation = self._path(builder.schema), Preparation(*options, self.resample)
        decode = _Decode(
            path, builder.schema, schema, self.max_bad_rows, preparation, context.row_names()
        )
        return builder.map(decode, schema)


def _naming(schema: pa.Schema) -> list[str]:
    """The column that names a bad picture, if there is one."""
    return [name for name in ("path", "stem") if name in schema.names][:1]


@dataclass(frozen=True)
class _Decode:
    path: FieldPath
    given: pa.Schema
    schema: pa.Schema
    budget: int
    preparation: Preparation
    names: RowNames

    def __call__(self, stream: Stream, context: TaskContext) -> Stream:
        for rows in stream:
            with RejectingContext(
                context.task, context.label, self.budget, int(rows.ids[0])
            ) as own:
                # Pillow takes one picture at a time, and decoding dwarfs the loop.
                contents = enumerate(self.path.values(rows.data))
                results = [self._row(rows, one.as_py(), row, own) for row, one in contents]
            good = [result for result in results if result]
            pictures = {self.path: pa.array([result[0] for result in good], pa.binary())}
            facts = {
                f.name: pa.array([r[n] for r in good], f.type) for n, f in enumerate(_FACTS, 1)
            }
            kept = rows.keep(np.array([result is not None for result in results]))
            context.task.staging_area.heartbeat()
            yield with_columns(with_replaced(kept, self.given, pictures), self.schema, facts)

    def _row(
        self, rows: Batch, content: bytes | None, row: int, context: TaskContext
    ) -> tuple[Any, ...] | None:
        from recordmill.transforms.media.pixels import UnfitPictureError

        try:
            return self.preparation.apply(content or b"", context.warn)
        except UnfitPictureError as unfit:
            reason = f"{unfit}, or raise max_bad_rows."
        except Exception as failure:  # Pillow's decoders raise all sorts on damaged files.
            reason = f"cannot decode the picture: {failure}. Remove it, or raise max_bad_rows."
        error = self.names.error(reason, rows.ids[row], context, str(self.path))
        for name in _naming(rows.data.schema):
            error = DataError(reason, file=str(rows.data.column(name)[row]), column=str(self.path))
        context.reject(error)
        return None
