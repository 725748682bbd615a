"""A step that relates rows sees all that it needs, or is refused."""

import os

import pytest

import recordmill
from recordmill import ConfigError
from recordmill import transforms as t
from recordmill.io_connectors import CsvSource, ParquetSink
from tests.support.events import by_id, events, reader
from tests.support.workbench import contents, values

JOIN = {"type": "join", "input": ["left", "right"], "key": "id", "prefix": "r_"}
STEPS = {
    "join": JOIN | {"input": ["events", "events"]},
    "history": {"type": "history", "key": "user", "time": "n", "columns": {"seen": "list(id)"}},
    "group_by": {"type": "group_by", "key": "n", "columns": {"id": "min(id)", "rows": "count(*)"}},
    "negatives": {"type": "negatives", "column": "id", "exclude_seen_by": "user"},
    "split": {"type": "split", "key": "user", "order_by": "n", "last": {"test": 1}},
    "python": {
        "type": "python",
        "function": "tests.transforms.relational.user_steps:count_up",
        "key": "user",
        "arguments": {"key": ["user"]},
    },
}


def share(index=0, **options):
    return {"type": "auto_shard", "num_workers": 2, "index": index, **options}


@pytest.fixture
def read(job):
    for half in (0, 1):
        os.makedirs("in", exist_ok=True)
        reader("in", half, events(120, 1)[60 * half :][:60])
    return {"type": "read_parquet", "name": "events", "path": "in"}


@pytest.fixture(params=STEPS)
def steps(request):
    part = {"input": "split.test"} if request.param == "split" else {}
    return STEPS[request.param], {"type": "select", "name": "result", **part}


@pytest.mark.slow
def test_a_trial_gives_some_of_the_real_rows(job, read, steps):
    whole = job.table(read, *steps).to_pylist()
    trial = job.table(read, *steps, limit=5).to_pylist()
    assert len(trial) == 5 and all(row in whole for row in trial)
    assert any("the trial reads all of 'events'" in one for one in job.summary.warnings)


@pytest.mark.slow
def test_shares_below_it_add_up_to_the_whole(job, read, steps):
    shares = [row for n in (0, 1) for row in job.table(read, *steps, share(n)).to_pylist()]
    assert by_id(shares) == by_id(job.table(read, *steps).to_pylist())


@pytest.mark.parametrize(
    ("above", "below"),
    [
        (share(policy="file"), []),
        (share(policy="data"), []),
        (share() | {"type": "shard_hint"}, []),
        ({"type": "shard_hint"}, [share(policy="hint")]),
    ],
)
def test_a_share_above_it_is_refused(job, read, steps, above, below):
    with pytest.raises(ConfigError, match="needs all the rows of .* one job's share"):
        job.through(read | {"name": "all"}, above | {"name": "events"}, *steps, *below)


def test_an_incremental_job_is_refused(job, read, steps):
    config = {
        "incremental": True,
        "steps": [read, *steps, {"type": "write_parquet", "path": "out"}],
    }
    with pytest.raises(ConfigError, match="cannot be incremental"):
        recordmill.run(config)


@pytest.mark.slow
def test_the_left_of_a_join_may_be_a_share_or_a_trial(job, read):
    right = job.parquet(id=range(119, -1, -1), x=range(120)) | {"name": "right"}
    for index in (0, 1):
        out = job.through(read, share(index, policy="file", name="left"), right, JOIN)
        assert values(out) == list(range(60 * index, 60 * index + 60))
    assert values(job.through(read | {"name": "left"}, right, JOIN, limit=3), "r_x") == [
        119,
        118,
        117,
    ]
    assert job.summary.rows_read == 3 + 120


@pytest.mark.parametrize("policy", ["file", "data"])
def test_so_in_python(job, policy):
    for name in "ab":
        job.csv(f"in/{name}.csv", id=[1, 2])
    with pytest.raises(ConfigError, match="one job's share"), recordmill.pipeline() as p:
        rows = p | t.Read(CsvSource(path="in")) | t.AutoShard(num_workers=2, index=0, policy=policy)
        rows | t.History(time="id", columns={"n": "count(*)"}) | t.Write(ParquetSink(path="out"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "step", [JOIN, {"type": "negatives", "column": "id", "input": "left", "from": "right"}]
)
def test_a_change_to_the_second_input_makes_the_job_stale(job, step):
    left, write = (
        job.csv("left.csv", id=[1, 2]) | {"name": "left"},
        {"type": "write_csv", "path": "out"},
    )
    config = left, job.csv("right.csv", id=[1, 2]) | {"name": "right"}, step, write
    assert [job.run(*config).status for _ in range(2)] == ["written", "up_to_date"]
    job.csv("right.csv", id=[1, 3, 4])
    assert job.run(*config, overwrite=True).status == "written"


def test_bytes_are_equal_on_any_workers_and_on_dask(job, dask):
    # Large enough that the right side is exchanged with the usual sizes, which Dask's workers have.
    big = job.parquet("big.parquet", id=range(70_000), text=[f"{n:1000}" for n in range(70_000)])
    steps = [
        big | {"name": "big"},
        reader(job.folder, "events", events(900, 2)),
        {"type": "join", "name": "wide", "input": ["events", "big"], "key": "id"},
        {"type": "group_by", "name": "means", "key": "user", "columns": {"mean": "avg(x / 3)"}},
        {"type": "join", "name": "both", "input": ["wide", "means"], "key": "user", "how": "left"},
        JOIN
        | {
            "input": ["both", "events"],
            "key": "name",
            "time": "at",
            "keep": "all",
            "within": "1m",
            "inclusive": False,
        },
        {"type": "select", "drop": ["text", "r_*"]},
        {"type": "history", "key": "user", "time": "n", "columns": {"sum": "sum(x / 7)"}},
        STEPS["negatives"] | {"popularity_power": 0.75},
        STEPS["python"],
        {"type": "explode", "columns": "tags"},
        {"type": "flatten"},
        STEPS["split"],
        {"type": "assign_shards", "input": "split.rest", "num_shards": 2, "shuffle": True},
    ]
    steps = [step | {"allow_leak": ["fit_on_held_out", "history_across_parts"]} for step in steps]
    runs = [{"workers": 1}, {"workers": 2}, {"beam_options": dask.flags}]
    one, two, cluster = (contents(job.through(*steps, **options)) for options in runs)
    assert one == two == cluster and job.summary.outputs[0].rows > 900
