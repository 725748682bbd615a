"""Local workers share a queue, divide tasks and start processes, and none of it shows."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys

import fsspec
import psutil
import pytest

import recordmill
from recordmill import DataError, RecordmillError
from recordmill.engine.runtime import partition_spec
from recordmill.engine.runtime.process_pool import ProcessPool
from tests.pipelines.test_failures import PROCESSES, Held, gone
from tests.support import models
from tests.support.cluster import BIN, ROOT, wait_for
from tests.support.tiny_sizes import Limits, processes_for_any_size
from tests.support.workbench import command, contents, values

FORCED = ["--direct_running_mode=multi_processing"]
SHUFFLE = {"type": "assign_shards", "num_shards": 2, "shuffle": True}


def python(name, **arguments):
    return {"type": "python", "function": f"tests.engine.user_steps:{name}", "arguments": arguments}


def outcome(job, *steps, **options):
    """All that a user sees of a run, but for its times."""
    writer = {"type": "write_parquet", "path": "out", "if_exists": "overwrite"}
    try:
        summary = job.run(*steps, writer, force=True, **options)
    except RecordmillError as error:
        return type(error), str(error)
    return contents("out"), summary.warnings, [step | {"seconds": 0} for step in summary.steps]


def one_partition(job, **columns):
    """Small files, which are a batch each under `Limits`, and one task together."""
    for start in range(0, 3000, 200):
        job.csv(f"in/{start:04}.csv", **{k: v[start : start + 200] for k, v in columns.items()})
    return {"type": "read_csv", "path": "in"}


def other_pids(job):
    return {int(path.name[4:]) for path in job.folder.glob("pid-*")} - {os.getpid()}


def test_a_long_task_holds_up_no_other(job):
    step = python("first_waits_for_the_rest", folder=str(job.folder), rows=1000)
    out = job.through(job.csv(id=range(1000), split_bytes=200), step, workers=2)
    assert values(out) == list(range(1000))


@pytest.mark.parametrize(("rows", "split_bytes"), [(1000, 200), (100_000, None)])
def test_a_tiny_job_or_one_batch_starts_no_process(job, monkeypatch, rows, split_bytes):
    monkeypatch.delattr(ProcessPool, "start")
    out = job.through(job.csv(id=range(rows), split_bytes=split_bytes), python("same"), workers=8)
    assert len(values(out)) == rows


def test_several_threads_make_one_shuffled_shard(job, monkeypatch, resize):
    threads, read = [], partition_spec.read_on_threads

    def noting(reads, task):
        threads.append(task.threads)
        return read(reads, task)

    monkeypatch.setattr(partition_spec, "read_on_threads", noting)
    resize(streamed_shard=0, read_ahead=1000, partition=1000)
    with Limits().applied():
        steps = one_partition(job, id=range(3000)), SHUFFLE
        alone = outcome(job, *steps, workers=1)
        assert not threads
        assert outcome(job, *steps, workers=6) == alone and threads[-2:] == [3, 3]


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"key": "k"}])
def test_the_batches_of_one_partition_go_to_processes(job, options):
    reader = one_partition(job, id=range(3000), k=[n % 300 for n in range(3000)])
    steps = reader, python("by_batch", folder=str(job.folder)) | options, SHUFFLE
    with Limits(cells=1, cell=1 << 20).applied():
        alone = outcome(job, *steps, workers=1)
        assert len(set(values("out", "first"))) > 5 and not other_pids(job)
        assert outcome(job, *steps, workers=2, beam_options=FORCED) == alone
    assert other_pids(job) and not any(map(psutil.pid_exists, other_pids(job)))


@pytest.mark.slow
def test_a_file_of_a_few_megabytes_gets_processes_with_no_flag(job):
    steps = job.csv(id=range(10**6)), python("by_batch", folder=str(job.folder)), SHUFFLE
    assert outcome(job, *steps, workers=1) == outcome(job, *steps, workers=2)
    assert other_pids(job)


@pytest.mark.slow
def test_many_workers_run_every_stage_in_processes(job, monkeypatch):
    group = {"type": "group_by", "key": "k", "columns": {"total": "sum(x)"}}
    columns = {"k": [n % 50 for n in range(3000)], "x": [n / 7 for n in range(3000)]}
    steps = job.csv(split_bytes=9000, **columns), group, SHUFFLE
    alone = outcome(job, *steps, workers=1)
    monkeypatch.delattr("recordmill.engine.runtime.scheduler.copy_of")
    with processes_for_any_size():
        assert outcome(job, *steps, workers=4) == alone


@pytest.mark.slow
def test_rows_past_a_limit_are_not_read(job):
    steps = one_partition(job, id=range(3000)), python("same"), {"type": "limit", "rows": 200}
    with Limits().applied(), processes_for_any_size():
        assert outcome(job, *steps, workers=1) == outcome(job, *steps, workers=3)
    assert values("out") == list(range(200))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fails_at", "message"),
    [(1500, "step 'python' failed: ValueError: no 1500"), (1900, "'bad' is not a valid")],
)
def test_the_first_failure_in_row_order_is_reported(job, fails_at, message):
    reader = one_partition(job, id=["bad" if n == 1600 else str(n) for n in range(3000)])
    steps = reader | {"schema": {"id": "int64"}}, python("fail_at", id=fails_at)
    with Limits(batch=300).applied():
        alone = outcome(job, *steps, workers=1)
        assert message in alone[1]
        assert outcome(job, *steps, workers=3, beam_options=FORCED) == alone


@pytest.mark.slow
@pytest.mark.parametrize("budget", [2, 9])
def test_bad_chats_are_counted_across_processes(job, generated_models, budget):
    with open("chats.jsonl", "w") as file:
        for n in range(3000):
            roles = ["user"] if n % 600 == 599 else ["user", "assistant"]
            turns = [{"role": role, "content": f"hello {n}"} for role in roles]
            print(json.dumps({"messages": turns}), file=file)
    step = {"type": "tokenize_chat", "tokenizer": models.SMOL, "max_bad_rows": budget}
    steps = {"type": "read_jsonl", "path": "chats.jsonl"}, step
    alone = outcome(job, *steps, workers=1)
    assert alone[0] is DataError if budget < 5 else "5 bad rows" in alone[1][0]
    assert outcome(job, *steps, workers=2, beam_options=FORCED) == alone


def test_a_daemon_process_gets_threads(job, monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    step = python("by_batch", folder=str(job.folder))
    with processes_for_any_size():
        out = job.through(job.csv(id=range(999), split_bytes=400), step, workers=4)
    assert len(values(out)) == 666 and not other_pids(job)


@pytest.mark.slow
def test_a_worker_that_dies_gives_one_line_whatever_lies_in_the_working_directory(job):
    (job.folder / "signal.py").write_text("raise ImportError")
    (job.folder / "dying.py").write_text(
        "import os\ndef die(batch):\n    return os.kill(os.getpid(), 9) if len(batch) else batch\n"
    )
    steps = [job.csv(id=range(9)), {"type": "python", "function": "dying:die"}]
    steps.append({"type": "write_parquet", "path": "out"})
    (job.folder / "job.yaml").write_text(json.dumps({"steps": steps}))
    done = command("run", "job.yaml", *PROCESSES)
    (line,) = (line for line in done.stderr.splitlines() if "rows read" not in line)
    assert done.returncode == 1 and line.startswith("error: a worker process died (SIGKILL).")


@pytest.mark.slow
def test_an_output_in_memory_is_written_by_the_driver(job):
    writer = {"type": "write_parquet", "path": f"memory://{job.folder.name}"}
    with processes_for_any_size():
        job.run(job.csv(id=range(1000), split_bytes=400), writer, workers=4, staging="staging")
    fsspec.filesystem("memory").get(writer["path"], "out", recursive=True)
    assert values("out") == list(range(1000))


SCRIPT = """
import os, sys, threading, types
from dataclasses import dataclass

