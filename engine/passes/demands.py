"""What the operators below a relation ask of it. Several passes go by these."""

from __future__ import annotations

from collections.abc import Sequence

from recordmill.engine.exchange.partitioning import Partitioning, Single
from recordmill.engine.exchange.sharding import WholeFiles
from recordmill.engine.operators import Map, MapPartitions, Part, Repartition, Union
from recordmill.engine.relation import Relation, readers_in, walk


def partitioning_asked(relation: Relation) -> Partitioning | None:
    operator = relation.operator
    if isinstance(operator, MapPartitions):
        return operator.needs
    return operator.to if isinstance(operator, Repartition) else None


def stops_early(relation: Relation) -> bool:
    return partitioning_asked(relation) == Single(stops_early=True)


def needing_files(roots: Sequence[Relation]) -> set[Relation]:
    """The relations of which a later operator must know each row's input file."""
    found: set[Relation] = set()
    for relation in reversed(walk(roots)):
        if relation in found or isinstance(partitioning_asked(relation), WholeFiles):
            found.update(one for one in relation.inputs if one.properties.from_files)
    return found


def read_in_part(roots: Sequence[Relation]) -> set[Relation]:
    """The relations that are computed only as far as a reader that stops early asks."""
    readers = readers_in(roots)
    found: set[Relation] = set()
    for relation in reversed(walk(roots)):
        fused = isinstance(relation.operator, Map | MapPartitions | Part | Union)
        if stops_early(relation) or (fused and relation in found):
            found.update(one for one in relation.inputs if len(readers[one]) == 1)
    return found
