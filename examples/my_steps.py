"""A step that relates rows. `custom_step.yaml` runs it."""

import functools

import numpy as np

from recordmill.engine.compute.hashing import key_hash
from recordmill.engine.compute.keys import Key
from recordmill.engine.logical.step import Step, step
from recordmill.engine.shuffle.by_columns import ByColumns
from recordmill.engine.shuffle.partitioning import HashPartitioning
from recordmill.schema import require_column


@step
class KeepLatest(Step):
    """Keeps each key's latest row."""

    _whole_inputs = (0,)

    key: str
    """The column to group by."""
    time: str
    """The column that says which row is the latest. Of ties, the first stays."""

    def _uses(self, schema):
        require_column(schema, self.key, "key")
        require_column(schema, self.time, "time")
        return [self.key, self.time]

    def _build(self, context, builder):
        latest_first = ByColumns.parse([self.key, f"{self.time} desc"], builder.schema, "time")
        by_key = HashPartitioning(Key.parse([self.key], builder.schema, "key"))
        keep = functools.partial(keep_firsts, self.key)
        return builder.map_partitions(keep, needs=by_key, order=latest_first)


def keep_firsts(key, partition, context):
    previous = None
    for rows in partition:
        keys = key_hash([rows.data[key]], rows.size)
        # A key's rows may go on in the next batch.
        kept = rows.keep(np.append(keys[0] != previous, keys[1:] != keys[:-1]))
        previous = keys[-1]
        context.count("rows_filtered", rows.size - kept.size)
        yield kept
