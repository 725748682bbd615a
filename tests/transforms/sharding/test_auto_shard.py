import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recordmill import ConfigError, ShardingNotFoundError
from recordmill.pipelines.config.loading import load_config
from recordmill.pipelines.describe import describe
from tests.support.workbench import Workbench, shard_values, values


@pytest.fixture
def files(job, tf):
    """Files a to e with two records each."""
    for name in "abcde":
        with tf.io.TFRecordWriter(str(job.folder / name)) as writer:
            for number in range(2):
                example = tf.train.Example()
                example.features.feature["id"].bytes_list.value.append(f"{name}{number}".encode())
                writer.write(example.SerializeToString())
    return lambda names, **more: {"type": "read_tfrecord", "path": list(names), **more}


def shares(job, steps, workers, policy):
    def share(index):
        step = {"type": "auto_shard", "num_workers": workers, "index": index, "policy": policy}
        return values(job.through(*steps, step, write={"allow_empty": True}))

    return [share(index) for index in range(workers)]


def tensorflow_shares(tf, dataset, workers, policy):
    from tensorflow.python.data.experimental.ops.distribute import _AutoShardDataset

    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy(policy)
    dataset = dataset.with_options(options)
    parts = [_AutoShardDataset(dataset, workers, index) for index in range(workers)]
    return [
        [v.decode() if isinstance(v, bytes) else v for v in p.as_numpy_iterator()] for p in parts
    ]


def ids(tf, names):
    spec = {"id": tf.io.FixedLenFeature([], tf.string)}
    return tf.data.TFRecordDataset(list(names)).map(lambda r: tf.io.parse_example(r, spec)["id"])


@pytest.mark.parametrize(
    ("names", "workers", "policy"),
    [
        ("abcde", 2, 1),
        ("abcde", 2, 0),
        ("abcde", 2, 2),
        ("dcba", 2, 1),
        ("ab", 3, 2),
        ("ab", 2, -1),
    ],
)
def test_matches_tensorflow(job, tf, files, names, workers, policy):
    wanted = tensorflow_shares(tf, ids(tf, names), workers, policy)
    assert shares(job, [files(names)], workers, policy) == wanted


def test_concatenated_inputs_are_shared_separately_as_in_tensorflow(job, tf, files):
    steps = [files("abc", name="x"), files("de", name="y"), {"type": "concat", "input": ["x", "y"]}]
    both = ids(tf, "abc").concatenate(ids(tf, "de"))
    assert shares(job, steps, 2, "file") == tensorflow_shares(tf, both, 2, 1)


@pytest.mark.parametrize("policy", [0, 2])
def test_rows_by_position_match_tensorflow(job, tf, policy):
    wanted = tensorflow_shares(tf, tf.data.Dataset.range(7), 3, policy)
    assert shares(job, [job.csv(id=range(7), split_bytes=5)], 3, policy) == wanted


@pytest.mark.slow
def test_hint(job):
    steps = [job.csv(id=range(9)), {"type": "filter", "where": "id > 1"}, {"type": "shard_hint"}]
    assert shares(job, steps, 2, "hint") == [[2, 4, 6, 8], [3, 5, 7]]
    with pytest.raises(ShardingNotFoundError, match="shard_hint"):
        shares(job, steps[:2], 2, "hint")


@pytest.mark.slow
def test_by_file_never_reads_the_other_files(job):
    job.csv("in/a.csv", id=[1, 2])
    (job.folder / "in/b.csv").write_bytes(b"\x1f\x8b\x08 not gzip at all")
    steps = [{"type": "read_csv", "path": "in"}, {"type": "assign_shards", "num_shards": 2}]
    out = job.through(*steps, {"type": "auto_shard", "num_workers": 2, "index": 0})
    assert shard_values(out) == [[1], [2]]


@pytest.mark.parametrize("index", range(3))
def test_too_few_files_is_reported_on_every_index(job, files, index):
    step = {"type": "auto_shard", "num_workers": 3, "index": index, "policy": "file"}
    with pytest.raises(ShardingNotFoundError, match="2 file.*fewer than the 3 workers"):
        job.through(files("ab"), step)


def test_a_step_in_the_way_is_named_and_auto_falls_back(job, files):
    steps = [files("abcde"), {"type": "limit", "name": "first_five", "rows": 5}]
    with pytest.raises(ShardingNotFoundError, match="'first_five' .limit. is in the way"):
        shares(job, steps, 2, "file")
    assert shares(job, steps, 2, "auto") == [["a0", "b0", "c0"], ["a1", "b1"]]


def test_another_branch_keeps_all_its_rows(job, files):
    everything = {"type": "write_parquet", "path": "all", "if_exists": "overwrite"}
    first, second = shares(job, [files("ab"), everything], 2, "auto")
    assert sorted(first + second) == values("all") == ["a0", "a1", "b0", "b1"]


def test_sharding_twice_is_refused(job, files):
    once = {"type": "auto_shard", "num_workers": 2, "index": 0}
    with pytest.raises(ConfigError, match="already shared out"):
        job.through(files("abcde"), once, once)


def test_plan_shows_where_the_step_went(job, files):
    def plan(workers):
        step = {"type": "auto_shard", "num_workers": workers, "index": 1}
        steps = [files("ab"), step, {"type": "write_csv", "path": "out"}]
        return "\n".join(describe(load_config({"steps": steps})))

    assert "read_tfrecord\n  auto_shard moved here: policy file, files 1 of 2" in plan(2)
    assert "policy data, rows 1 of 3, because step 'read_tfrecord' cannot be divided" in plan(3)


@pytest.mark.slow
@settings(max_examples=12)
@given(
    counts=st.lists(st.integers(1, 30), min_size=1, max_size=5),
    workers=st.integers(1, 3),
    policy=st.sampled_from(["auto", "data"]),
    between=st.lists(st.sampled_from(["deduplicate", "filter"]), max_size=2),
)
def test_every_row_appears_once_even_with_a_shuffle(counts, workers, policy, between):
    with tempfile.TemporaryDirectory() as folder:
        job = Workbench(Path(folder))
        for n, count in enumerate(counts):
            job.csv(f"in/{n}.csv", id=range(sum(counts[:n]), sum(counts[:n]) + count))
        steps = [
            {"type": "read_csv", "path": f"{folder}/in", "split_bytes": 40},
            *(
                {"type": kind} | ({"where": "id >= 0"} if kind == "filter" else {})
                for kind in between
            ),
            {"type": "assign_shards", "num_shards": 2, "shuffle": True},
        ]
        found = shares(job, steps, workers, policy)
        assert sorted(n for share in found for n in share) == list(range(sum(counts)))
