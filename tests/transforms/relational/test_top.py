"""`top` against sorting in Python."""

import math
from collections import defaultdict

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recordmill.errors import ConfigError
from tests.support.tiny_sizes import resized
from tests.support.workbench import values

SCORES = st.sampled_from([None, math.nan, -math.inf, -1.0, 0.0, -0.0, 0.5, 2.0])
AMOUNTS = st.sampled_from([{"count": 1}, {"count": 4}, {"fraction": 0.1}, {"fraction": 0.5}])


@settings(max_examples=25)
@given(
    rows=st.lists(st.tuples(st.sampled_from([None, "a", "b"]), SCORES), min_size=1, max_size=60),
    amount=AMOUNTS,
    key=st.sampled_from([None, "k"]),
    way=st.sampled_from(["", " asc"]),
)
def test_the_plain_model(job, rows, amount, key, way):
    groups, wanted = defaultdict(list), []
    for number, (group, score) in enumerate(rows):
        is_missing = score is None or math.isnan(score)
        rank = is_missing, 0 if is_missing else score if way else -score, number
        groups[key and group].append(rank)
    for ranks in groups.values():
        count = amount.get("count") or math.floor(len(ranks) * amount["fraction"] + 0.5)
        wanted += [rank[-1] for rank in sorted(ranks)[:count]]
    keys, scores = zip(*rows, strict=True)
    reader = job.parquet(
        id=range(len(rows)), k=pa.array(keys, pa.string()), s=pa.array(scores, pa.float32())
    )
    step = {"type": "top", "by": f"s{way}", "key": key, **amount}
    assert values(job.through(reader, step, write={"allow_empty": True})) == sorted(wanted)


@pytest.mark.parametrize("key", [None, "k"])
def test_ties_across_partitions_and_sorted_runs(job, key):
    ids = range(3000)
    reader = job.csv(id=ids, k=[n % 3 for n in ids], s=[n % 10 // 5 for n in ids], split_bytes=2000)
    with resized(partition=2000, sort=4000, batch=1000, small_batch=500):
        kept = values(job.through(reader, {"type": "top", "by": "s", "fraction": 0.25, "key": key}))
    assert kept == [n for n in range(1500) if n % 10 >= 5]


@pytest.mark.parametrize(
    ("kind", "keys"),
    [("int64", [0, None, -(2**63), 2**63 - 1]), ("uint64", [0, None, 2**63, 2**64 - 1])],
)
def test_a_null_key_is_no_number(job, kind, keys):
    reader = job.parquet(id=range(12), k=pa.array(keys * 3, kind), s=[1] * 4 + [3] * 4 + [2] * 4)
    kept = values(job.through(reader, {"type": "top", "by": "s", "count": 1, "key": "k"}))
    assert kept == [4, 5, 6, 7]


def test_it_needs_one_amount_and_a_number(job):
    with pytest.raises(ConfigError, match="either"):
        job.through(job.csv(s=[1]), {"type": "top", "by": "s"})
    with pytest.raises(ConfigError, match="Cast it"):
        job.through(job.csv(s=["a"]), {"type": "top", "by": "s", "count": 1})
