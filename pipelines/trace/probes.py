"""Asking a job about its rows without changing them.

The job's plan is lowered just as a run lowers it, since one more column could move a partition's
end, and with it a row. Questions are branches beside it, which read its operators' rows.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.engine.compute.batch import Batch
from recordmill.engine.in_process import InProcessJob
from recordmill.engine.logical.pipeline import Port
from recordmill.engine.logical.plan import LogicalNode
from recordmill.engine.physical.across_parts import AcrossParts
from recordmill.engine.physical.build_context import BuildContext, Collected
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.physical.endpoints import Given, WriteSink
from recordmill.engine.physical.expand_steps import build_step, output_schema
from recordmill.engine.physical.plan import PhysicalNode, PhysicalPlan, walk
from recordmill.engine.planner import with_physical_rules
from recordmill.engine.runtime.partition_spec import PartitionSpec
from recordmill.engine.runtime.task import Task, TaskContext

Records = NDArray[Any]
Change = Callable[[pa.Schema], tuple[pa.Schema, Callable[[Batch, TaskContext], Batch]]]
"""From an input's columns to those of a changed input, and the function that changes a batch."""


class Probes:
    def __init__(self, job: InProcessJob, plan: PhysicalPlan) -> None:
        self.job, self.plan, self.logical = job, plan, plan.logical
        self._operators = {node.name: node for node in walk(plan.roots)}
        self._numbers = itertools.count(1)
        job.lower(plan)

    def operator_at(self, port: Port) -> PhysicalNode | None:
        """None for rows that the job never computes, as those of a part that nothing reads."""
        return self._operators.get(self.plan.ports[port][0])

    def collect(
        self, node: PhysicalNode, find: Callable[[Batch], Records], empty: Records
    ) -> Records:
        """What `find` makes of each batch, in the rows' order."""
        by_partition = self.job.each(node, functools.partial(_found, find))
        return np.concatenate([empty, *itertools.chain(*by_partition)])

    def beside(self, node: PhysicalNode, **changes: Any) -> PhysicalNode:
        """A changed copy of one of the job's operators, on the same input."""
        copy = node.but(name=f"probe {next(self._numbers)}", **changes)
        self.job.lower(self.plan.but(roots=(copy,)))
        return copy

    def rebuilt(
        self, node: LogicalNode, changes: Mapping[int, Change], part: str, spec: Any = None
    ) -> PhysicalNode:
        """One part of a step, once more, with changed inputs or as another `spec`."""
        node = self.rebound(node, changes, spec)
        context = BuildContext(
            self.logical,
            node,
            pa.schema([]),
            Collected(),
            f"probe {next(self._numbers)}",
        )
        inputs = [self._input(context, port) for port in node.inputs]
        for number, change in changes.items():
            schema, function = change(inputs[number].schema)
            inputs[number] = inputs[number].map_batches(function, schema)
        context = replace(context, schema=output_schema(node, [rows.schema for rows in inputs]))
        built = build_step(context, [rows.within(context) for rows in inputs], AcrossParts())
        rows = built[part] if isinstance(built, Mapping) else built
        roots = (rows.then(WriteSink(None, {}, allow_empty=True)).node,)
        plan = with_physical_rules(self.plan.but(roots=roots, effects=context.collected.effects()))
        self.job.lower(plan)
        return plan.roots[0]

    def rebound(
        self, node: LogicalNode, changes: Mapping[int, Change], spec: Any = None
    ) -> LogicalNode:
        schemas = tuple(
            changes[number](schema)[0] if number in changes else schema
            for number, schema in enumerate(node.input_schemas)
        )
        node = node.but(spec=spec or node.spec, input_schemas=schemas)
        bound = node.spec.bind(*schemas[: len(node.own_inputs)])
        by_part = {part: bound.schema_of(part) for part in node.signature.outputs}
        return node.but(binding=bound, schemas=by_part)

    def _input(self, context: BuildContext, port: Port) -> PlanBuilder:
        node, name = self.operator_at(port), context.next_name()
        assert node
        given = Given(self.job.partitions(node), node.properties)
        leaf = node.but(name=name, label=context.label, operator=given, inputs=())
        return PlanBuilder(context, leaf, self.plan.ports[port][1])


def _found(find: Callable[[Batch], Records], spec: PartitionSpec, task: Task) -> Sequence[Records]:
    return [found for rows in spec.read(task) if len(found := find(rows))]


def pairs_of(ones: NDArray[Any], others: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The indexes of each two equal values, in the order of `ones` and then of `others`."""
    order = np.argsort(others, kind="stable")
    starts, stops = (np.searchsorted(others[order], ones, side) for side in ("left", "right"))
    counts = stops - starts
    within = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    return np.arange(len(ones)).repeat(counts), order[starts.repeat(counts) + within]


def is_among(values: NDArray[Any], wanted: NDArray[Any]) -> NDArray[np.bool_]:
    """`wanted` is sorted. `numpy.isin` would sort it again for each batch."""
    if not len(wanted):
        return np.zeros(len(values), bool)
    return np.asarray(wanted[np.searchsorted(wanted, values).clip(max=len(wanted) - 1)] == values)
