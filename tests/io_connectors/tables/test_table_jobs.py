"""Whole jobs and commands on each kind of table."""

import functools
import json
import sys

import fsspec
import pyarrow as pa
import pytest
from typer.testing import CliRunner

import recordmill
from recordmill import OutputConflictError
from recordmill.cli.commands import app
from recordmill.io_connectors import TFRecordSource
from recordmill.io_connectors.registry import SINKS, SOURCES
from recordmill.lazy import load
from tests.support.cluster import background, moto_server, wait_for
from tests.support.contract import ConnectorContract
from tests.support.helpers import read_table, write_table
from tests.support.odps_server import CREDENTIALS
from tests.support.table_contract import TableContract
from tests.support.workbench import contents, values

ROWS = pa.table({"id": range(300), "user_id": [f"u{n % 60}" for n in range(300)]})


class Stored:
    def __init__(self, format, table, **options):
        self.format, self.table, self.options = format, table, {"table": table} | options
        self.reader = {"type": f"read_{format}"} | self.options
        self.writer = {"type": f"write_{format}"} | self.options

    def write(self, rows, **options):
        write_table(load(SINKS[self.format])(**self.options | options), rows, shards=2)

    def ids(self):
        return sorted(read_table(load(SOURCES[self.format])(**self.options))["id"].to_pylist())


@pytest.fixture(params=["odps", "iceberg", "delta"])
def format(request):
    return request.param


@pytest.fixture
def stored(format, server, tmp_path):
    if format == "odps":
        url = server.create("t", {"id": "bigint", "user_id": "string"})
        return Stored(format, url, **server.options)
    return Stored(format, str(tmp_path / "table"))


@pytest.fixture(scope="module")
def client(dask):
    """A client of the cluster, whose workers have MaxCompute credentials meanwhile."""
    import distributed

    with distributed.Client(dask.address, set_as_default=False) as connected:
        connected.run(exec, f"import os; os.environ.update({CREDENTIALS})", {})
        yield connected
        connected.run(exec, f"import os\nfor name in {CREDENTIALS}: del os.environ[name]", {})


class TestContractOnDask(ConnectorContract):
    """The contract, with every read and write made in a worker process."""

    replacing = TableContract.replacing

    def split_options(self):
        return [{"split_bytes": 200}]

    @pytest.fixture(autouse=True)
    def on_workers(self, format, client, monkeypatch):
        def read(source, *arguments):
            work = client.submit(lambda: list(source.read(*arguments)), pure=False)
            return iter(work.result())

        def write(sink, ticket, shard, batches, context):
            arguments = (ticket, shard, list(batches), context)
            return client.submit(lambda: sink.write(*arguments), pure=False).result()

        monkeypatch.setattr(load(SOURCES[format]), "read", read)
        monkeypatch.setattr(load(SINKS[format]), "write", write)

    @pytest.fixture
    def place(self, format, server, tmp_path):
        columns = {"id": "bigint", "score": "float", "text": "string"}
        return server.create("t", columns) if format == "odps" else tmp_path / "table"

    @pytest.fixture
    def make_source(self, format, place):
        return functools.partial(load(SOURCES[format]), table=place)

    @pytest.fixture
    def make_sink(self, format, place):
        return functools.partial(load(SINKS[format]), table=place)


@pytest.mark.slow
@pytest.mark.parametrize("runner", ["local", pytest.param("dask", marks=pytest.mark.judged)])
def test_there_and_back(job, stored, runner, request):
    flags = []
    if runner == "dask":
        request.getfixturevalue("client")
        flags = request.getfixturevalue("dask").flags
    rows = job.csv(**ROWS.to_pydict())
    shards = {"type": "assign_shards", "num_shards": 3, "shuffle": True}
    summary = job.run(rows, shards, stored.writer, beam_options=flags)
    assert [(output.rows, output.shards) for output in summary.outputs] == [(300, 3)]
    out = job.through(stored.reader | {"split_bytes": 2000}, beam_options=flags)
    assert sorted(values(out)) == stored.ids() == list(range(300))
    assert not any(b"dummy-key" in content for content in contents(out).values())


@pytest.mark.slow
def test_a_schedulers_retry(job, stored):
    stored.write(ROWS[:1])
    # MaxCompute keeps no mark of a run, so only overwriting is safe there.
    writer = stored.writer | ({"mode": "overwrite"} if stored.format == "odps" else {})
    steps = [job.csv(**ROWS[1:].to_pydict()), writer]
    statuses = [job.run(*steps).status for _ in range(2)]
    if stored.format != "odps":
        assert statuses == ["written", "up_to_date"]
        assert stored.ids() == list(range(300))
        assert job.run(*steps, overwrite=True).status == "up_to_date"
        job.run(steps[0], writer | {"mode": "overwrite"})
    else:
        with pytest.raises(OutputConflictError, match="already has 299 rows.*Set `mode`"):
            job.run(steps[0], stored.writer)
    assert stored.ids() == list(range(1, 300))


