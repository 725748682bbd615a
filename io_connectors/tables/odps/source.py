"""`read_odps`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from recordmill import resources
from recordmill.batches import coalesce
from recordmill.contracts import Context, SourcePlan
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.tables.odps.options import OdpsOptions
from recordmill.io_connectors.tables.partitions import Partition, Selection
from recordmill.io_connectors.tables.source import RowRange, TableSource
from recordmill.schema import standard_type

# The service reports compressed sizes.
_ASSUMED_RATIO = 4


@dataclass(frozen=True, kw_only=True)
class OdpsSplit(RowRange):
    download: str
    partition: Partition


class OdpsSource(TableSource, OdpsOptions):
    """Reads a MaxCompute table through the Tunnel, as row ranges of one download per partition."""

    _wire_name = "OdpsSource"

    def plan_table(self) -> SourcePlan:
        from recordmill.io_connectors.tables.odps.service import Service, arrow_type

        service = Service(self)
        table = service.describe()
        columns = {column.name: column for column in table.table_schema.columns}
        schema = pa.schema(
            (name, standard_type(arrow_type(columns[name])))
            for name in self.chosen_columns(list(columns))
        )
        inputs, wholes = {}, []
        for partition, stored in self._leaves(service, table):
            download, name = service.download(partition), self.address.url(partition)
            inputs[name] = f"{download.count}:{stored.last_data_modified_time.timestamp()}:{schema}"
            size = max(_ASSUMED_RATIO * (stored.size or 0), 8 * download.count * len(columns))
            where = {"download": download.id, "partition": partition, "file": name}
            wholes.append(OdpsSplit(rows=download.count, size=size, **where))
        limit = self.split_size(sum(whole.size for whole in wholes))
        splits = []
        for whole in filter(lambda whole: whole.rows, wholes):
            step = max(1, whole.rows * limit // whole.size)
            splits += [whole.part(n, min(n + step, whole.rows)) for n in range(0, whole.rows, step)]
        return SourcePlan(schema=schema, splits=splits, inputs=inputs)

    def _leaves(self, service: Any, table: Any) -> list[tuple[Partition, Any]]:
        """Each wanted partition, in order of name, and the service's facts about it."""
        if self.address.partition and self.partition:
            raise ConfigError("the table's URL already names a partition.", key="partition")
        wanted = [self.address.partition] if self.address.partition else self.partition
        keys = [column.name for column in table.table_schema.partitions or ()]
        selection = Selection(self.address.url(), wanted, dict.fromkeys(keys, pa.string()))
        if not keys:
            return [({}, table)]
        by_values = {
            tuple(stored.partition_spec.values()): stored
            for request in wanted or [{}]
            for stored in service.partitions(table, request)
        }
        leaves = [
            (dict(zip(keys, values, strict=True)), by_values[values])
            for values in sorted(by_values)
        ]
        leaves = [leaf for leaf in leaves if selection.takes(leaf[0])]
        selection.require_all_found()
        return leaves

    def read(self, split: Any, schema: pa.Schema, context: Context) -> Iterator[pa.RecordBatch]:
        from recordmill.io_connectors.tables.odps.service import Service

        stored = [name for name in schema.names if name not in split.partition]
        if stored:
            service = Service(self)
            download = service.download(split.partition, split.download)
            size = resources.sizes().batch
            batches = coalesce(service.rows(download, split.skip, split.rows, stored), size)
        else:
            step = resources.sizes().batch // 64
            counts = (min(step, split.rows - done) for done in range(0, split.rows, step))
            batches = (pa.record_batch({"": pa.nulls(count)}) for count in counts)
        for batch in batches:
            context.advance(split.size * batch.num_rows // split.rows)
            arrays = [_column(batch, field, split) for field in schema]
            yield pa.RecordBatch.from_arrays(arrays, schema=schema)


def _column(batch: pa.RecordBatch, field: pa.Field, split: OdpsSplit) -> pa.Array:
    try:
        if field.name in split.partition:
            return pa.repeat(pa.scalar(split.partition[field.name]).cast(field.type), len(batch))
        return batch.column(field.name).cast(field.type)
    except pa.ArrowInvalid:
        raise DataError(
            "a value does not fit exactly: times are read to the microsecond. "
            "Leave the column out of `columns`, or round it in the table.",
            file=split.file,
            column=field.name,
        ) from None
