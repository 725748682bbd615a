"""The rows that a job writes, by their ids and by their numbers in the dataset."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from recordmill.engine.commit.pending_write import rows_to_write
from recordmill.engine.physical.endpoints import WriteSink
from recordmill.engine.runtime.partition_spec import PartitionSpec
from recordmill.engine.runtime.task import RejectingContext, Task
from recordmill.io_connectors.datasets import hive
from recordmill.pipelines.trace.probes import Probes, Records, is_among
from recordmill.sink_protocols import KeepsManifest, ValidatesRows, partition_columns

Position = tuple[str, int]
"""A partition's folder, which is empty where there are none, and a number among its rows."""


class WrittenRows:
    def __init__(self, probes: Probes, writer: str) -> None:
        self._job = probes.job
        self._root = next(root for root in probes.plan.roots if root.label == writer)
        assert isinstance(self._root.operator, WriteSink)
        self._write = self._root.operator
        self.counts: Counter[str] = Counter()
        """By folder, once either question has been asked."""
        self._starts: list[Counter[str]] = []

    def positions(self, ids: Records) -> dict[int, Position]:
        """Of those that are written. `ids` are sorted."""
        positions: dict[int, Position] = {}
        self.counts, self._starts = Counter(), []
        for counts, found in self._job.each(self._root, functools.partial(_find, self._write, ids)):
            positions |= {id: (folder, self.counts[folder] + n) for id, folder, n in found}
            self._starts.append(self.counts.copy())
            self.counts.update(counts)
        return positions

    def ids_at(self, positions: Sequence[Position]) -> dict[Position, int]:
        self.positions(np.empty(0, np.uint64))
        ends = [*self._starts[1:], self.counts]
        asked = {
            index: {(f, n - start[f]): (f, n) for f, n in positions if start[f] <= n < end[f]}
            for index, (start, end) in enumerate(zip(self._starts, ends, strict=True))
        }
        by_partition = self._job.each(self._root, functools.partial(_pick, self._write, asked))
        return {position: id for found in by_partition for position, id in found.items()}


def _runs(write: WriteSink, spec: PartitionSpec, task: Task) -> Iterator[tuple[str, Records]]:
    """The ids in the order of writing, in runs with one folder."""
    sink = write.sink
    assert sink
    columns = partition_columns(sink) if isinstance(sink, KeepsManifest) else ()
    budget = sink.reject_budget if isinstance(sink, ValidatesRows) else 0
    with RejectingContext(task, task.label, budget, spec.index) as context:
        for shard, part in spec.shards():
            for rows in rows_to_write(sink, write.order, write.names, shard, part, context):
                start = 0
                for folder, run in (
                    hive.runs([rows.data], columns) if columns else [("", rows.data)]
                ):
                    yield folder, rows.ids[start : start + len(run)]
                    start += len(run)


def _find(
    write: WriteSink, wanted: Records, spec: PartitionSpec, task: Task
) -> tuple[Counter[str], list[tuple[int, str, int]]]:
    counts, found = Counter[str](), []
    for folder, ids in _runs(write, spec, task):
        numbers = np.flatnonzero(is_among(ids, wanted)).tolist()
        found += [(int(ids[number]), folder, counts[folder] + number) for number in numbers]
        counts[folder] += len(ids)
    return counts, found


def _pick(
    write: WriteSink,
    asked: Mapping[int, Mapping[Position, Position]],
    spec: PartitionSpec,
    task: Task,
) -> dict[Position, int]:
    counts, found, own = Counter[str](), {}, asked[spec.index]
    for folder, ids in _runs(write, spec, task) if own else ():
        for (wanted, number), position in own.items():
            if wanted == folder and 0 <= number - counts[folder] < len(ids):
                found[position] = int(ids[number - counts[folder]])
        counts[folder] += len(ids)
    return found
