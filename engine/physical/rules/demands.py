"""What the operators below a node ask of it. Several passes go by these."""

from __future__ import annotations

from collections.abc import Sequence

from recordmill.engine.physical.operators import Map, MapPartitions, Part, Repartition, Union
from recordmill.engine.physical.plan import PhysicalNode, readers_in, walk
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
