"""The real planner on made-up descriptors: `python -m benchmarks.simulation`. No row exists.

The plan, the Beam graph, every barrier and one planning task of each stage are the product's own.
Tasks that move rows are stood in for by results of the size that they would give. Each barrier and
task runs in a process of its own, with its inputs unpickled one by one, as on a cluster.
"""

import argparse
import multiprocessing
import pickle
import resource
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from recordmill import Source, SourcePlan, Split, resources
from recordmill.engine.runtime.metrics import Metrics, add_up
from recordmill.engine.runtime.partition_spec import PartitionSpec
from recordmill.engine.runtime.stages import barrier
from recordmill.engine.runtime.task import Task
from recordmill.engine.shuffle import buckets
from recordmill.engine.shuffle.index import Index
from recordmill.engine.shuffle.spill import PIECE, PieceList
from recordmill.engine.shuffle.spilled import SpillRange
from recordmill.io_connectors.datasets import assembly
from recordmill.io_connectors.datasets.staged import StagedFile
from recordmill.io_connectors.datasets.succession import Succession
from recordmill.pipelines.beam import lowering
from recordmill.pipelines.beam.execution import Execution
from recordmill.pipelines.beam.runners.base import Runner
from recordmill.pipelines.config.loading import load_config
from recordmill.pipelines.job_plan import plan_job
from recordmill.pipelines.settings import Settings

ROW_BYTES = 250
SHARDS = 50_000
SCHEMA = pa.schema(
    [(f"count_{n}", pa.int64()) for n in range(14)] + [(f"id_{n}", pa.string()) for n in range(26)]
)


class MadeUp(Source):
    files: int
    file_bytes: int

    def plan(self):
        names = [f"s3://bucket/day={n // 2000:04}/part-{n:07}.csv" for n in range(self.files)]
        splits = [Split(size=self.file_bytes, file=name) for name in names]
        inputs = {name: f"{self.file_bytes}:{n:032x}" for n, name in enumerate(names)}
        return SourcePlan(schema=SCHEMA, splits=splits, inputs=inputs)

    def read(self, split, schema, context):
        raise AssertionError("a simulation reads no row")


@dataclass
class Measured:
    result: object
    megabytes: float
    seconds: float


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def _measure(function, arguments):
    began = time.monotonic()
    return Measured(function(*arguments), peak_megabytes(), time.monotonic() - began)


def apart(function, *arguments):
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        return pool.apply(_measure, (function, arguments))


def drive(config, folder, workers):
    """What the driver does before the first task. It gives the stages, pickled, and the graph."""
    # The graph is the one that a cluster gets. It is never run.
    job, runner = plan_job(load_config(config)), Runner(["--runner=FnApiRunner"])
    runner.lanes = 4 * workers
    execution = Execution(runner, f"{folder}/work")
    receipts = execution.job.add(job.physical, {n: job.run(n, Settings()) for n in job.runs})
    execution.open()
    execution.lowering.close()
    execution.lowering.once(execution.pipeline, barrier(list, *receipts), "commit")
    graph_bytes = execution.pipeline.to_runner_api().ByteSize()
    stages = execution.job.stages.all
    for number, stage in enumerate(stages):
        with open(f"{folder}/stage-{number}", "wb") as file:
            pickle.dump((execution.staging_area, stage), file)
    # It holds all this until the commit, for which it loads every task's receipts and counts.
    (write,), metrics = execution.job.writes, Metrics(counts=Counter({("read", "rows"): 1}))
    add_up(("0", pickle.loads(pickle.dumps(metrics))) for _ in range(200_000))
    staged = (StagedFile(f"{folder}/{n:032x}", 2 * 10**9, f"{n:08x}") for n in range(SHARDS))
    made_up = [
        assembly.FileReceipt(shard=n, rows=10**7, files={assembly.DATA: file, assembly.INDEX: file})
        for n, file in enumerate(staged)
    ]
    succession = Succession(write.sink, write.ticket.run, None)
    write.sink._assemble(write.ticket, made_up, (), succession)[0].to_json()
    return len(stages), graph_bytes


def _stage(folder, number):
    with open(f"{folder}/stage-{number}", "rb") as file:
        return pickle.load(file)


def _pickles(path):
    with open(path, "rb") as file:
        while file.peek(1):
            yield pickle.load(file)


def plan_stage(folder, number):
    """The barrier before a stage, exactly as Beam would call it."""
    staging_area, stage = _stage(folder, number)
    results = (
        (above, index, result)
        for above in stage.items.stages()
        for index, result in enumerate(_pickles(f"{folder}/results-{above}"))
    )
    planned = lowering._planned(staging_area, stage.label, stage.items, (), 0, (0, results))
    return planned[0][1], len(planned)


