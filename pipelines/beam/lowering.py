"""Stages as a Beam graph. No other part of the engine knows Beam.

It uses only the part of Beam that gives right answers on every runner: Create, single-output
ParDo, Flatten and GroupByKey.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.internal import pickler

from recordmill import resources
from recordmill.engine.runtime.stages import Deferred, Stages
from recordmill.engine.runtime.staging_area import StagingArea
from recordmill.engine.runtime.task import guarded, run_task
from recordmill.engine.runtime.task_list import TaskListFile
from recordmill.io_connectors import storage

Collection = Any
"""A Beam PCollection."""
GATHER, SPREAD = "Gather", "Spread"
"""Our two uses of GroupByKey: all results to one call, and what that call plans to all workers."""
_Numbered = Iterable[tuple[int, Any]]
Handle = Callable[[_Numbered], Iterable[Any]]


class Lowering:
    """Adds stages to one Beam pipeline, each at most once, for any runner.

    A stage is a ParDo over its tasks. A barrier gathers the results before it under one key,
    plans the next tasks, and spreads those by their index. `LocalLowering` replaces this for
    the local runner.

    `lanes` is how many elements to start from, on a runner that never widens a collection.
    """

    def __init__(self, stages: Stages, lanes: int | None) -> None:
        self._stages = stages
        self._lanes = lanes
        self._results: dict[int, Collection] = {}
        self._spent: dict[int, list[int]] = {}
        self._steps = 0

    def close(self) -> None:
        """No stage will be added, so spills can go as soon as their readers have finished."""
        self._spent = self._stages.spent_spills(pinned=self._results)

    def start(self, pipeline: beam.Pipeline, input_bytes: int) -> None:
        """Starts the workers, if they are ours and not the runner's."""

    def release(self) -> None:
        """Lets our workers end, because all tasks have finished."""

    def remove_spills(self) -> None:
        """Removes what our workers have spilled, sooner than the driver alone would."""

    def stop(self) -> None:
        """Ends our workers, whatever they are doing."""

    def take_in(self, results: Collection, label: str) -> Deferred:
        """Pairs of a unique name and a result, from Beam steps that are not stages."""
        items = self._stages.run(Deferred(), label, None)
        assert items.stage is not None
        self._results[items.stage] = self._keyed(results, "In", _bind(_as_result, items.stage))
        return items

    def each(
        self, pipeline: beam.Pipeline, items: Deferred, label: str, handle: Handle
    ) -> Collection:
        """What `handle` gives for some of the numbered items at a time, on any worker."""
        return self._each(pipeline, items, label, (), functools.partial(self._do, handle=handle))

    def once(self, pipeline: beam.Pipeline, items: Deferred, label: str) -> Collection:
        """The items of a barrier that waits for a stage, as elements."""
        plan = _bind(_planned, self._stages.staging_area, label, items, (), math.inf)
        return self._do(self._gathered(pipeline, items), _bind(_values, plan), None)

    def _stage(self, pipeline: beam.Pipeline, number: int) -> Collection:
        if number not in self._results:
            stage = self._stages.all[number]
            assert stage.work
            task = _bind(run_task, self._stages.staging_area, str(number), stage.label, stage.work)
            handle = _bind(_run_tasks, number, functools.partial(task, stage.reusable))

            def work(elements: Collection, unpack: Callable[[Any], _Numbered]) -> Collection:
                return self._keyed(elements, "Work", _bind(_handled, unpack, handle))

            spent = self._spent.get(number, ())
            self._results[number] = self._each(pipeline, stage.items, stage.label, spent, work)
        return self._results[number]

    def _each(
        self,
        pipeline: beam.Pipeline,
        items: Deferred,
        label: str,
        spent: Sequence[int],
        finish: Callable[[Collection, Callable[[Any], _Numbered]], Collection],
    ) -> Collection:
        staging_area = self._stages.staging_area
        if items.stage is not None:
            return finish(
                self._stage(pipeline, items.stage), _bind(_from_result, staging_area, items)
            )
        if not items.stages():
            tasks = items.compute({})
            lanes = self._lanes or len(tasks)
            many = len(tasks) > resources.sizes().tasks_through_beam
            held = TaskListFile.of(staging_area, tasks) if many else tasks
            create = beam.Create(range(lanes)).with_output_types(Any)
            in_lane = _bind(_in_lane, staging_area, label, held, len(tasks), lanes)
            return finish(self._apply(pipeline, "Create", create), in_lane)
        plan = _bind(
            _planned, staging_area, label, items, spent, resources.sizes().tasks_through_beam
        )
        planned = self._keyed(self._gathered(pipeline, items), "Plan", plan)
        spread = self._apply(planned, SPREAD, beam.GroupByKey())
        return finish(spread, _bind(_from_group, staging_area, label))

    def _gathered(self, pipeline: beam.Pipeline, items: Deferred) -> Collection:
        results = [self._stage(pipeline, number) for number in items.stages()]
        merged = results[0]
        if len(results) > 1:
            # Beam's Java fuser fails on a Flatten if only some of its inputs have other readers.
            results = [self._keyed(one, "Pass", _alone) for one in results]
            merged = self._apply(results, "Merge", beam.Flatten())
        return self._apply(merged, GATHER, beam.GroupByKey())

    def _do(self, elements: Collection, unpack: Any, handle: Handle | None) -> Collection:
        function = _bind(_handled, unpack, handle) if handle else unpack
        return self._apply(elements, "Do", flat_map(self._packed(function)))

    def _keyed(self, elements: Collection, name: str, function: Any) -> Collection:
        call = flat_map(self._packed(function))
        return self._apply(elements, name, call.with_output_types(tuple[int, Any]))

    def _packed(self, function: Any) -> _Packed:
        content, path = pickler.dumps(function, use_zlib=True), None
        if len(content) > resources.sizes().function_in_graph:
            path = self._stages.staging_area.new_note()
            storage.write_bytes(path, content)
        return _Packed(path or content)

    def _apply(self, inputs: Any, name: str, transform: beam.PTransform) -> Collection:
        self._steps += 1
        return inputs | f"({name} {self._steps})" >> transform


