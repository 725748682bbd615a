"""Stores that are busy, and runners that start a job server of their own."""

import errno
import io
import sys
from collections import Counter

import psutil
import pytest
import s3fs

from recordmill import ConfigError, DataError, FileIO, StorageError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.inputs import list_inputs
from recordmill.io_connectors.storage import compression, retries
from tests.pipelines.test_failures import Held, gone
from tests.pipelines.test_storage_faults import snapshot
from tests.support.cluster import JOB_SERVICE
from tests.support.workbench import values

SHUFFLE = {"type": "assign_shards", "num_shards": 3, "shuffle": True}


@pytest.fixture
def store(monkeypatch):
    """Counts requests by method and key. Those for which `refuses` is true get SlowDown."""
    requests, call = Counter(), s3fs.S3FileSystem._call_s3

    async def busy(self, method, *arguments, **options):
        requests[method, options.get("Key", "")] += 1
        if requests.refuses(method, options.get("Key", "")):
            raise OSError(errno.EBUSY, "Please reduce your request rate.")
        return await call(self, method, *arguments, **options)

    requests.refuses = lambda method, key: False
    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", busy)
    monkeypatch.setattr(retries, "WAITS", [0] * 5)
    return requests


def test_tasks_outlast_a_busy_store_and_progress_is_no_burden(job, s3, store):
    reader = job.csv(id=range(2000), split_bytes=1000)
    job.run(reader, SHUFFLE, {"type": "write_csv", "path": f"{s3}/calm"})
    reports = sum(
        n for (method, key), n in store.items() if method == "put_object" and "progress" in key
    )
    tasks = sum(method == "put_object" and "/done/" in key for method, key in store)
    assert 0 < reports < tasks / 2

    def refuses(method, key):
        is_first = store[method, key] == 1
        return method == "put_object" and ("progress" in key or ("/done/" in key and is_first))

    store.refuses = refuses
    summary = job.run(reader, SHUFFLE, {"type": "write_csv", "path": f"{s3}/busy"})
    assert summary.rows_read == 2000 and snapshot(f"{s3}/busy") == snapshot(f"{s3}/calm")
    store.refuses = lambda method, key: method == "put_object" and "/done/" in key
    with pytest.raises(StorageError, match="reduce your request rate"):
        job.run(reader, {"type": "write_csv", "path": f"{s3}/never"})


def test_an_expired_token_is_not_called_damage():
    class Refusing(io.RawIOBase):
        def read(self, size):
            raise PermissionError("The provided token has expired.")

    with (
        pytest.raises(StorageError, match="token has expired"),
        storage.reporting("read", "s3://b/f"),
    ):
        compression.decompressing(Refusing(), "gzip", "f").read()


def test_what_google_cloud_storage_would_spoil_is_refused(monkeypatch):
    with pytest.raises(ConfigError, match="cannot append"):
        FileIO("gs://bucket/log", "a")
    monkeypatch.setattr(
        storage, "info", lambda _: {"type": "file", "size": 9, "contentEncoding": "gzip"}
    )
    with pytest.raises(DataError, match="rows.csv: it has `Content-Encoding: gzip`"):
        list_inputs(["gs://bucket/rows.csv"])


@pytest.mark.slow
def test_a_runner_that_starts_its_job_server_submits_and_listens_on_loopback(job):
    """Beam's own job service stands in for Prism's program, which cannot be bound to loopback."""
    program = job.folder / "prism"
    program.write_text(f"#!{sys.executable}\nimport sys\ndel sys.argv[1]\n{JOB_SERVICE}")
    program.chmod(0o755)
    held = Held(job)
    driver = held.start(
        "--", "--runner=PrismRunner", f"--prism_location={program}", "--allow_open_ports"
    )
    held.waiting_pid()
    sockets = psutil.Process(driver.pid).net_connections()
    ports = {own.laddr.ip for own in sockets if own.status == "LISTEN"}
    servers = psutil.Process(driver.pid).children()
    held.go()
    assert not driver.wait(100), driver.stderr.read()
    assert servers and gone(servers)
    assert ports and ports <= {"127.0.0.1", "::ffff:127.0.0.1"}
    assert sorted(values("out")) == list(range(1000))


def test_prism_is_started_only_if_its_open_port_is_accepted(job):
    with pytest.raises(ConfigError, match="cannot be bound to loopback.*--allow_open_ports"):
        job.through(job.csv(id=[1]), beam_options=["--runner=PrismRunner"])
