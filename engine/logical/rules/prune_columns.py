"""Sources read only the columns that some step or sink below them needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

import pyarrow as pa

from recordmill.engine.logical.bound_step import BoundStep
from recordmill.engine.logical.pipeline import Port
from recordmill.engine.logical.plan import LogicalPlan
from recordmill.engine.logical.step import RowFacts


def prune_columns(plan: LogicalPlan) -> LogicalPlan:
    if plan.pipeline.is_open:
        return plan
    wanted: defaultdict[Port, set[str]] = defaultdict(set)
    for node in reversed(plan.nodes):
        below = {name for port in node.outputs for name in wanted[port]}
        needs = [set(schema.names) for schema in node.input_schemas]
        if node.is_step:
            needs = needed_columns(node.bound, node.rows, node.input_schemas, below)
        for port, names in zip(node.inputs, needs, strict=True):
            wanted[port] |= names
    nodes = [
        node.with_scan(columns=frozenset(wanted[Port(node.name)]))
        if node.is_source and not node.parses_all
        else node
        for node in plan.nodes
    ]
    return plan.but(nodes=nodes)


def needed_columns(
    step: BoundStep, rows: RowFacts, inputs: Sequence[pa.Schema], wanted: Collection[str]
) -> list[set[str]]:
    """The columns of each input that it takes to give the `wanted` ones."""
    needs = [set(step.reads_of(number)) for number in range(len(inputs))]
    passed_on = set(wanted) - step.columns.keys()
    for name in step.columns.keys() & wanted:
        column = step.columns[name]
        for source in column.sources:
            needs[source.input].add(source.name)
        # A column that is overwritten is still parsed, and so may still make a row bad.
        if column.kind == "computed" and rows.ids == "kept":
            passed_on.add(name)
    for number, schema in enumerate(inputs if rows.other_inputs == "merged" else inputs[:1]):
        needs[number] |= passed_on.intersection(schema.names)
    return needs


def available_columns(
    step: BoundStep, rows: RowFacts, inputs: Sequence[pa.Schema], schema: pa.Schema
) -> pa.Schema:
    """Those of the output's `schema` that the step can give, if its inputs have been pruned."""
    given = [set(input.names) for input in inputs]
    passed_on = set().union(*(given if rows.other_inputs == "merged" else given[:1]))

    def is_available(name: str) -> bool:
        if name not in step.columns:
            return name in passed_on
        return all(source.name in given[source.input] for source in step.columns[name].sources)

    return pa.schema([field for field in schema if is_available(field.name)], schema.metadata)
