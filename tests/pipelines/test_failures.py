"""Killed workers, signals, crashes, changing input and competing runs."""

import json
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import recordmill
from recordmill import DataError, OutputConflictError, RecordmillError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets import output_lock
from recordmill.pipelines.config.loading import load_config
from recordmill.pipelines.driver import Settings, run_pipeline
from tests.pipelines.test_storage_faults import snapshot
from tests.support.cluster import BIN, ROOT, dask_cluster, wait_for
from tests.support.workbench import contents, values

PROCESSES = ["--workers", "2", "--", "--direct_running_mode=multi_processing"]


class Held:
    """A job of ten chunks whose later ones wait until they are let go."""

    def __init__(self, job, out=None, from_id=600):
        self.notes = job.folder / "notes"
        self.notes.mkdir()
        arguments = {"folder": str(self.notes), "from_id": from_id}
        self.config = {
            "steps": [
                job.csv(id=range(1000), split_bytes=400),
                {
                    "type": "python",
                    "function": "tests.pipelines.hooks:note_and_wait",
                    "arguments": arguments,
                },
                {"type": "assign_shards", "num_shards": 3, "shuffle": True},
                {"type": "write_parquet", "path": out or str(job.folder / "out")},
            ]
        }
        self.from_id = from_id
        (job.folder / "job.yaml").write_text(json.dumps(self.config))

    def seen(self):
        """Each batch's first id, and the process that took it."""
        return [tuple(map(int, path.name.split("-")[1:3])) for path in self.notes.glob("seen-*")]

    def waiting_pid(self):
        return wait_for(lambda: [pid for first, pid in self.seen() if first >= self.from_id])[0]

    def go(self):
        (self.notes / "go").touch()

    def start(self, *flags):
        command = [BIN / "recordmill", "run", "job.yaml", *flags]
        env = os.environ | {"PYTHONPATH": str(ROOT)}
        return subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True)


def gone(processes):
    def alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return wait_for(lambda: not any(map(alive, processes)), seconds=30)


@pytest.mark.slow
@pytest.mark.parametrize(("sent", "flags"), [(signal.SIGTERM, PROCESSES), (signal.SIGINT, [])])
def test_a_signal_cleans_up_and_no_port_is_open(job, sent, flags):
    held = Held(job)
    driver = held.start(*flags)
    held.waiting_pid()
    family = [psutil.Process(driver.pid), *psutil.Process(driver.pid).children(recursive=True)]
    ports = [c.laddr.ip for p in family for c in p.net_connections() if c.status == "LISTEN"]
    assert not ports and bool(family[1:]) == bool(flags)
    driver.send_signal(sent)
    wait_for(lambda: not list(job.folder.glob("out/**/running")))
    held.go()
    _, errors = driver.communicate(timeout=60)
    assert driver.returncode == 128 + sent and "Traceback" not in errors
    assert gone(family) and not (job.folder / "out").exists()


@pytest.mark.slow
def test_a_killed_local_worker_ends_the_job_with_a_message(job):
    held = Held(job)
    driver = held.start(*PROCESSES)
    worker = held.waiting_pid()
    family = psutil.Process(driver.pid).children(recursive=True)
    os.kill(worker, signal.SIGKILL)
    assert driver.wait(timeout=60) == 1
    held.go()
    assert "a worker process died" in driver.stderr.read() and gone(family)
    assert set(os.listdir("out")) == {"_staging"}


def test_a_killed_dask_worker_is_retried_and_progress_shows(job, dask):
    held, reports = Held(job), []
    settings = Settings(beam_options=dask.flags, on_progress=reports.append)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run_pipeline, load_config(held.config), settings)
        worker = held.waiting_pid()
        wait_for(lambda: any(report.rows_read for report in reports))
        os.kill(worker, signal.SIGKILL)
        held.go()
        assert running.result().rows_read == 1000
    assert sorted(values("out")) == list(range(1000))
    dask.worker_pids()


@pytest.mark.slow
def test_a_rerun_after_a_crash_reuses_finished_tasks(job):
    held = Held(job)
    driver = held.start("--workers", "1")
    held.waiting_pid()
    driver.kill()
    driver.wait()
    finished = {first for first, _ in held.seen() if first < held.from_id}
    held.go()
    assert recordmill.run("job.yaml").rows_read == 1000
    again = {first for first, pid in held.seen() if pid == os.getpid()}
    assert finished and again and finished.isdisjoint(again)
    os.rename("out", "resumed")
    recordmill.run("job.yaml")
    assert contents("resumed") == contents("out")


