"""`read_iceberg`."""

from __future__ import annotations

from recordmill.contracts import SourcePlan
from recordmill.errors import ConfigError
from recordmill.io_connectors.tables.file_source import FileTableSource
from recordmill.io_connectors.tables.iceberg.options import IcebergOptions


class IcebergSource(FileTableSource, IcebergOptions):
    """Reads one snapshot of an Iceberg table."""

    _wire_name = "IcebergSource"

    snapshot_id: int | None = None
    """The snapshot to read. By default, the current one when the job is planned."""

    def plan_table(self) -> SourcePlan:
        from recordmill.io_connectors.tables.iceberg.catalog import find_table
        from recordmill.io_connectors.tables.iceberg.scan import Scan

        with self.reporting("read"):
            table = find_table(self)
            if self.snapshot_id is not None and not table.snapshot_by_id(self.snapshot_id):
                reason = f"{self.label} has no such snapshot. It may have expired."
                raise ConfigError(reason, key="snapshot_id")
            scan = Scan(table, self.label, self.snapshot_id)
            files = scan.files(self.partition)
        return self.plan_files(files, scan.columns)
