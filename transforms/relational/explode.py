"""`Explode`: a row for each item of a list."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordmill.batches import list_items, list_offsets
from recordmill.engine.compute.batch import Batch, Stream, take_column, visible, with_fields
from recordmill.engine.compute.fields import FieldPath, columns_of, match_fields
from recordmill.engine.compute.int64_keys import Int64s
from recordmill.engine.compute.keys import Key
from recordmill.engine.logical.bound_step import BoundStep, Column, reading
from recordmill.engine.logical.step import RowFacts, Signature, Step, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.metrics import ADDED, FILTERED
from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.codecs.json_values.spelling import spelling_of
from recordmill.options import Names
from recordmill.schema import is_list, require_new_column, type_name
from recordmill.transforms.relational import growth


@step
class Explode(Step):
    """Makes a row of each item of a list, and repeats the other columns."""

    _wire_name = "Explode"

    columns: Names
    """The lists, whose items take their places. Those of one row must be equally long."""
    position: str | None = None
    """The name of a new column for each item's place in its list, from 0."""
    keep_empty: bool = False
    """Give a row of nulls for an empty or null list, instead of dropping the row."""

    def signature(self) -> Signature:
        return Signature(rows=RowFacts(ids="derived", depends_on="row"))

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        (given,) = inputs
        paths = self._lists(given)
        schema = with_fields(given, [_item_field(path.field(given)) for path in paths])
        columns = {str(path): Column.of([path.column], kind="rearranged") for path in paths}
        require_new_column(schema.names, self.position, "position")
        if self.position:
            schema = schema.append(pa.field(self.position, pa.int64()))
            columns[self.position] = Column.of(columns_of(paths), definition="position")

        def build(context: BuildContext, builder: PlanBuilder) -> PlanBuilder:
            explosion = _Explosion(paths, self.position, self.keep_empty, context.schema)
            return builder.map(explosion.run, context.schema)

        reads = [*columns_of(paths), *(_naming_key(given).columns if len(paths) > 1 else ())]
        return BoundStep(
            schema=schema,
            reads=[reading(reads)],
            columns=columns,
            drop_reason="its list is empty",
            build=build,
        )

    def _lists(self, schema: pa.Schema) -> list[FieldPath]:
        paths = match_fields(schema, self.columns, "columns")
        for field in (path.field(schema) for path in paths):
            if not (is_list(field.type) or pa.types.is_null(field.type)):
                raise ConfigError(
                    f"column '{field.name}' is {type_name(field.type)}, not a list. Text can be "
                    "made one with derive, as in `string_split(x, '|')`.",
                    key="columns",
                )
        return paths


def _item_field(lists: pa.Field) -> pa.Field:
    kind = getattr(lists.type, "value_type", lists.type)
    return spelling_of(lists).of_items.on(pa.field(lists.name, kind))


def _naming_key(schema: pa.Schema) -> Key:
    """The first plain column, by which a message can point to a row."""
    plain = [field for field in visible(schema) if not pa.types.is_nested(field.type)][:1]
    return Key(tuple(FieldPath((f.name,)) for f in plain), tuple(f.type for f in plain))


@dataclass(frozen=True)
class _Explosion:
    paths: Sequence[FieldPath]
    position: str | None
    keep_empty: bool
    schema: pa.Schema

    @functools.cached_property
    def _repeated(self) -> list[str]:
        made = {*map(str, self.paths), self.position}
        return [name for name in self.schema.names if name not in made]

    def run(self, stream: Stream, context: TaskContext) -> Stream:
        for rows in stream:
            lists = {str(path): _as_lists(path.values(rows.data)) for path in self.paths}
            offsets = self._common_offsets(rows.data, lists, context)
            lengths = np.diff(offsets)
            counts = np.maximum(lengths, int(self.keep_empty))
            kept = int(np.count_nonzero(counts))
            context.count("rows_exploded", int(np.count_nonzero(lengths)))
            context.count(FILTERED, rows.size - kept)
            context.count(ADDED, int(counts.sum()) - kept)
            others = Batch(rows.data.select(self._repeated), rows.ids)
            sizes = counts * (8 + growth.row_sizes(others.data.columns))
            sizes += growth.row_sizes(lists.values())
            items = {name: list_items(own) for name, own in lists.items()}
            for parents, ranks in growth.children(counts, sizes.astype(np.int64)):
                empty = lengths[parents] == 0 if self.keep_empty else None
                picked = offsets[parents] + ranks
                columns = {name: take_column(others.data[name], parents) for name in self._repeated}
                if empty is None or not empty.any():
                    columns |= {
                        name: own[picked[0] : picked[-1] + 1] for name, own in items.items()
                    }
                else:
                    masked = pa.array(picked, mask=empty)
                    columns |= {name: own.take(masked) for name, own in items.items()}
                columns[self.position or ""] = pa.array(ranks, mask=empty)
                batch = pa.record_batch([columns[n] for n in self.schema.names], schema=self.schema)
                yield Batch(batch, growth.child_ids(rows.ids[parents], ranks))

    def _common_offsets(
        self, batch: pa.RecordBatch, lists: dict[str, pa.Array], context: TaskContext
    ) -> Int64s:
        (first, offsets), *others = ((name, list_offsets(own)) for name, own in lists.items())
        for name, own in others:
            if (unequal := own[1:] != offsets[1:]).any():
                row = int(unequal.argmax())
                raise DataError(
                    f"step '{context.label}': in the row with "
                    f"{_naming_key(batch.schema).describe(batch, row)}, '{first}' has "
                    f"{offsets[row + 1] - offsets[row]:,} item(s) and '{name}' has "
                    f"{own[row + 1] - own[row]:,}. Filter such rows out first, or explode each "
                    "list in a step of its own."
                )
        return offsets


def _as_lists(column: pa.Array) -> pa.Array:
    return column if is_list(column.type) else column.cast(pa.list_(pa.null()))
