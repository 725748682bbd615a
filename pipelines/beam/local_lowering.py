"""Stages as a Beam graph for this machine: one step for each wave of stages that are ready.

FnApiRunner would deal a stage's tasks to its workers in fixed shares, and run one stage at a time.
So each step gives its tasks to the run's `Scheduler`, and passes on a token when they are done.
"""

from __future__ import annotations

import contextlib
import functools
import uuid
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions

from recordmill.engine.runtime.placement import Processes
from recordmill.engine.runtime.scheduler import Scheduler
from recordmill.engine.runtime.stages import Deferred, Stages
from recordmill.errors import StorageError
from recordmill.io_connectors import storage
from recordmill.pipelines.beam.lowering import GATHER, SPREAD, Collection, Handle, Lowering

_TOKEN = (0, None)
# Beam fuses a chain of steps, and then builds and calls it by recursion.
_FUSED_WAVES = 32
# Beam pickles a step's function even here, so a step finds its lowering by name.
_lowerings: weakref.WeakValueDictionary[str, LocalLowering] = weakref.WeakValueDictionary()


class LocalLowering(Lowering):
    """The waves form one chain. A user's own Beam steps branch off it, and merge back into it."""

    def __init__(self, stages: Stages, processes: Processes | None) -> None:
        super().__init__(stages, lanes=None)
        self.scheduler = Scheduler(stages, processes)
        self._name = uuid.uuid4().hex
        self._chain: Collection | None = None
        self._chained: set[int] = set()
        self._waves = 0
        self._skipped: set[int] = set()
        self._barriers: list[tuple[Deferred, str]] = []
        _lowerings[self._name] = self

    def close(self) -> None:
        pinned = self._chained | self._results.keys()
        if self._stages.staging_area.resources.slots() > 1:
            self._skipped = self._stages.streamed() - pinned
        self._spent = self._stages.spent_spills(pinned, self._skipped)

    def start(self, pipeline: beam.Pipeline, input_bytes: int) -> None:
        self.scheduler.start(input_bytes)
        # Beam's own workers are for the user's steps. Each costs time at every step of the graph.
        has_user_steps = self._results or self._barriers[1:]
        workers = self.scheduler.layout.slots if has_user_steps else 1
        pipeline.options.view_as(DirectOptions).direct_num_workers = workers

    def release(self) -> None:
        self.scheduler.release()

    def remove_spills(self) -> None:
        if storage.is_local(self._stages.staging_area.folder):
            with contextlib.suppress(StorageError):
                self.scheduler.remove_spills(range(len(self._stages.all)))

    def stop(self) -> None:
        self.scheduler.close()

    def each(
        self, pipeline: beam.Pipeline, items: Deferred, label: str, handle: Handle
    ) -> Collection:
        ready = self._after(pipeline, items)
        numbered = self._keyed(ready, "Plan", self._step(self._numbered, self._add(items, label)))
        return self._do(self._apply(numbered, SPREAD, beam.GroupByKey()), _only_value, handle)

    def once(self, pipeline: beam.Pipeline, items: Deferred, label: str) -> Collection:
        ready = self._after(pipeline, items)
        return self._do(ready, self._step(self._computed, self._add(items, label)), None)

    def _add(self, items: Deferred, label: str) -> int:
        self._barriers.append((items, label))
        return len(self._barriers) - 1

    def _after(self, pipeline: beam.Pipeline, items: Deferred) -> Collection:
        """A collection whose one element comes once `items` can be computed."""
        if self._chain is None:
            create = beam.Create([_TOKEN]).with_output_types(tuple[int, Any])
            self._chain = self._apply(pipeline, "Create", create)
        for wave in self._stages.waves(items.stages(), self._chained):
            if taken := [number for number in wave if number in self._results]:
                inputs = [self._chain, *(self._results[number] for number in taken)]
                merged = self._apply(inputs, "Merge", beam.Flatten())
                gathered = self._apply(merged, GATHER, beam.GroupByKey())
                self._chain = self._keyed(gathered, "Take", self._step(self._take, taken))
            self._waves += 1
            if self._waves % _FUSED_WAVES == 0:
                self._chain = self._apply(self._chain, GATHER, beam.GroupByKey())
            ours = [number for number in wave if number not in taken]
            self._chain = self._keyed(self._chain, "Wave", self._step(self._run_wave, ours))
            self._chained.update(wave)
        return self._chain

    def _step(self, method: Any, argument: Any) -> Any:
        return functools.partial(_call, self._name, method.__name__, argument)

    def _run_wave(self, numbers: Sequence[int], _: Any) -> list[Any]:
        self.scheduler.run_wave(numbers, self._spent, self._skipped)
        return [_TOKEN]

    def _take(self, numbers: Sequence[int], group: tuple[int, Iterable[Any]]) -> list[Any]:
        named: dict[int, dict[str, Any]] = {number: {} for number in numbers}
        for number, name, result in filter(None, group[1]):
            named[number][name] = result
        for number, results in named.items():
            self.scheduler.results[number] = [results[name] for name in sorted(results)]
        return [_TOKEN]

    def _computed(self, barrier: int, _: Any) -> list[Any]:
        return self.scheduler.compute(*self._barriers[barrier])

    def _numbered(self, barrier: int, token: Any) -> list[Any]:
        return list(enumerate(self._computed(barrier, token)))


def _call(lowering: str, method: str, argument: Any, element: Any) -> Any:
    return getattr(_lowerings[lowering], method)(argument, element)


def _only_value(group: tuple[int, Iterable[Any]]) -> list[tuple[int, Any]]:
    return [(group[0], next(iter(group[1])))]
