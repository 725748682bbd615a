import itertools
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.dataset
import pytest

import recordmill
from recordmill import ConfigError, OutputConflictError
from tests.support.workbench import command, contents, manifest

AWKWARD = [
    "a/b",
    "..",
    "../../up",
    " ",
    None,
    "x=y",
    "100%",
    "é ü",
    "01",
    "a\nb",
    "C:\\x",
    "*?[",
    "A",
]
BY_KEY = {"type": "write_parquet", "path": "out", "partition_by": "key"}


def rows_of(path):
    batches = recordmill.open_dataset(path).batches(1000, output="arrow")
    return sorted(
        (row for batch in batches for row in batch.to_pylist()), key=lambda row: row["id"]
    )


@pytest.mark.slow
@pytest.mark.parametrize("to", ["parquet", "csv", "jsonl", "tfrecord", "fixed_length"])
def test_every_writer_keeps_awkward_values_inside_its_folder(job, to):
    keys = [*AWKWARD, "__HIVE_DEFAULT_PARTITION__"] * 2
    data = {"id": range(len(keys)), "key": keys, "n": [n % 3 - 1 for n in range(len(keys))]}
    out = job.through(job.parquet(**data), to=to, write={"partition_by": ["key", "n"]})
    assert rows_of(out) == pa.table(data).to_pylist()
    assert {path.name for path in job.folder.iterdir()} == {"in.parquet", out.name}
    assert {shard["path"].count("/") for shard in manifest(out)["shards"]} == {2}


@pytest.mark.slow
def test_other_tools_read_the_folders(job):
    job.run(job.parquet(id=range(len(AWKWARD)), key=AWKWARD), BY_KEY)
    table = pyarrow.dataset.dataset("out", partitioning="hive").to_table().sort_by("id")
    assert table["key"].to_pylist() == AWKWARD
    query = "SELECT key FROM read_parquet('out/*/*.parquet', hive_partitioning = true) ORDER BY id"
    assert [key for (key,) in duckdb.sql(query).fetchall()] == AWKWARD


@pytest.mark.slow
def test_overwriting_replaces_only_the_partitions_written(job):
    first = job.parquet("a.parquet", id=[1, 2], key=["a", "b"]), BY_KEY
    second = job.parquet("b.parquet", id=[3, 4], key=["b", "c"]), BY_KEY
    job.run(*first)
    with pytest.raises(OutputConflictError):
        job.run(*second)
    job.run(*second, overwrite=True)
    assert [(row["id"], row["key"]) for row in rows_of("out")] == [(1, "a"), (3, "b"), (4, "c")]
    assert rows_of("out/key=b") == [{"id": 3, "key": "b"}]
    assert job.run(*second).status == "up_to_date"
    assert job.run(*first, overwrite=True).status == "written"
    assert [row["id"] for row in rows_of("out")] == [1, 2, 4]
    assert len(list(Path("out").glob("*/*"))) == 3


KILLED_AT = """
import os, signal, sys
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets import commit
import recordmill

left = int(sys.argv[1])

class Mortal:
    def __getattr__(self, name):
        global left
        if name in ("move", "remove", "write_bytes") and (left := left - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return getattr(storage, name)

commit.storage = Mortal()
recordmill.run("job.yaml", overwrite=True)
"""


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_a_kill_at_each_step_of_replacing_a_partition(job):
    job.run(job.parquet(id=[1, 2, 3], key=["a", "b", "c"]), BY_KEY)
    shutil.copytree("out", "before")
    job.parquet(id=[20, 21], key=["b", "b"])
    write = BY_KEY | {"unfilled_partitions": "keep"}
    Path("job.yaml").write_text(f"steps: [{{type: read_parquet, path: in.parquet}}, {write}]")
    seen = set()
    for step in itertools.count():
        shutil.rmtree("out")
        shutil.copytree("before", "out")
        code = subprocess.run([sys.executable, "-c", KILLED_AT, str(step)]).returncode
        assert code in (0, -signal.SIGKILL)
        by_folder = [[row["id"] for row in rows_of(f"out/key={key}")] for key in "abc"]
        assert by_folder in ([[1], [2], [3]], [[1], [20, 21], [3]])
        assert [row["id"] for row in rows_of("out")] == sorted(itertools.chain(*by_folder))
        seen.add((code, len(by_folder[1])))
        recordmill.run("job.yaml", overwrite=True)
        assert [row["id"] for row in rows_of("out")] == [1, 3, 20, 21]
        assert len(list(Path("out").glob("key=*/*"))) == 3
        if not code:
            break
    assert seen == {(-signal.SIGKILL, 1), (-signal.SIGKILL, 2), (0, 2)}


@pytest.mark.slow
def test_many_partitions_take_few_open_files(job):
    job.csv(id=range(3000), key=[n % 1500 for n in range(3000)])
    flags = ["--to", "jsonl", "-W", "partition_by=key"]
    done = command(
        *("convert", "in.csv", "out", *flags),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)),
    )
    assert done.returncode == 0, done.stderr
    assert len(manifest("out")["shards"]) == 1500
    assert [row["id"] for row in rows_of("out/key=77")] == [77, 1577]


def days(job):
    for day in range(1, 5):
        job.csv(f"logs/dt=2026-03-0{day}/log.csv", id=[day])


def test_a_filter_prunes_folders(job):
    days(job)
    Path("logs/dt=2026-03-01/log.csv").write_bytes(b'id\n"\xff')
    steps = [
        {"type": "read_csv", "path": "logs"},
        {"type": "filter", "where": "dt BETWEEN '2026-03-02' AND '2026-03-03' AND id > 2"},
        {"type": "write_parquet", "path": "out"},
    ]
    assert job.run(*steps).rows_read == 2
    assert rows_of("out") == [{"id": 3, "dt": "2026-03-03"}]
    job.csv("logs/dt=2026-03-09/log.csv", id=[9])
    assert job.run(*steps).status == "up_to_date"


def test_a_range_of_folders_keeps_their_column(job):
    days(job)
    steps = [
        {"type": "read_csv", "path": "logs/dt=${day-1..day}"},
        {"type": "write_parquet", "path": "out"},
    ]
    recordmill.run({"params": {"day": "2026-03-03"}, "steps": steps})
    assert rows_of("out") == [{"id": 2, "dt": "2026-03-02"}, {"id": 3, "dt": "2026-03-03"}]


def test_the_same_bytes_on_dask(job, dask):
    reader = job.csv(split_bytes=2000, id=range(2000), key=[n % 7 for n in range(2000)])
    job.run(reader, BY_KEY)
    os.rename("out", "local")
    job.run(reader, BY_KEY, beam_options=dask.flags)
    assert contents("out") == contents("local")


@pytest.mark.parametrize(
    ("by", "message"), [("x", "Cast it"), ("kye", "Did you mean 'key'"), (["key", "key"], "twice")]
)
def test_bad_columns(job, by, message):
    with pytest.raises(ConfigError, match=message):
        job.run(job.parquet(x=[0.5], key=["a"]), BY_KEY | {"partition_by": by})
