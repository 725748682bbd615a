"""Where in a physical plan results are kept."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from recordmill.engine.physical.endpoints import WriteSink
from recordmill.engine.physical.operators import Broadcast, Map, MapPartitions, Repartition, Union
from recordmill.engine.physical.plan import PhysicalNode, PhysicalPlan, readers_in, walk
from recordmill.engine.physical.rules.demands import needing_files, read_in_part, row_wise_chains


@dataclass(frozen=True)
class Points:
    by_splits: dict[PhysicalNode, list[PhysicalNode]]
    """Each with its chain, from the scan to itself."""
    whole: set[PhysicalNode]
    files: set[PhysicalNode]
    """The broadcasts whose files the outputs publish."""

    def __iter__(self) -> Iterator[PhysicalNode]:
        return iter([*self.by_splits, *self.whole, *self.files])


def points_of(plan: PhysicalPlan) -> Points:
    """After each costly step, and at the end of the row-wise steps below each source."""
    readers, nodes = readers_in(plan.roots), walk(plan.roots)
    unfit = needing_files(plan.roots) | read_in_part(plan.roots)
    wanted = set()
    for node in (node for node in nodes if not isinstance(node.operator, Broadcast)):
        step = plan.logical.node(node.label)
        is_output = any(reader.label != node.label for reader in readers[node])
        if is_output and step.is_step and (step.cache or any(map(_is_costly, _own_way(node)))):
            wanted.add(next((one for one in _way_up(node) if _can_be_kept(one, unfit)), None))
    by_splits = {
        node: chain[: number + 1]
        for chain in row_wise_chains(plan)
        for number, node in enumerate(chain)
        if number and (node in wanted or node is chain[-1])
    }
    published = {artifact.file for artifact in plan.effects.artifacts.values()}
    published |= {file for store in plan.effects.stores.values() for file in store.staged.values()}
    for root in plan.roots:
        assert isinstance(root.operator, WriteSink)
        published |= {*root.operator.attachments.values()}
    files = {
        n for n in nodes if isinstance(n.operator, Broadcast) and n.operator.file.name in published
    }
    return Points(by_splits, {node for node in wanted if node} - by_splits.keys(), files)


def _way_up(node: PhysicalNode) -> Iterator[PhysicalNode]:
    yield node
    while node.inputs:
        yield (node := node.inputs[0])


def _own_way(node: PhysicalNode) -> Iterator[PhysicalNode]:
    return itertools.takewhile(lambda above: above.label == node.label, _way_up(node))


def _is_costly(node: PhysicalNode) -> bool:
    operator = node.operator
    if isinstance(operator, Map):
        return operator.is_costly
    return isinstance(operator, MapPartitions | Repartition)


def _can_be_kept(node: PhysicalNode, unfit: set[PhysicalNode]) -> bool:
    """Spills and shards are read in windows and by files, which an entry cannot stand for."""
    is_computed = isinstance(node.operator, Map | MapPartitions | Union)
    return is_computed and not (node.properties.sharded or node in unfit)
