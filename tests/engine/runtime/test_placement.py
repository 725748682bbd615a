"""Which tasks run on threads and which in processes, on machines of any size."""

import pytest

from recordmill import machine
from recordmill.engine.runtime.placement import Layout, Processes, TaskTraits
from recordmill.resources import Resources

MB, GB = 10**6, 10**9


@pytest.fixture(autouse=True)
def large_machine(monkeypatch):
    monkeypatch.setattr(machine, "memory", lambda: 256 * GB)


@pytest.mark.parametrize(
    ("workers", "size", "holds_gil", "processes"),
    [
        (2, 10 * GB, False, Processes.NONE),
        (32, 10 * MB, False, Processes.NONE),
        (32, 1000, True, Processes.NONE),
        (1, 10 * GB, True, Processes.NONE),
        (2, 3 * MB, True, Processes.GIL_BOUND),
        (32, 3 * MB, True, Processes.GIL_BOUND),
        (32, GB, False, Processes.ALL),
    ],
)
def test_processes_start_only_where_they_pay(workers, size, holds_gil, processes):
    layout = Layout.choose(Resources(workers=workers), size, holds_gil, None)
    assert layout == Layout(workers, processes)


def test_many_stages_make_a_small_input_worth_processes():
    layout = Layout.choose(Resources(workers=32), 10 * MB, False, None, stages=25)
    assert layout.processes is Processes.ALL


def test_the_budget_pays_for_processes_as_well_as_for_tasks():
    resources = Resources(workers=32, memory=4 * GB)
    assert Layout.choose(resources, MB, False, None) == Layout(9, Processes.NONE)
    assert Layout.choose(resources, GB, False, None) == Layout(6, Processes.ALL)


def test_the_last_tasks_that_hold_the_gil_are_divided():
    placed = Layout(2, Processes.GIL_BOUND).place([TaskTraits(holds_gil=True)] * 5)
    assert [task.in_process for task in placed] == [True, True, True, False, False]
    assert all(task.sends_batches for task in placed)


@pytest.mark.parametrize(("shards", "threads"), [(1, 8), (4, 8), (16, 2), (17, 1), (99, 1)])
def test_few_shards_share_out_the_workers(shards, threads):
    placed = Layout(32, Processes.ALL).place([TaskTraits(parallel_inputs=50)] * shards)
    assert {task.threads for task in placed} == {threads}
