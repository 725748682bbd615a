"""`diff` against a plain model, and across formats."""

import json
import tempfile
import tracemalloc
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recordmill as rm
from tests.support.tiny_sizes import resized
from tests.support.workbench import command

SCHEMA = pa.schema({"id": pa.int64(), "text": pa.string(), "items": pa.list_(pa.float64())})
VALUES = st.tuples(st.sampled_from([None, "", "a"]), st.sampled_from([None, (), (None,), (0.5,)]))
TABLES = st.dictionaries(st.one_of(st.none(), st.integers(0, 15)), VALUES)


def diff_of(old, new, key=()):
    with tempfile.TemporaryDirectory() as folder, resized(partition=200, buckets=3, batch=1000):
        for name, rows in {"old": old, "new": new}.items():
            rows = [dict(zip(SCHEMA.names, row, strict=True)) for row in rows]
            pq.write_table(pa.Table.from_pylist(rows, SCHEMA), f"{folder}/{name}.parquet")
        return rm.diff(f"{folder}/old.parquet", f"{folder}/new.parquet", key)


@given(TABLES, TABLES)
def test_by_key(old, new):
    found = diff_of(*([(id, *row) for id, row in rows.items()] for rows in (old, new)), key="id")
    changed = [id for id in old if new.get(id, old[id]) != old[id]]
    by_column = Counter(
        n
        for id in changed
        for n, a, b in zip(SCHEMA.names[1:], old[id], new[id], strict=True)
        if a != b
    )
    assert (found.added, found.removed) == (len(new.keys() - old), len(old.keys() - new))
    assert (found.changed, found.columns) == (len(changed), by_column)
    assert found.unchanged == len(old.keys() & new) - len(changed) and bool(found) == (old != new)
    assert [one["key"].get("id") for one in found.examples["changed"]] == changed[:5]
    assert [one["row"] for one in found.examples["added"]] == [
        n for n, id in enumerate(new) if id not in old
    ][:5]


@given(
    *[
        st.lists(
            st.tuples(st.integers(0, 2), VALUES).map(lambda row: (row[0], *row[1])), max_size=40
        )
    ]
    * 2
)
def test_with_no_key_rows_count_as_often_as_they_are_there(old, new):
    found, before, after = diff_of(old, new), Counter(old), Counter(new)
    assert (found.added, found.removed) == ((after - before).total(), (before - after).total())
    assert (found.changed, found.unchanged) == (0, (before & after).total())


def test_a_repeated_key_is_refused():
    with pytest.raises(rm.ConfigError, match="new.parquet: 2 rows have the key of row 1"):
        diff_of([(1, "a", None)], [(0, "a", None), (1, "a", None), (1, "b", None)], "id")


@pytest.mark.slow
def test_the_command_across_formats_and_schemas(job):
    reader = job.csv(id=[1, 2, 3], x=[0.1, float("nan"), 3.0], old=["a", "b", "c"])
    shuffled = job.through(reader, {"type": "assign_shards", "num_shards": 2, "shuffle": True})
    done = command("diff", reader["path"], shuffled)
    assert (done.returncode, done.stdout) == (0, "0 added, 0 removed, 0 changed, 3 unchanged\n")
    job.parquet(id=pa.array([4, 3, 1], pa.int32()), x=[0.0, 3.5, 0.1], new=[True] * 3)
    done = command("diff", shuffled, "in.parquet", "--key", "id", "--json")
    found = json.loads(done.stdout)
    assert done.returncode == 1 and [found[w] for w in ("added", "removed", "changed")] == [1, 1, 1]
    assert found["columns"] == {"x": 1} and found["examples"]["changed"][0]["changes"] == {
        "x": [3.0, 3.5]
    }
    assert found["schema"] == {
        "removed": {"old": "string"},
        "added": {"new": "bool"},
        "changed": {"id": ["int64", "int32"]},
    }
    done = command("diff", shuffled, "in.parquet", "--key", "di")
    assert done.returncode == 2 and "Traceback" not in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("key", [(), "id"])
def test_memory_does_not_follow_the_rows(job, resize, key):
    resize(partition=1 << 20, batch=1 << 20, buckets=256)

    def peak(rows):
        ids = np.arange(rows)
        job.parquet("old.parquet", id=ids if key else ids % 2, x=ids % 2)
        tracemalloc.start()
        assert rm.diff("old.parquet", "old.parquet", key).unchanged == rows
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(10)
    assert peak(600_000) < 1.5 * peak(60_000)
