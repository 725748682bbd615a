"""The cores and the memory of a run."""

import os

import pytest

from recordmill import ConfigError, machine, resources
from recordmill.pipelines.settings import Settings
from recordmill.resources import Resources
from tests.support.workbench import command, values

GB = 10**9
V2 = {
    "proc/self/cgroup": "0::/pod/job\n",
    "sys/fs/cgroup/pod/job/cpu.max": "max 100000\n",
    "sys/fs/cgroup/pod/job/memory.max": "max\n",
    "sys/fs/cgroup/pod/cpu.max": "250000 100000\n",
    "sys/fs/cgroup/pod/memory.max": "1000000\n",
}
# Inside a container, the path is the host's and the mount is the container's own group.
V1 = {
    "proc/self/cgroup": "4:memory:/docker/1f\n2:cpu,cpuacct:/docker/1f\n",
    "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "250000\n",
    "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000000\n",
}
V1_UNLIMITED = V1 | {
    "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712\n",
}
PHYSICAL = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize(
    ("files", "cores", "memory"),
    [(V2, 3, 10**6), (V1, 3, 10**6), (V1_UNLIMITED, 16, PHYSICAL), ({}, 16, PHYSICAL)],
)
def test_a_containers_limits_count(tmp_path, monkeypatch, files, cores, memory):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (machine.cores(tmp_path), machine.memory(tmp_path)) == (cores, memory)


def test_a_small_container_gets_one_task_whatever_the_budget(monkeypatch):
    monkeypatch.setattr(machine, "memory", lambda: GB // 2)
    assert Resources(workers=8).slots() == Resources(workers=8, memory=64 * GB).slots() == 1


@pytest.mark.parametrize(("given", "size"), [("4GB", 4 * GB), ("2 GiB", 2 << 30), (3e9, 3 * GB)])
def test_a_budget_is_a_number_or_text(resize, given, size):
    resize(batch=7)
    chosen = Settings(workers=3, memory=given).resources()
    assert chosen == Resources(workers=3, memory=size, sizes=resources.sizes())


def test_a_budget_that_is_no_size_is_refused():
    with pytest.raises(ConfigError, match="key 'memory': should be a size such as 4GB"):
        Settings(memory="plenty").resources()


def test_a_small_budget_is_refused_with_the_least_that_works(job):
    reader = job.csv(id=range(9))
    with pytest.raises(ConfigError, match="699 MB is too little .* at least 700MB"):
        job.through(reader, memory="699MB")
    assert values(job.through(reader, memory="700MB")) == list(range(9))


@pytest.mark.slow
def test_the_flag(job):
    job.csv(id=range(9))
    done = command("convert", "in.csv", "out", "--memory", "100MB")
    assert done.returncode == 2 and "at least 700MB" in done.stderr
    assert command("convert", "in.csv", "out", "--memory", "1GB").returncode == 0


def test_the_budget_bounds_the_tasks_that_run_at_once(job):
    step = {"type": "python", "function": "tests.engine.user_steps:note_company"}
    step["arguments"] = {"folder": str(job.folder)}
    out = job.through(job.csv(id=range(1000), split_bytes=200), step, workers=8, memory="1100MB")
    assert max(values(out, "running")) <= 2
