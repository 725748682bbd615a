"""Naming an Iceberg table: by catalog and name, or by where its files are."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, Self

import pydantic

from recordmill.errors import ConfigError
from recordmill.io_connectors.tables.iceberg.grants import hiding_grants
from recordmill.io_connectors.tables.secrets import Properties
from recordmill.io_connectors.tables.store import Store, local_path, require_table_location
from recordmill.options import Options, absolute, require_extra

_CATALOG_FILE = "catalog.db"
SQLITE = "sqlite:///"
_DEFAULT_WAREHOUSE = "warehouse"
# The name of the one table in the catalog that a table's own folder holds.
_FOLDER_TABLE = "default.data"


def _is_path(table: str) -> bool:
    named = re.fullmatch(r"[^/.]+(\.[^/.]+)+", table) and not table.endswith(".metadata.json")
    return not named or os.path.isdir(table)


def _embedded(folder: str) -> dict[str, str]:
    return {"uri": f"{SQLITE}{folder}/{_CATALOG_FILE}", "warehouse": folder}


def _catalog_properties(given: Any) -> Any:
    if isinstance(given, str | os.PathLike):
        text = os.fspath(given)
        if local_path(text) is None:
            given = {"uri": text}
        else:
            is_file = os.path.isfile(text) or text.endswith((".db", ".sqlite"))
            given = {"uri": SQLITE + absolute(text)} if is_file else _embedded(absolute(text))
    if not isinstance(given, Mapping):
        return given
    # Workers have another working directory.
    properties, uri = dict(given), str(given.get("uri"))
    if uri.startswith(SQLITE) and uri != SQLITE:
        database = absolute(uri.removeprefix(SQLITE))
        properties["uri"] = SQLITE + database
        properties.setdefault("warehouse", os.path.dirname(database))
        if not str(properties["warehouse"]).startswith(("file:", "env:")):
            properties["warehouse"] = absolute(properties["warehouse"])
    return properties


class IcebergOptions(Options, Store):
    table: str
    """`namespace.name` in the catalog, or the path of a table's folder or metadata file."""
    catalog: Properties = pydantic.Field(default_factory=dict)
    """pyiceberg's catalog properties, with the catalog's `name` and secrets as `env:VARIABLE`.
    A folder stands for a SQLite catalog in it. For a named table the default is `./warehouse`."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _anchored(cls, given: Any) -> Any:
        table, catalog = given.get("table"), given.get("catalog")
        table = os.fspath(table) if isinstance(table, os.PathLike) else table
        if not isinstance(table, str) or not table:
            return given
        if "/" in table or table.endswith(".metadata.json") or (not catalog and _is_path(table)):
            return given | {"table": absolute(table), "catalog": catalog or {}}
        return given | {"catalog": _catalog_properties(catalog or _DEFAULT_WAREHOUSE)}

    @pydantic.model_validator(mode="after")
    def _usable(self) -> Self:
        require_extra("iceberg", "pyiceberg", "sqlalchemy", "pyiceberg_core")
        require_table_location(self.table, "catalog")
        if not self.by_path and "." not in self.table.strip("."):
            raise ConfigError("should read namespace.name, or be a path.", key="table")
        return self

    @property
    def by_path(self) -> bool:
        return "/" in self.table

    @property
    def identifier(self) -> str:
        return _FOLDER_TABLE if self.by_path else self.table

    @property
    def label(self) -> str:
        return self.table

    @property
    def properties(self) -> Mapping[str, str]:
        return self.catalog | _embedded(self.table) if self.by_path else self.catalog

    def locate_remote(self, location: str) -> tuple[Any, str]:
        from recordmill.io_connectors.tables.iceberg.access import arrow_files
        from recordmill.io_connectors.tables.iceberg.catalog import file_io

        return arrow_files(file_io(self, location), location)

    @contextlib.contextmanager
    def reporting(self, action: str) -> Iterator[None]:
        with super().reporting(action), hiding_grants():
            yield
