"""Where the tasks of a local run go: on threads or in processes, whole or divided.

These are pure functions of the job and the resources, so `benchmarks/schedule.py` can ask them
about a machine that is not there.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from recordmill.engine.runtime.partition_spec import PartitionSpec
from recordmill.resources import Resources

# More threads would only wait for the one that takes their rows.
_MOST_READERS = 8


class Processes(enum.Enum):
    """Which tasks run in worker processes."""

    NONE = enum.auto()
    GIL_BOUND = enum.auto()
    ALL = enum.auto()


@dataclass(frozen=True)
class TaskTraits:
    holds_gil: bool = False
    """It runs an operator that loops in Python, whose batches other processes can take."""
    parallel_inputs: int = 0
    """How many inputs it has that threads can compute side by side."""
    uses_replicas: bool = False
    """It stays in the driver, since each process would start a model's copies anew."""

    @classmethod
    def of(cls, item: Any) -> TaskTraits:
        spec = getattr(item, "spec", item)
        if not isinstance(spec, PartitionSpec):
            return cls()
        return cls(spec.holds_gil, spec.parallel_inputs, spec.uses_replicas)


@dataclass(frozen=True)
class Placement:
    in_process: bool
    """Whether the whole task is sent to a worker process. If not, it runs in the driver."""
    sends_batches: bool
    """Whether, in the driver, it sends the batches of GIL-bound operators to the processes."""
    threads: int
    """How many threads compute its inputs. It takes a slot for each."""


@dataclass(frozen=True)
class Layout:
    """How many tasks of a job run at once, and which of them in processes."""

    slots: int
    processes: Processes

    @classmethod
    def choose(
        cls,
        resources: Resources,
        input_bytes: int,
        holds_gil: bool,
        forced: Processes | None,
        stages: int = 1,
    ) -> Layout:
        """Threads, unless they would wait for the GIL and the job repays starting processes."""
        processes, slots = Processes.NONE, resources.slots(in_processes=True)
        work = input_bytes * stages
        if forced:
            processes = forced
        elif slots >= resources.many_workers and work >= resources.many_workers_input:
            processes = Processes.ALL
        elif slots > 1 and holds_gil and input_bytes >= resources.gil_bound_input:
            processes = Processes.GIL_BOUND
        return cls(resources.slots() if processes is Processes.NONE else slots, processes)

    def place(self, tasks: Sequence[TaskTraits]) -> list[Placement]:
        """For the tasks of one stage, in the order in which they are queued."""
        readers = min(self.slots // max(len(tasks), 1), _MOST_READERS)
        placements = []
        for number, task in enumerate(tasks):
            gil_bound = task.holds_gil and self.processes is not Processes.NONE
            # A stage's last tasks are divided, so that no worker idles while another finishes.
            divided = gil_bound and self.slots > 1 and len(tasks) - number <= self.slots
            stays = divided or task.uses_replicas
            in_process = not stays and (gil_bound or self.processes is Processes.ALL)
            threads = max(1, min(readers, task.parallel_inputs))
            placements.append(Placement(in_process, gil_bound, threads))
        return placements
