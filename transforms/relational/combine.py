"""Steps with several inputs: one after the other, or side by side."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from recordmill.batches import RowCursor, concat
from recordmill.engine.chunk import Chunk, Rows, Stream
from recordmill.engine.flow import Collection, Flow, barrier
from recordmill.engine.hashing import salt, scramble
from recordmill.engine.materialize import materialize, unsharded
from recordmill.engine.spill import cut
from recordmill.engine.task import Scope, Task
from recordmill.errors import ConfigError, DataError
from recordmill.schema import first_repeat, type_name
from recordmill.transforms.step import Step, each, step


def _merged(flows: Sequence[Flow], chunks: Collection, schema: pa.Schema) -> Flow:
    return flows[0].but(
        chunks=chunks,
        schema=schema,
        size=sum(flow.size for flow in flows),
        inputs={name: version for flow in flows for name, version in flow.inputs.items()},
        attachments={name: path for flow in flows for name, path in flow.attachments.items()},
        exports={name: path for flow in flows for name, path in flow.exports.items()},
        draws=max(flow.draws for flow in flows),
        parts=tuple(part for flow in flows for part in flow.parts),
        from_files=all(flow.from_files for flow in flows),
        spilled=False,
        sharded=False,
    )


@step
class Concat(Step):
    """The rows of each input in turn. Columns line up by name."""

    _row_by_row = True
    _many_inputs = True

    fill_missing: bool = False
    """Fill a column that an input lacks with null, instead of refusing it."""

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        fields: dict[str, pa.Field] = {}
        for field in itertools.chain(*inputs):
            known = fields.setdefault(field.name, field)
            if pa.types.is_null(known.type):
                fields[field.name] = field
            elif field.type not in (known.type, pa.null()):
                raise ConfigError(
                    f"column '{field.name}' is {type_name(known.type)} in one input and "
                    f"{type_name(field.type)} in another. Cast or declare it first.",
                    key="input",
                )
        for number, schema in enumerate(inputs, 1):
            if (missing := fields.keys() - set(schema.names)) and not self.fill_missing:
                raise ConfigError(
                    f"input {number} has no column '{min(missing)}'. "
                    "Select the same columns in each, or set `fill_missing: true`.",
                    key="input",
                )
        return pa.schema(fields.values())

    def _for_fewer_columns(self, schema: pa.Schema) -> Concat:
        # A column that only one branch used for itself is wanted by no later step.
        return Concat(fill_missing=True)

    def _build(self, label: str, *flows: Flow) -> Flow:
        schema = self._schema(*(flow.schema for flow in flows))
        aligned = [
            flow.then(label, each(functools.partial(_align, schema, salt("concat", number))))
            for number, flow in enumerate(flows)
        ]
        aligned = [unsharded(flow, label) if flow.sharded else flow for flow in aligned]
        chunks = barrier([flow.chunks for flow in aligned], label, _renumber)
        return _merged(aligned, chunks, schema)


def _align(schema: pa.Schema, seed: int, rows: Rows, _: Scope) -> Rows:
    present = rows.batch.schema.names
    columns = [
        rows.batch.column(f.name).cast(f.type) if f.name in present else pa.nulls(rows.size, f.type)
        for f in schema
    ]
    # Rows of different inputs may share a position, and would then share every random choice.
    return Rows(pa.RecordBatch.from_arrays(columns, schema=schema), scramble(rows.positions, seed))


def _renumber(*inputs: Sequence[Chunk]) -> list[Chunk]:
    chunks = enumerate(itertools.chain(*inputs))
    return [dataclasses.replace(chunk, index=index, shard_lengths=()) for index, chunk in chunks]


@step
class Zip(Step):
    """Joins the inputs' columns by row position. Their row counts must be equal."""

    _many_inputs = True

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        fields = list(itertools.chain(*inputs))
        if repeated := first_repeat(field.name for field in fields):
            reason = f"two inputs have a column '{repeated}'. Rename one with select."
            raise ConfigError(reason, key="input")
        return pa.schema(fields)

    def _build(self, label: str, *flows: Flow) -> Flow:
        schema = self._schema(*(flow.schema for flow in flows))
        spilled = [materialize(flow, label) for flow in flows]
        plan = functools.partial(_pair, label=label, schema=schema)
        return _merged(spilled, barrier([flow.chunks for flow in spilled], label, plan), schema)


@dataclass(frozen=True)
class _Zipped:
    schema: pa.Schema
    sides: tuple[Chunk, ...]

    @property
    def size(self) -> int:
        return sum(side.size for side in self.sides)

    @property
    def rows(self) -> int | None:
        return self.sides[0].rows

    def read(self, task: Task) -> Stream:
        first, *others = self.sides
        cursors = [RowCursor(rows.batch for rows in side.read(task)) for side in others]
        for rows in first.read(task):
            beside = [concat(list(cursor.take(rows.size))) for cursor in cursors]
            columns = [column for batch in [rows.batch, *beside] for column in batch.columns]
            yield Rows(pa.RecordBatch.from_arrays(columns, schema=self.schema), rows.positions)


def _pair(*inputs: Sequence[Any], label: str, schema: pa.Schema) -> list[Chunk]:
    ends = [list(itertools.accumulate(chunk.rows for chunk in chunks)) for chunks in inputs]
    if len({own[-1] for own in ends}) > 1:
        counts = " and ".join(f"{own[-1]:,}" for own in ends)
        raise DataError(
            f"step '{label}' pairs rows by position, but its inputs have {counts} rows."
        )
    # The input with the most chunks is the bulkiest, so its cuts suit all.
    cuts = max(ends, key=len)
    sides = [cut([chunk.origins[0] for chunk in chunks], cuts) for chunks in inputs]
    return [
        Chunk(index, (_Zipped(schema, tuple(Chunk(index, tuple(part)) for part in parts)),))
        for index, parts in enumerate(zip(*sides, strict=True))
    ]
