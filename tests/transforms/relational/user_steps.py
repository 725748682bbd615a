"""A Python step that is right only if it is given whole groups."""

import collections

import pyarrow as pa


def count_up(batch, key):
    keys = [tuple(row.values()) for row in batch.select(key).to_pylist()]
    sizes, seen, ranks = collections.Counter(keys), collections.Counter(), []
    for number, own in enumerate(keys):
        assert not seen[own] or keys[number - 1] == own, "a group's rows are not together"
        ranks.append(seen[own])
        seen[own] += 1
    batch = batch.append_column("rank", pa.array(ranks, pa.int64()))
    return batch.append_column("size", pa.array([sizes[own] for own in keys], pa.int64()))
