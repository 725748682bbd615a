"""`read_sql`."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import os
import uuid
import weakref
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Self

import pyarrow as pa
import pydantic

from recordmill import resources
from recordmill.contracts import Context, Source, SourcePlan
from recordmill.errors import ConfigError
from recordmill.io_connectors.codecs.stored_columns import (
    conformed,
    planned_schema,
    revision_of_declared,
)
from recordmill.io_connectors.tables.sql import key_ranges, statement
from recordmill.io_connectors.tables.sql.address import Address, parse_url
from recordmill.io_connectors.tables.sql.database import SAMPLE_ROWS, Column, Database, KeyRange
from recordmill.io_connectors.tables.sql.local import Local
from recordmill.io_connectors.tables.sql.postgres import Postgres
from recordmill.io_connectors.tables.sql.session import Session
from recordmill.io_connectors.tables.sql.sqlite import Sqlite
from recordmill.options import Sql, require_extra
from recordmill.schema import DeclaredSchema, parse_schema, require_column
from recordmill.source_protocols import HoldsSnapshot

_Value = bool | int | float | str | datetime.date | datetime.datetime | None
_Parameter = _Value | list[_Value]
_MAX_BATCH_ROWS = 65_536


class SqlSource(Source, HoldsSnapshot):
    """Reads a table or a query from PostgreSQL or SQLite. Needs the `sql` extra."""

    _wire_name = "SqlSource"

    url: str
    """`postgresql://user@host/database`, `sqlite:///file`, or `env:NAME` for a variable's value."""
    table: str | None = None
    """A table or view, as `name` or `schema.name`, spelt as it is stored."""
    query: Sql | None = None
    """One `select`, in place of `table`."""
    parameters: list[_Parameter] | dict[str, _Parameter] = pydantic.Field(default_factory=list)
    """Values bound to the query: a list for `$1` or `?`, or a map for `:name`."""
    split_by: str | None = None
    """A column, best indexed, whose ranges are read in parallel. Rows then come in its order. A
    query that may give other rows each time is read by one task."""
    split_bytes: pydantic.PositiveInt | None = None
    """With `split_by`: about how much one task reads. By default 32 MiB."""
    declared: DeclaredSchema | None = pydantic.Field(None, alias="schema")
    """Types to cast columns to."""
    version: Annotated[str, pydantic.BeforeValidator(str)] | None = None
    """Any text that changes when the rows do. Without it, a job is never up to date."""

    _secrets: Local[tuple[str, ...]] = pydantic.PrivateAttr()
    _has_secrets: bool = False
    _held: Local[contextlib.ExitStack] = pydantic.PrivateAttr()

    def __init__(self, **options: Any) -> None:
        url, secrets, held = options.get("url"), tuple[str, ...](), contextlib.ExitStack()
        if isinstance(url, str) and not url.startswith("env:"):
            options["url"], secrets = dataclasses.astuple(parse_url(url))
        super().__init__(**options)
        self._secrets, self._held = Local(secrets), Local(held)
        self._has_secrets = bool(secrets)
        weakref.finalize(self._held, held.close)

    @pydantic.model_validator(mode="after")
    def _is_whole(self) -> Self:
        require_extra("sql", "adbc_driver_postgresql", "adbc_driver_sqlite")
        if self.table and self.query:
            raise ConfigError("give `table` or `query`, not both.", key="query")
        if self.parameters and not self.query:
            raise ConfigError("needs `query`.", key="parameters")
        return self

    def _revision(self, *schemas: pa.Schema) -> int:
        # Each range ran the selection anew, even one that gives other rows each time.
        if (revision := revision_of_declared(self.declared)) > 1 or not self.split_by:
            return revision
        database = self._database()
        with database.reporting(), database.connect() as session:
            return 1 if database.is_repeatable(session) else 2

    def _address(self) -> Address:
        if self.url.startswith("env:"):
            if not (url := os.environ.get(name := self.url.removeprefix("env:"))):
                raise ConfigError(f"the environment variable {name} is unset.", key="url")
            return parse_url(url)
        if self._has_secrets and not self._secrets.value:
            reason = "a password is never sent to other processes. Set a variable to the URL"
            raise ConfigError(f"{reason} there and here, and write env:THE_VARIABLE.", key="url")
        return Address(self.url, self._secrets.value or ())

    def _database(self) -> Database:
        address = self._address()
        kind, mark = (Sqlite, "?") if address.file else (Postgres, "$")
        if self.query:
            selection = statement.of_query(self.query, self.parameters, mark)
        else:
            selection = statement.of_table(self.table or _only_table(address))
        as_text = [field.name for field in self._declared() if field.type == pa.string()]
        as_float = [field.name for field in self._declared() if pa.types.is_floating(field.type)]
        return kind(address, selection, as_text, as_float)

    def _declared(self) -> pa.Schema:
        return parse_schema(self.declared or {})

    def _stored(self, database: Database, session: Session) -> pa.Schema:
        selection = database.selection
        stored = session.table(
            f"select * from {selection.sql} limit 0", selection.parameters
        ).schema
        names = pa.schema([(name, pa.null()) for name in stored.names])
        planned_schema(names, pa.schema([]), database.address.public)
        if self.split_by:
            require_column(names, self.split_by, "split_by")
        return stored

    def plan(self) -> SourcePlan:
        database = self._database()
        with database.reporting(), database.connect() as session:
            columns = database.columns(session, self._stored(database, session))
            ranges = key_ranges.cut(database, session, columns, self.split_by, self.split_bytes)
            held = self._held.value
            if held is None:
                raise ConfigError("a database must be planned by the process that named it.")
            snapshot = database.snapshot(session, len(ranges.clauses) > 1, held)
        guessed = database.guesses and ranges.rows >= SAMPLE_ROWS
        splits = [
            KeyRange(
                size=rows * ranges.row_bytes,
                clause=clause,
                snapshot=snapshot,
                columns=columns,
                batch_rows=min(
                    max(resources.sizes().batch // ranges.row_bytes, 1), _MAX_BATCH_ROWS
                ),
                guessed=guessed,
            )
            for clause, rows in ranges.clauses
        ]
        name = f"{database.address.public} {database.selection.table or 'query'}"
        inputs = {name: f"unversioned {uuid.uuid4().hex}" if self.version is None else self.version}
        plan = SourcePlan(schema=pa.schema([]), splits=splits, inputs=inputs, guessed=guessed)
        return self._described(plan, columns, database)

    def _described(self, plan: SourcePlan, columns: list[Column], database: Database) -> SourcePlan:
        declared = self._declared()
        stored = pa.schema([(column.name, column.kind) for column in columns])
        return dataclasses.replace(
            plan,
            schema=planned_schema(stored, declared, database.address.public),
            warnings=[c.warning for c in columns if c.warning and c.name not in declared.names],
        )

    def read(self, split: Any, schema: pa.Schema, context: Context) -> Iterator[pa.RecordBatch]:
        database, declared, wanted = self._database(), self._declared().names, set(schema.names)
        columns = [column for column in split.columns if column.name in wanted]
        unreported = split.size
        with (
            database.reporting(),
            database.connect(split.snapshot) as session,
            contextlib.closing(database.batches(session, split, columns)) as batches,
        ):
            for batch in filter(len, batches):
                yield conformed(batch, schema, declared, database.address.public)
                step = min(batch.get_total_buffer_size(), unreported)
                context.advance(step)
                unreported -= step
        context.advance(unreported)

    def survey(self, split: Any) -> Any:
        database = self._database()
        with database.reporting(), database.connect(split.snapshot) as session:
            return database.survey(session, split)

    def revise(self, plan: SourcePlan, findings: Sequence[Any]) -> SourcePlan:
        database = self._database()
        with database.reporting(), database.connect() as session:
            columns = database.revised(session, plan.schema, findings)
        ranges: Sequence[Any] = plan.splits
        splits = [
            dataclasses.replace(key_range, columns=columns, guessed=False) for key_range in ranges
        ]
        revised = dataclasses.replace(plan, splits=splits, guessed=False)
        return self._described(revised, columns, database)

    def release(self) -> None:
        if self._held.value is not None:
            self._held.value.close()


def _only_table(address: Address) -> str:
    """The table of a SQLite file that has just one."""
    names = []
    if address.file:
        database = Sqlite(address, statement.Selection(""), ())
        sql = "select name from sqlite_schema where type = 'table' and name not glob 'sqlite_*'"
        with database.reporting(), database.connect() as session:
            names = session.table(f"{sql} order by name").column(0).to_pylist()
    if len(names) == 1:
        return str(names[0]) if names[0].isidentifier() else statement.quoted(names[0])
    listed = f" Its tables are: {', '.join(names[:30])}." if names else ""
    raise ConfigError(f"give `table` or `query` for {address.public}.{listed}", key="table")
