"""`ExtractHtml`: the main text of web pages."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
import pydantic

from recordmill.engine.compute.batch import Batch, Stream, with_columns, with_fields
from recordmill.engine.compute.fields import FieldPath, require_field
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
from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import ConfigError
from recordmill.options import require_extra
from recordmill.schema import type_name
from recordmill.transforms.rows.bad_rows import bad_row, map_rejecting, naming_columns
from recordmill.transforms.text.columns import text_bytes

_CONTENT_TYPE, _ID = "content_type", "id"


@step
class ExtractHtml(Step):
    """Adds each page's main text, without menus, scripts and comments."""

    _wire_name = "ExtractHtml"

    column: str = "html"
    """Pages, as strings or as bytes in any encoding. A column `content_type` may name that."""
    into: str = "text"
    """The new column. A page with no main text gives an empty one."""
    method: Literal["resiliparse", "trafilatura"] = "resiliparse"
    """The library. `trafilatura` is far slower, and leaves less boilerplate."""
    max_bytes: pydantic.PositiveInt = 8 << 20
    """A larger page is a bad row."""
    max_depth: Annotated[int, pydantic.Field(ge=1, le=10_000)] = 512
    """A page whose tags nest deeper is a bad row."""
    max_bad_rows: pydantic.NonNegativeInt = 0
    """How many rows whose page is binary or past a limit may go to `_rejects/`."""

    def __post_init__(self) -> None:
        require_extra("crawl", "resiliparse", self.method)

    def signature(self) -> Signature:
        return Signature(rows=KEEPS_SOME if self.max_bad_rows else ONE_TO_ONE)

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        (given,) = inputs
        path = require_field(given, self.column, "column")
        if (kind := path.field(given).type) not in (pa.binary(), pa.string()):
            reason = f"should be a column of bytes or strings, not {type_name(kind)}."
            raise ConfigError(reason, key="column")
        has_types = kind == pa.binary() and pa.field(_CONTENT_TYPE, pa.string()) in list(given)
        ids = [_ID] if pa.field(_ID, pa.string()) in list(given) else []
        sources = [path.column, *[_CONTENT_TYPE] * has_types]
        schema = with_fields(given, [pa.field(self.into, pa.string())])
        limits = self.max_bytes, self.max_depth, self.max_bad_rows
        extract = _Extract(path, has_types, self.into, self.method, *limits, schema)

        def build(context: BuildContext, builder: PlanBuilder) -> PlanBuilder:
            context.check(RejectBudget(context.label, self.max_bad_rows))
            own = replace(extract, schema=context.schema, names=context.row_names())
            return builder.map(own, context.schema)

        return BoundStep(
            schema=schema,
            reads=[reading([*sources, *ids, *naming_columns(given)])],
            columns={self.into: Column.of(sources)},
            # A request's row is never left out.
            serving=Servable(
                lambda: extract.batch, lambda: given_options(self) | {"max_bad_rows": 0}
            ),
            resources=StepResources(holds_gil=True),
            drop_reason="it is a bad row",
            build=build,
        )


@dataclass(frozen=True)
class _Extract:
    path: FieldPath
    has_types: bool
    into: str
    method: Literal["resiliparse", "trafilatura"]
    max_bytes: int
    max_depth: int
    budget: int
    schema: pa.Schema
    names: RowNames = field(default_factory=RowNames)

    def __call__(self, stream: Stream, context: TaskContext) -> Stream:
        return map_rejecting(self.batch, stream, context, self.budget)

    def batch(self, rows: Batch, context: StepContext) -> Batch:
        from recordmill.transforms.text.pages import BadPageError, checked_text, extractor

        pages = self.path.values(rows.data)
        data, edges = text_bytes(pages)
        extract, is_good = extractor(self.method), np.ones(rows.size, bool)
        types = rows.data[_CONTENT_TYPE].to_pylist() if self.has_types else [None] * rows.size

        def text_of(page: memoryview, content_type: str | None) -> str:
            if len(page) > self.max_bytes:
                reason = f"the page is larger than max_bytes ({self.max_bytes:,}). Raise that"
                raise BadPageError(reason)
            text = checked_text(page, pages.type == pa.string(), content_type, self.max_depth)
            try:
                return extract(text)
            except Exception as failure:  # Its message may quote the page.
                reason = (
                    f"{self.method} fails on the page ({type(failure).__name__}). Filter it out"
                )
                raise BadPageError(reason) from None

        texts: list[str | None] = [None] * rows.size
        # The libraries take one page at a time, and parsing dwarfs the loop.
        for row in np.flatnonzero(pages.is_valid()).tolist():
            try:
                texts[row] = text_of(data[edges[row] : edges[row + 1]].data, types[row])
            except BadPageError as bad:
                reason, is_good[row] = f"{bad}, or raise max_bad_rows.{_record(rows, row)}", False
                context.reject(bad_row(reason, rows, row, self.names, context, str(self.path)))
        column = pa.array(texts, pa.string())
        return with_columns(rows, self.schema, {self.into: column}).keep(is_good)


def _record(rows: Batch, row: int) -> str:
    """Not every record of a crawl is a row, so its own name finds it best."""
    id = str(rows.data[_ID][row]) if _ID in rows.data.schema.names else ""
    return f" Its WARC-Record-ID is {id[:80]}." if id.startswith("<urn:uuid:") else ""
