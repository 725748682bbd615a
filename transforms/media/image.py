"""`Image`: what a picture really is, and optionally a resized copy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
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
from recordmill.engine.logical.bound_step import (
    BoundStep,
    Column,
    Servable,
    StepContext,
    StepResources,
    reading,
)
from recordmill.engine.logical.step import (
    KEEPS_SOME,
    ONE_TO_ONE,
    Signature,
    Step,
    given_options,
    step,
)
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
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
_Locate = Callable[[str, int], DataError]
"""Gives a reason the file and record of the row with an id."""


@step
class Image(Step):
    """Turns each picture upright, and adds its true `format`, `height`, `width` and `channels`."""

    _wire_name = "Image"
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

    def signature(self) -> Signature:
        return Signature(rows=KEEPS_SOME if self.max_bad_rows else ONE_TO_ONE)

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        from recordmill.transforms.media.pixels import Preparation

        (given,) = inputs
        path, schema = require_field(given, self.column, "column"), with_fields(given, _FACTS)
        if (kind := path.field(given).type) != pa.binary():
            raise ConfigError(f"should be a column of bytes, not {type_name(kind)}.", key="column")
        options = self.resize, self.rgb, self.encode_as, self.quality, self.max_pixels
        decode = _Decode(
            path, given, schema, self.max_bad_rows, Preparation(*options, self.resample), RowNames()
        )

        def build(context: BuildContext, builder: PlanBuilder) -> PlanBuilder:
            context.check(RejectBudget(context.label, self.max_bad_rows))
            pruned = replace(decode, given=builder.schema, schema=context.schema)
            return builder.map(replace(pruned, names=context.row_names()), context.schema)

        return BoundStep(
            schema=schema,
            reads=[reading([path.column, *_naming(given)])],
            columns=dict.fromkeys([path.column, *_FACTS.names], Column.of([path.column])),
            revision=2 if self.resize or self.rgb or self.encode_as else 1,
            # A request's row is never left out.
            serving=Servable(
                lambda: decode.batch, lambda: given_options(self) | {"max_bad_rows": 0}
            ),
            resources=StepResources(is_costly=True),
            drop_reason="it is a bad row",
            build=build,
        )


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
        def locate(reason: str, id: int) -> DataError:
            return self.names.error(reason, id, context, str(self.path))

        for rows in stream:
            part = int(rows.ids[0])
            with RejectingContext(context.task, context.label, self.budget, part) as rejecting:
                prepared = self.batch(rows, rejecting, locate)
            context.task.staging_area.heartbeat()
            yield prepared

    def batch(self, rows: Batch, context: StepContext, locate: _Locate | None = None) -> Batch:
        # Pillow takes one picture at a time, and decoding dwarfs the loop.
        contents = enumerate(self.path.values(rows.data))
        results = [
            self._row(rows, content.as_py(), row, context, locate) for row, content in contents
        ]
        good = [result for result in results if result]
        pictures = {self.path: pa.array([result[0] for result in good], pa.binary())}
        facts = {f.name: pa.array([r[n] for r in good], f.type) for n, f in enumerate(_FACTS, 1)}
        kept = rows.keep(np.array([result is not None for result in results]))
        return with_columns(with_replaced(kept, self.given, pictures), self.schema, facts)

    def _row(
        self,
        rows: Batch,
        content: bytes | None,
        row: int,
        context: StepContext,
        locate: _Locate | None,
    ) -> tuple[Any, ...] | None:
        from recordmill.transforms.media.pixels import UnfitPictureError

        try:
            return self.preparation.apply(content or b"", context.warn)
        except UnfitPictureError as unfit:
            reason = f"{unfit}, or raise max_bad_rows."
        except Exception as failure:  # Pillow's decoders raise all sorts on damaged files.
            reason = f"cannot decode the picture: {failure}. Remove it, or raise max_bad_rows."
        error = (
            locate(reason, rows.ids[row]) if locate else DataError(reason, column=str(self.path))
        )
        for name in _naming(rows.data.schema):
            error = DataError(reason, file=str(rows.data.column(name)[row]), column=str(self.path))
        context.reject(error)
        return None
