"""`read_delta`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pydantic
from numpy.typing import NDArray

from recordmill.contracts import SourcePlan
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.tables.columns import column_of
from recordmill.io_connectors.tables.delta.options import DeltaOptions, live_files
from recordmill.io_connectors.tables.file_source import DataFile, FileTableSource
from recordmill.io_connectors.tables.partitions import Selection

_READER_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
}


class DeltaSource(FileTableSource, DeltaOptions):
    """Reads one version of a Delta table."""

    _wire_name = "DeltaSource"

    version: pydantic.NonNegativeInt | None = None
    """The version to read. By default, the latest when the job is planned."""

    def plan_table(self) -> SourcePlan:
        with self.reporting("read"):
            table = self.open_table()
            if table is None:
                raise DataError("there is no Delta table here. Check the path.", file=self.label)
            if self.version is not None:
                if self.version > table.version():
                    reason = f"the latest version of {self.label} is {table.version()}."
                    raise ConfigError(reason, key="version")
                table.load_as_version(self.version)
            self.require_known(table.protocol().reader_features, _READER_FEATURES)
            mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none")
            identify = functools.partial(_identify, mapping=mapping)
            columns = [column_of(field, identify) for field in pa.schema(table.schema().to_arrow())]
            keys = table.metadata().partition_columns
            kinds = {column.name: column.type for column in columns if column.name in keys}
            selection, deletes, files = Selection(self.label, self.partition, kinds), None, []
            for facts in live_files(table):
                partition = {
                    key: pa.scalar(facts["partition"][key], kind).as_py()
                    for key, kind in kinds.items()
                }
                if not selection.takes(partition):
                    continue
                path, deleted = self.file_location(facts["path"]), None
                if facts.get("deletion_vector"):
                    deletes = deletes or _Deletes(table)
                    deleted = functools.partial(deletes.of, path)
                size, rows = facts["size_bytes"], facts.get("num_records")
                files.append(
                    DataFile(path=path, size=size, rows=rows, partition=partition, deleted=deleted)
                )
        selection.require_all_found()
        return self.plan_files(files, columns)


def _identify(field: pa.Field, mapping: str) -> tuple[int | None, Sequence[str], None]:
    facts = field.metadata or {}
    name = facts.get(b"delta.columnMapping.physicalName") if mapping != "none" else None
    id = facts.get(b"delta.columnMapping.id") if mapping == "id" else None
    return int(id) if id else None, [name.decode() if name else field.name], None


class _Deletes:
    """The table's deletion vectors, which deltalake decodes all at once."""

    def __init__(self, table: Any) -> None:
        vectors = pa.table(table.deletion_vectors())
        self._kept = vectors["selection_vector"]
        self._by_name: dict[str, list[tuple[str, int]]] = {}
        for number, uri in enumerate(vectors["filepath"].to_pylist()):
            path = unquote(uri)
            self._by_name.setdefault(path.rpartition("/")[2], []).append((path, number))

    def of(self, path: str) -> NDArray[np.int64]:
        # deltalake spells the table's root in its own way, so go by the longest common ending.
        def shared_ending(candidate: tuple[str, int]) -> int:
            pairs = zip(reversed(candidate[0]), reversed(path), strict=False)
            return next((n for n, (first, other) in enumerate(pairs) if first != other), len(path))

        _, number = max(self._by_name[path.rpartition("/")[2]], key=shared_ending)
        return np.flatnonzero(~self._kept[number].values.to_numpy(zero_copy_only=False))
