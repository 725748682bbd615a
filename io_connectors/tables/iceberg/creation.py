"""A new table on a REST catalog. Import this module only when the table is needed.

Such a catalog may refuse to stage a table, and gives its location and keys only once it exists.
So the table is created empty before the workers start, and dropped again if the run fails.
"""

from __future__ import annotations

import contextlib
from typing import Any

from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError, TableAlreadyExistsError

from recordmill.io_connectors.tables.iceberg.catalog import open_catalog, open_table, sqlite_file
from recordmill.io_connectors.tables.iceberg.options import IcebergOptions

_CREATOR = "recordmill.created-by"


def is_rest(options: IcebergOptions) -> bool:
    if sqlite_file(options):
        return False
    from pyiceberg.catalog.rest import RestCatalog

    return isinstance(open_catalog(options), RestCatalog)


def create_empty(options: IcebergOptions, layout: Any, run: str) -> None:
    catalog = open_catalog(options)

    def create() -> None:
        with contextlib.suppress(TableAlreadyExistsError):
            catalog.create_table(
                options.identifier,
                layout.table_schema,
                partition_spec=layout.spec,
                properties={_CREATOR: run},
            )

    try:
        create()
    except NoSuchNamespaceError:
        # Only now, since many who may create a table may not create a namespace.
        catalog.create_namespace_if_not_exists(options.identifier.rpartition(".")[0])
        create()


def keep(transaction: Any) -> None:
    """Once this is committed, the run that created the table no longer drops it."""
    if _CREATOR in transaction.table_metadata.properties:
        transaction.remove_properties(_CREATOR)


def keep_if_anothers(table: Any, run: str) -> None:
    if table.properties.get(_CREATOR, run) != run:
        with table.transaction() as transaction:
            keep(transaction)


def drop_if_unused(options: IcebergOptions, run: str) -> None:
    table = open_table(options)
    if table and table.properties.get(_CREATOR) == run and not table.snapshots():
        with contextlib.suppress(NoSuchTableError):
            table.catalog.drop_table(options.identifier)
