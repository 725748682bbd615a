"""Finding an Iceberg table. Import this module only when the table is needed."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sqlite3
import time
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import pyarrow.fs
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.table import StaticTable

from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.tables.iceberg.access import usable, with_region
from recordmill.io_connectors.tables.iceberg.options import SQLITE, IcebergOptions
from recordmill.io_connectors.tables.secrets import resolved

# A catalog may hand out credentials that expire.
_CREDENTIAL_SECONDS = 300
_METADATA_FILE = re.compile(r"v?(\d+)(-.*|\.gz)?\.metadata\.json")


def _client_properties(options: IcebergOptions) -> dict[str, str]:
    return with_region(resolved(options.properties))


def sqlite_file(options: IcebergOptions) -> Path | None:
    uri = resolved(options.properties).get("uri", "")
    return Path(uri.removeprefix(SQLITE)) if uri.startswith(SQLITE) else None


def _sqlite_entry(options: IcebergOptions) -> tuple[str, str] | None:
    """The catalog's name and the metadata file, where a SQLite catalog has the table.

    SQLAlchemy takes longer to import than a small table takes to read, and pyiceberg would
    create the file if it were missing.
    """
    file = sqlite_file(options)
    if file is None or not file.is_file() or not file.stat().st_size:
        return None
    with contextlib.closing(sqlite3.connect(file, timeout=60)) as database:
        entries = database.execute(
            "select catalog_name, metadata_location from iceberg_tables "
            "where table_namespace = ? and table_name = ?",
            options.identifier.rsplit(".", 1),
        ).fetchall()
    entries = [entry for entry in entries if options.properties.get("name") in (None, entry[0])]
    if len(entries) > 1:
        names = ", ".join(sorted(name for name, _ in entries))
        raise ConfigError(f"several catalogs have this table ({names}). Set `name`.", key="catalog")
    return entries[0] if entries else None


def open_catalog(options: IcebergOptions) -> Any:
    from pyiceberg.catalog import load_catalog

    properties = _client_properties(options)
    name = properties.pop("name", None)
    if file := sqlite_file(options):
        file.parent.mkdir(parents=True, exist_ok=True)
        entry = _sqlite_entry(options)
        name = entry[0] if entry else name
        # `load_catalog` would mix in the settings of a catalog of the same name.
        from pyiceberg.catalog.sql import SqlCatalog

        return SqlCatalog(name or "default", **properties)
    return load_catalog(name, **properties)


def load_table(options: IcebergOptions) -> Any:
    table = open_catalog(options).load_table(options.identifier)
    table.io = usable(table.io)
    return table


def open_table(options: IcebergOptions) -> Any:
    """The table that the catalog has under this name, if any. It may be read-only."""
    if sqlite_file(options):
        entry = _sqlite_entry(options)
        return entry and StaticTable.from_metadata(entry[1], _client_properties(options))
    try:
        return load_table(options)
    except (NoSuchTableError, NoSuchNamespaceError):
        return None


def find_table(options: IcebergOptions) -> Any:
    """The table to read."""
    if table := open_table(options):
        return table
    if not options.by_path:
        where = sqlite_file(options) or "the catalog"
        raise DataError(f"there is no such table in {where}. Check `catalog`.", file=options.label)
    properties, names = _client_properties(options), metadata_names(options)
    if options.table.endswith(".metadata.json") or "version-hint.text" in names:
        return StaticTable.from_metadata(options.table, properties)
    numbered = sorted((int(n[1]), n[0]) for n in map(_METADATA_FILE.fullmatch, names) if n)
    if not numbered:
        raise DataError("there is no Iceberg table here. Check the path.", file=options.label)
    raise DataError(
        "only the table's catalog knows which of its metadata files was committed last. Set "
        "`table` to its name, with `catalog`; or to the path of one such file, of which the newest "
        f"is metadata/{numbered[-1][1]}.",
        file=options.label,
    )


def metadata_names(options: IcebergOptions) -> list[str]:
    """What is in the `metadata` folder of a table that is named by its path."""
    if options.table.endswith(".metadata.json"):
        return []
    files, folder = options.locate(f"{options.table}/metadata")
    listed = files.get_file_info(pyarrow.fs.FileSelector(folder, allow_not_found=True))
    return [file.base_name for file in listed]


def file_io(options: IcebergOptions, location: str) -> Any:
    """Access to a file of the table, with any credentials that its catalog hands out."""
    # A client's connections must not be shared with a forked process.
    age = os.getpid(), int(time.monotonic() // _CREDENTIAL_SECONDS)
    properties = tuple(_client_properties(options).items())
    if sqlite_file(options):
        return _file_io(properties, None, age)[0]
    io, folders = _file_io(properties, options.identifier, age)
    if location.startswith(folders):
        return io
    # The name may have passed to a new table, which has other credentials.
    return _file_io(properties, options.identifier, (*age, location.rpartition("/")[0]))[0]


@functools.lru_cache(maxsize=16)
def _file_io(
    properties: tuple[tuple[str, str], ...], identifier: str | None, age: Hashable
) -> tuple[Any, tuple[str, ...]]:
    """The table's `FileIO`, and the folders that the table is known to have."""
    settings = dict(properties)
    if identifier is None:
        return PyArrowFileIO(settings), ()
    from pyiceberg.catalog import load_catalog

    catalog = load_catalog(settings.pop("name", None), **settings)
    try:
        table = catalog.load_table(identifier)
    except NoSuchTableError:
        return usable(PyArrowFileIO(catalog.properties)), ()
    return usable(table.io), (f"{table.location().rstrip('/')}/", f"{data_folder(table.metadata)}/")


def data_folder(metadata: Any) -> str:
    default = f"{metadata.location.rstrip('/')}/data"
    return str(metadata.properties.get("write.data.path", default)).rstrip("/")
