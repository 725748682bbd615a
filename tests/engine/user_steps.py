"""Python steps that keep, drop and add rows."""

import numpy as np
import pyarrow as pa


def same(batch):
    return batch


def drop_thirds(batch):
    return batch.filter(batch["id"].to_numpy() % 3 > 0)


def evens(batch):
    return batch.filter(batch["id"].to_numpy() % 2 == 0)


def twice(batch):
    doubled = batch.take(np.repeat(np.arange(len(batch)), 2))
    ids = 2 * doubled["id"].to_numpy() + np.arange(len(doubled)) % 2
    return doubled.set_column(batch.schema.get_field_index("id"), "id", pa.array(ids))
