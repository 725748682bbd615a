"""Between our transforms and a user's own Beam steps.

Here rows do travel through Beam, so the runner's memory and speed apply, and so does its lack of
order: what comes back in is not the same bytes on every run.
"""

from __future__ import annotations

import functools
import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import apache_beam as beam
import pyarrow as pa
from apache_beam.transforms.window import GlobalWindows

from recordmill.casts import cast_batch
from recordmill.engine.exchange.in_place import spill_runs
from recordmill.engine.exchange.partitioning import balanced
from recordmill.engine.exchange.spilled import Spilled
from recordmill.engine.flow import Flow, Site
from recordmill.engine.lowering import Collection
from recordmill.engine.operators import Received
from recordmill.engine.rows import Rows, numbered
from recordmill.engine.step import Step
from recordmill.engine.tasks.chunk import CHUNK_BYTES, Chunk
from recordmill.engine.tasks.stages import Items, barrier
from recordmill.engine.tasks.task import Task, guarded
from recordmill.engine.tasks.workspace import Workspace
from recordmill.errors import DataError
from recordmill.randomness import salt
from recordmill.schema import parse_schema, standard_schema
from recordmill.transforms.building import builder_of, port_of

Schema: TypeAlias = pa.Schema | Mapping[str, str] | str
_ROWS_PER_BATCH = 4096
# The real size is not known when an exchange is laid out. It corrects itself as it measures.
_ASSUMED_BYTES = 4 << 30


class ToBatches(beam.PTransform):
    """Gives the rows as `pyarrow.RecordBatch` elements."""

    def expand(self, collection: Collection) -> Collection:
        port, builder = port_of(collection), builder_of(collection.pipeline)
        node = builder.add(self.label, None, [port])
        plan, (chunks,) = builder.lower([node], whole=False)
        builder.bridged |= plan.duties
        read = functools.partial(
            _batches, builder.job.workspace, f"out{len(builder.nodes)}", node.name
        )
        return builder.lowering.each(collection.pipeline, chunks, node.name, read)


class ToRows(beam.PTransform):
    """Gives each row as a dict."""

    def expand(self, collection: Collection) -> Collection:
        return collection | ToBatches() | beam.FlatMap(_rows).with_output_types(Any)


class FromBatches(beam.PTransform):
    """Takes `pyarrow.RecordBatch` elements with the columns of `schema`."""

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self._schema = _arrow_schema(schema)

    def expand(self, batches: Collection) -> Collection:
        builder = builder_of(batches.pipeline)
        spills = batches | beam.ParDo(_Spill(builder.job.workspace, self.label, self._schema))
        taken = builder.lowering.take_in(spills, self.label)
        chunks = barrier(
            functools.partial(balanced, 2 * CHUNK_BYTES), taken, builder.job.stages.tick()
        )
        (port,) = builder.add(self.label, _Spilled(self._schema, chunks), ()).outputs
        return builder.collection(batches.pipeline, port)


class _Spilled(Step):
    def __init__(self, schema: pa.Schema, chunks: Items) -> None:
        self._own_schema = schema
        self._chunks = chunks
        self._name = uuid.uuid4().hex

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        return self._own_schema

    def _identity(self) -> Any:
        return self._name

    def _build(self, site: Site, *inputs: Flow) -> Flow:
        return site.begin(Received(self._chunks), self._own_schema, _ASSUMED_BYTES, CHUNK_BYTES)


class FromRows(beam.PTransform):
    """Takes dicts with the keys of `schema`. A missing key is null; an unknown one is an error."""

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self._schema = _arrow_schema(schema)

    def expand(self, rows: Collection) -> Collection:
        workspace = builder_of(rows.pipeline).job.workspace
        batch = beam.ParDo(_Batch(workspace, self.label, self._schema)).with_output_types(Any)
        return rows | batch | FromBatches(self._schema)


def _arrow_schema(schema: Schema) -> pa.Schema:
    return standard_schema(schema) if isinstance(schema, pa.Schema) else parse_schema(schema)


def _batches(
    workspace: Workspace, stage: str, label: str, chunks: Iterable[tuple[int, Chunk]]
) -> Iterator[pa.RecordBatch]:
    for index, chunk in chunks:
        with guarded(workspace, label) as task:
            for rows in chunk.read(task):
                yield rows.batch
            workspace.save_result(stage, index, None, task.tally)


def _rows(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    return list(batch.to_pylist())


class _Collector(beam.DoFn):
    """Holds a bundle's elements, and gives one result whenever it is full and at the end."""

    def __init__(self, workspace: Workspace, label: str, schema: pa.Schema) -> None:
        super().__init__()
        self.workspace = workspace
        self.label = label
        self.schema = schema

    def start_bundle(self) -> None:
        self.held: list[Any] = []
        self.filled = 0.0

    def share_of_full(self, element: Any) -> float:
        raise NotImplementedError

    def result(self, held: list[Any]) -> Any:
        raise NotImplementedError

    def process(self, element: Any) -> Iterator[Any]:
        self.held.append(element)
        self.filled += self.share_of_full(element)
        if self.filled >= 1:
            yield self._flush()

    def finish_bundle(self) -> Iterator[Any]:
        if self.held:
            yield GlobalWindows.windowed_value(self._flush())

    def _flush(self) -> Any:
        held = self.held
        self.start_bundle()
        with guarded(self.workspace, self.label):
            try:
                return self.result(held)
            except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as failure:
                reason = f"step '{self.label}' got rows that do not fit its schema: {failure}"
                raise DataError(reason) from failure

    def require_known(self, names: Any) -> None:
        if unknown := set(names) - set(self.schema.names):
            reason = f"step '{self.label}' got a column that is not in its schema."
            raise DataError(reason, column=str(min(unknown)))


class _Batch(_Collector):
    def share_of_full(self, element: Any) -> float:
        return 1 / _ROWS_PER_BATCH

    def result(self, held: list[Any]) -> pa.RecordBatch:
        self.require_known(set().union(*held))
        # Built straight into an integer column, 1.5 would become 1 without a word.
        columns = {
            field.name: pa.array(
                [row.get(field.name) for row in held],
                field.type if field.type == pa.uint64() else None,
            )
            for field in self.schema
        }
        return cast_batch(pa.record_batch(columns), self.schema)


class _Spill(_Collector):
    def share_of_full(self, element: Any) -> float:
        return float(element.nbytes / CHUNK_BYTES)

    def result(self, held: list[Any]) -> tuple[str, list[Spilled]]:
        name, parts = uuid.uuid4().hex, []
        for number, batch in enumerate(held):
            self.require_known(batch.schema.names)
            typed = cast_batch(batch.select(self.schema.names), self.schema)
            parts.append(Rows(typed, numbered(salt(name, number), batch.num_rows)))
        return name, spill_runs(parts, Task(self.workspace, self.label), self.schema, CHUNK_BYTES)
