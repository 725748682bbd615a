"""Naming and opening a Delta table."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any, Self
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.fs
import pydantic

from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.tables.delta.arrow_client import on_s3
from recordmill.io_connectors.tables.secrets import Properties, resolved
from recordmill.io_connectors.tables.store import Store, require_table_location
from recordmill.options import Location, Options, require_extra

_runtime_owner: list[int] = []


def _has_own_runtime() -> bool:
    """deltalake's threads do not survive a fork, and it then panics."""
    _runtime_owner[:] = _runtime_owner or [os.getpid()]
    return _runtime_owner == [os.getpid()]


def _require_own_runtime() -> None:
    if not _has_own_runtime():
        raise ConfigError(
            "deltalake cannot work in a process that was forked after it had been used. Give the "
            'DataLoader multiprocessing_context="spawn".'
        )


class DeltaOptions(Options, Store):
    table: Location
    """The table's folder, or its URL on an object store."""
    storage_options: Properties = pydantic.Field(default_factory=dict)
    """deltalake's options for an object store. Give a secret as `env:VARIABLE`."""

    @pydantic.model_validator(mode="after")
    def _usable(self) -> Self:
        require_extra("delta", "deltalake")
        require_table_location(self.table, "storage_options")
        return self

    @property
    def label(self) -> str:
        return self.table

    @property
    def properties(self) -> Mapping[str, str]:
        return self.storage_options

    def open_table(self) -> Any:
        """The table, or None if there is none."""
        import deltalake

        options = resolved(self.storage_options)
        _require_own_runtime()
        # Opening a missing local table would create its folder.
        if not deltalake.DeltaTable.is_deltatable(self.table, options):
            return None
        return deltalake.DeltaTable(self.table, storage_options=options)

    def locate_remote(self, location: str) -> tuple[Any, str]:
        from deltalake.fs import DeltaStorageHandler

        if not _has_own_runtime() and (remote := on_s3(location, resolved(self.storage_options))):
            return remote
        _require_own_runtime()
        inside = location.startswith(f"{self.table}/")
        root = self.table if inside else location.rpartition("/")[0]
        handler = DeltaStorageHandler(root, resolved(self.storage_options))
        return pyarrow.fs.PyFileSystem(handler), location.removeprefix(f"{root}/")

    def file_location(self, logged: str) -> str:
        """Where a file is, from its path in the log, which is a URI."""
        path = unquote(logged)
        absolute = path.startswith(("/", "file:")) or "://" in path
        return path if absolute else f"{self.table}/{path}"

    def require_known(self, features: Iterable[str] | None, known: set[str]) -> None:
        if unknown := sorted(set(features or ()) - known):
            reason = f"the table uses {', '.join(unknown)}, which recordmill does not support."
            raise DataError(reason, file=self.label)


def live_files(table: Any) -> list[dict[str, Any]]:
    """The log's facts about each data file of this version, without the statistics."""
    actions = pa.table(table.get_add_actions())
    wanted = ("path", "size_bytes", "num_records", "partition", "deletion_vector")
    return actions.select([name for name in wanted if name in actions.column_names]).to_pylist()