import pyarrow as pa
import recordmill
from recordmill import Source, SourcePlan, Split

print("began")
sys.path.append("lib")
os.environ["SET_LATE"] = "7"
FACTOR, LOCK = 10, threading.Lock()
# No other process can import this one.
sys.modules["made_up"] = types.ModuleType("made_up")


@dataclass(frozen=True, kw_only=True)
class Span(Split):
    first: int


class Numbers(Source):
    def plan(self):
        splits = [Span(size=40 << 20, first=first) for first in range(0, 60, 10)]
        return SourcePlan(schema=pa.schema({"id": pa.int64()}), splits=splits, inputs={})

    def read(self, split, schema, context):
        assert isinstance(split, Span)
        yield pa.record_batch({"id": range(split.first, split.first + 10)})


def marked(batch):
    import helper

    value = FACTOR * int(os.environ["SET_LATE"]) + helper.ONE
    columns = {"value": value, "elsewhere": int(os.getpid() != DRIVER)}
    lists = {name: pa.array([v] * len(batch), pa.int64()) for name, v in columns.items()}
    return {"id": batch["id"], **lists}


def locking(batch):
    with LOCK:
        return marked(batch)


def importing(batch):
    import made_up

    return marked(batch)


DRIVER = os.getpid()
steps = [{"type": "__main__:Numbers"}, {"type": "python", "function": f"__main__:{sys.argv[1]}"}]
steps += [{"type": "assign_shards", "num_shards": 1}, {"type": "write_parquet", "path": "out"}]
recordmill.run({"steps": steps}, workers=2)
assert Numbers.read.__globals__ is globals()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "function", "elsewhere"),
    [("file", "marked", 1), ("-c", "marked", 1), ("-c", "locking", 0), ("-c", "importing", 0)],
)
def test_a_script_needs_no_guard_and_a_notebook_no_file(job, how, function, elsewhere):
    (job.folder / "lib").mkdir()
    (job.folder / "lib/helper.py").write_text("ONE = 1\n")
    (job.folder / "script.py").write_text(SCRIPT)
    program = ["script.py"] if how == "file" else ["-c", SCRIPT]
    done = subprocess.run([sys.executable, *program, function], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "began\n"), done.stderr
    assert "Traceback" not in done.stderr and "leaked" not in done.stderr
    assert values("out") == list(range(60)) and set(values("out", "value")) == {71}
    assert set(values("out", "elsewhere")) == {elsewhere}


