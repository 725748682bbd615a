"""The work of a job as stages of tasks, and what leads from one stage's results to the next."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from recordmill.engine.runtime.staging_area import StagingArea
from recordmill.engine.runtime.task import Task


@dataclass(frozen=True, eq=False)
class Deferred:
    """A list of small values, such as partition specs, that will exist when the job runs.

    It has one of three origins: the results of the tasks of `stage`, what the barrier `plan`
    makes of its `inputs` once those are complete, or the `given` values. `changes` are then
    applied to each item. It names stages by number only, so it can be sent to any worker.
    """

    stage: int | None = None
    plan: Callable[..., Iterable[Any]] | None = None
    inputs: tuple[Deferred, ...] = ()
    given: Sequence[Any] = ()
    changes: tuple[Callable[[Any], Any], ...] = ()

    def each(self, change: Callable[[Any], Any]) -> Deferred:
        return dataclasses.replace(self, changes=(*self.changes, change))

    def changed(self, item: Any) -> Any:
        for change in self.changes:
            item = change(item)
        return item

    def stages(self) -> list[int]:
        """The stages whose results it is computed from."""
        return sorted({node.stage for node in _walk(self, set()) if node.stage is not None})

    def compute(self, results: Mapping[int, Sequence[Any]]) -> list[Any]:
        lists: dict[Deferred, list[Any]] = {}
        for node in _walk(self, set()):
            items: Iterable[Any] = node.given if node.stage is None else results[node.stage]
            if node.plan:
                items = node.plan(*(lists[input] for input in node.inputs))
            lists[node] = [node.changed(item) for item in items]
        return lists[self]


def _walk(root: Deferred, seen: set[Deferred]) -> Iterator[Deferred]:
    """The root and all that it is computed from, each after its inputs."""
    if root not in seen:
        seen.add(root)
        for input in root.inputs:
            yield from _walk(input, seen)
        yield root


def barrier(plan: Callable[..., Iterable[Any]], *inputs: Deferred) -> Deferred:
    """What `plan` returns, given the complete list of each input. It may be called twice."""
    return Deferred(plan=plan, inputs=inputs)


@dataclass(frozen=True)
class Stage:
    """One task for each of the `items`, which calls `work(item, task)`.

    Tasks are independent and idempotent. Rows go to spill files, and results only describe them.
    """

    items: Deferred
    label: str
    work: Callable[[Any, Task], Any] | None
    """None if the user's own Beam steps do the work."""
    passes_on: bool = False
    """Whether results may point to the spills that the items point to."""
    reusable: Callable[[Any], bool] | None = None
    """Whether a saved result still holds. Without this, it always does."""
    bypass: Callable[[Any], Any] | None = None
    """For a spill: an item's result if nothing is spilled, and the reader computes the rows."""


@dataclass
class Stages:
    """The stages of one job, numbered in an order in which they can run."""

    staging_area: StagingArea
    all: list[Stage] = field(default_factory=list)
    holds_gil: bool = False
    """Whether any of them runs an operator that loops in Python."""
    _streamable: set[int] = field(default_factory=set)

    def run(self, items: Deferred, label: str, work: Any, **traits: Any) -> Deferred:
        self.all.append(Stage(items, label, work, **traits))
        return Deferred(stage=len(self.all) - 1)

    def tick(self) -> Deferred:
        """A task that does nothing. Beam runs no barrier whose inputs are all empty."""
        return self.run(Deferred(given=[None]), "", _nothing)

    def allow_streaming(self, specs: Deferred) -> None:
        """Declares that a reader takes these partitions once and in order, spilled or not."""
        if specs.stage is not None and self.all[specs.stage].bypass:
            self._streamable.add(specs.stage)

    def streamed(self) -> set[int]:
        """The spill stages that can be skipped: their only reader allows streaming."""
        readers = Counter(number for stage in self.all for number in stage.items.stages())
        return {number for number in self._streamable if readers[number] == 1}

    def leading_to(self, items: Deferred) -> set[int]:
        """The stages that must have finished before `items` are known."""
        return {number for wave in self.waves(items.stages(), ()) for number in wave}

    def waves(self, wanted: Iterable[int], finished: Collection[int]) -> list[list[int]]:
        """The `wanted` stages and all that they need, each in the earliest wave that it can be."""
        needed = set(wanted).difference(finished)
        for number in reversed(range(len(self.all))):
            if number in needed:
                needed.update(set(self.all[number].items.stages()).difference(finished))
        depths: dict[int, int] = {}
        waves: defaultdict[int, list[int]] = defaultdict(list)
        for number in sorted(needed):
            above = (depths.get(input, 0) for input in self.all[number].items.stages())
            depths[number] = 1 + max(above, default=0)
            waves[depths[number]].append(number)
        return [waves[depth] for depth in sorted(waves)]

    def spent_spills(
        self, pinned: Iterable[int], skipped: Collection[int] = ()
    ) -> dict[int, list[int]]:
        """For each stage, those whose spills nothing will read again once it can begin.

        `pinned` stages have readers that are not known here. `skipped` ones are bypassed.
        """
        points_to: list[set[int]] = []
        ancestors: list[set[int]] = []
        readers: dict[int, set[int]] = {}
        kept = set(pinned)
        for number, stage in enumerate(self.all):
            inputs = stage.items.stages()
            read = set().union(*(points_to[input] for input in inputs))
            points_to.append({number} | (read if stage.passes_on or number in skipped else set()))
            ancestors.append(set(inputs).union(*(ancestors[input] for input in inputs)))
            for writer in read:
                readers.setdefault(writer, set()).add(number)
            # A task whose result can lapse may have to read again.
            kept |= read if stage.reusable or number in kept else set()
        spent: dict[int, list[int]] = {}
        for number, stage in enumerate(self.all):
            if stage.items.plan:
                gone = kept.union(*(spent.get(above, ()) for above in ancestors[number]))
                done = (writer for writer in readers if readers[writer] <= ancestors[number])
                spent[number] = [writer for writer in done if writer not in gone]
        return spent


def _nothing(item: None, task: Task) -> None:
    return None
