"""DuckDB as the engine uses it: one thread, no files but its own scratch, no downloads."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import shutil
import tempfile
import threading
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import duckdb
import pyarrow as pa

from recordmill.casts import cast_batch
from recordmill.errors import DataError
from recordmill.schema import parts, with_parts

_SETTINGS: dict[str, Any] = {
    "threads": 1,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
_MEMORY = "300MB"
_RESULT_ROWS = 1 << 16
VECTOR_ROWS = 2048
"""DuckDB computes this many rows at a time."""
_threads = threading.local()
_connections: weakref.WeakSet[Any] = weakref.WeakSet()
_held_for_fork: list[Any] = []
_inherited: list[Any] = []


def _after_fork() -> None:
    # Another thread may have held a lock of the parent's connections, so none is even closed.
    _inherited.extend(_held_for_fork)
    vars(_threads).pop("connection", None)


os.register_at_fork(
    before=lambda: _held_for_fork.extend(_connections),
    after_in_parent=_held_for_fork.clear,
    after_in_child=_after_fork,
)


def connect(**settings: str) -> duckdb.DuckDBPyConnection:
    opened = duckdb.connect(config={**settings, **_SETTINGS})
    opened.execute("SET enable_external_access = false; SET TimeZone = 'UTC'")
    # By default it follows the locale, where 2024 may be the year 2567.
    opened.execute("SET Calendar = 'gregorian'")
    # DuckDB 2 would refuse `x -> x + 1`, which configs have.
    opened.execute("SET lambda_syntax = 'ENABLE_SINGLE_ARROW'")
    # It measures its buffer without the texts and lists in it, and so would run far ahead.
    opened.execute("SET streaming_buffer_size = '1KB'")
    # In a notebook with no `ipywidgets`, DuckDB has no bar to show and refuses even this.
    with contextlib.suppress(duckdb.InvalidInputException):
        opened.execute("SET enable_progress_bar = false")
    opened.execute("SET lock_configuration = true")
    return opened


def locale_has_other_calendar() -> bool:
    """Whether DuckDB 1 would by default count the years otherwise here."""
    names = (os.environ.get(name) for name in ("LC_ALL", "LC_MESSAGES", "LANG"))
    return bool(re.search(r"^(th|fa)\b|_(TH|IR|AF|SA)|calendar=", next(filter(None, names), "")))


def connection() -> duckdb.DuckDBPyConnection:
    """This thread's connection, for queries on one batch."""
    if not hasattr(_threads, "connection"):
        _threads.connection = connect()
        _connections.add(_threads.connection)
    opened: duckdb.DuckDBPyConnection = _threads.connection
    return opened


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """In hex, which no text can escape. For a parameter, DuckDB would import pandas."""
    return f"decode(unhex('{text.encode().hex()}'))"


def first_line(failure: Exception) -> str:
    return str(failure).partition("\n")[0].partition(" Error: ")[2] or str(failure)


class BareStream:
    """Rows as a bare Arrow stream, which DuckDB reads without importing pyarrow.dataset."""

    def __init__(self, rows: pa.RecordBatch | pa.Table | pa.RecordBatchReader) -> None:
        self.rows = rows

    def __arrow_c_schema__(self) -> Any:
        return self.rows.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self.rows.__arrow_c_stream__(requested_schema)


def relation(rows: pa.RecordBatch | pa.Table) -> duckdb.DuckDBPyRelation:
    return connection().from_arrow(BareStream(rows))


def query(sql: str, rows: pa.Table) -> pa.Table:
    """The result of `sql`, in which the rows are the table `input`."""
    connection().register("input", BareStream(rows))
    try:
        return connection().sql(sql).to_arrow_table()
    finally:
        connection().unregister("input")


