"""The operators that fill and read the cache. Each has the properties of what it stands for."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from recordmill import resources
from recordmill.engine.cache import kept_metrics, streams
from recordmill.engine.cache.entries import (
    EntryWriter,
    is_sound,
    read_footer,
    read_pieces,
    write_entry,
)
from recordmill.engine.cache.kept_metrics import Names
from recordmill.engine.physical.operators import after
from recordmill.engine.physical.plan import Operator, PhysicalNode, Properties
from recordmill.engine.runtime.metrics import add_up
from recordmill.engine.runtime.partition_spec import PartitionSpec
from recordmill.engine.runtime.stages import Deferred, Stages, barrier
from recordmill.engine.runtime.staging_area import StagingArea
from recordmill.engine.runtime.task import Task
from recordmill.errors import StorageError
from recordmill.io_connectors import storage


@dataclass(frozen=True)
class Entry:
    path: str
    names: Names
    is_there: bool = False


@dataclass(frozen=True)
class _Keeping(Operator):
    def properties(self, inputs: Sequence[Properties]) -> Properties:
        return inputs[0]


@dataclass(frozen=True)
class BySplits(_Keeping):
    """Below a source and row-wise steps: each partition, or each of its inputs, has an entry."""

    entries: Mapping[tuple[int, int | None], Entry]
    """By the partition's number, and that of its input or None."""

    def __str__(self) -> str:
        return "keep or reuse the rows of each split"

    def lower(self, node: PhysicalNode, inputs: Sequence[Deferred], stages: Stages) -> Deferred:
        return inputs[0].each(functools.partial(self._cached, node.label))

    def _cached(self, label: str, spec: PartitionSpec) -> PartitionSpec:
        def one(part: Any, number: int | None) -> PartitionSpec:
            entry = self.entries[spec.index, number]
            if entry.is_there:
                return streams.reusing(spec.index, part.size, label, entry.path, entry.names)
            return streams.keeping(part, label, entry.path, entry.names)

        if (spec.index, None) in self.entries:
            return one(spec, None)
        return dataclasses.replace(spec, inputs=tuple(map(one, spec.inputs, itertools.count())))


@dataclass(frozen=True)
class KeepRows(_Keeping):
    """An entry lists the partitions, and has the metrics of earlier stages. Each has a file."""

    entry: Entry

    def __str__(self) -> str:
        return "keep in the cache"

    def lower(self, node: PhysicalNode, inputs: Sequence[Deferred], stages: Stages) -> Deferred:
        above = stages.staging_area, stages.leading_to(inputs[0])
        return barrier(functools.partial(_listed, self.entry, node.label, *above), inputs[0])


def _listed(
    entry: Entry, label: str, area: StagingArea, above: set[int], specs: Sequence[PartitionSpec]
) -> list[PartitionSpec]:
    with contextlib.suppress(StorageError):
        if not is_sound(entry.path):
            sizes = [spec.size for spec in specs]
            write_entry(entry.path, {"sizes": sizes, "metrics": _metrics(entry, area, above)})
    return [streams.keeping(s, label, f"{entry.path}.{s.index}", entry.names) for s in specs]


def _metrics(entry: Entry, area: StagingArea, above: set[int]) -> dict[str, Any]:
    tasks = (pair for pair in area.task_metrics() if int(pair[0]) in above)
    return kept_metrics.kept(add_up(tasks), entry.names)


@dataclass(frozen=True)
class KeepFile(_Keeping):
    """Of a `Broadcast`."""

    entry: Entry
    file: str

    def __str__(self) -> str:
        return "keep the file in the cache"

    def lower(self, node: PhysicalNode, inputs: Sequence[Deferred], stages: Stages) -> Deferred:
        keep = functools.partial(self._keep, stages.leading_to(inputs[0]))
        return stages.run(after(Deferred(given=[None]), inputs[0]), node.label, keep)

    def _keep(self, above: set[int], _: None, task: Task) -> None:
        metrics = _metrics(self.entry, task.staging_area, above)
        if task.label in metrics["unkept"]:
            return
        path, size = task.staging_area.file(self.file), resources.sizes().remote_block
        with EntryWriter(self.entry.path) as writer, storage.open_read(path) as stream:
            while piece := stream.read(size):
                writer.add(piece)
            writer.finish({"metrics": metrics})
        streams.warn_of(writer.failure, task)


@dataclass(frozen=True)
class Reuse(Operator):
    """What `KeepRows` or `KeepFile` left. Its inputs are the files above that outputs publish."""

    entry: Entry
    original: Properties
    file: str | None

    def __str__(self) -> str:
        return "reuse from the cache"

    def properties(self, inputs: Sequence[Properties]) -> Properties:
        return self.original

    def lower(self, node: PhysicalNode, inputs: Sequence[Deferred], stages: Stages) -> Deferred:
        # A stage of its own, since counts add up within a stage and not across stages.
        restored = stages.run(after(Deferred(given=[None]), *inputs), node.label, self._restore)
        return restored if self.file else barrier(_only, restored)

    def _restore(self, _: None, task: Task) -> list[PartitionSpec]:
        path, names = self.entry.path, self.entry.names
        footer = read_footer(path)
        kept_metrics.replay(footer["metrics"], names, task)
        if self.file:
            with storage.create(task.staging_area.file(self.file)) as writer:
                for piece in read_pieces(path, footer):
                    writer.write(piece)
        sizes = enumerate(footer.get("sizes", ()))
        return [streams.reusing(n, size, task.label, f"{path}.{n}", names) for n, size in sizes]


def _only(results: Sequence[list[PartitionSpec]]) -> list[PartitionSpec]:
    return results[0]
