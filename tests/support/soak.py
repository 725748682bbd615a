"""SIGKILLs a driver or a worker at random moments, and checks the outputs each time: `make soak`.

After every kill each output must be the whole old dataset or the whole new one, and a rerun must
end with what an undisturbed run gives.
"""

import argparse
import contextlib
import gc
import json
import logging
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import psutil
import pyarrow.parquet as pq

import recordmill
from tests.support.cluster import dask_cluster
from tests.support.workbench import Workbench, contents

ROWS = 4000
TABLES = ("write_delta", "write_iceberg")
PROCESSES = ["--direct_running_mode=multi_processing"]
# Of every hundred kills. Worker processes are slow to start, so they get the fewest.
TARGETS = ["local driver"] * 96 + ["dask driver"] * 2 + ["dask worker", "local worker"]
_PRELOADED = [
    "tests.support.workbench",
    "recordmill.pipelines.driver",
    "recordmill.pipelines.beam.runners.dask",
]
_PRELOADED += ["apache_beam.runners.portability.fn_api_runner.fn_runner"]
_PRELOADED += [
    f"recordmill.pipelines.{name}" for name in ("beam.execution", "beam.runners.choosing", "api")
]
_PRELOADED += [
    f"recordmill.io_connectors.formats.{name}"
    for name in ("csv.source", "csv.sink", "tfrecord.sink", "parquet.sink")
]
_PRELOADED += ["pyarrow.compute", "pyarrow.dataset", "recordmill.transforms.relational.join"]
_PRELOADED += ["deltalake", "duckdb", "pyiceberg.catalog.sql", "pyiceberg.table", "pandas"]
_PRELOADED += [f"recordmill.io_connectors.tables.{name}.sink" for name in ("delta", "iceberg")]
_PRELOADED += ["recordmill.transforms.sharding.assign_shards", "grpc._server"]


@dataclass
class Job:
    old: dict
    new: dict
    """Two configs with the same outputs."""

    @property
    def outputs(self):
        writes = [step for step in self.new["steps"] if step["type"].startswith("write_")]
        return [(step["type"], Path(step.get("path") or step["table"])) for step in writes]


def jobs(folder):
    bench, out = Workbench(folder), folder / "out"
    shuffle = {"type": "assign_shards", "num_shards": 12, "shuffle": True}
    users = bench.csv("users.csv", user=range(50), city=[f"c{n % 7}" for n in range(50)])
    readers = []
    for number in range(2):
        ids = range(number * ROWS, (number + 1) * ROWS)
        columns = {"user": [n % 50 for n in ids], "day": [n % 5 + 2 * number for n in ids]}
        readers.append(bench.csv(f"in/{number}.csv", id=ids, **columns, split_bytes=12_000))

    def write(kind, name="set", **options):
        return {
            "type": f"write_{kind}",
            "path": str(out / name),
            "if_exists": "overwrite",
        } | options

    def both(*steps):
        return Job(*({"steps": [reader, *steps]} for reader in readers))

    def adding(reader):
        steps = [reader, {"type": "write_tfrecord", "path": str(out / "set")}]
        return {"incremental": True, "steps": steps}

    join = {"type": "join", "input": ["read_csv", "users"], "key": "user"}
    halves = {"type": "split", "fractions": {"a": 0.5, "b": 0.5}}
    everything = readers[0] | {"path": str(folder / "arrived/*.csv")}
    return {
        "plain": both(write("csv")),
        "shuffled": both(shuffle, write("tfrecord")),
        "joined": both(users | {"name": "users"}, join, write("parquet")),
        "partitioned": both(write("parquet", partition_by="day")),
        "incremental": Job(adding(everything), adding(everything)),
        "delta": both({"type": "write_delta", "table": str(out / "delta")}),
        "iceberg": both({"type": "write_iceberg", "table": str(out / "iceberg")}),
        "two outputs": both(
            halves,
            write("parquet", input="split.a"),
            {"type": "write_delta", "input": "split.b", "table": str(out / "delta")},
        ),
    }


def published(kind, folder):
    """What a reader finds: a dataset's manifest and the files that it names, or a table's ids."""
    if kind == "write_delta":
        return _ids_in(_live_delta_files(folder))
    if kind == "write_iceberg":
        return sorted(recordmill.open_dataset(folder).to_arrow()["id"].to_pylist())
    manifest = (folder / "_manifest.json").read_bytes()
    files = [own for shard in json.loads(manifest)["shards"] for own in (shard, shard.get("index"))]
    named = {own["path"]: (folder / own["path"]).read_bytes() for own in files if own}
    if (folder / "_SUCCESS").exists():
        found = (path.relative_to(folder) for path in folder.rglob("part-*"))
        assert {str(path) for path in found if "_staging" not in path.parts} == named.keys()
    return manifest, named


def _live_delta_files(folder):
    import deltalake

    return deltalake.DeltaTable(folder).file_uris()