def _index(size, rows, width, counts):
    """That of a task which scatters `size` bytes evenly."""
    files = -(-size // resources.sizes().scatter_run)
    counts["files"] += files + 1
    counts["writes"] += files * _requests_to_write(resources.sizes().scatter_run) + 1
    sizes = np.full(width, size // width, np.int64)
    return Index(PieceList(f"made-up-{size // (files * width)}", 0, 0), files, rows, sizes)


def _requests_to_write(size):
    return 2 + -(-size // resources.sizes().upload_part)


def _load(listed, task, load=PieceList.load):
    if not listed.file.startswith("made-up-"):
        return load(listed, task)
    entries = np.zeros(listed.count, PIECE)
    entries["size"] = int(listed.file.removeprefix("made-up-"))
    entries["rows"] = np.maximum(entries["size"] // ROW_BYTES, 1)
    return entries


def one_real_task(folder, number, shelf):
    """The stage's first task, as far as it handles descriptors. Gives a planner's result."""
    PieceList.load = _load
    staging_area, stage = _stage(folder, number)
    item, task = shelf[0], Task(staging_area, stage.label, str(number))
    if isinstance(item, buckets._Portion):
        buckets.pieces_in(item.listing, range(item.bucket, item.bucket + 1), task)
    return stage.work(item, task) if isinstance(item, buckets._BucketRange) else None


def stand_in(folder, number, shelf, tasks, planned):
    """Writes a result for each of a stage's tasks, and counts what they would ask of the store."""
    staging_area, stage = _stage(folder, number)
    task, counts = Task(staging_area, stage.label), Counter(tasks=tasks)
    # Each takes its item, looks for an earlier result, and leaves its own.
    counts.update(reads=3 * tasks, writes=tasks, files=tasks)
    with open(f"{folder}/results-{number}", "wb") as file:
        for index in range(tasks):
            item, last = shelf[index], index == tasks - 1
            result = _STAND_INS[type(item)](item, task, counts, last, planned)
            pickle.dump(result, file)
    return counts


def _scattered(item, task, counts, last, planned):
    size, grid = item.spec.size, item.grid
    counts["reads"] += -(-size // resources.sizes().remote_block)
    return buckets._Scattered(grid, _index(size, size // ROW_BYTES, grid.buckets, counts))


def _divided(item, task, counts, last, planned):
    places = item.listing.load(task)
    sizes = np.char.lstrip(places["file"], b"made-up").astype(np.int64) * places["rows"]
    counts["reads"] += 1 + len(places) + int(places["rows"].sum())
    size = int(sizes.sum())
    index = _index(size, size // ROW_BYTES, item.grid.group, counts)
    return buckets._Scattered(item.grid, index, item.rows_in_all, item.bucket)


def _planned(share, task, counts, last, planned):
    counts.update(reads=sum(1 + own.count for own in share.listings), writes=1, files=1)
    model, cells = planned[1][0], share.grid.buckets * share.grid.group
    rows = [share.rows_in_all // cells] * len(share.columns)
    rows[-1] += share.rows_in_all % cells if last else 0
    sides = ((replace(model.sides[0], rows=own, held_rows=own),) for own in rows)
    return share, [replace(model, sides=own) for own in sides]


def _written(spec, task, counts, last, planned):
    for input in spec.inputs:
        if isinstance(input, SpillRange):
            # A cell that is too large to sort is read to be sampled, and again to be divided.
            assert input.held_bytes > resources.sizes().sort
            runs = -(-input.held_bytes // resources.sizes().scatter_run)
            counts.update(
                reads=1 + 2 * input.pieces.count + 3 * input.size * runs // resources.sizes().sort
            )
            counts.update(
                files=runs, writes=runs * _requests_to_write(resources.sizes().scatter_run)
            )
        else:
            counts["reads"] += -(-input.size // resources.sizes().remote_block)
    # A shard and its index, and a copy of each at the commit.
    counts.update(files=2, writes=_requests_to_write(spec.size) + 3)


_STAND_INS = {
    buckets.ScatterInput: _scattered,
    buckets._Portion: _divided,
    buckets._BucketRange: _planned,
    PartitionSpec: _written,
}
_NAMES = {
    buckets.ScatterInput: "Read and scatter",
    buckets._Portion: "Divide buckets into cells",
    buckets._BucketRange: "List each cell's pieces",
    PartitionSpec: "Write",
}


def simulate(terabytes, file_count, workers, shuffled):
    """The rows of a table, and the most megabytes that any process took."""
    with tempfile.TemporaryDirectory() as folder:
        size = int(terabytes * 10**12) // file_count
        steps = [{"type": "benchmarks.simulation:MadeUp", "files": file_count, "file_bytes": size}]
        steps += [{"type": "assign_shards", "num_shards": SHARDS, "shuffle": True}] * shuffled
        steps += [{"type": "write_tfrecord", "path": f"{folder}/out"}]
        driver = apart(drive, {"steps": steps}, folder, workers)
        (stages, graph_bytes), peaks = driver.result, [driver.megabytes]
        lines = [f"Driver: {peaks[0]:,.0f} MB, {driver.seconds:.0f} s; graph {graph_bytes:,} bytes"]
        for number in range(stages):
            planning = apart(plan_stage, folder, number)
            shelf, tasks = planning.result
            task = apart(one_real_task, folder, number, shelf)
            counts = apart(stand_in, folder, number, shelf, tasks, task.result).result
            figures = [counts[kind] for kind in ("tasks", "files", "reads", "writes")]
            # The first stage is planned by the driver.
            memory = [planning.megabytes if number else driver.megabytes, task.megabytes]
            cells = [_NAMES[type(shelf[0])], *(f"{own:,.0f}" for own in (*figures, *memory))]
            lines.append(f"| {' | '.join(cells)} |")
            peaks += memory
    return lines, max(peaks)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--terabytes", type=float, default=100)
    parser.add_argument("--files", type=int, default=1_000_000)
    parser.add_argument("--workers", type=int, default=2000)
    parser.add_argument("--plain", action="store_true", help="a conversion, with no shuffle")
    given = parser.parse_args()
    print("| Stage | Tasks | Files | Reads | Writes | MB to plan it | MB of a task's descriptors |")
    table, peak = simulate(given.terabytes, given.files, given.workers, not given.plain)
    print(*table, f"The largest process took {peak:,.0f} MB.", sep="\n")
    sys.exit(peak > 2000)