@pytest.mark.slow
def test_auto_shard(job, stored):
    stored.write(ROWS)
    step = {"type": "auto_shard", "num_workers": 2, "policy": "file"}
    shares = [values(job.through(stored.reader, step | {"index": n})) for n in range(2)]
    assert shares == [list(range(150)), list(range(150, 300))]


STOPS_BEFORE_COMMIT = """
import json, pathlib, sys, time
import recordmill
from recordmill.io_connectors.registry import SINKS
from recordmill.lazy import load

def stop(self, ticket, receipts):
    pathlib.Path(sys.argv[3]).write_text(str(sum(receipt.rows for receipt in receipts)))
    time.sleep(600)

load(SINKS[sys.argv[1]]).commit = stop
recordmill.run(json.loads(sys.argv[2]), staging=sys.argv[3] + ".staging")
"""


@pytest.mark.slow
def test_a_killed_job_leaves_the_table_as_it_was(job, stored, tmp_path):
    stored.write(ROWS[:5])
    steps = [job.csv(**ROWS.to_pydict()), stored.writer | {"mode": "overwrite"}]
    staged, config = tmp_path / "staged", json.dumps({"steps": steps})
    with background(sys.executable, "-c", STOPS_BEFORE_COMMIT, stored.format, config, staged):
        wait_for(lambda: staged.exists() and staged.read_text() == "300")
    assert stored.ids() == list(range(5))
    job.run(*steps)
    assert stored.ids() == list(range(300))


@pytest.mark.slow
def test_commands(job, stored):
    def output(*words):
        return CliRunner().invoke(app, words, catch_exceptions=False).stdout

    output("convert", job.csv(**ROWS.to_pydict())["path"], stored.table, "--to", stored.format)
    assert json.loads(output("cat", stored.table, "-n", "1")) == {"id": 0, "user_id": "u0"}
    facts = json.loads(output("inspect", stored.table, "--json"))
    assert (facts["format"], facts["rows"]) == (stored.format, 300)
    assert output("verify", stored.table) == "ok: 300 rows\n"
    output("convert", stored.table, "db.copy", "--to", "iceberg", "-W", "catalog=lake")
    assert (
        output("verify", "db.copy", "--from", "iceberg", "-O", "catalog=lake") == "ok: 300 rows\n"
    )
    output("convert", "db.copy", stored.table, "-O", "catalog=lake", "-W", "mode=append")
    assert len(stored.ids()) == 600


@pytest.mark.slow
def test_daily_table(format, server, tmp_path):
    days = {"20260130": ROWS[:7], "20260131": ROWS}
    if format == "odps":
        table = server.create("t", {"id": "bigint", "user_id": "string"}, ["ds"])
    else:
        table = str(tmp_path / "table")
    for day, rows in days.items():
        new = {"partition": f"ds={day}", "create_partition": True}
        rows = rows.append_column("ds", pa.repeat(day, len(rows)))
        Stored(format, table).write(rows, **new if format == "odps" else {"partition_by": "ds"})
    params = {"table": table, "format": format, "output": str(tmp_path / "out")}
    with pytest.raises(recordmill.DataError, match="no partition ds=20260201"):
        recordmill.run("daily_table", params | {"day": 20260201})
    statuses = [recordmill.run("daily_table", params | {"day": 20260131}).status for _ in range(2)]
    assert statuses == ["written", "up_to_date"]
    parts = [read_table(TFRecordSource(path=tmp_path / "out" / name)) for name in ("train", "eval")]
    assert sorted(pa.concat_tables(parts)["id"].to_pylist()) == list(range(300))
    assert not set(parts[0]["user_id"].to_pylist()) & set(parts[1]["user_id"].to_pylist())


@pytest.mark.judged
def test_tables_on_an_object_store(tmp_path, monkeypatch):
    with moto_server() as environment:
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        endpoint = environment["AWS_ENDPOINT_URL"]
        bucket = fsspec.filesystem("s3", endpoint_url=endpoint, skip_instance_cache=True)
        bucket.call_s3("create_bucket", Bucket="lake")
        catalog = {
            "uri": f"sqlite:///{tmp_path}/catalog.db",
            "warehouse": "s3://lake/iceberg",
            "s3.endpoint": endpoint,
            "s3.access-key-id": "env:AWS_ACCESS_KEY_ID",
            "s3.secret-access-key": "env:AWS_SECRET_ACCESS_KEY",
        }
        options = {"aws_endpoint_url": endpoint, "allow_http": True}
        for stored in (
            Stored("iceberg", "db.t", catalog=catalog),
            Stored("delta", "s3://lake/delta", storage_options=options),
        ):
            stored.write(ROWS[:100])
            stored.write(ROWS[100:])
            assert stored.ids() == list(range(300))
        assert len(bucket.glob("lake/**/part-*.parquet")) == 8
