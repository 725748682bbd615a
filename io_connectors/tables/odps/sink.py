"""`write_odps`."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from recordmill.contracts import Context, Output, Receipt, Run, Sink, Ticket
from recordmill.errors import ConfigError, DataError, OutputConflictError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets import forecast
from recordmill.io_connectors.tables.casting import check_fits, fit
from recordmill.io_connectors.tables.dry_run import DryRunSink
from recordmill.io_connectors.tables.odps.options import OdpsOptions, tunnel_spec
from recordmill.io_connectors.tables.partitions import Partition, Partitions, Selection
from recordmill.schema import first_repeat
from recordmill.sink_protocols import DryRuns, Forecasts

_MAX_BLOCKS = 20_000
MAX_BLOCK_BYTES = 100 * 10**9


@dataclass(frozen=True, kw_only=True)
class OdpsTicket(Ticket):
    upload: str
    stored: pa.Schema
    """The table's columns, apart from its partition keys."""
    partition: Partition


class OdpsSink(Sink, OdpsOptions, Forecasts, DryRuns):
    """Writes one partition of a MaxCompute table: a block for each shard, and then one commit."""

    _wire_name = "OdpsSink"

    partition: Partitions | None = None
    """The partition to write, as `ds=1/hour=2` or `{ds: 1}`, unless the URL names it."""
    mode: Literal["append", "overwrite"] = "append"
    """`overwrite` replaces the partition, or a table that has none. Only it is safe to rerun, so
    a write to a partition that has rows must give its mode."""
    create_partition: bool = False
    """Create the partition if it is missing."""

    @property
    def destination(self) -> str:
        return self.address.url(self._wanted())

    def dry_run(self) -> Sink:
        return DryRunSink(table=self, allow_empty=self.allow_empty)

    def _wanted(self) -> Partition:
        named = [part for part in (self.address.partition, *(self.partition or ())) if part]
        if len(named) > 1:
            raise ConfigError("a write takes one partition, named once.", key="partition")
        return named[0] if named else {}

    def _target(self, schema: pa.Schema) -> tuple[pa.Schema, Partition]:
        """The table's stored columns, and the partition in the order of its keys."""
        from recordmill.io_connectors.tables.odps.service import Service, arrow_type

        service, wanted = Service(self), self._wanted()
        table = service.describe()
        keys = [column.name for column in table.table_schema.partitions or ()]
        selection = Selection(self.address.url(), [wanted], dict.fromkeys(keys, pa.string()))
        if len(wanted) < len(keys):
            reason = f"name the partition to write, as {'/'.join(f'{k}=VALUE' for k in keys)}."
            raise ConfigError(reason, key="partition")
        partition = {key: wanted[key] for key in keys}
        tunnel_spec(partition)
        stored = pa.schema(
            pa.field(column.name, arrow_type(column), column.nullable is not False)
            for column in table.table_schema.simple_columns
        )
        names = _as_stored(schema.names, [*stored.names, *keys])
        if repeated := first_repeat(names):
            raise ConfigError(
                f"two columns are called '{repeated}', since MaxCompute ignores case."
            )
        given = pa.schema(zip(names, schema.types, strict=True))
        carried = [pa.field(key, pa.string()) for key in keys if key in names]
        check_fits(given, pa.schema([*stored, *carried]), self.destination)
        if keys and not self.create_partition:
            for existing in service.partitions(table, partition):
                selection.takes(dict(existing.partition_spec.items()))
            try:
                selection.require_all_found()
            except DataError:
                reason = f"{self.destination} does not exist. Set this to true to create it."
                raise ConfigError(reason, key="create_partition") from None
        return stored, partition

    def check(self, schema: pa.Schema) -> None:
        self._target(schema)

    def _rows_there(self, partition: Partition) -> int:
        from recordmill.io_connectors.tables.odps.service import Service

        service = Service(self)
        if partition and not service.partitions(service.describe(), partition):
            return 0
        return int(service.download(partition).count)

    def _require_mode(self, partition: Partition) -> None:
        # An upload has no place for a note of its inputs, so a repeat cannot be told.
        if "mode" not in self.model_fields_set and (rows := self._rows_there(partition)):
            raise OutputConflictError(
                f"{self.destination} already has {rows:,} rows, and these may be the same again. "
                "Set `mode` to `append` or `overwrite`."
            )

    def forecast(self, run: Run, schema: pa.Schema) -> list[str]:
        _, partition = self._target(schema)
        self._require_mode(partition)
        return forecast.of_rows(self._rows_there(partition) if self.mode == "overwrite" else 0)

    def begin(self, run: Run, schema: pa.Schema) -> OdpsTicket:
        from recordmill.io_connectors.tables.odps.service import Service

        stored, partition = self._target(schema)
        if run.provenance:
            self._require_mode(partition)
        upload = Service(self).upload(
            partition,
            overwrite=self.mode == "overwrite",
            create_partition=self.create_partition and bool(partition),
        )
        return OdpsTicket(
            run=run, schema=schema, upload=upload.id, stored=stored, partition=partition
        )

    def write(
        self, ticket: Any, shard: int, batches: Iterable[pa.RecordBatch], context: Context
    ) -> Receipt:
        from recordmill.io_connectors.tables.odps.service import Service

        if shard >= _MAX_BLOCKS:
            raise ConfigError(
                f"{self.destination} takes at most {_MAX_BLOCKS:,} shards. "
                "Put an `assign_shards` with fewer before the write."
            )
        # The service drops an idle connection, and a failed block must be sent again whole.
        with storage.reporting("spill to", tempfile.gettempdir()):
            spool = tempfile.TemporaryFile()  # noqa: SIM115
        with spool:
            rows = self._spool(spool, ticket, batches)
            if rows:
                service = Service(self)
                upload = service.upload(ticket.partition, ticket.upload)
                # A block cannot be taken back, so each attempt at a shard must use the same id.
                service.put_block(upload, shard, lambda: _replay(spool))
        return Receipt(shard=shard, rows=rows)

    def _spool(self, spool: IO[bytes], ticket: OdpsTicket, batches: Iterable[Any]) -> int:
        names = _as_stored(ticket.schema.names, [*ticket.stored.names, *ticket.partition])
        rows = 0
        with pa.ipc.new_stream(spool, ticket.stored) as writer:
            for batch in filter(len, batches):
                batch = batch.rename_columns(names)
                self._require_own_partition(batch, ticket.partition)
                with storage.reporting("spill to", tempfile.gettempdir()):
                    writer.write_batch(fit(batch, ticket.stored, self.destination))
                rows += len(batch)
                if spool.tell() > MAX_BLOCK_BYTES:
                    reason = "a shard is over the limit of 100 GB. Assign more shards."
                    raise DataError(reason, file=self.destination)
        return rows

    def _require_own_partition(self, batch: pa.RecordBatch, partition: Partition) -> None:
        for key in partition.keys() & batch.schema.names:
            if pc.unique(batch.column(key)).cast(pa.string()).to_pylist() != [partition[key]]:
                raise DataError(
                    "a row belongs to another partition. Filter it out, or leave the column out.",
                    file=self.destination,
                    column=key,
                )

    def commit(self, ticket: Any, receipts: Sequence[Any]) -> Output:
        from recordmill.io_connectors.tables.odps.service import Service

        service = Service(self)
        blocks = [receipt.shard for receipt in receipts if receipt.rows]
        service.commit(service.upload(ticket.partition, ticket.upload), blocks)
        rows = sum(receipt.rows for receipt in receipts)
        return Output(path=self.destination, rows=rows, shards=len(blocks))


def _as_stored(names: Sequence[str], stored: Sequence[str]) -> list[str]:
    by_folded = {name.lower(): name for name in stored}
    return [by_folded.get(name.lower(), name) for name in names]


def _replay(spool: IO[bytes]) -> Iterator[pa.RecordBatch]:
    spool.seek(0)
    yield from pa.ipc.open_stream(spool)
