"""Small tables full of ties, nulls and repeated keys, and a quick way to run steps on them."""

import datetime
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import strategies as st

from tests.support.tiny_sizes import LIMITS
from tests.support.workbench import Workbench

EPOCH = datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC)
KEYS = [["user"], ["name"], ["user", "kind"], ["name", "kind"]]
# For each column of times: a length in its own values, and in a config.
CLOCKS = {
    "n": lambda length: (length, length),
    "x": lambda length: (length / 4, length / 4),
    "at": lambda length: (datetime.timedelta(minutes=length), f"{length}m"),
}


def events(rows, seed, times=25):
    """One user and one name have about half the rows."""
    draw = np.random.default_rng(seed)

    def some(choices, usual=0.0):
        picks = draw.integers(len(choices), size=rows) * (draw.random(rows) >= usual)
        return pa.array(choices).take(picks)

    ticks = draw.integers(-5, times - 5, rows)
    moments = [EPOCH + datetime.timedelta(minutes=tick) for tick in ticks.tolist()]
    return pa.table(
        {
            "id": pa.array(range(rows), pa.int64()),
            "user": some([7, None, -1, 2**62, *range(seed, seed + 12)], 0.5),
            "name": some(["a long name", None, "", "a long nam", *"abcdefgh"[seed % 3 :]], 0.5),
            "kind": some([True, False, None], 0.5),
            "n": ticks,
            "x": ticks / 4,
            "at": pa.array(moments, pa.timestamp("us", "UTC")),
            "item": some([*range(12), None]),
            "tags": some([[{"k": "a", "v": [1, 2]}], [], None, [{"k": None, "v": []}] * 3]),
        }
    )


TABLES = st.builds(events, st.sampled_from([260, 120, 30, 1, 0]), st.integers(0, 9))
SETTINGS = {"limits": LIMITS, "workers": st.integers(1, 2)}


def reader(folder, name, table):
    pq.write_table(table, f"{folder}/{name}.parquet", row_group_size=70)
    path = f"{folder}/{name}.parquet"
    return {"type": "read_parquet", "name": name, "path": path, "split_bytes": 4000}


def run(steps, limits, workers, **tables):
    """The rows that the steps give, and the last step's counts."""
    with tempfile.TemporaryDirectory() as folder, limits.applied():
        job = Workbench(Path(folder))
        readers = [reader(folder, name, table) for name, table in tables.items()]
        found = job.table(*readers, *steps, write={"allow_empty": True}, workers=workers)
        return found.to_pylist(), job.summary.steps[-2]


def key_of(row, names):
    """None if it has a null, and so matches nothing."""
    key = tuple(row[name] for name in names)
    return None if None in key else key


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


def grouped(table, key, order):
    """By key, its rows in order. Null is a key too, and ties stay as they came."""
    groups = {}
    for row in sorted(table.to_pylist(), key=order):
        groups.setdefault(tuple(row[name] for name in key or ()), []).append(row)
    return groups
