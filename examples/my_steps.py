"""A step that relates rows. `custom_step.yaml` runs it."""

import functools

import numpy as np

from recordmill.engine.exchange.by_columns import ByColumns
from recordmill.engine.exchange.partitioning import ByHash
from recordmill.engine.hashing import key_hash
from recordmill.engine.keys import Key
from recordmill.engine.step import Step, step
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

    def _build(self, site, flow):
        latest_first = ByColumns.parse([self.key, f"{self.time} desc"], flow.schema, "time")
        by_key = ByHash(Key.parse([self.key], flow.schema, "key"))
        keep = functools.partial(keep_firsts, self.key)
        return flow.map_partitions(keep, needs=by_key, order=latest_first)


def keep_firsts(key, partition, scope):
    previous = None
    for rows in partition:
        keys = key_hash([rows.batch[key]], rows.size)
        # A key's rows may go on in the next batch.
        kept = rows.keep(np.append(keys[0] != previous, keys[1:] != keys[:-1]))
        previous = keys[-1]
        scope.count("rows_filtered", rows.size - kept.size)
        yield kept
