"""What the operators below a node ask of it. Several passes go by these."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from recordmill.engine.physical.endpoints import Scan
from recordmill.engine.physical.operators import Map, MapPartitions, Part, Repartition, Union
from recordmill.engine.physical.plan import PhysicalNode, PhysicalPlan, readers_in, walk
from recordmill.engine.shuffle.partitioning import Partitioning, SinglePartition
from recordmill.engine.shuffle.sharding import FileSharding


def partitioning_asked(node: PhysicalNode) -> Partitioning | None:
    operator = node.operator
    if isinstance(operator, MapPartitions):
        return operator.needs
    return operator.to if isinstance(operator, Repartition) else None


def stops_early(node: PhysicalNode) -> bool:
    return partitioning_asked(node) == SinglePartition(stops_early=True)


def needing_files(roots: Sequence[PhysicalNode]) -> set[PhysicalNode]:
    """The nodes of which a later operator must know each row's input file."""
    marked: set[PhysicalNode] = set()
    for node in reversed(walk(roots)):
        if node in marked or isinstance(partitioning_asked(node), FileSharding):
            marked.update(input for input in node.inputs if input.properties.from_files)
    return marked


def read_in_part(roots: Sequence[PhysicalNode]) -> set[PhysicalNode]:
    """The nodes that are computed only as far as a reader that stops early asks."""
    readers = readers_in(roots)
    marked: set[PhysicalNode] = set()
    for node in reversed(walk(roots)):
        fused = isinstance(node.operator, Map | MapPartitions | Part | Union)
        if stops_early(node) or (fused and node in marked):
            marked.update(input for input in node.inputs if len(readers[input]) == 1)
    return marked


def row_wise_chains(plan: PhysicalPlan) -> Iterator[list[PhysicalNode]]:
    """Each scan, with the maps of row-wise steps that follow it before any branch or exchange."""
    # A step that is added later may read any of them.
    if plan.logical.pipeline.is_open:
        return
    readers, left_alone = (
        readers_in(plan.roots),
        needing_files(plan.roots) | read_in_part(plan.roots),
    )
    for scan in (node for node in walk(plan.roots) if isinstance(node.operator, Scan)):
        chain = [scan]
        while len(readers[chain[-1]]) == 1 and chain[-1] not in left_alone:
            (node,) = readers[chain[-1]]
            step = plan.logical.node(node.label)
            is_map = isinstance(node.operator, Map) and len(node.inputs) == 1
            if not (is_map and len(step.inputs) == 1 and step.is_row_wise) or node in left_alone:
                break
            chain.append(node)
        yield chain
