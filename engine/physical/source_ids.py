"""Rows that come from one source row share its chance, so its id travels with them as a column.

The column is there only between a step that derives ids and one that `draws_by_source_row`.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

import pyarrow as pa

from recordmill.engine.compute.batch import SOURCE_ID, Batch, has_source_ids, visible
from recordmill.engine.logical.leaks.refusals import Leak
from recordmill.engine.logical.pipeline import Port
from recordmill.engine.logical.plan import LogicalNode, LogicalPlan
from recordmill.engine.logical.plan_nodes import Parts
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.metrics import ADDED, FILTERED, Metrics
from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import ConfigError, DataError


class SourceIds:
    def __init__(self, plan: LogicalPlan) -> None:
        # Stages are made only once, and a step that is added later may want them.
        self._is_open = plan.pipeline.is_open
        self._drawn_by: dict[Port, LogicalNode] = {}
        for node in reversed(plan.steps):
            drawing = node if node.rows.draws_by_source_row else self._drawing_below(node)
            for number, port in enumerate(node.inputs):
                if drawing and (drawing is node or _passes_on(node, number)):
                    self._drawn_by[port] = drawing

    def for_input(self, node: LogicalNode, number: int, rows: PlanBuilder) -> PlanBuilder:
        """The input with the column, or without it, as the node needs."""
        below, has_column = self._drawing_below(node), has_source_ids(rows.schema)
        is_passed_on = _passes_on(node, number) and bool(below or self._is_open)
        if not (is_passed_on or node.rows.draws_by_source_row):
            return _without(rows) if has_column else rows
        if node.rows.ids == "new" and below and isinstance(below.spec, Parts):
            has_siblings = rows.context.analysis.facts[node.inputs[0]].multiplied_by
            changes = (ADDED, FILTERED) if has_siblings else (ADDED,)
            check = _KeepsCount(node.name, changes, _refusal(node, below))
            rows.context.collected.checks[f"{node.name} keeps count"] = check
        if has_column or node.rows.ids != "derived":
            return rows
        schema = rows.schema.insert(0, SOURCE_ID)
        return rows.map_batches(functools.partial(_with_ids, schema), schema)

    def _drawing_below(self, node: LogicalNode) -> LogicalNode | None:
        return next((self._drawn_by[p] for p in node.outputs if p in self._drawn_by), None)


def _passes_on(node: LogicalNode, number: int) -> bool:
    rows = node.rows
    keeps_rows = rows.ids in ("kept", "derived") or rows.depends_on == "row"
    is_carried = number == 0 or rows.other_inputs == "merged" or number >= len(node.own_inputs)
    return node.is_step and keeps_rows and is_carried


def _with_ids(schema: pa.Schema, rows: Batch, _: TaskContext) -> Batch:
    return Batch(pa.record_batch([pa.array(rows.ids), *rows.data.columns], schema=schema), rows.ids)


def _without(rows: PlanBuilder) -> PlanBuilder:
    return rows.map_batches(_visible_columns, visible(rows.schema))


def _visible_columns(rows: Batch, _: TaskContext) -> Batch:
    return Batch(rows.data.remove_column(0), rows.ids)


def _refusal(node: LogicalNode, split: LogicalNode) -> str:
    reason = (
        f"'{node.label}' changed the number of rows, and '{split.label}' cannot tell which come "
        f"from one row, so it would part them. Move '{split.label}' above '{node.label}', or give "
        "it the `key` that such rows share."
    )
    try:
        Leak("cut_rows", split, reason, [node]).refuse()
    except ConfigError as error:
        return error.reason
    return ""


@dataclass(frozen=True)
class _KeepsCount:
    label: str
    changes: tuple[str, ...]
    refusal: str

    def __call__(self, metrics: Metrics) -> None:
        if self.refusal and any(metrics.counts[self.label, kind] for kind in self.changes):
            raise DataError(self.refusal)
