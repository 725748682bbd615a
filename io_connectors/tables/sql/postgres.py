"""PostgreSQL: exported snapshots, and the types that the driver gives raw or wrong."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterator, Sequence
from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from recordmill import resources
from recordmill.batches import items
from recordmill.errors import DataError
from recordmill.io_connectors.codecs.value_text import MICROS_A_DAY
from recordmill.io_connectors.tables.sql.database import Column, Database, KeyRange
from recordmill.io_connectors.tables.sql.repeatable import repeats_in_postgres
from recordmill.io_connectors.tables.sql.session import Session
from recordmill.io_connectors.tables.sql.statement import quoted
from recordmill.schema import is_list

_PLAIN = {
    *("bool", "int2", "int4", "int8", "float4", "float8", "date", "timestamp", "timestamptz"),
    *("text", "varchar", "bpchar", "name", "bytea", "json", "jsonb", "time"),
}
_SETTINGS = {
    # A range that is read twice must come in the same order.
    "synchronize_seqscans": "off",
    "max_parallel_workers_per_gather": "0",
    "standard_conforming_strings": "on",
    "idle_in_transaction_session_timeout": "0",
    "cursor_tuple_fraction": "1",
    # An ALTER TABLE that waits for the snapshot's holder would block the readers for ever.
    "lock_timeout": "60s",
}
_FIRST_DAY = -2_440_588
_MAX_DIGITS = 38


class Postgres(Database):
    quote_value: ClassVar[str] = "quote_literal"

    def connect(self, snapshot: str | None = None) -> Session:
        import adbc_driver_postgresql

        location, _, query = self.address.public.partition("?")
        settings = ["connect_timeout=30", query, "client_encoding=UTF8", *self.address.secrets]
        url = f"{location}?{'&'.join(filter(None, settings))}"
        with contextlib.ExitStack() as on_failure:
            session = on_failure.enter_context(Session(adbc_driver_postgresql.connect(url)))
            session.execute("begin isolation level repeatable read read only")
            if snapshot:
                session.execute(f"set transaction snapshot '{snapshot}'")
            calls = (f"set_config('{name}', '{value}', true)" for name, value in _SETTINGS.items())
            session.row(f"select {', '.join(calls)}")
            on_failure.pop_all()
        return session

    def snapshot(self, session: Session, shared: bool, held: contextlib.ExitStack) -> str:
        (name,) = session.row("select pg_export_snapshot()")
        session.hand_to(held)
        return str(name)

    def is_repeatable(self, session: Session) -> bool:
        return repeats_in_postgres(session, self.selection)

    def bytes_of(self, name: str) -> str:
        return f"octet_length({name}::text)"

    def columns(self, session: Session, stored: pa.Schema) -> list[Column]:
        return [self._column(session, field) for field in stored]

    def _column(self, session: Session, field: pa.Field) -> Column:
        name, notes = quoted(field.name), field.metadata or {}
        server_type = notes.get(b"POSTGRESQL:type", b"").decode()
        text = Column(field.name, pa.string(), f"{name}::text")
        if field.name in self.as_text:
            return text
        if server_type in ("numeric", "money") and field.name in self.as_float:
            return Column(field.name, pa.float64(), f"{name}::numeric::float8")
        if server_type in ("numeric", "money"):
            return self._decimal(session, field.name, int(notes.get(b"POSTGRESQL:typmod", -1)))
        if server_type == "oid":
            return Column(field.name, pa.int64(), f"{name}::int8")
        if is_list(field.type):
            # The driver would flatten them.
            if (self._measure(session, f"max(array_ndims({name}))")[0] or 0) > 1:
                warning = f"column '{field.name}' is text, since its arrays have two dimensions."
                return Column(field.name, pa.string(), text.expression, warning=warning)
            if server_type.removeprefix("_") not in _PLAIN:
                return Column(field.name, pa.list_(pa.string()), f"{name}::text[]")
        is_plain = server_type.removeprefix("_") in _PLAIN
        return Column(field.name, field.type, name) if is_plain else text

    def _decimal(self, session: Session, column: str, modifier: int) -> Column:
        value = f"{quoted(column)}::numeric"
        precision, scale = divmod(modifier - 4, 1 << 16)
        if not scale <= precision <= _MAX_DIGITS:
            whole = f"max(length(trunc(abs({value}))::text))"
            digits, scale = (
                n or 0 for n in self._measure(session, f"{whole}, max(scale({value}))")
            )
            precision = max(digits + scale, _MAX_DIGITS)
        if precision <= _MAX_DIGITS:
            return Column(column, pa.decimal128(precision, scale), f"{value}::text")
        warning = (
            f"column '{column}' is text, since its numbers have more than {_MAX_DIGITS} digits. "
            "Round it in a query, or declare it as float64."
        )
        return Column(column, pa.string(), f"{value}::text", warning=warning)

    def _measure(self, session: Session, aggregates: str) -> list[int | None]:
        sql = f"select {aggregates} from {self.selection.sql}"
        return session.row(sql, self.selection.parameters)

    def batches(
        self, session: Session, split: KeyRange, columns: Sequence[Column]
    ) -> Generator[pa.RecordBatch]:
        listed = ", ".join(f"{column.expression} as {quoted(column.name)}" for column in columns)
        sql = f"select {listed} from {self.selection.sql} {split.clause}"
        for batch in self._stream(session, sql, split.batch_rows):
            batch = batch.rename_columns([column.name for column in columns])
            for column, values in zip(columns, batch.columns, strict=True):
                if pa.types.is_decimal(column.kind):
                    self._require_numbers(values, column.name)
            yield self._finite(batch)

    def _require_numbers(self, texts: pa.Array, column: str) -> None:
        if pc.is_in(texts, pa.array(["NaN", "Infinity", "-Infinity"])).true_count:
            raise DataError(
                "it holds NaN or Infinity, which a decimal cannot. Declare it as float64 or string "
                "in `schema`, or make those null in a query.",
                file=self.address.public,
                column=column,
            )

    def _stream(self, session: Session, sql: str, rows: int) -> Iterator[pa.RecordBatch]:
        if not self.selection.parameters:
            size = {"adbc.postgresql.batch_size_hint_bytes": str(resources.sizes().batch)}
            with session.reader(sql, options=size) as reader:
                yield from reader
            return
        # Given parameters, the driver holds a whole result in memory.
        session.execute(f"declare rows no scroll cursor for {sql}", self.selection.parameters)
        fetch, plainly = f"fetch {rows} from rows", {"adbc.postgresql.use_copy": "false"}
        while True:
            with session.reader(fetch, options=plainly) as reader:
                fetched = reader.read_all()
            yield from fetched.to_batches()
            if len(fetched) < rows:
                return

    def _finite(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The driver wraps `infinity` round to a day before the first that PostgreSQL has."""
        for name, values in zip(batch.schema.names, map(items, batch.columns), strict=True):
            dated = pa.types.is_date(values.type) or pa.types.is_timestamp(values.type)
            if dated and (least := pc.min(values).value) is not None:
                day = least if pa.types.is_date(values.type) else least // MICROS_A_DAY
                if day < _FIRST_DAY:
                    reason = (
                        "it holds `infinity`. Declare it as string, or replace that in a query."
                    )
                    raise DataError(reason, file=self.address.public, column=name)
        return batch

    def advice(self, failure: str) -> str:
        if "operator does not exist" in failure and self.selection.parameters:
            return "A parameter that is given as text needs a cast, as in $1::date."
        if "snapshot" in failure:
            return "The connection that held the snapshot was lost. Run again."
        return ""
