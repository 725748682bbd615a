"""The work of a job as stages of tasks, and what leads from one stage's results to the next.

`Deferred` stands for a list of small values that will exist when the job runs. It names stages by
number only, so it can be sent to the worker that computes it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from recordmill.engine.runtime.staging_area import StagingArea
from recordmill.engine.runtime.task import Task


@dataclass(frozen=True, eq=False)
class Deferred:
    stage: int | None = None
    """They are the results of this stage's tasks,"""
    plan: Callable[..., Iterable[Any]] | None = None
    inputs: tuple[Deferred, ...] = ()
    """or what `plan` makes of these lists once they are whole,"""
    given: Sequence[Any] = ()
    """or known already."""
    changes: tuple[Callable[[Any], Any], ...] = ()
    """Applied to each item, in turn."""

    def each(self, change: Callable[[Any], Any]) -> Deferred:
        return Deferred(self.stage, self.plan, self.inputs, self.given, (*self.changes, change))

    def changed(self, item: Any) -> Any:
        for change in self.changes:
            item = change(item)
        return item

    def stages(self) -> list[int]:
        """The stages whose results it is computed from."""
        return sorted({one.stage for one in self._walk(set()) if one.stage is not None})

    def _walk(self, seen: set[Deferred]) -> Iterator[Deferred]:
        if self not in seen:
            seen.add(self)
            for one in self.inputs:
                yield from one._walk(seen)
            yield self

    def compute(self, results: Mapping[int, Sequence[Any]]) -> list[Any]:
        lists: dict[Deferred, list[Any]] = {}
        for one in self._walk(set()):
            found: Iterable[Any] = one.given if one.stage is None else results[one.stage]
            if one.plan:
                found = one.plan(*(lists[own] for own in one.inputs))
            lists[one] = [one.changed(item) for item in found]
        return lists[self]


def barrier(plan: Callable[..., Iterable[Any]], *inputs: Deferred) -> Deferred:
    """What `plan` gives for all of each input. It may be called more than once."""
    return Deferred(plan=plan, inputs=inputs)


@dataclass(frozen=True)
class Stage:
    """One task for each item."""

    items: Deferred
    label: str
    work: Callable[[Any, Task], Any] | None
    """None if the user's own Beam steps do the work."""
    passes_on: bool = False
    """Whether results may point to the spills that the items point to."""
    reusable: Callable[[Any], bool] | None = None
    """Whether a saved result still holds. Without this, it always does."""


@dataclass
class Stages:
    staging_area: StagingArea
    all: list[Stage] = field(default_factory=list)

    def run(self, items: Deferred, label: str, work: Any, **traits: Any) -> Deferred:
        self.all.append(Stage(items, label, work, **traits))
        return Deferred(stage=len(self.all) - 1)

    def tick(self) -> Deferred:
        """A task that does nothing. Beam runs no barrier whose inputs are all empty."""
        return self.run(Deferred(given=[None]), "", _nothing)

    def spent_spills(self, pinned: Iterable[int]) -> dict[int, list[int]]:
        """For each stage, those whose spills nothing will read again once it can begin.

        `pinned` stages have readers that are not known here.
        """
        holds: list[set[int]] = []
        finished: list[set[int]] = []
        readers: dict[int, set[int]] = {}
        kept = set(pinned)
        for number, stage in enumerate(self.all):
            above = stage.items.stages()
            read = set().union(*(holds[one] for one in above))
            holds.append({number} | (read if stage.passes_on else set()))
            finished.append(set(above).union(*(finished[one] for one in above)))
            for writer in read:
                readers.setdefault(writer, set()).add(number)
            # A task whose result can lapse may have to read again.
            kept |= read if stage.reusable or number in kept else set()
        spent: dict[int, list[int]] = {}
        for number, stage in enumerate(self.all):
            if stage.items.plan:
                gone = kept.union(*(spent.get(one, ()) for one in finished[number]))
                done = (writer for writer, own in readers.items() if own <= finished[number])
                spent[number] = [writer for writer in done if writer not in gone]
        return spent


def _nothing(item: None, task: Task) -> None:
    return None
