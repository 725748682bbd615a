"""A step that relates rows. `custom_step.yaml` runs it."""

import functools

import numpy as np

from recordmill.engine.compute.hashing import key_hash
from recordmill.engine.compute.keys import Key
from recordmill.engine.logical.bound_step import BoundStep, reading
from recordmill.engine.logical.step import RowFacts, Signature, Step, step
from recordmill.engine.shuffle.by_columns import ByColumns
from recordmill.engine.shuffle.partitioning import HashPartitioning


@step
class KeepLatest(Step):
    """Keeps each key's latest row."""

    key: str
    """The column to group by."""
    time: str
    """The column that says which row is the latest. Of ties, the first stays."""

    def signature(self):
        rows = RowFacts(
            ids="kept", count="fewer", depends_on="key", key=[self.key], whole_inputs=(0,)
        )
        return Signature(rows=rows)

    def bind(self, schema):
        by_key = HashPartitioning(Key.parse([self.key], schema, "key"))
        latest_first = ByColumns.parse([self.key, f"{self.time} desc"], schema, "time")
        keep = functools.partial(keep_firsts, self.key)

        def build(context, builder):
            return builder.map_partitions(keep, needs=by_key, order=latest_first)

        return BoundStep(schema=schema, reads=[reading([self.key, self.time])], build=build)


def keep_firsts(key, partition, context):
    previous = None
    for rows in partition:
        keys = key_hash([rows.data[key]], rows.size)
        # A key's rows may go on in the next batch.
        kept = rows.keep(np.append(keys[0] != previous, keys[1:] != keys[:-1]))
        previous = keys[-1]
        context.count("rows_filtered", rows.size - kept.size)
        yield kept
