"""`split` by each key's last rows, and `python` over whole groups."""

import collections
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recordmill import ConfigError, DataError
from tests.support.events import KEYS, SETTINGS, TABLES, by_id, key_of, reader, run
from tests.support.tiny_sizes import Limits
from tests.support.workbench import Workbench, contents

ORDERS = {
    (): lambda row: 0,
    ("at",): lambda row: row["at"],
    ("x desc", "id desc"): lambda row: (-row["x"], -row["id"]),
}
CASE = {
    "table": TABLES,
    "key": st.sampled_from(KEYS),
    "order": st.sampled_from(list(ORDERS)),
    **SETTINGS,
}
COUNT_UP = {"type": "python", "function": "tests.transforms.relational.user_steps:count_up"}


@pytest.mark.slow
@settings(max_examples=25)
@given(
    last=st.sampled_from([{"eval": 1, "test": 1}, {"test": 3}, {"b": 2, "a": 5}]),
    min_rows=st.sampled_from([None, 1, 6]),
    **CASE,
)
def test_split_equals_the_model(table, key, order, last, min_rows, limits, workers):
    by_key, part_of = collections.defaultdict(list), {}
    for row in sorted(table.to_pylist(), key=ORDERS[order]):
        by_key[key_of(row, key)].append(row["id"])
    for own, ids in by_key.items():
        if own is not None and len(ids) >= (min_rows or sum(last.values()) + 1):
            names = [name for name in reversed(last) for _ in range(last[name])]
            part_of |= dict(zip(reversed(ids), names, strict=False))
    options = {"key": key, "order_by": list(order) or None, "last": last, "min_rows": min_rows}
    with tempfile.TemporaryDirectory() as folder, limits.applied():
        parts = Workbench(Path(folder)).parts(
            reader(folder, "in", table), rest="train", allow_empty=True, workers=workers, **options
        )
    assert parts == {
        name: [n for n in range(len(table)) if part_of.get(n, "train") == name]
        for name in ["train", *last]
    }


@pytest.mark.slow
@settings(max_examples=20)
@given(**CASE)
def test_python_gets_whole_groups(table, key, order, limits, workers):
    by_key = collections.defaultdict(list)
    for row in sorted(table.to_pylist(), key=ORDERS[order]):
        by_key[tuple(row[name] for name in key)].append(row)
    wanted = [
        row | {"rank": n, "size": len(own)} for own in by_key.values() for n, row in enumerate(own)
    ]
    step = COUNT_UP | {"key": key, "order_by": list(order) or None, "arguments": {"key": key}}
    assert by_id(run([step], limits, workers, events=table)[0]) == by_id(wanted)


@pytest.mark.slow
def test_only_a_group_that_is_itself_too_large_is_refused(job, resize):
    resize(largest_group=3000)
    step = COUNT_UP | {"key": "k", "arguments": {"key": ["k"]}}
    with Limits(batch=2000, cells=1, cell=1 << 26).applied():
        assert len(job.table(job.parquet(k=[n // 100 for n in range(3000)]), step)) == 3000
        with pytest.raises(DataError, match="the rows with k = 4 take more than"):
            job.through(job.parquet(k=[1, 2, *[4] * 2000]), step)


def test_a_null_time_is_never_taken_for_the_latest(job):
    with pytest.raises(DataError, match="column 't'.* with k = 2, the time is null"):
        job.parts(job.parquet(k=[1, 2, 2], t=[1, None, 3]), key="k", order_by="t", last={"test": 1})
    assert set(contents(job.folder)) == {"in.parquet"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"last": {"a": 1}}, "needs `key`, `order_by` or both"),
        ({"last": {"a": 1}, "key": "k", "rest": "a"}, "already a part"),
        ({"last": {"a": 0}, "key": "k"}, "greater than 0"),
        ({"last": {"a": 1}, "key": "k", "order_by": "time"}, "no column 'time'"),
        ({"last": {"a": 1}, "fractions": {"a": 1}}, "either"),
        ({"fractions": {"a": 1}, "order_by": "k"}, "'order_by': needs `last`"),
    ],
)
def test_bad_options(job, options, message):
    with pytest.raises(ConfigError, match=message):
        job.parts(job.parquet(k=[1]), **options)
