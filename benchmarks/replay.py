"""The schedule that recordmill would make of a recorded job on more cores. It is a prediction.

The product's own `Layout` says where each task runs. The replay charges the serial parts in full,
the start of processes, what each process loads for itself, and the wait for the GIL. It assumes
that a task is as fast beside others as alone: no limit to the memory's or the disk's bandwidth.
"""

import heapq
import statistics
from collections import defaultdict
from dataclasses import dataclass

from recordmill.engine.runtime.placement import Layout, Processes, TaskTraits
from recordmill.resources import Resources

# A guess on the safe side: files in one folder share its lock, and the disk's journal.
_MOST_REMOVERS = 8


@dataclass(frozen=True)
class Prediction:
    start_up: float
    """Imports and planning, until the first wave of stages."""
    process_start: float
    barriers: float
    """All that the driver does between tasks."""
    waves: list[float]
    removals: float
    """Removing spills."""
    commit: float

    @property
    def seconds(self):
        serial = self.start_up + self.process_start + self.barriers + self.commit
        return serial + sum(self.waves) + self.removals


def gil_share(tasks):
    """Of the tasks' time. Waiting for the disk counts as not holding it."""
    free, held = (sum(task["ticks"][n] for task in tasks) for n in (0, 1))
    busy = sum(task["cpu"] for task in tasks) / sum(task["seconds"] for task in tasks)
    return held / max(free + held, 1) * min(busy, 1)


def thread_speed(threads, share):
    """Of each of so many threads that need one lock for `share` of their time, at random.

    This is mean value analysis of a closed queue.
    """
    waiting = 0.0
    for count in range(1, threads + 1):
        response = share * (1 + waiting)
        waiting = count * response / (1 - share + response)
    return 1 / (1 - share + response)


def pipelined_seconds(task, threads, share):
    """Threads compute the task's inputs, each once the one `threads` before it is consumed."""
    consumed = []
    for number, (computing, consuming) in enumerate(task["inputs"]):
        ready = computing + (consumed[number - threads] if number >= threads else 0)
        consumed.append(max(ready, consumed[-1] if consumed else 0) + consuming)
    whole = sum(map(sum, task["inputs"]))
    least = whole / (threads * thread_speed(threads, share))
    return task["seconds"] - whole + max(consumed[-1], least)


class _Machine:
    def __init__(self, record, cores):
        # The budget is left out: the machine is taken to have the memory for its cores.
        resources = Resources(workers=cores, driver_memory=0, task_memory=1, process_memory=0)
        self.layout = Layout.choose(
            resources, record["input_bytes"], record["holds_gil"], None, record["stages"]
        )
        early = Layout.choose(resources, record["input_bytes"], record["holds_gil"], None)
        self.has_head_start = "head_start" in record and early == self.layout
        self._load_seconds, self._loaded = defaultdict(float), set()
        for task in tasks_of(record["waves"]):
            for name, seconds in task["loads"].items():
                self._load_seconds[name] += seconds

    def wave_seconds(self, wave):
        free = [(0.0, slot) for slot in range(self.layout.slots)]
        dispatched = 0.0
        for task, seconds, slots, in_process in self._queue(wave):
            taken = [heapq.heappop(free) for _ in range(slots)]
            dispatched += task["dispatch"]
            process = taken[0][1] if in_process else "driver"
            loads = {(process, name) for name in task["loads"]} - self._loaded
            self._loaded |= loads
            end = max(taken[-1][0], dispatched) + seconds
            end += sum(self._load_seconds[name] for _, name in loads)
            for _, slot in taken:
                heapq.heappush(free, (end, slot))
        return max(free)[0]

    def _queue(self, wave):
        """Each task or subtask in the scheduler's order, with its seconds and its slots."""
        stages = sorted((stage["tasks"] for stage in wave["stages"].values()), key=len)
        placed = [self.layout.place([TaskTraits(**t["traits"]) for t in tasks]) for tasks in stages]
        in_driver = sum(not at.in_process for placements in placed for at in placements)
        for tasks, placements in zip(stages, placed, strict=True):
            share = gil_share(tasks)
            for task, at in zip(tasks, placements, strict=True):
                seconds, loading = task["seconds"], sum(task["loads"].values())
                if at.threads > 1:
                    seconds = pipelined_seconds(task, at.threads, share)
                if at.sends_batches and not at.in_process and task["batches"]:
                    yield task | {"loads": {}}, seconds - sum(task["batches"]), 1, False
                    for batch in task["batches"][0] - loading, *task["batches"][1:]:
                        yield task, batch, 1, True
                    continue
                rivals = 1 if at.in_process else min(in_driver, self.layout.slots)
                seconds = (seconds - loading) / thread_speed(rivals, share)
                yield task, seconds, at.threads, at.in_process


def tasks_of(waves):
    return [task for wave in waves for stage in wave["stages"].values() for task in stage["tasks"]]


def predict(record, cores):
    machine, waves = _Machine(record, cores), record["waves"]
    process_start = 0.0
    if machine.layout.processes is not Processes.NONE:
        first, later = record["first_process"], record["next_process"]
        spawning = first["spawn"] + (cores - 1) * later["spawn"]
        booting = statistics.fmean([first["boot"], later["boot"]])
        # They boot while the driver builds its graph and, given a head start, imports Beam.
        since = record["head_start" if machine.has_head_start else "scheduler_start"]
        meanwhile = waves[0]["began"] - since
        process_start = spawning + max(booting - meanwhile, 0)
    in_tasks = sum(task["seconds"] for task in tasks_of(waves))
    removals = [(r["ended"] - r["began"], r["files"], r["began"]) for r in record["removals"]]
    in_commit = sum(seconds for seconds, _, began in removals if began >= waves[-1]["ended"])
    in_waves = sum(seconds for seconds, _, _ in removals) - in_commit
    removers = min(cores, _MOST_REMOVERS)
    return Prediction(
        start_up=waves[0]["began"] - record["began"],
        process_start=process_start,
        barriers=waves[-1]["ended"] - waves[0]["began"] - in_tasks - in_waves,
        waves=[machine.wave_seconds(wave) for wave in waves],
        commit=record["ended"] - waves[-1]["ended"] - in_commit,
        removals=sum(seconds / max(min(files, removers), 1) for seconds, files, _ in removals),
    )
