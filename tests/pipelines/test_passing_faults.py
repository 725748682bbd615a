"""A store that fails now and then, or for a while, costs time and nothing else."""

import contextlib
import errno
import os

import numpy as np
import pytest
import s3fs

import recordmill
from recordmill import DataError, StorageError
from recordmill.engine.runtime.staging_area import CancelledError, StagingArea
from recordmill.engine.runtime.task import guarded
from recordmill.engine.shuffle import buckets
from recordmill.io_connectors import storage
from recordmill.io_connectors.storage import retries, writing
from tests.pipelines.flaky_store import FAULTS, flaky_store
from tests.pipelines.test_storage_faults import snapshot
from tests.support.tiny_sizes import Limits
from tests.support.workbench import contents

SHUFFLE = {"type": "assign_shards", "num_shards": 3, "shuffle": True}


@pytest.fixture
def store(s3_server, monkeypatch):
    """With the clients' own retries off, so that only ours can save a job."""
    with flaky_store(s3_server["AWS_ENDPOINT_URL"]) as store:
        monkeypatch.setenv("AWS_ENDPOINT_URL", store.url)
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")
        monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
        s3fs.S3FileSystem.clear_instance_cache()
        yield store
    s3fs.S3FileSystem.clear_instance_cache()


def wide_job(job, s3, store):
    """Runs a join, a vocabulary and a shuffle from the store to it, and gives the files."""
    left = job.csv("left.csv", id=range(3000), user=[n % 70 for n in range(3000)], split_bytes=6000)
    right = job.csv("right.csv", user=range(70), city=[f"c{n % 9}" for n in range(70)])
    for reader in (left, right):
        storage.copy(reader["path"], f"{s3}/{os.path.basename(reader['path'])}")
    steps = [
        left | {"name": "left", "path": f"{s3}/left.csv"},
        right | {"name": "right", "path": f"{s3}/right.csv"},
        {"type": "join", "input": ["left", "right"], "key": "user"},
        {"type": "vocabulary", "columns": "city", "fit_on": "join"},
        SHUFFLE,
    ]

    def run(name):
        summary = job.run(*steps, {"type": "write_tfrecord", "path": f"{s3}/{name}"})
        assert summary.rows_read == 3070
        share, store.share = store.share, 0
        files = snapshot(f"{s3}/{name}")
        store.share = share
        return files

    return run


def test_one_request_in_twenty_fails(job, s3, store):
    run = wide_job(job, s3, store)
    calm = run("calm")
    store.share = 0.05
    for name in "abc":
        assert run(name) == calm
    assert set(store.faults) == {None, *FAULTS}


@pytest.mark.timeout(300)
@pytest.mark.parametrize("moment", ["/spill/", "/part-"])
def test_an_outage_of_twenty_seconds(job, s3, store, moment):
    run = wide_job(job, s3, store)
    calm = run("calm")
    store.outage_at, store.outage_seconds = moment, 20
    assert run("rough") == calm and store.faults["hang up"]


def test_a_large_file_goes_both_ways_in_growing_parts(s3, store, monkeypatch, resize):
    resize(upload_part=5 << 20, parts_per_growth=2)
    monkeypatch.setattr(retries, "WAITS", [0] * 9)
    content, store.share = np.random.default_rng(0).bytes(60 << 20), 0.3
    with storage.create(f"{s3}/large") as writer:
        for start in range(0, len(content), 1 << 20):
            writer.write(content[start : start + (1 << 20)])
    with storage.open_read(f"{s3}/large") as stream:
        assert b"".join(iter(lambda: stream.read(1 << 20), b"")) == content
    parts = int(storage.info(f"{s3}/large")["ETag"].strip('"').partition("-")[2])
    assert 1 < parts < 12 / 2 + 1 and store.faults[None] < store.faults.total()


def refusing_shards(monkeypatch, number):
    commit = writing._LocalFile.commit

    def refuse(file):
        if file._durable:
            raise OSError(number, os.strerror(number))
        commit(file)

    monkeypatch.setattr(writing._LocalFile, "commit", refuse)
    monkeypatch.setattr(retries, "WAITS", [0])