def flat_map(function: Callable[[Any], Iterable[Any]]) -> beam.PTransform:
    return beam.ParDo(_Call(function))


class _Call(beam.DoFn):
    """A plain DoFn: Beam's FlatMap would spend start-up time inferring types from bytecode."""

    def __init__(self, function: Callable[[Any], Iterable[Any]]) -> None:
        super().__init__()
        self._function = function

    def process(self, element: Any) -> Any:
        return self._function(element)

    def infer_output_type(self, _: Any) -> Any:
        return Any


class _Packed:
    """A pickled function, or the file that holds one. Dataflow limits the size of a job's graph."""

    def __init__(self, pickled: bytes | str) -> None:
        self._pickled = pickled
        self._function: Any = None

    def __call__(self, element: Any) -> Any:
        if self._function is None:
            pickled = self._pickled
            content = pickled if isinstance(pickled, bytes) else storage.read_bytes(pickled)
            self._function = pickler.loads(content, use_zlib=True)
        return self._function(element)


_bind = functools.partial


def _handled(unpack: Callable[[Any], _Numbered], handle: Handle, element: Any) -> Iterable[Any]:
    return handle(unpack(element))


def _run_tasks(stage: int, task: Callable[[int, Any], Any], items: _Numbered) -> Iterable[Any]:
    # All results have one key, so that a barrier's GroupByKey can follow at once.
    return ((0, (stage, index, task(index, item))) for index, item in items)


def _alone(element: Any) -> list[Any]:
    return [element]


def _as_result(stage: int, named: tuple[str, Any]) -> list[Any]:
    return [(0, (stage, *named))]


def _from_result(staging_area: StagingArea, items: Deferred, element: Any) -> _Numbered:
    _, (_, index, result) = element
    with staging_area.resources.in_use():
        return [(index, items.changed(result))]


def _in_lane(
    staging_area: StagingArea, label: str, tasks: Any, count: int, lanes: int, lane: int
) -> _Numbered:
    for index in range(lane, count, lanes):
        with guarded(staging_area, label):
            item = tasks[index]
        yield index, item


def _from_group(
    staging_area: StagingArea, label: str, group: tuple[int, Iterable[Any]]
) -> _Numbered:
    index, item = group[0], next(iter(group[1]))
    with guarded(staging_area, label):
        return [(index, item[index] if isinstance(item, TaskListFile) else item)]


def _values(plan: Callable[[Any], _Numbered], group: Any) -> list[Any]:
    return [value for _, value in plan(group)]


def _planned(
    staging_area: StagingArea,
    label: str,
    items: Deferred,
    spent: Sequence[int],
    most: float,
    group: Any,
) -> _Numbered:
    # Keyed by index, so that a task that ran twice counts once.
    by_stage: dict[int, dict[Any, Any]] = {stage: {} for stage in items.stages()}
    for stage, index, result in group[1]:
        by_stage[stage][index] = result
    results = {n: [by_index[i] for i in sorted(by_index)] for n, by_index in by_stage.items()}
    with guarded(staging_area, label):
        staging_area.remove_spills(spent)
        planned = items.compute(results)
        if len(planned) > most:
            planned = [TaskListFile.of(staging_area, planned)] * len(planned)
        return list(enumerate(planned))
