"""The replay against schedules that can be worked out by hand, and against a real record."""

import json

import pytest

from benchmarks import schedule
from benchmarks.replay import pipelined_seconds, predict, tasks_of, thread_speed


def recorded(seconds, gil_share, input_bytes):
    """One stage, with a second before it and one after."""
    ticks = [100 - 100 * gil_share, 100 * gil_share]
    task = {"traits": {}, "loads": {}, "inputs": [], "batches": [], "dispatch": 0, "ticks": ticks}
    tasks = [task | {"seconds": each, "cpu": each} for each in seconds]
    wave = {"began": 1, "ended": 1 + sum(seconds), "stages": {0: {"tasks": tasks}}}
    process = {"spawn": 0, "boot": 0.5}
    job = {"input_bytes": input_bytes, "holds_gil": False, "stages": 1, "removals": []}
    times = {"began": 0, "scheduler_start": 1, "ended": 2 + sum(seconds)}
    return job | times | {"waves": [wave], "first_process": process, "next_process": process}


def test_serial_parts_and_the_longest_task_are_charged_in_full():
    record = recorded([1] * 7 + [5], 0.25, 10**10)
    assert predict(record, 1).seconds == pytest.approx(14)
    assert predict(record, 4).seconds == pytest.approx(2 + 0.5 + 1 + 5)


def test_threads_are_capped_by_the_gil():
    assert thread_speed(2, 0.2) == pytest.approx(1 / 1.04)
    (wave,) = predict(recorded([1] * 64, 0.25, 1000), 32).waves
    assert wave == pytest.approx(64 * 0.25)


def test_one_writer_bounds_a_shard():
    task = {"seconds": 40, "inputs": [[3, 1]] * 10}
    assert pipelined_seconds(task, 8, 0) == 3 + 10


@pytest.mark.slow
def test_a_real_record_replays_on_one_core_to_its_own_time(job):
    path, target = job.csv(id=range(500_000))["path"], job.folder / "record.json"
    schedule.record(["convert", path, job.folder / "out", "--shuffle", "--shards", 2], target)
    record = json.loads(target.read_text())
    assert len(record["waves"]) == record["stages"] == 3
    dispatch = sum(task["dispatch"] for task in tasks_of(record["waves"]))
    whole = record["ended"] - record["began"]
    assert predict(record, 1).seconds == pytest.approx(whole, abs=dispatch + 1e-4)