@pytest.mark.slow
@pytest.mark.parametrize("damaged", [False, True])
def test_a_rerun_keeps_the_work_of_two_exchanges(job, monkeypatch, damaged):
    reader = job.csv(id=range(2000), user=[n % 50 for n in range(2000)], split_bytes=3000)
    steps = reader, {"type": "sort", "by": "user"}, SHUFFLE
    whole = contents(job.through(*steps))
    with monkeypatch.context() as patch:
        refusing_shards(patch, errno.EIO)
        with pytest.raises(StorageError, match="A rerun will keep the finished work"):
            job.run(*steps, {"type": "write_parquet", "path": "out"})
    for file in job.folder.glob("out/_staging/**/spill/*") if damaged else ():
        file.write_bytes(b"")
    scattered, scatter = [], buckets.scatter_indexed
    monkeypatch.setattr(buckets, "scatter_indexed", lambda *a: scattered.append(1) or scatter(*a))
    assert job.run(*steps, {"type": "write_parquet", "path": "out"}).rows_read == 2000
    assert contents("out") == whole and bool(scattered) == damaged


@pytest.mark.slow
def test_a_job_that_writes_only_a_table_keeps_its_work_in_the_staging_folder(job, monkeypatch):
    from recordmill.io_connectors import DeltaSink

    def refuse(*_):
        raise OSError("AWS Error SLOW_DOWN during PutObject")

    steps = job.csv(id=range(500)), SHUFFLE, {"type": "write_delta", "table": "table"}
    monkeypatch.setattr(retries, "WAITS", [0])
    with monkeypatch.context() as patch, pytest.raises(StorageError, match="A rerun will keep"):
        patch.setattr(DeltaSink, "write_file", refuse)
        job.run(*steps, staging="scratch")
    monkeypatch.delattr(buckets, "scatter_indexed")
    assert job.run(*steps, staging="scratch").outputs[0].rows == 500
    assert not os.listdir("scratch")


@pytest.mark.slow
@pytest.mark.parametrize("limits", [Limits(), Limits(cells=11, buckets=2)])
def test_a_full_disk_gives_one_message_frees_its_space_and_spares_the_old(job, monkeypatch, limits):
    write = {"type": "write_parquet", "path": "out"}
    job.run(job.csv("old.csv", id=[1]), write)
    old = contents("out")
    refusing_shards(monkeypatch, errno.ENOSPC)
    with limits.applied(), pytest.raises(StorageError, match="the disk is full.*--staging.$"):
        job.run(job.csv(id=range(900)), SHUFFLE, write, overwrite=True)
    assert contents("out") == old and len(recordmill.open_dataset("out")) == 1


@pytest.mark.parametrize(("fault", "stops"), [(TimeoutError(), False), (DataError("bad"), True)])
def test_only_a_lasting_fault_stops_the_other_tasks(tmp_path, fault, stops):
    staging_area = StagingArea(str(tmp_path), "run")
    staging_area.open()
    with (
        pytest.raises((StorageError, DataError)),
        guarded(staging_area, "step"),
        storage.reporting("read", "s3://bucket/file"),
    ):
        raise fault
    assert staging_area.is_stopped() == stops
    with pytest.raises(CancelledError) if stops else contextlib.nullcontext():
        staging_area.heartbeat()


def test_azure_gets_no_copy_that_ends_later(monkeypatch):
    from fsspec.implementations.memory import MemoryFileSystem

    class Azure(MemoryFileSystem):
        def cp_file(self, *_):
            """As adlfs, it returns before there is a copy."""

    for module in (storage.files, writing):
        monkeypatch.setattr(module, "filesystem", lambda path: Azure())
    storage.write_bytes("az://box/staged", b"rows")
    storage.move("az://box/staged", "az://box/shard")
    storage.remove("az://box/staged")
    assert storage.read_bytes("az://box/shard") == b"rows"
