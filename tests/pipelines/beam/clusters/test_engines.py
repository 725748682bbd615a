"""One wide job on each engine, through the command, against the local runner."""

import contextlib
import ipaddress
import json
import os
import random
import re
import shutil
import signal
import subprocess

import psutil
import pytest

import recordmill
from tests.pipelines.beam.clusters import engines
from tests.pipelines.test_failures import gone
from tests.pipelines.test_storage_faults import snapshot
from tests.support.cluster import BIN, ROOT, dask_cluster, wait_for
from tests.support.workbench import command, contents

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]
ROWS = 1200


@pytest.fixture
def engine(request, tmp_path_factory, s3_server):
    """A new cluster for each test, since the test kills part of it."""
    folder, env = tmp_path_factory.mktemp("engine"), engines.ENVIRONMENT | s3_server
    start = {
        "flink": lambda: engines.flink_cluster(folder, env),
        "spark": lambda: engines.spark_cluster(folder, env),
        "dask": lambda: dask_cluster(env=env),
    }
    alone = {
        "prism": engines.prism_flags,
        "flink_alone": engines.flink_flags,
        "spark_alone": engines.spark_flags,
    }
    if request.param in alone:
        yield engines.Cluster(alone[request.param]())
        return
    with start[request.param]() as cluster:
        yield cluster


class WideJob:
    """Near deduplication, a join, a fitted vocabulary and a shuffle. It waits until it may `go`."""

    def __init__(self, job, out):
        draw, self.notes, self.out = random.Random(0), job.folder / "notes", out
        words = [f"word{n}" for n in range(500)]
        texts = [" ".join(draw.choices(words, k=60)) for _ in range(ROWS - 200)]
        texts += [f"{text} again" for text in texts[:200]]
        users = [n % 70 for n in range(ROWS)]
        documents = job.csv("documents.csv", id=range(ROWS), user=users, text=texts)
        cities = job.csv("cities.csv", user=range(70), city=[f"c{n % 9}" for n in range(70)])
        waiting = {"folder": str(self.notes), "from_id": ROWS // 2}
        steps = [
            cities | {"name": "cities"},
            documents | {"split_bytes": 70_000},
            {
                "type": "python",
                "function": "tests.pipelines.hooks:note_and_wait",
                "arguments": waiting,
            },
            {"type": "deduplicate_near", "name": "unique"},
            {"type": "join", "input": ["unique", "cities"], "key": "user"},
            {"type": "vocabulary", "columns": "city", "fit_on": "join"},
            {"type": "assign_shards", "num_shards": 3, "shuffle": True},
            {"type": "write_tfrecord", "path": out},
        ]
        (job.folder / "job.yaml").write_text(json.dumps({"steps": steps}))

    def locally(self):
        """The local runner's summary and files. They are then removed."""
        self.notes.mkdir()
        self.go()
        summary, files = recordmill.run("job.yaml"), snapshot(self.out)
        recordmill.io_connectors.storage.remove_tree(self.out)
        shutil.rmtree(self.notes)
        self.notes.mkdir()
        return summary, files

    def go(self):
        (self.notes / "go").touch()

    def pids(self, from_id=0):
        seen = (map(int, path.name.split("-")[1:3]) for path in self.notes.glob("seen-*"))
        return {pid for first, pid in seen if first >= from_id}


def environment():
    return os.environ | engines.ENVIRONMENT | {"PYTHONPATH": str(ROOT)}


def without_spark_address():
    return {key: own for key, own in environment().items() if key != "SPARK_LOCAL_IP"}


def open_addresses(processes):
    found = set()
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            found |= {c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"}
    return {ipaddress.ip_address(address.removeprefix("::ffff:")) for address in found}


def counts(summary):
    steps = [{k: own for k, own in step.items() if k != "seconds"} for step in summary["steps"]]
    return summary | {"seconds": 0, "steps": steps}


@pytest.mark.parametrize(
    "engine", ["flink", "spark", "dask", "prism", "flink_alone", "spark_alone"], indirect=True
)
def test_the_local_runners_bytes_and_counts_despite_a_killed_worker(job, engine, s3, request):
    name = request.node.callspec.params["engine"]
    wide = WideJob(job, f"{s3}/out" if name == "spark" else str(job.folder / "out"))
    summary, files = wide.locally()
    assert summary.rows_filtered == 200 and summary.outputs[0].rows == ROWS - 200

    words = [BIN / "recordmill", "run", "job.yaml", "--json", "--", *engine.flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    env = without_spark_address() if name == "spark_alone" else environment()
    with subprocess.Popen(words, env=env, **pipes) as driver, contextlib.ExitStack() as stack:
        stack.callback(driver.terminate)
        wait_for(lambda: wide.pids(ROWS // 2) or driver.poll() is not None, 400)
        assert driver.poll() is None, driver.stderr.read()
        family = [psutil.Process(driver.pid), *psutil.Process(driver.pid).children(recursive=True)]
        roots = [psutil.Process(own.pid) for own in getattr(engine, "processes", ())]
        servers = [own for root in roots for own in (root, *root.children(recursive=True))]
        assert not [own for own in open_addresses(family + servers) if not own.is_loopback]
        assert name == "dask" or open_addresses(family)
        assert any(re.search(r" [1-9][\d,]* rows read", line) for line in driver.stderr)
        if name in ("flink", "spark", "dask"):
            wait_for(lambda: len(wide.pids()) > 1)
            python = psutil.Process(wide.pids(ROWS // 2).pop())
            os.kill(python.pid if name == "dask" else python.ppid(), signal.SIGKILL)
            if name == "flink":
                engine.replace_worker()
            assert gone([python])
        wide.go()
        out, errors = driver.communicate(timeout=600)
    assert driver.returncode == 0 and "Traceback" not in errors, errors
    assert snapshot(wide.out) == files and gone(family)
    assert counts(json.loads(out)) == counts(summary.to_dict())


@pytest.mark.parametrize("engine", ["flink", "spark", "prism"], indirect=True)
def test_a_bad_row_gives_the_local_runners_message(job, engine):
    (job.folder / "in.csv").write_text("id\n" + "1\n" * 5000 + "one\n")
    reader = {"type": "read_csv", "path": "in.csv", "schema": {"id": "int64"}, "split_bytes": 2000}
    steps = [reader, {"type": "write_parquet", "path": "out"}]
    (job.folder / "job.yaml").write_text(json.dumps({"steps": steps}))
    local = command("run", "job.yaml")
    done = command("run", "job.yaml", "--", *engine.flags, env=environment())
    assert "line 5002" in local.stderr and done.returncode == 1
    assert done.stderr.endswith(local.stderr) and done.stderr.count("error") == 1
    assert "Traceback" not in done.stderr and not (job.folder / "out").exists()


@pytest.mark.parametrize("engine", ["flink"], indirect=True)
def test_a_stage_that_several_barriers_wait_for(job, engine, monkeypatch):
    """In `daily_clicks`, one Flatten has an input with other readers, and one without."""
    for name, value in engines.ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    assert command("init", "daily_clicks", "--sample").returncode == 0
    params = {"day": "2026-03-02", "output": "out"}
    recordmill.run("daily_clicks.yaml", params)
    local = contents("out")
    shutil.rmtree("out")
    recordmill.run("daily_clicks.yaml", params, beam_options=engine.flags)
    assert contents("out") == local
