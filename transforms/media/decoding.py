"""What steps share that decode the files in a column, one at a time, and may change them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from recordmill.batches import items
from recordmill.engine.compute.batch import Batch, Stream, with_columns, with_fields
from recordmill.engine.compute.fields import FieldPath, require_field, with_replaced
from recordmill.engine.compute.lists import for_each_item, map_items, with_item_type
from recordmill.engine.logical.bound_step import (
    BoundStep,
    Column,
    Servable,
    StepContext,
    StepResources,
    reading,
)
from recordmill.engine.logical.step import given_options
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.rejects import RejectBudget
from recordmill.engine.runtime.row_names import RowNames
from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import ConfigError
from recordmill.schema import item_type, type_name
from recordmill.transforms.rows.bad_rows import bad_row, map_rejecting, naming_columns

Warn = Callable[[str], None]


class UnfitFileError(Exception):
    """A sound file that the options cannot be applied to."""


class Preparation(Protocol):
    def apply(self, content: bytes, warn: Warn) -> tuple[Any, ...]:
        """The file's new bytes, and then its facts."""


def bound_decoder(
    spec: Any,
    given: pa.Schema,
    preparation: Preparation,
    facts: pa.Schema,
    noun: str,
    revision: int = 1,
) -> BoundStep:
    """For a step with the options `column` and `max_bad_rows`."""
    path = require_field(given, spec.column, "column")
    if item_type(kind := path.field(given).type) != pa.binary():
        reason = f"should be a column of bytes, or of lists of them, not {type_name(kind)}."
        raise ConfigError(reason, key="column")
    schema = with_fields(given, [one.with_type(with_item_type(kind, one.type)) for one in facts])
    decode = _Decode(path, schema, spec.max_bad_rows, preparation, facts, noun)

    def build(context: BuildContext, builder: PlanBuilder) -> PlanBuilder:
        context.check(RejectBudget(context.label, spec.max_bad_rows))
        own = replace(decode, schema=context.schema, names=context.row_names())
        return builder.map(own, context.schema)

    return BoundStep(
        schema=schema,
        reads=[reading([path.column, *naming_columns(given)])],
        columns=dict.fromkeys([path.column, *facts.names], Column.of([path.column])),
        revision=revision,
        # A request's row is never left out.
        serving=Servable(lambda: decode.batch, lambda: given_options(spec) | {"max_bad_rows": 0}),
        resources=StepResources(is_costly=True),
        drop_reason="it is a bad row",
        build=build,
    )


@dataclass(frozen=True)
class _Decode:
    path: FieldPath
    schema: pa.Schema
    budget: int
    preparation: Preparation
    facts: pa.Schema
    noun: str
    names: RowNames = field(default_factory=RowNames)

    def __call__(self, stream: Stream, context: TaskContext) -> Stream:
        return map_rejecting(self.batch, stream, context, self.budget)

    def batch(self, rows: Batch, context: StepContext) -> Batch:
        column, is_good = self.path.values(rows.data), np.ones(rows.size, bool)
        nothing = (None,) * (1 + len(self.facts))
        results: list[tuple[Any, ...]] = []
        # The libraries take one file at a time, and decoding dwarfs the loop.
        for row, content in zip(
            for_each_item(np.arange(rows.size), column), items(column), strict=True
        ):
            result = (
                self._prepared(content.as_py(), context)
                if content.is_valid and is_good[row]
                else nothing
            )
            if isinstance(result, str):
                context.reject(bad_row(result, rows, row, self.names, context, str(self.path)))
                result, is_good[row] = nothing, False
            results.append(result)

        def shaped(number: int, kind: pa.DataType) -> pa.Array:
            return map_items(column, lambda _: pa.array([one[number] for one in results], kind))

        changed = with_replaced(rows, rows.data.schema, {self.path: shaped(0, pa.binary())})
        facts = {one.name: shaped(number, one.type) for number, one in enumerate(self.facts, 1)}
        return with_columns(changed, self.schema, facts).keep(is_good)

    def _prepared(self, content: bytes, context: StepContext) -> tuple[Any, ...] | str:
        """Or else what is wrong with it."""
        try:
            return self.preparation.apply(content, context.warn)
        except UnfitFileError as unfit:
            return f"{unfit}, or raise max_bad_rows."
        except Exception as failure:  # Decoders raise all sorts on damaged files.
            return f"cannot decode the {self.noun}: {failure}. Remove it, or raise max_bad_rows."
