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

from recordmill import resources
from recordmill.casts import cast_batch
from recordmill.engine.compute.batch import Batch, numbered
from recordmill.engine.logical.bound_step import BoundStep
from recordmill.engine.logical.step import Fingerprint, Step, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.physical.endpoints import Given
from recordmill.engine.runtime.partition_spec import PartitionSpec
from recordmill.engine.runtime.stages import barrier
from recordmill.engine.runtime.staging_area import StagingArea
from recordmill.engine.runtime.task import Task, guarded
from recordmill.engine.shuffle.in_place import spill_runs
from recordmill.engine.shuffle.partitioning import balanced
from recordmill.engine.shuffle.spilled import SpillRange
from recordmill.errors import DataError
from recordmill.pipelines.beam.lowering import Collection
from recordmill.pipelines.beam.ptransforms.builder import builder_of, port_of
from recordmill.randomness import salt
from recordmill.schema import parse_schema, standard_schema

Schema: TypeAlias = pa.Schema | Mapping[str, str] | str
_ROWS_PER_BATCH = 4096
# The real size is not known when an exchange is laid out. It corrects itself as it measures.
_ASSUMED_BYTES = 4 << 30


class ToBatches(beam.PTransform):
    """Gives the rows as `pyarrow.RecordBatch` elements."""

    def expand(self, collection: Collection) -> Collection:
        port, builder = port_of(collection), builder_of(collection.pipeline)
        node = builder.add(self.label, None, [port])
        effects, specs = builder.lower(node)
        builder.bridged |= effects
        read = functools.partial(
            _batches, builder.job.staging_area, f"out{len(builder.nodes)}", node.name
        )
        return builder.lowering.each(collection.pipeline, specs, node.name, read)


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
        spills = batches | beam.ParDo(_Spill(builder.job.staging_area, self.label, self._schema))
        taken = builder.lowering.take_in(spills, self.label)
        specs = barrier(
            functools.partial(balanced, 2 * resources.sizes().partition),
            taken,
            builder.job.stages.tick(),
        )
        (port,) = builder.add(self.label, _FromBeam(schema=self._schema, partitions=specs)).outputs
        return builder.collection(batches.pipeline, port)


@step
class _FromBeam(Step):
    schema: Any
    partitions: Any

    def fingerprint(self) -> Fingerprint:
        # Nothing is known of the user's own steps, so no two runs are alike.
        return Fingerprint(uuid.uuid4().hex)

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        def build(context: BuildContext) -> PlanBuilder:
            sizes = _ASSUMED_BYTES, resources.sizes().partition
            return PlanBuilder.starting(context, Given(self.partitions), *sizes)

        return BoundStep(schema=self.schema, build=build)


class FromRows(beam.PTransform):
    """Takes dicts with the keys of `schema`. A missing key is null; an unknown one is an error."""

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self._schema = _arrow_schema(schema)

    def expand(self, rows: Collection) -> Collection:
        staging_area = builder_of(rows.pipeline).job.staging_area
        batch = beam.ParDo(_Batch(staging_area, self.label, self._schema)).with_output_types(Any)
        return rows | batch | FromBatches(self._schema)


def _arrow_schema(schema: Schema) -> pa.Schema:
    return standard_schema(schema) if isinstance(schema, pa.Schema) else parse_schema(schema)


def _batches(
    staging_area: StagingArea, stage: str, label: str, specs: Iterable[tuple[int, PartitionSpec]]
) -> Iterator[pa.RecordBatch]:
    for index, spec in specs:
        with guarded(staging_area, label) as task:
            for rows in spec.read(task):
                yield rows.data
            staging_area.save_result(stage, index, None, task.metrics)


def _rows(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    return list(batch.to_pylist())


class _Collector(beam.DoFn):
    """Holds a bundle's elements, and gives one result whenever it is full and at the end."""

    def __init__(self, staging_area: StagingArea, label: str, schema: pa.Schema) -> None:
        super().__init__()
        self.staging_area = staging_area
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
        with guarded(self.staging_area, self.label):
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
        return float(element.nbytes / resources.sizes().partition)

    def result(self, held: list[Any]) -> tuple[str, list[SpillRange]]:
        name, parts = uuid.uuid4().hex, []
        for number, batch in enumerate(held):
            self.require_known(batch.schema.names)
            typed = cast_batch(batch.select(self.schema.names), self.schema)
            parts.append(Batch(typed, numbered(salt(name, number), batch.num_rows)))
        return name, spill_runs(
            parts, Task(self.staging_area, self.label), self.schema, resources.sizes().partition
        )
