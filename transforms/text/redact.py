"""`Redact`: replaces personal data and secrets in text."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import field
from typing import Annotated, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from recordmill.batches import list_offsets, with_values
from recordmill.engine.compute.batch import Batch
from recordmill.engine.compute.fields import FieldPath, with_replaced
from recordmill.engine.logical.bound_step import BoundStep, StepContext, StepResources, reading
from recordmill.engine.logical.step import step
from recordmill.options import ONE_OR_MORE
from recordmill.transforms.rows.row_step import RowStep, bound_map, in_place
from recordmill.transforms.text.columns import text_field
from recordmill.transforms.text.sensitive import SHAPES, Kind, Shape

# No UTF-8 holds this byte.
_MARK = b"\xff"


@step
class Redact(RowStep):
    """Replaces addresses, numbers and keys with `[EMAIL]`, `[IP]` and so on, and counts them."""

    _wire_name = "Redact"

    text: str = "text"
    """The column of documents."""
    kinds: Annotated[list[Kind], pydantic.Field(min_length=1), ONE_OR_MORE] = field(
        default_factory=lambda: list(get_args(Kind))
    )
    """Any of `email`, `ip`, `phone`, `card` and `key`. By default all."""

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        path = text_field(inputs[0], self.text, "text")
        return bound_map(
            lambda schema: functools.partial(_redacted, path, self.kinds, schema),
            inputs[0],
            reads=[reading([path.column])],
            columns=in_place([path.column]),
            resources=StepResources(is_costly=True),
        )


def _redacted(
    path: FieldPath, kinds: Sequence[Kind], schema: pa.Schema, rows: Batch, context: StepContext
) -> Batch:
    texts = given = path.values(rows.data).view(pa.binary())
    for shape in (shape for shape in SHAPES if shape.kind in kinds):
        found = pc.match_substring_regex(texts, f"{shape.before}(?:{shape.candidate})")
        count = 0
        if pc.any(found := found.fill_null(False)).as_py():
            replaced, count = _replaced(texts.filter(found), shape)
            texts = pc.replace_with_mask(texts, found, replaced)
        context.count(f"{shape.kind}s_redacted", count)
    context.count("rows_changed", pc.sum(pc.not_equal(texts, given)).as_py() or 0)
    return with_replaced(rows, schema, {path: texts.view(pa.string())})


def _replaced(texts: pa.Array, shape: Shape) -> tuple[pa.Array, int]:
    """Each candidate is cut out between marks, so that all are checked together."""
    pattern, marked = shape.candidate, _MARK + rb"\0" + _MARK
    if shape.before:
        pattern, marked = f"({shape.before})({pattern})", rb"\1" + _MARK + rb"\2" + _MARK
    lists = pc.split_pattern(pc.replace_substring_regex(texts, pattern, marked), _MARK)
    pieces, edges = lists.flatten(), list_offsets(lists)
    is_found = (np.arange(len(pieces)) - np.repeat(edges[:-1], np.diff(edges))) % 2 == 1
    if shape.is_real:
        is_found[is_found] = shape.is_real(pieces.filter(is_found))
    pieces = pc.if_else(is_found, f"[{shape.kind.upper()}]".encode(), pieces)
    return pc.binary_join(with_values(lists, pieces), b""), int(is_found.sum())
