"""A split that is exact within each class, without moving a row.

A first pass counts each class in each chunk. A row then knows its rank in its class, and a seeded
permutation of the ranks says which part it is in.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recordmill.engine.chunk import Chunk, Rows, Stream
from recordmill.engine.flow import Flow, barrier, stage
from recordmill.engine.hashing import Hashes, key_hash, permute, scramble, uniform
from recordmill.engine.materialize import unsharded
from recordmill.engine.task import Scope, Task
from recordmill.errors import DataError

MAX_CLASSES = 1_000_000

Mark = Callable[[Callable[[Rows, Scope], NDArray[Any]], Stream, Scope], Stream]
_Counted = tuple[Chunk, Hashes, NDArray[np.int64]]


def stratified(
    flow: Flow, label: str, columns: Sequence[str], edges: NDArray[Any], seed: int, mark: Mark
) -> Flow:
    counted = stage(flow.chunks, label, functools.partial(_count_classes, columns=columns))
    plan = functools.partial(_plan, label=label, columns=columns, edges=edges, seed=seed, mark=mark)
    return unsharded(flow, label).but(chunks=barrier([counted], label, plan), spilled=False)


def _classes(rows: Rows, columns: Sequence[str]) -> Hashes:
    return key_hash(map(rows.batch.column, columns), rows.size)


def _count_classes(chunk: Chunk, task: Task, columns: Sequence[str]) -> _Counted:
    hashes = [np.empty(0, np.uint64), *(_classes(rows, columns) for rows in chunk.read(task))]
    classes, counts = np.unique(np.concatenate(hashes), return_counts=True)
    _check_class_count(len(classes), task.label)
    return chunk, classes, counts


def _check_class_count(count: int, label: str) -> None:
    if count > MAX_CLASSES:
        raise DataError(
            f"step '{label}' stratifies by more than {MAX_CLASSES:,} classes. "
            "Bucketize the column first, or split by `key`."
        )


def _plan(
    counted: Sequence[_Counted],
    label: str,
    columns: Sequence[str],
    edges: NDArray[Any],
    seed: int,
    mark: Mark,
) -> list[Chunk]:
    everything = np.unique(np.concatenate([classes for _, classes, _ in counted]))
    _check_class_count(len(everything), label)
    totals = np.zeros(len(everything), np.int64)
    places, before = [np.searchsorted(everything, classes) for _, classes, _ in counted], []
    for own, (_, _, counts) in zip(places, counted, strict=True):
        before.append(totals[own])
        totals[own] += counts
    return [
        chunk.only(chunk.origins).then(
            label, _Dealer(columns, classes, first, totals[own], edges, seed, mark)
        )
        for (chunk, classes, _), own, first in zip(counted, places, before, strict=True)
    ]


@dataclass(frozen=True, eq=False)
class _Dealer:
    columns: Sequence[str]
    classes: Hashes
    before: NDArray[np.int64]
    """How many rows of each class the earlier chunks hold."""
    totals: NDArray[np.int64]
    edges: NDArray[Any]
    seed: int
    mark: Mark

    def __call__(self, stream: Stream, scope: Scope) -> Stream:
        return self.mark(functools.partial(self._choose, self.before.copy()), stream, scope)

    def _choose(self, seen: NDArray[np.int64], rows: Rows, _: Scope) -> NDArray[Any]:
        own = np.searchsorted(self.classes, _classes(rows, self.columns))
        order = np.argsort(own, kind="stable")
        ranks = np.empty(rows.size, np.int64)
        ranks[order] = np.arange(rows.size) - np.searchsorted(own[order], own[order])
        ranks += seen[own]
        seen += np.bincount(own, minlength=len(seen))
        totals, seeds = self.totals[own], scramble(self.classes[own], self.seed)
        places = permute(ranks.astype(np.uint64), totals.astype(np.uint64), seeds)
        # Each class rounds up or down by its own chance, so small classes do not favour one part.
        limits = np.floor(np.round(self.edges[:, None] * totals, 6) + uniform(seeds))
        return np.asarray((places >= limits).sum(axis=0))
