"""A step that shows the rows' ids, which no real step does."""

import functools

import pyarrow as pa

from recordmill.engine.compute.batch import Batch, with_columns, with_fields
from recordmill.engine.logical.bound_step import BoundStep, Column
from recordmill.engine.logical.step import Step, step
from recordmill.randomness import scramble


@step
class Ids(Step):
    into: str
    renumber: bool = False
    """Give the rows other ids first, as another listing of the input's files would."""

    def bind(self, schema):
        def build(context, builder):
            show = functools.partial(_show, self.into, self.renumber, context.schema)
            return builder.map_batches(show, context.schema)

        shown = with_fields(schema, [pa.field(self.into, pa.uint64())])
        return BoundStep(schema=shown, columns={self.into: Column()}, build=build)


def _show(into, renumber, schema, rows, _):
    rows = Batch(rows.data, scramble(rows.ids, 1)) if renumber else rows
    return with_columns(rows, schema, {into: pa.array(rows.ids)})


def doubled_evens(batch):
    kept = batch.filter(batch["row"].to_numpy() % 2 == 0)
    return kept.append_column("twice", pa.array(kept["x"].to_numpy() * 2))


def with_group_size(batch):
    keys = batch["k"].to_pylist()
    return batch.append_column("size", pa.array(map(keys.count, keys), pa.int64()))


def unchanged(batch):
    return batch


def each_twice(batch):
    return pa.concat_batches([batch, batch])


def marking_batches(batch):
    """Adds each batch's size to `z`, if there is such a column."""
    if "z" not in batch.schema.names:
        return batch
    marked = pa.array(batch["z"].to_numpy(zero_copy_only=False) + batch.num_rows)
    return batch.set_column(batch.schema.get_field_index("z"), "z", marked.cast(batch["z"].type))
