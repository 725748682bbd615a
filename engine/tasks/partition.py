"""What a step's own functions are given on a worker: whole partitions, and broadcast files."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from recordmill.engine.exchange import ordering
from recordmill.engine.exchange.ordering import Order, Unsorted, in_order
from recordmill.engine.rows import Rows, Stream
from recordmill.engine.tasks.chunk import Chunk
from recordmill.engine.tasks.task import Scope, Task

_Made = TypeVar("_Made")


class Partition:
    """Iterate over it for its batches of rows."""

    def __init__(self, chunk: Chunk, task: Task, order: Order | None = None) -> None:
        self._chunk = chunk
        self._task = task
        self._order = order
        self.number = chunk.index
        self.first_row = chunk.first_row
        """Given `Numbered`: how many rows the partitions before it hold."""
        self.first_place = chunk.first_place
        """This plus a row's number here is its place, which `ToPlaces` can send rows back to."""
        self.spilled_rows = chunk.rows if chunk.at_rest else None
        """How many rows it has, if every step above has already run on all of them."""

    def __iter__(self) -> Stream:
        return self.sorted(self._order) if self._order else self._chunk.read(self._task)

    def sorted(self, order: Order, change: Callable[[Rows], Rows] = lambda rows: rows) -> Stream:
        """The rows as `change` gives them, in order. It may be given a batch more than once."""
        chunk, task = self._chunk, self._task
        rows = chunk.count(task)
        unsorted = Unsorted(lambda: map(change, chunk.read(task)), chunk.size, rows)
        return in_order(task, unsorted, order, 0, rows)

    @property
    def fits_memory(self) -> bool:
        load = ordering.load_of(self._chunk.size, self._chunk.count(self._task))
        return load <= ordering.SORT_BYTES or bool(self._chunk.broadcast_as)

    def prepared(self, make: Callable[[], _Made]) -> _Made:
        """What `make` gives. If the rows were broadcast, it is made once in each process."""
        name = self._chunk.broadcast_as
        return self._task.workspace.once(name, make) if name else make()


PartitionFunction = Callable[..., Stream]
"""Takes a `Partition` of each input, and then the `Scope`."""


@dataclass(frozen=True)
class Applied:
    """The rows that a function makes of whole partitions."""

    label: str
    function: PartitionFunction
    chunks: tuple[Chunk, ...]
    order: Order | None

    rows = None
    at_rest = False

    @property
    def size(self) -> int:
        return sum(chunk.size for chunk in self.chunks)

    def read(self, task: Task) -> Stream:
        partitions = (Partition(chunk, task, self.order) for chunk in self.chunks)
        return task.timed(self.label, self.function(*partitions, task.scope(self.label)))


@dataclass(frozen=True)
class SideFile:
    """A file in the workspace, and how to load it."""

    name: str
    load: Callable[[str], Any]

    def call(self, function: Callable[..., Stream], *arguments: Any) -> Stream:
        """Calls a function whose last argument is a `Scope`, with what was loaded as `side`."""
        scope: Scope = arguments[-1]
        workspace = scope.task.workspace
        side = workspace.once(self.name, functools.partial(self.load, workspace.file(self.name)))
        yield from function(*arguments, side=side)
