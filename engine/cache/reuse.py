"""The last rule of a plan with a cache: what is there is read, and what is not is kept."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from recordmill.engine.cache import kept_metrics
from recordmill.engine.cache.entries import read_footer
from recordmill.engine.cache.folder import CacheFolder
from recordmill.engine.cache.kept_metrics import Names
from recordmill.engine.cache.keys import Keys
from recordmill.engine.cache.operators import BySplits, Entry, KeepFile, KeepRows, Reuse
from recordmill.engine.cache.points import Points, points_of
from recordmill.engine.compute.hashing import digest
from recordmill.engine.physical.endpoints import Scan
from recordmill.engine.physical.operators import Broadcast, Map
from recordmill.engine.physical.plan import PhysicalNode, PhysicalPlan, walk
from recordmill.engine.runtime.partition_spec import PartitionSpec
from recordmill.errors import LostEntryError


@dataclass
class CachedPlan:
    """A plan that uses a cache, and what that spares of the `original`."""

    original: PhysicalPlan
    plan: PhysicalPlan
    keys: Keys
    points: Points
    computed: dict[PhysicalNode, set[int] | None] = field(default_factory=dict)
    """The operators that still run. For a row-wise one, the numbers of the splits that it gets."""
    used: set[str] = field(default_factory=set)
    """The names of the entries that it reads."""


def with_cache(plan: PhysicalPlan, cache: CacheFolder, there: set[str]) -> CachedPlan:
    """`there` has the names in the cache."""
    return _Rewriter(plan, cache, there).rewritten()


class _Rewriter:
    def __init__(self, plan: PhysicalPlan, cache: CacheFolder, there: set[str]) -> None:
        self._cache, self._there = cache, there
        self._keys, self._points = Keys(plan), points_of(plan)
        self._result = CachedPlan(plan, plan, self._keys, self._points)

    def rewritten(self) -> CachedPlan:
        plan, computed = self._result.original, self._result.computed
        nodes, needed = walk(plan.roots), set(plan.roots)
        hits: dict[PhysicalNode, list[PhysicalNode]] = {}
        for node in (node for node in reversed(nodes) if node in needed):
            if (awaited := self._look_up(node)) is None:
                computed[node] = None
            else:
                hits[node] = awaited
            needed.update(hits.get(node, node.inputs))
        by_splits = {
            node: self._by_splits(node) for node in reversed(nodes) if self._is_by_splits(node)
        }
        new: dict[PhysicalNode, PhysicalNode] = {}
        for old in (node for node in nodes if node in needed):
            node = (
                old.but(inputs=tuple(new[input] for input in old.inputs))
                if old in computed
                else old
            )
            file = old.operator.file.name if isinstance(old.operator, Broadcast) else None
            if old in hits:
                reuse = Reuse(self._entry(old), old.properties, file)
                node = old.but(operator=reuse, inputs=tuple(new[input] for input in hits[old]))
            elif old in by_splits:
                node = node.then("cached", by_splits[old])
            elif self._is_whole_point(old) and self._fits(old):
                entry = self._entry(old)
                node = node.then("cached", KeepFile(entry, file) if file else KeepRows(entry))
            new[old] = node
        self._result.plan = plan.but(roots=tuple(new[root] for root in plan.roots))
        return self._result

    def _is_whole_point(self, node: PhysicalNode) -> bool:
        is_point = node in self._points.whole or node in self._points.files
        return is_point and node.label not in self._keys.doubts

    def _is_by_splits(self, node: PhysicalNode) -> bool:
        is_point = node in self._points.by_splits and node in self._result.computed
        return is_point and node.label not in self._keys.doubts

    def _fits(self, node: PhysicalNode) -> bool:
        most = self._cache.most_bytes
        return most is None or node in self._points.files or node.size <= most

    def _key(self, node: PhysicalNode) -> tuple[str, list[str]]:
        """With the steps above, whose counts the entry has. Equal branches may be one or two."""
        labels = [above.label for above in walk([node])]
        numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
        return digest(self._keys.whole[node], [numbers[label] for label in labels]), list(numbers)

    def _entry(self, node: PhysicalNode) -> Entry:
        key, labels = self._key(node)
        return Entry(self._cache.path(key), Names(labels))

    def _look_up(self, node: PhysicalNode) -> list[PhysicalNode] | None:
        """If the node's entry is there: the broadcasts above it that are needed all the same."""
        if not self._is_whole_point(node):
            return None
        key, labels = self._key(node)
        with contextlib.suppress(LostEntryError):
            footer = read_footer(self._cache.path(key)) if key in self._there else None
            names = {key, *(f"{key}.{n}" for n in range(len((footer or {}).get("sizes", ()))))}
            if footer and names <= self._there:
                self._result.used |= names
                unkept = kept_metrics.unkept_labels(footer["metrics"], Names(labels))
                above = (one for one in walk(node.inputs) if isinstance(one.operator, Broadcast))
                return [one for one in above if one in self._points.files or one.label in unkept]
        return None

    def _by_splits(self, node: PhysicalNode) -> BySplits:
        """Call it for a chain's points from the last up."""
        chain, computed = self._points.by_splits[node], self._result.computed
        scan, labels = chain[0], list(dict.fromkeys(one.label for one in chain))
        assert isinstance(scan.operator, Scan) and isinstance(node.operator, Map)
        hashes, of_rows = self._keys.of_splits(scan), self._keys.of_rows(node)
        wanted = computed[node]
        left, entries = set(hashes) if wanted is None else set(wanted), {}
        for place, part in _parts(scan.operator.partitions(scan), node.operator.by_split):
            numbers = list(_split_numbers(part))
            key = digest(of_rows, _nested(part, hashes))
            entries[place] = Entry(
                self._cache.path(key), Names(labels, numbers), key in self._there
            )
            if key in self._there and (left.intersection(numbers) or not numbers):
                self._result.used.add(key)
                left -= set(numbers)
        computed |= dict.fromkeys(chain, left)
        return BySplits(entries)


def _parts(
    specs: list[PartitionSpec], by_split: bool
) -> Iterator[tuple[tuple[int, int | None], Any]]:
    for spec in specs:
        if by_split and spec.by_input:
            yield from (((spec.index, number), part) for number, part in enumerate(spec.inputs))
        else:
            yield (spec.index, None), spec


def _split_numbers(spec: Any) -> Iterator[int]:
    for input in spec.inputs:
        yield from _split_numbers(input) if isinstance(input, PartitionSpec) else [input.ordinal]


def _nested(spec: Any, hashes: dict[int, str]) -> list[Any]:
    return [
        _nested(input, hashes) if isinstance(input, PartitionSpec) else hashes[input.ordinal]
        for input in spec.inputs
    ]
