"""What a step's own functions are given on a worker: whole partitions, and broadcast files."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from recordmill.engine.exchange.ordering import Order, Unsorted, in_order
from recordmill.engine.rows import Stream
from recordmill.engine.tasks.chunk import Chunk
from recordmill.engine.tasks.task import Scope, Task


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
        chunk = self._chunk
        read = functools.partial(chunk.read, self._task)
        if self._order is None:
            return read()
        rows = chunk.count(self._task)
        return in_order(self._task, Unsorted(read, chunk.size, rows), self._order, 0, rows)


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