@pytest.mark.slow
def test_other_tasks_stop_after_a_failure(job):
    step = {"type": "python", "function": "tests.pipelines.hooks:fail_first"}
    step["arguments"] = {"folder": str(job.folder)}
    with pytest.raises(RecordmillError, match="ValueError: the first chunk"):
        job.through(job.csv(id=range(8000), split_bytes=200), step, workers=2)
    assert len(list(job.folder.glob("seen-*"))) < 50


@pytest.mark.slow
def test_input_that_changes_during_the_run_fails_it(job):
    held = Held(job, from_id=0)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(recordmill.run, held.config)
        held.waiting_pid()
        with open("in.csv", "a") as file:
            file.write("1000\n")
        held.go()
        with pytest.raises(DataError, match="in.csv: the file changed during the run"):
            running.result()
    assert not (job.folder / "out").exists()


@pytest.mark.slow
@pytest.mark.parametrize("store", ["disk", pytest.param("s3", marks=pytest.mark.judged)])
def test_of_two_runs_one_wins_and_the_other_says_so(job, request, monkeypatch, store):
    monkeypatch.setattr(output_lock, "LEASE_SECONDS", 3)
    out = request.getfixturevalue("s3") if store == "s3" else str(job.folder / "out")
    held = Held(job, out)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(recordmill.run, held.config)
        held.waiting_pid()
        with pytest.raises(OutputConflictError, match="another run is writing"):
            job.run(job.csv("other.csv", id=[-1]), held.config["steps"][-1], overwrite=True)
        held.go()
        assert first.result().outputs[0].rows == 1000
    assert len(snapshot(out).keys() - {".huggingface.yaml"}) == 5


def test_one_of_many_takes_over_a_dead_lease(s3, monkeypatch):
    monkeypatch.setattr(output_lock, "LEASE_SECONDS", 1)
    storage.write_bytes(f"{s3}/_lock/1", b"left by a dead run")
    together = threading.Barrier(4)

    def contend(owner):
        together.wait()
        try:
            output_lock.acquire(s3, owner)
        except OutputConflictError:
            return None
        return owner

    with ThreadPoolExecutor(4) as pool:
        (winner,) = filter(None, pool.map(contend, "abcd"))
    output_lock.release(s3, winner)
    assert snapshot(s3) == {}


def test_an_exception_leaves_no_partial_object(s3):
    with pytest.raises(ZeroDivisionError), storage.create(f"{s3}/object") as writer:
        writer.write(bytes(20 << 20))
        raise ZeroDivisionError
    uploads = storage.filesystem(s3).call_s3("list_multipart_uploads", Bucket="bucket")
    assert snapshot(s3) == {} and not uploads.get("Uploads")


def test_s3_to_s3_on_dask_gives_the_bytes_of_the_local_run(job, s3, s3_server):
    reader = job.csv(
        id=range(60_000), text=[f'line\n"{n}"' for n in range(60_000)], split_bytes=300_000
    )
    storage.copy(reader["path"], f"{s3}/in.csv")
    assign = {"type": "assign_shards", "num_shards": 3, "shuffle": True}
    local = contents(job.through(reader | {"path": "*.csv"}, assign, to="tfrecord"))
    steps = [
        reader | {"path": f"{s3}/*.csv"},
        assign,
        {"type": "write_tfrecord", "path": f"{s3}/out"},
    ]
    with dask_cluster(env=s3_server) as cluster:
        assert job.run(*steps, beam_options=cluster.flags).rows_read == 60_000
    remote = snapshot(f"{s3}/out")
    # These name the input, which here lies elsewhere.
    unnamed = {"fingerprint": "", "provenance": None}
    manifests = [json.loads(files.pop("_manifest.json")) | unnamed for files in (local, remote)]
    assert remote == local and manifests[0] == manifests[1]
    assert job.run(*steps).status == "up_to_date"
    assert len(values(job.through({"type": "read_tfrecord", "path": f"{s3}/out"}))) == 60_000


def test_workers_are_checked_before_the_job_starts(job, dask, monkeypatch):
    reader = job.csv(id=[1])
    with pytest.raises(RecordmillError, match="the worker .* cannot see memory://"):
        job.through(reader, staging="memory://only-here", beam_options=dask.flags)
    monkeypatch.setattr("recordmill.pipelines.beam.runners.dask.VERSION", "99")
    with pytest.raises(RecordmillError, match="has recordmill .* Install 99"):
        job.through(reader, beam_options=dask.flags)
    assert set(contents(job.folder)) == {"in.csv"}