def sort_keys(batch: pa.RecordBatch, terms: Sequence[tuple[str, str]]) -> pa.Array:
    """Bytes that compare as the rows do. A term is a column and its direction, in SQL."""
    arguments = ", ".join(f"{name}, '{way}'" for name, way in terms)
    # With no text among them, a short key would come as a number.
    keys = (
        relation(batch)
        .project(f"create_sort_key({arguments}, '', 'ASC NULLS LAST')")
        .to_arrow_table()
    )
    return keys.column(0).cast(pa.large_binary()).combine_chunks()


def with_intervals(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Durations as SQL has a difference of times. DuckDB would count all their days as hours."""
    if not any(pa.types.is_duration(part) for kind in batch.schema.types for part in parts(kind)):
        return batch
    schema = pa.schema(field.with_type(_as_interval(field.type)) for field in batch.schema)
    return cast_batch(batch, schema)


def _as_interval(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_duration(kind):
        return pa.month_day_nano_interval()
    return with_parts(kind, _as_interval)


def cannot_aggregate(label: str, what: str, failure: Exception) -> DataError:
    return DataError(
        f"step '{label}' cannot aggregate {what}: {first_line(failure).rstrip('.')}. "
        "Filter such rows out first, or cast to a wider type."
    )


class Table(NamedTuple):
    schema: pa.Schema
    read: Callable[[], Iterable[pa.RecordBatch]]


@functools.cache
def _idle_databases(process: int, memory: str) -> list[tuple[duckdb.DuckDBPyConnection, str]]:
    """Each with the name of its scratch folder."""
    return []


class Session:
    """Queries on streams. Above a limit on its memory, DuckDB works on the local disk.

    A new database is slow to warm up, so one that `is_small` is left for the next such session.
    """

    def __init__(self, memory: str = _MEMORY, is_small: bool = False) -> None:
        self._idle = _idle_databases(os.getpid(), memory) if is_small else None
        self._tables: set[str] = set()
        try:
            self._connection, self._scratch = (self._idle or []).pop()
        except IndexError:
            # DuckDB cannot reuse what earlier work left in Arrow's pool.
            pa.default_memory_pool().release_unused()
            self._scratch = os.path.join(tempfile.gettempdir(), f"recordmill-{uuid.uuid4().hex}")
            self._connection = connect(memory_limit=memory, temp_directory=self._scratch)
        os.mkdir(self._scratch, 0o700)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if self._idle is None or failure:
            self._connection.close()
            shutil.rmtree(self._scratch)
            return
        for name in self._tables:
            self._connection.unregister(name)
        shutil.rmtree(self._scratch)
        self._idle.append((self._connection, self._scratch))

    def query(
        self,
        sql: str,
        schema: pa.Schema,
        batches: Iterable[pa.RecordBatch],
    ) -> Iterator[pa.RecordBatch]:
        """The result of `sql`, in which the batches are the table `input`."""
        return self.query_tables(sql, {"input": Table(schema, lambda: batches)})

    def query_tables(self, sql: str, tables: Mapping[str, Table]) -> Iterator[pa.RecordBatch]:
        failures: list[Exception] = []
        for name, table in tables.items():
            self._connection.register(name, _Rereadable(table, failures))
            self._tables.add(name)
        try:
            yield from self._connection.sql(sql).to_arrow_reader(_RESULT_ROWS)
        except (duckdb.Error, OSError):
            if failures:
                raise failures[0] from None
            raise


@dataclass(frozen=True)
class _Rereadable:
    """A table as a bare Arrow stream, which starts anew for each scan."""

    table: Table
    failures: list[Exception]

    def __arrow_c_schema__(self) -> Any:
        return self.table.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        reader = pa.RecordBatchReader.from_batches(self.table.schema, self._watched())
        return reader.__arrow_c_stream__(requested_schema)

    def _watched(self) -> Iterator[pa.RecordBatch]:
        # DuckDB would turn the failure into text.
        try:
            yield from self.table.read()
        except Exception as failure:
            self.failures.append(failure)
            raise
