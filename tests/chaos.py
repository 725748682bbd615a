"""SIGKILLs a driver or a worker at random moments, and checks the output each time: `make chaos`.

After every kill the manifest must give the whole old dataset or the whole new one, and a rerun
must end with the bytes of an undisturbed run and no other file.
"""

import argparse
import contextlib
import logging
import multiprocessing
import os
import random
import shutil
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

import recordmill
from tests.cluster import dask_cluster
from tests.pipelines.test_storage_faults import dataset_in
from tests.workbench import Workbench, contents

_TEST_MODULES = ["tests.pipelines.test_storage_faults", "tests.workbench", "psutil"]
PROCESSES = ["--direct_running_mode=multi_processing"]
# Of every ten kills. Worker processes are slow to start, so they get the fewest.
TARGETS = ["local driver"] * 4 + ["local worker"] + ["dask driver"] * 3 + ["dask worker"] * 2


def run(config, flags):
    logging.disable(logging.CRITICAL)
    try:
        recordmill.run(config, workers=2, beam_options=flags)
    except recordmill.RecordmillError:
        os._exit(1)
    os._exit(0)


def workers_of(driver):
    family = psutil.Process(driver.pid).children(recursive=True)
    return [process.pid for process in family if not process.children()]


def snapshot(folder):
    # On Dask, a killed driver's last tasks may still be renaming their spills.
    while True:
        with contextlib.suppress(FileNotFoundError):
            return contents(folder)


def main(kills, seed, folder, cluster):
    starter = multiprocessing.get_context("forkserver")
    starter.set_forkserver_preload(
        ["recordmill.pipelines.driver", "recordmill.pipelines.runners.dask", *_TEST_MODULES]
    )
    draw, out = random.Random(seed), folder / "out"
    reader = Workbench(folder).csv(
        id=range(300_000), text=["some text"] * 300_000, split_bytes=400_000
    )

    def start(shards, flags):
        assign = {"type": "assign_shards", "num_shards": shards, "shuffle": True}
        write = {"type": "write_tfrecord", "path": str(out), "if_exists": "overwrite"}
        driver = starter.Process(target=run, args=({"steps": [reader, assign, write]}, flags))
        driver.start()
        return driver

    def finish(driver):
        driver.join(120)
        assert driver.exitcode is not None, "the run hangs"
        return driver.exitcode

    def reset():
        shutil.rmtree(out)
        shutil.copytree(folder / "old", out)

    assert finish(start(7, [])) == 0
    old = contents(shutil.copytree(out, folder / "old"))
    assert finish(start(60, [])) == 0
    new = contents(out)
    flags = {"local driver": [], "local worker": PROCESSES}
    flags |= {"dask driver": cluster.flags, "dask worker": cluster.flags}
    seconds, outcomes = {}, Counter()
    for target in [*flags, "dask driver"]:
        reset()
        began = time.monotonic()
        assert finish(start(60, flags[target])) == 0 and contents(out) == new
        seconds[target] = time.monotonic() - began

    while outcomes.total() < kills:
        target = TARGETS[outcomes.total() % len(TARGETS)]
        reset()
        victims = cluster.worker_pids() if target == "dask worker" else []
        driver = start(60, flags[target])
        driver.join(draw.uniform(0, seconds[target]))
        with contextlib.suppress(psutil.NoSuchProcess):
            victims = workers_of(driver) if target == "local worker" else victims
        victims = [driver.pid] if target.endswith("driver") else victims
        killed = False
        if driver.is_alive() and victims:
            with contextlib.suppress(ProcessLookupError):
                os.kill(draw.choice(victims), signal.SIGKILL)
                killed = True
        code, left = finish(driver), snapshot(out)
        if not killed:
            continue
        assert dataset_in(left) in (dataset_in(old), dataset_in(new)), target
        if "_SUCCESS" in left:
            assert {name for name in left if name.startswith("part-")} <= dataset_in(left).keys()
        assert code == 0 or target != "dask worker", "Dask did not make up for its worker"
        rerun = flags[target] if target.startswith("dask") else []
        assert finish(start(60, rerun)) == 0, target
        assert contents(out) == new and not (out / "_staging").exists(), target
        outcomes[target, "new" if dataset_in(left) == dataset_in(new) else "old"] += 1
    for (target, state), count in sorted(outcomes.items()):
        print(f"{count:3} kills of a {target} left the {state} dataset")
    print(f"After all {kills}, a rerun gave the bytes of an undisturbed run.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, dask_cluster() as dask:
        main(given.kills, given.seed, Path(scratch), dask)