def _ids_in(files):
    return sorted(n for file in files for n in pq.read_table(file)["id"].to_pylist())


def run(config, flags):
    gc.disable()
    logging.disable(logging.CRITICAL)
    try:
        recordmill.run(config, workers=2, beam_options=flags)
    except recordmill.RecordmillError as error:
        if flags != PROCESSES:
            print(error, *getattr(error, "__notes__", ()), file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)


class Soak:
    def __init__(self, folder, cluster, seed):
        self.folder, self.out, self.cluster = folder, folder / "out", cluster
        self.draw = random.Random(seed)
        self.flags = {"local driver": [], "local worker": PROCESSES}
        self.flags |= {"dask driver": cluster.flags, "dask worker": cluster.flags}
        self.starter = multiprocessing.get_context("forkserver")
        self.starter.set_forkserver_preload(_PRELOADED)

    def start(self, config, target):
        driver = self.starter.Process(target=run, args=(config, self.flags[target]))
        driver.start()
        return driver

    def finish(self, config, target="local driver"):
        return _exit_code(self.start(config, target))

    def state(self, job):
        return [published(*output) for output in job.outputs]

    def files(self, job):
        return [contents(path) for kind, path in job.outputs if kind not in TABLES]

    def reset(self):
        # On Dask, a killed driver's last tasks may still be ending.
        shutil.rmtree(self.out, ignore_errors=True)
        shutil.copytree(self.folder / "old", self.out, dirs_exist_ok=True)

    def kills(self, job, targets):
        """Each kill's target, and whether it left each output new."""
        for name in ("out", "old", "arrived"):
            shutil.rmtree(self.folder / name, ignore_errors=True)
        (self.folder / "arrived").mkdir()
        shutil.copy(self.folder / "in/0.csv", self.folder / "arrived")
        assert self.finish(job.old) == 0
        old = self.state(job)
        shutil.copytree(self.out, self.folder / "old")
        shutil.copy(self.folder / "in/1.csv", self.folder / "arrived")
        assert self.finish(job.new) == 0
        new, files, seconds = self.state(job), self.files(job), {}
        assert all(before != after for before, after in zip(old, new, strict=True))
        for target in dict.fromkeys(targets):
            self.reset()
            began = time.monotonic()
            assert self.finish(job.new, target) == 0 and self.state(job) == new
            seconds[target] = time.monotonic() - began
        for target in targets:
            while not self._killed(job, target, seconds[target]):
                seconds[target] *= 0.97
            seconds[target] *= 1.003
            left = self.state(job)
            assert all(own in pair for own, *pair in zip(left, old, new, strict=True)), target
            recordmill.run(job.new, workers=2)
            assert self.state(job) == new and self.files(job) == files, target
            assert not list(self.out.glob("*/_staging")), target
            yield target, "".join("N" if a == b else "o" for a, b in zip(left, new, strict=True))

    def _killed(self, job, target, seconds):
        self.reset()
        victims = self.cluster.worker_pids() if target == "dask worker" else []
        driver = self.start(job.new, target)
        # The commit is a small part of a run and the riskiest, so the end gets more kills.
        driver.join(self.draw.triangular(0, seconds, seconds))
        killed = False
        with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
            if target == "local worker":
                family = psutil.Process(driver.pid).children(recursive=True)
                victims = [process.pid for process in family if "--pipe" in process.cmdline()]
            victims = [driver.pid] if target.endswith("driver") else victims
            if driver.is_alive() and victims:
                os.kill(self.draw.choice(victims), signal.SIGKILL)
                killed = True
        code = _exit_code(driver)
        assert code == 0 or target != "dask worker", "Dask did not make up for its worker"
        return killed and (code == -signal.SIGKILL or target.endswith("worker"))


def _exit_code(driver):
    driver.join(120)
    assert driver.exitcode is not None, "the run hangs"
    return driver.exitcode


def main(kills, seed, only, victims, folder, cluster):
    soak, outcomes = Soak(folder, cluster, seed), Counter()
    chosen = {name: job for name, job in jobs(folder).items() if not only or name in only}
    for name, job in chosen.items():
        count = -(-kills // len(chosen))
        targets = [victims[n % len(victims)] for n in range(count)]
        own = Counter(soak.kills(job, targets))
        outcomes += own
        left = Counter(state for _, state in own.elements())
        print(
            f"{name}: {count} kills left its outputs old (o) or new (N): {dict(left)}", flush=True
        )
    print(dict(Counter(target for target, _ in outcomes.elements())))
    print(f"After all {outcomes.total():,}, a rerun gave what an undisturbed run gives.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=sorted(set(TARGETS)), help="what to kill")
    parser.add_argument("jobs", nargs="*")
    given = parser.parse_args()
    logging.disable(logging.CRITICAL)
    with tempfile.TemporaryDirectory() as scratch, dask_cluster() as dask:
        main(
            given.kills,
            given.seed,
            given.jobs,
            [given.only] if given.only else TARGETS,
            Path(scratch),
            dask,
        )
