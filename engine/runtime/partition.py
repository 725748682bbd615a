"""What a step's own functions are given on a worker: whole partitions, and broadcast files."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from recordmill import resources
from recordmill.engine.compute.batch import Batch, Stream
from recordmill.engine.runtime.partition_spec import PartitionSpec
from recordmill.engine.runtime.task import Task, TaskContext
from recordmill.engine.shuffle import ordering
from recordmill.engine.shuffle.ordering import Order, Unsorted, in_order

_Made = TypeVar("_Made")


class Partition:
    """One partition, as the function of a `map_partitions` or a `broadcast` is given it.

    Iterating gives its batches, sorted if the operator asked for an order. It can be read more
    than once, and gives the same rows each time.
    """

    def __init__(self, spec: PartitionSpec, task: Task, order: Order | None = None) -> None:
        self._spec = spec
        self._task = task
        self._order = order
        self.number = spec.index
        self.size = spec.size
        self.first_row = spec.first_row
        """Given `RowNumbering`: how many rows the partitions before it hold."""
        self.first_position = spec.first_position
        """This plus a row's number here is its position. `PositionPartitioning` goes by those."""
        self.spilled_rows = spec.rows if spec.materialized else None
        """How many rows it has, if every step above has already run on all of them."""

    def __iter__(self) -> Stream:
        return self.sorted(self._order) if self._order else self._spec.read(self._task)

    def sorted(self, order: Order, change: Callable[[Batch], Batch] = lambda rows: rows) -> Stream:
        """The rows as `change` gives them, in order. It may be given a batch more than once."""
        spec, task = self._spec, self._task
        rows = spec.count(task)
        unsorted = Unsorted(lambda: map(change, spec.read(task)), spec.size, rows)
        return in_order(task, unsorted, order, 0, rows)

    @property
    def fits_memory(self) -> bool:
        load = ordering.load_of(self._spec.size, self._spec.count(self._task))
        return load <= resources.sizes().sort or bool(self._spec.broadcast_as)

    def prepared(self, make: Callable[[], _Made]) -> _Made:
        """What `make` gives. If the rows were broadcast, it is made once in each process."""
        name = self._spec.broadcast_as
        return self._task.staging_area.once(name, make) if name else make()


PartitionFunction = Callable[..., Stream]
"""Takes a `Partition` of each input, and then the `TaskContext`."""


@dataclass(frozen=True)
class PartitionMap:
    """The rows that a function makes of whole partitions."""

    label: str
    function: PartitionFunction
    specs: tuple[PartitionSpec, ...]
    order: Order | None
    sends_batches: bool = False
    """Whether the function passes its batches through `map_in_processes`."""

    rows = None
    materialized = False

    @property
    def size(self) -> int:
        return sum(spec.size for spec in self.specs)

    @property
    def uses_replicas(self) -> bool:
        return any(spec.uses_replicas for spec in self.specs)

    @property
    def holds_gil(self) -> bool:
        return self.sends_batches or any(spec.holds_gil for spec in self.specs)

    def read(self, task: Task) -> Stream:
        partitions = (Partition(spec, task, self.order) for spec in self.specs)
        return task.timed(self.label, self.function(*partitions, task.context(self.label)))


@dataclass(frozen=True)
class BroadcastFile:
    """A file in the staging area, and how to load it."""

    name: str
    load: Callable[[str], Any]

    def call(self, function: Callable[..., Stream], *arguments: Any) -> Stream:
        """Calls a function, whose last argument is the context, with the loaded file as `side`."""
        context: TaskContext = arguments[-1]
        staging_area = context.task.staging_area
        side = staging_area.once(
            self.name, functools.partial(self.load, staging_area.file(self.name))
        )
        yield from function(*arguments, side=side)
