"""What `assign_shards` asks for holds at the write, whatever steps come between, or is refused."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from recordmill.engine.logical.pipeline import Node, Port, above
from recordmill.engine.logical.plan import LogicalPlan
from recordmill.engine.logical.plan_nodes import ShardAssignment
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.physical.operators import MapPartitions, Repartition, Union
from recordmill.engine.physical.plan import Operator
from recordmill.engine.shuffle.partitioning import (
    Partitioning,
    PositionPartitioning,
    RandomPartitioning,
    SinglePartition,
)
from recordmill.engine.shuffle.sharding import ContiguousSharding
from recordmill.errors import ConfigError


@dataclass(frozen=True)
class _Request:
    """Shards or a shuffle that a step has asked for."""

    node: Node
    partitioning: Partitioning
    undone_by: Node | None = None


class AssignedShards:
    """It is told of each step in turn, as the plan is expanded."""

    def __init__(self, plan: LogicalPlan) -> None:
        self._plan = plan
        self._shards: dict[Port, _Request] = {}
        self._shuffles: dict[Port, _Request] = {}

    def follow(
        self, node: Node, port: Port, inputs: Sequence[PlanBuilder], result: PlanBuilder
    ) -> None:
        if not node.is_step or port.part in node.signature.sinks:
            return
        operators = list(_added_operators(result, inputs))
        moves = [move for operator in operators if (move := _partitioning(operator))]
        joins_inputs = any(isinstance(operator, Union) for operator in operators)
        # What goes back to its places leaves the rows themselves where they are.
        reorders = any(
            move.exchanges and not isinstance(move, PositionPartitioning) for move in moves
        )
        sources = node.inputs if joins_inputs else node.inputs[:1]
        shards = self._inherited(self._shards, sources, node)
        shuffle = self._inherited(self._shuffles, sources, node)
        if isinstance(node.spec, ShardAssignment):
            shards = _Request(node, moves[0])
            if (
                isinstance(moves[-1], RandomPartitioning)
                or getattr(moves[0], "seed", None) is not None
            ):
                shuffle = shards
        elif any(isinstance(move, SinglePartition) and move.stops_early for move in moves):
            # The shuffle has served to choose the rows.
            shuffle = shuffle if shuffle and shuffle.undone_by else None
        elif shuffle and reorders:
            shuffle = replace(shuffle, undone_by=shuffle.undone_by or node)
        if shards and not result.node.properties.sharded:
            can_be_cut_again = (
                isinstance(shards.partitioning, ContiguousSharding) and not joins_inputs
            )
            shards = replace(
                shards, undone_by=shards.undone_by or (None if can_be_cut_again else node)
            )
        for requests, request in ((self._shards, shards), (self._shuffles, shuffle)):
            if request:
                requests[port] = request

    def require_kept(self, sink: Node) -> None:
        for requests, what in ((self._shuffles, "shuffle"), (self._shards, "shards")):
            if sink.spec and (request := requests.get(sink.inputs[0])) and request.undone_by:
                with request.undone_by.locating():
                    raise ConfigError(
                        f"this step regroups the rows, which undoes the {what} of "
                        f"'{request.node.name}' before '{sink.name}' writes them. "
                        "Put assign_shards after this step."
                    )

    def restored(self, sink: Node, builder: PlanBuilder) -> PlanBuilder:
        """The rows for a sink, cut again into the shards that were asked for."""
        shards = self._shards.get(sink.inputs[0])
        if sink.spec and shards and not (shards.undone_by or builder.node.properties.sharded):
            return builder.repartition(shards.partitioning)
        return builder

    def _inherited(
        self, requests: dict[Port, _Request], sources: Sequence[Port], node: Node
    ) -> _Request | None:
        inherited = [requests[port] for port in sources if port in requests]
        request = max(inherited, key=lambda request: bool(request.undone_by), default=None)
        is_aside = (
            request and node.rows.ids == "by key" and self._is_written_without(request.node, node)
        )
        return None if is_aside else request

    def _is_written_without(self, assigner: Node, other: Node) -> bool:
        """Whether the request is meant for another output than that below `other`."""
        nodes = list(self._plan.nodes)
        paths = ({step.name for step in above([sink], nodes)} for sink in nodes if sink.is_sink)
        return any(assigner.name in names and other.name not in names for names in paths)


def _added_operators(result: PlanBuilder, inputs: Sequence[PlanBuilder]) -> Iterator[Operator]:
    """Those that a step's rows pass through, the last first. What it only consults is left out."""
    relation, given = result.node, {builder.node.name for builder in inputs}
    while relation.name not in given and relation.inputs:
        yield relation.operator
        relation = relation.inputs[0]


def _partitioning(operator: Operator) -> Partitioning | None:
    if isinstance(operator, Repartition):
        return operator.to
    return operator.needs if isinstance(operator, MapPartitions) else None
