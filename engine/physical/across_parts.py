"""A step that must see all the parts of a split runs once, on their rows together.

Each row carries the number of its part, and goes back there afterwards.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordmill.engine.compute.batch import PART, SOURCE_ID, Batch, has_source_ids, visible
from recordmill.engine.logical.plan import LogicalNode
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.metrics import FILTERED, Metrics
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.partitioning import NonEmpty
from recordmill.errors import ConfigError
from recordmill.schema import type_name

_IN, _OUT = "rows in part ", "rows out of part "
_ByOutput = Mapping[str, Sequence[PlanBuilder]]


class AcrossParts:
    def __init__(self) -> None:
        self._built: dict[str, tuple[LogicalNode, _ByOutput]] = {}

    def build(self, context: BuildContext, inputs: Sequence[PlanBuilder]) -> dict[str, PlanBuilder]:
        """The node's own part of each output."""
        node, count = context.node, len(context.node.own_inputs)
        seen = node.inputs[count:]
        group = f"{node.label} on {', '.join(map(str, node.inputs[1:]))}"
        if group not in self._built:
            # Named for the group, since another plan of this pipeline may begin with another part.
            shared = dataclasses.replace(context, prefix=group, numbers=itertools.count(1))
            given = [rows.within(shared) for rows in inputs]
            self._built[group] = node, _together(shared, given[1:count], given[count:])
        (first, outputs), number = self._built[group], seen.index(node.inputs[0])
        for name in sorted(first.bound.reads_of(0).keys() ^ node.bound.reads_of(0).keys()):
            raise _unlike(name)
        if node.rows.count == "fewer":
            context.check(_Dropped(first.name, node.name, number))
        result = {}
        for name, parts in outputs.items():
            # Each would become an empty shard.
            rows = parts[number].within(context).repartition(NonEmpty())
            extra = (f for f in node.schemas[name] if f.name not in node.schemas[""].names)
            schema = pa.schema([*context.schema, *extra], context.schema.metadata)
            own = rows.map_batches(functools.partial(_narrowed, schema), schema)
            size = rows.size * inputs[0].size / max(1, sum(one.size for one in inputs[count:]))
            result[name] = own.sized(size).with_lineage(inputs[0].lineage, draws=own.lineage.draws)
        return result


def _together(
    context: BuildContext, consulted: Sequence[PlanBuilder], parts: Sequence[PlanBuilder]
) -> _ByOutput:
    node = context.node
    given = _common_schema(node, [part.schema for part in parts])
    first, *others = (
        part.map_batches(functools.partial(_widened, given, number), given, sees_every_row=True)
        for number, part in enumerate(parts)
    )
    made = [field for field in context.schema if field.name in node.bound.columns]
    inner = dataclasses.replace(context, schema=pa.schema([*given, *made]))
    rows = first.followed_by(others)
    result = node.bound.build(inner, *(one.within(inner) for one in (rows, *consulted)))
    outputs = result if isinstance(result, Mapping) else {"": result}
    return {
        name: rows.map_batches(
            functools.partial(_tagged, len(parts) * (not name)), sees_every_row=True
        ).divide(len(parts))
        for name, rows in outputs.items()
    }


def _common_schema(node: LogicalNode, schemas: Sequence[pa.Schema]) -> pa.Schema:
    """Every part's columns. Where parts differ in a type, each has a column of its own."""
    fields = {field.name: field for field in node.input_schemas[0]}
    for name in node.bound.reads_of(0):
        kinds = {type_name(one.field(name).type) if name in one.names else "" for one in schemas}
        if len(kinds) > 1:
            raise _unlike(name)
    read = [fields[name] for name in node.bound.reads_of(0)]
    others = (
        _apart(f) for one in schemas for f in visible(one) if f.name not in node.bound.reads_of(0)
    )
    hidden = [SOURCE_ID] if any(map(has_source_ids, schemas)) else []
    return pa.schema([*hidden, PART, *read, *{field.name: field for field in others}.values()])


def _unlike(column: str) -> ConfigError:
    return ConfigError(
        f"this step compares the rows of all parts, but they differ in column '{column}'. "
        "Move it above the step that makes them differ."
    )


def _apart(field: pa.Field) -> pa.Field:
    return field.with_name(f"{field.name} as {field.type}").with_nullable(True)


def _widened(schema: pa.Schema, part: int, rows: Batch, context: TaskContext) -> Batch:
    context.count(f"{_IN}{part}", rows.size)
    columns = {SOURCE_ID.name: pa.array(rows.ids), PART.name: np.full(rows.size, part, np.uint32)}
    for field, column in zip(rows.data.schema, rows.data.columns, strict=True):
        columns |= {field.name: column, _apart(field).name: column}
    arrays = [columns[f.name] if f.name in columns else pa.nulls(rows.size, f.type) for f in schema]
    return Batch(pa.record_batch(arrays, schema=schema), rows.ids)


def _tagged(counted_parts: int, rows: Batch, context: TaskContext) -> Batch:
    parts = rows.data[PART.name].to_numpy()
    for part, count in enumerate(np.bincount(parts).tolist()[:counted_parts]):
        context.count(f"{_OUT}{part}", count)
    return rows.tagged(parts)


def _narrowed(schema: pa.Schema, rows: Batch, _: TaskContext) -> Batch:
    names = set(rows.data.schema.names)
    arrays = [rows.data[_apart(f).name if _apart(f).name in names else f.name] for f in schema]
    return Batch(pa.record_batch(arrays, schema=schema), rows.ids)


@dataclass(frozen=True)
class _Dropped:
    """The step has counted for all parts, under the first one's name. This counts for one."""

    first: str
    label: str
    part: int

    def __call__(self, metrics: Metrics) -> None:
        given, kept = (metrics.counts[self.first, f"{kind}{self.part}"] for kind in (_IN, _OUT))
        metrics.counts[self.label, FILTERED] = given - kept


def forget_part_counts(metrics: Metrics) -> None:
    for key in [key for key in metrics.counts if key[1].startswith((_IN, _OUT))]:
        del metrics.counts[key]
