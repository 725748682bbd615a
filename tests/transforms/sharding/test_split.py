from collections import Counter

import pytest

from recordmill import ConfigError, DataError
from recordmill.engine.runtime.partition_spec import SplitInput
from tests.support.workbench import contents, manifest, values

TENTH = {"train": 0.9, "eval": 0.1}


def users(job, count, name="in.csv"):
    return job.csv(
        name, id=range(count), user=[f"u{n // 5}" for n in range(count)], split_bytes=9000
    )


@pytest.mark.slow
def test_random_parts_cover_every_row_once_and_parse_once(job, monkeypatch):
    reads, read = Counter(), SplitInput.read
    monkeypatch.setattr(SplitInput, "read", lambda o, t: reads.update([o.ordinal]) or read(o, t))
    parts = job.parts(users(job, 10_000), fractions=TENTH)
    assert sorted(parts["train"] + parts["eval"]) == list(range(10_000))
    assert 900 < len(parts["eval"]) < 1100
    assert (job.summary.rows_read, job.summary.rows_filtered) == (10_000, 0)
    assert len(reads) > 1 and set(reads.values()) == {1}


@pytest.mark.slow
def test_keys_stay_together_and_stay_put_as_data_grows(job):
    small = job.parts(users(job, 2000), "user", fractions=TENTH, key="user")
    halved = {"type": "sample", "fraction": 0.5}
    large = job.parts([users(job, 9000, "more.csv"), halved], "user", fractions=TENTH, key="user")
    assert set(small["train"] + large["train"]).isdisjoint(small["eval"] + large["eval"])
    assert 20 < len(set(small["eval"])) < 60


@pytest.mark.slow
def test_split_and_shard_hashes_are_independent(job):
    split = {"type": "split", "key": "id", "fractions": {"a": 0.5, "b": 0.5}}
    shard = {"type": "assign_shards", "input": "split.a", "by": "key", "key": "id", "num_shards": 4}
    out = job.through(users(job, 8000), split, shard)
    assert all(880 < shard["rows"] < 1120 for shard in manifest(out)["shards"])
    assert job.summary.rows_filtered == 8000 - manifest(out)["rows"]
    assert "no step reads 'split.b'" in job.summary.warnings[0]


@pytest.mark.slow
def test_stratify_is_exact_per_class_and_random_within_it(job):
    counts = {"a": 1000, "b": 333, "c": 7, "d": 1, None: 50}
    labels = [label for label, count in counts.items() for _ in range(count)]
    reader = job.csv(id=range(len(labels)), label=labels, split_bytes=2000)
    fractions = {"train": 0.7, "eval": 0.2, "test": 0.1}
    parts = job.parts(reader, fractions=fractions, stratify="label")
    assert sorted(n for ids in parts.values() for n in ids) == list(range(len(labels)))
    for name, ids in parts.items():
        found = Counter(labels[n] for n in ids)
        assert all(abs(found[c] - fractions[name] * count) < 1 for c, count in counts.items())
    assert 70 < sum(n < 500 for n in parts["eval"]) < 130


@pytest.mark.slow
def test_where(job):
    parts = job.parts(users(job, 10), where={"low": "id < 2", "odd": "id = 7", "rest": "otherwise"})
    assert parts == {"low": [0, 1], "odd": [7], "rest": [2, 3, 4, 5, 6, 8, 9]}


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"a": "id < 5", "b": "id > 5"}, "'id': 5} meets no condition"),
        ({"a": "id <= 5", "b": "id >= 5"}, "both a and b"),
        ({"a": "id < 50", "b": "id >= 50"}, "part 'b' is empty"),
    ],
)
def test_a_row_in_no_part_or_two_or_an_empty_part_publishes_nothing(job, where, message):
    with pytest.raises(DataError, match=message):
        job.parts(users(job, 10), where=where)
    assert set(contents(job.folder)) == {"in.csv"}


def test_an_empty_part_can_be_allowed(job):
    assert (
        job.parts(users(job, 2), where={"a": "id < 5", "b": "id > 5"}, allow_empty=True)["b"] == []
    )


@pytest.mark.slow
def test_a_failure_in_one_branch_keeps_the_other_unpublished(job):
    steps = [
        users(job, 100),
        {"type": "split", "fractions": {"a": 0.5, "b": 0.5}},
        {"type": "write_parquet", "input": "split.a", "path": "a"},
        {
            "type": "cast",
            "input": "split.b",
            "columns": {"user": "int64"},
            "allow_leak": "parts_differ",
        },
        {"type": "write_parquet", "path": "b"},
    ]
    with pytest.raises(DataError, match="column 'user'"):
        job.run(*steps)
    assert set(contents(job.folder)) == {"in.csv"}


@pytest.mark.slow
def test_nested_splits_are_independent(job):
    halves = {"type": "split", "fractions": {"a": 0.5, "b": 0.5}}
    inner = halves | {"name": "inner", "input": "split.a"}
    out = job.through(users(job, 4000), halves, inner, write={"input": "inner.b"})
    assert 900 < len(values(out)) < 1100


def test_fractions_must_add_up(job):
    with pytest.raises(ConfigError, match="add up to 1, not 0.9"):
        job.parts(users(job, 2), fractions={"a": 0.5, "b": 0.4})
