"""The short way to write a step that turns each batch into another, row for row."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa

from recordmill.engine.logical.bound_step import BatchFunction, BoundStep, Column, Servable
from recordmill.engine.logical.step import ONE_TO_ONE, Signature, Step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder


class RowStep(Step):
    def signature(self) -> Signature:
        return Signature(rows=ONE_TO_ONE)


def bound_map(
    function_for: Callable[[pa.Schema], BatchFunction],
    schema: pa.Schema,
    width: int = 0,
    **facts: Any,
) -> BoundStep:
    """A step that is one picklable function, in a job and in serving.

    `function_for` is given the schema that the function is to return. If the function makes a call
    for each of `width` columns, it gets larger batches.
    """

    def build(context: BuildContext, builder: PlanBuilder) -> PlanBuilder:
        return builder.map_batches(function_for(context.schema), context.schema, columns=width)

    serving = Servable(lambda: function_for(schema))
    return BoundStep(schema=schema, serving=serving, build=build, **facts)


def in_place(names: Iterable[str], **facts: Any) -> dict[str, Column]:
    """Columns that are each made from themselves alone."""
    return {name: Column.of([name], **facts) for name in names}
