"""`write_iceberg`."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

import pyarrow as pa

from recordmill.contracts import Output, Run
from recordmill.errors import ConfigError, DataError, OutputConflictError, RecordmillError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.hive import NULL_TEXT
from recordmill.io_connectors.tables.file_sink import (
    Change,
    FileTableSink,
    LostRaceError,
    Mark,
    TableTicket,
)
from recordmill.io_connectors.tables.iceberg.options import IcebergOptions
from recordmill.io_connectors.tables.store import local_path
from recordmill.io_connectors.tables.succession import LiveFile

_FINGERPRINT = "recordmill.fingerprint"
_LATEST_ENTRY = "recordmill.entry"
_MARK_KEYS = [f"recordmill.{field.name}" for field in dataclasses.fields(Mark)]
_NEWEST_FORMAT = 2


class IcebergSink(FileTableSink, IcebergOptions):
    """Writes an Iceberg table, and creates it if it is missing. A run makes one commit.

    `partition_by` takes columns, `year(c)`, `month(c)`, `day(c)`, `hour(c)`, `bucket(n, c)` and
    `truncate(n, c)`.
    """

    _wire_name = "IcebergSink"

    @property
    def folder(self) -> str | None:
        warehouse = self.properties.get("warehouse")
        return warehouse and (local_path(warehouse) or warehouse)

    def load(self) -> Any:
        from recordmill.io_connectors.tables.iceberg import catalog

        table = catalog.open_table(self)
        if table is None and self.by_path:
            file = catalog.sqlite_file(self)
            by_folder = storage.is_local(self.table) and not self.table.endswith(".metadata.json")
            if not by_folder or (catalog.metadata_names(self) and not (file and file.exists())):
                reason = "only the table's catalog can commit to it. Give its name and `catalog`."
                raise ConfigError(reason, key="table")
        return table

    def layout(self, table: Any, schema: pa.Schema) -> Any:
        from recordmill.io_connectors.tables.iceberg.layout import layout_of, new_layout

        if table is None:
            return new_layout(schema, self.partition_by or [])
        if table.format_version > _NEWEST_FORMAT:
            reason = f"pyiceberg cannot write format version {table.format_version}."
            raise ConfigError(reason, key="table")
        return layout_of(table.schema(), table.spec(), table.properties)

    def begin(self, run: Run, schema: pa.Schema) -> TableTicket:
        from recordmill.io_connectors.tables.iceberg import creation

        try:
            with self.reporting("write"):
                if creation.is_rest(self):
                    table = self.load()
                    layout = self._checked_layout(table, schema)
                    if table is None:
                        creation.create_empty(self, layout, run.id)
                    if table := table or self.load():
                        creation.keep_if_anothers(table, run.id)
            return super().begin(run, schema)
        except BaseException:
            # Without a ticket there will be no `abort`.
            with contextlib.suppress(RecordmillError):
                self._drop_if_unused(run)
            raise

    def commit(self, ticket: Any, receipts: Sequence[Any]) -> Output:
        from recordmill.io_connectors.tables.iceberg.creation import is_rest

        with self.reporting("commit to"):
            if is_rest(self):
                table = self.load()
                if not (table and ticket.folder.startswith(f"{self.data_folder(table, None)}/")):
                    reason = f"{self.label} was dropped or moved during the run. Run it again."
                    raise OutputConflictError(reason)
        return super().commit(ticket, receipts)

    def abort(self, ticket: Any) -> None:
        # The files go first, since access to them may end with the table.
        try:
            super().abort(ticket)
        finally:
            self._drop_if_unused(ticket.run)

    def _drop_if_unused(self, run: Run) -> None:
        from recordmill.io_connectors.tables.iceberg.creation import drop_if_unused

        with self.reporting("clean up in"):
            drop_if_unused(self, run.id)

    def _creation(self, layout: Any) -> Any:
        """A transaction that would create the table."""
        from recordmill.io_connectors.tables.iceberg.catalog import open_catalog

        catalog = open_catalog(self)
        catalog.create_namespace_if_not_exists(self.identifier.rpartition(".")[0])
        location = self.table if self.by_path else None
        return catalog.create_table_transaction(
            self.identifier, layout.table_schema, location, layout.spec
        )

    def data_folder(self, table: Any, layout: Any) -> str:
        from recordmill.io_connectors.tables.iceberg.catalog import data_folder

        return data_folder(table.metadata if table else self._creation(layout).table_metadata)

    def partition_values(self, layout: Any, batch: pa.RecordBatch) -> list[pa.Array]:
        return layout.partition_values(batch)

    def write_file(self, layout: Any, path: str, rows: pa.RecordBatch, partition: list[Any]) -> Any:
        with self.create(path) as stream:
            return layout.write(stream, path, rows, partition)

    def find_mark(self, table: Any, fingerprint: str) -> tuple[Mark, bool] | None:
        from pyiceberg.table.snapshots import ancestors_of

        # A snapshot that was rolled back is not an ancestor, so its run may be repeated.
        for age, snapshot in enumerate(ancestors_of(table.current_snapshot(), table.metadata)):
            notes = snapshot.summary.additional_properties if snapshot.summary else {}
            if notes.get(_FINGERPRINT) == fingerprint:
                numbers: list[Any] = [notes.get(key) and int(notes[key]) for key in _MARK_KEYS]
                return Mark(*numbers), age == 0
        return None

    def latest_entry(self, table: Any) -> int | None:
        from pyiceberg.table.snapshots import ancestors_of

        def noted(snapshots: Any) -> list[str]:
            notes = (
                snapshot.summary.additional_properties for snapshot in snapshots if snapshot.summary
            )
            return [note[_LATEST_ENTRY] for note in notes if _LATEST_ENTRY in note]

        # The property outlives the expiry of its snapshot, but does not follow a rollback.
        latest = table.properties.get(_LATEST_ENTRY)
        if latest in noted(table.snapshots()):
            latest = next(iter(noted(ancestors_of(table.current_snapshot(), table.metadata))), None)
        return int(latest) if latest else None

    def live_files(self, table: Any) -> list[LiveFile]:
        files = (task.file for task in table.scan().plan_files())
        specs, schema = table.specs(), table.schema()
        return [_live(file, specs[file.spec_id], schema) for file in files]

    def as_live(self, layout: Any, file: Any) -> LiveFile:
        return _live(file, layout.spec, layout.table_schema)

    def transact(self, table: Any, ticket: TableTicket, change: Change) -> None:
        from pyiceberg import exceptions
        from pyiceberg.expressions import AlwaysTrue

        from recordmill.io_connectors.tables.iceberg.creation import keep

        transaction = self._transaction(table) if table else self._creation(ticket.layout)
        metadata = transaction.table_metadata
        if (metadata.schema(), metadata.spec()) != (ticket.layout.table_schema, ticket.layout.spec):
            raise OutputConflictError(f"the catalog gave {self.label} another schema than asked.")
        if table and ticket.mode == "overwrite":
            with transaction.update_snapshot().delete() as deletion:
                deletion.delete_by_predicate(AlwaysTrue())
        elif table and change.removed and (old := self._old(table, change.removed)):
            with transaction.update_snapshot().overwrite() as deletion:
                for file in old:
                    deletion.delete_data_file(file)
        notes = dict(zip(_MARK_KEYS, map(str, dataclasses.astuple(change.mark)), strict=True))
        notes[_FINGERPRINT] = ticket.run.fingerprint
        transaction.set_properties({_LATEST_ENTRY: notes[_LATEST_ENTRY]})
        with transaction.update_snapshot(notes).fast_append() as addition:
            for file in change.files:
                file.spec_id = ticket.layout.spec.spec_id
                addition.append_data_file(file)
        keep(transaction)
        try:
            transaction.commit_transaction()
        except (exceptions.CommitFailedException, exceptions.TableAlreadyExistsError):
            raise LostRaceError from None

    def _transaction(self, seen: Any) -> Any:
        from recordmill.io_connectors.tables.iceberg.catalog import load_table

        table = load_table(self)
        if table.metadata_location != seen.metadata_location:
            raise LostRaceError
        # pyiceberg would retry without looking for our mark. This copy is never stored.
        properties = table.properties | {"commit.retry.num-retries": "0"}
        table.metadata = table.metadata.model_copy(update={"properties": properties})
        return table.transaction()

    def _old(self, table: Any, partitions: Collection[str]) -> list[Any]:
        """The files that the table has in these partitions."""
        old = [task.file for task in table.scan().plan_files()]
        if any(file.spec_id != table.spec().spec_id for file in old):
            raise DataError(
                "some rows were written under an earlier partitioning, so partitions cannot be "
                "replaced one by one. Rewrite the table's data files first.",
                file=self.label,
            )
        spec, schema = table.spec(), table.schema()
        return [file for file in old if _live(file, spec, schema).partition in partitions]


def _live(file: Any, spec: Any, schema: Any) -> LiveFile:
    # Iceberg's path spells null as the text "null".
    names = spec.partition_to_path(file.partition, schema).split("/") if spec.fields else []
    names = [
        name if file.partition[number] is not None else f"{name.partition('=')[0]}={NULL_TEXT}"
        for number, name in enumerate(names)
    ]
    return LiveFile(file.file_path, "/".join(names), file.record_count)