@pytest.mark.slow
def test_workers_end_with_a_killed_driver_and_a_rerun_resumes(job):
    held = Held(job)
    driver = held.start(*PROCESSES)
    wait_for(lambda: len({pid for first, pid in held.seen() if first >= held.from_id}) == 2)
    family = psutil.Process(driver.pid).children(recursive=True)
    driver.kill()
    driver.wait()
    assert gone(family)
    finished = {first for first, _ in held.seen() if first < held.from_id}
    held.go()
    assert recordmill.run("job.yaml").rows_read == 1000
    again = {first for first, pid in held.seen() if pid == os.getpid()}
    assert finished and again and finished.isdisjoint(again)


@pytest.mark.slow
def test_ctrl_c_in_a_terminal_reaches_all_processes_and_prints_one_line(job):
    held = Held(job)
    driver = subprocess.Popen(
        [BIN / "recordmill", "run", "job.yaml", *PROCESSES],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    wait_for(lambda: len({pid for first, pid in held.seen() if first >= held.from_id}) == 2)
    family = psutil.Process(driver.pid).children(recursive=True)
    os.killpg(driver.pid, signal.SIGINT)
    # The workers are never let go, so the driver has to end them.
    _, errors = driver.communicate(timeout=60)
    said = [line for line in errors.splitlines() if "rows read" not in line]
    assert driver.returncode == 130 and len(said) == 1 and said[0].startswith("stopped."), errors
    assert gone(family) and not (job.folder / "out").exists()
