"""SQLite, in which each value has a type of its own and a column's is a guess."""

from __future__ import annotations

import contextlib
import itertools
import os
import tempfile
from collections.abc import Generator, Iterator, Sequence
from typing import Any, ClassVar
from urllib.parse import quote

import pyarrow as pa
import pyarrow.compute as pc

from recordmill.errors import DataError, WrongGuessError
from recordmill.io_connectors.tables.sql.database import SAMPLE_ROWS, Column, Database, KeyRange
from recordmill.io_connectors.tables.sql.repeatable import repeats_in_sqlite
from recordmill.io_connectors.tables.sql.session import Session
from recordmill.io_connectors.tables.sql.statement import quoted

_WIDE = f"typeof({{0}}) = 'integer' and {{0}} not between -{2**53} and {2**53}"
_AFFINITIES = {"INT": "integer", "CHAR": "text", "CLOB": "text", "TEXT": "text", "BLOB": "blob"}
_AFFINITIES |= dict.fromkeys(("REAL", "FLOA", "DOUB"), "real")
_EXAMPLES = {pa.int64(): "0", pa.float64(): "0.5", pa.string(): "''", pa.binary(): "x''"}
_COPY = "copy:"


class Sqlite(Database):
    quote_value: ClassVar[str] = "quote"
    guesses: ClassVar[bool] = True

    def _file(self, snapshot: str | None) -> str:
        is_copy = snapshot and snapshot.startswith(_COPY)
        return str(snapshot).removeprefix(_COPY) if is_copy else str(self.address.file)

    def connect(self, snapshot: str | None = None) -> Session:
        import adbc_driver_sqlite

        if not os.path.isfile(path := self._file(snapshot)):
            raise DataError("no such file. Check the path, and that workers reach it.", file=path)
        session = Session(adbc_driver_sqlite.connect(f"file:{quote(path)}?mode=ro"))
        session.row("pragma busy_timeout = 30000")
        return session

    def snapshot(self, session: Session, shared: bool, held: contextlib.ExitStack) -> str:
        """Connections cannot share one. A log lets others write at any time, so that is copied."""
        if session.row("pragma journal_mode") != ["wal"]:
            return self._version()
        if not shared:
            return ""
        copy = f"{held.enter_context(tempfile.TemporaryDirectory(prefix='recordmill-'))}/snapshot"
        session.execute("vacuum into ?1", [copy])
        return _COPY + copy

    def _version(self) -> str:
        facts = os.stat(self._file(None))
        return f"{facts.st_size}:{facts.st_mtime_ns}"

    def _changed(self) -> DataError:
        reason = "the database changed during the run. Run again."
        return DataError(reason, file=self.address.file)

    def is_repeatable(self, session: Session) -> bool:
        return repeats_in_sqlite(session, self.selection)

    def bytes_of(self, name: str) -> str:
        return f"length(cast({name} as blob))"

    def columns(self, session: Session, stored: pa.Schema) -> list[Column]:
        sample = self._classes(session, stored.names, f"limit {SAMPLE_ROWS}")
        return self.revised(session, stored, [sample])

    def survey(self, session: Session, split: KeyRange) -> Any:
        return self._classes(session, [column.name for column in split.columns], split.clause)

    def _classes(self, session: Session, names: Sequence[str], clause: str) -> list[set[str]]:
        """The storage classes in each column. An integer that no float holds is `wide`."""
        aggregates = (
            f"group_concat(distinct iif({_WIDE.format(name)}, 'wide', typeof({name})))"
            for name in map(quoted, names)
        )
        sql = f"select {', '.join(aggregates)} from (select * from {self.selection.sql} {clause})"
        texts = session.row(sql, self.selection.parameters)
        return [set((text or "null").split(",")) - {"null"} for text in texts]

    def revised(self, session: Session, stored: pa.Schema, findings: Sequence[Any]) -> list[Column]:
        affinities = self._affinities(session)
        return [
            self._column(name, set().union(*seen), affinities.get(name))
            for name, *seen in zip(stored.names, *findings, strict=True)
        ]

    def _affinities(self, session: Session) -> dict[str, str | None]:
        """What a table turns each column's values into, where it can. A view promises nothing."""
        sql = (
            "select c.name, upper(c.type) from pragma_table_list(?1) as t, "
            "pragma_table_xinfo(?1) as c where t.type = 'table'"
        )
        names, kinds = session.table(sql, [self.selection.table or ""]).to_pydict().values()
        return {
            name: next((candidate for part, candidate in _AFFINITIES.items() if part in kind), None)
            for name, kind in zip(names, kinds, strict=True)
        }

    def _column(self, column: str, classes: set[str], affinity: str | None) -> Column:
        name = quoted(column)
        # Only `quote` keeps every digit of a float.
        text = f"iif(typeof({name}) = 'real', quote({name}), cast({name} as text))"
        if column in self.as_text:
            return Column(column, pa.string(), text)
        classes = classes or ({affinity} if affinity else set())
        if not classes:
            return Column(column, pa.null(), "null", f"{name} is not null")
        if classes <= {"integer", "wide"}:
            return Column(column, pa.int64(), name)
        if classes <= {"integer", "real"}:
            return Column(column, pa.float64(), name, _WIDE.format(name) * (affinity != "real"))
        if classes in ({"text"}, {"blob"}):
            (storage_class,) = classes
            other = (
                ""
                if affinity == storage_class == "text"
                else f"typeof({name}) not in ('{storage_class}', 'null')"
            )
            return Column(
                column, pa.string() if storage_class == "text" else pa.binary(), name, other
            )
        mix = " and ".join(sorted(classes)).replace("wide", "very large integer")
        if "blob" in classes:
            warning = f"column '{column}' is bytes, since it holds {mix} values."
            return Column(column, pa.binary(), f"cast({text} as blob)", warning=warning)
        warning = f"column '{column}' is text, since it holds {mix} values."
        return Column(column, pa.string(), text, f"typeof({name}) = 'blob'", warning)

    def batches(
        self, session: Session, split: KeyRange, columns: Sequence[Column]
    ) -> Generator[pa.RecordBatch]:
        misfit = (
            WrongGuessError("a column holds another type") if split.guessed else self._changed()
        )
        flags = [f"({column.misfit})" for column in columns if column.misfit]
        any_flag = [Column("", pa.int64(), f"max(0, {', '.join(flags)})")] if flags else []
        try:
            for batch in self._stream(session, split, [*columns, *any_flag], misfit):
                if flags and pc.max(batch.columns[-1]).as_py():
                    raise misfit
                arrays = [
                    pa.nulls(len(values))
                    if column.kind == pa.null()
                    else self._valid(values, column, split)
                    for column, values in zip(columns, batch.columns, strict=False)
                ]
                yield pa.record_batch(arrays, [column.name for column in columns])
        except OSError as failure:
            raise misfit if "Type mismatch" in str(failure) else failure from None
        if split.snapshot[:1].isdigit() and split.snapshot != self._version():
            raise self._changed()

    def _valid(self, values: pa.Array, column: Column, split: KeyRange) -> pa.Array:
        try:
            values.validate(full=True)
        except pa.ArrowInvalid:
            if split.guessed:
                raise WrongGuessError("a text column may hold bytes") from None
            reason = "its text is not UTF-8. Read it with a query, as cast(… as blob)."
            raise DataError(reason, file=self.address.file, column=column.name) from None
        return values

    def _stream(
        self, session: Session, split: KeyRange, columns: Sequence[Column], misfit: Exception
    ) -> Iterator[pa.RecordBatch]:
        listed = ", ".join(column.expression for column in columns)
        sql = f"select {listed} from {self.selection.sql} {split.clause}"
        kinds = [column.kind if column.kind in _EXAMPLES else pa.int64() for column in columns]
        options = {"adbc.sqlite.query.batch_rows": str(split.batch_rows)}
        # The driver types a column by its first values. If those are null, it needs an example.
        examples = ", ".join(_EXAMPLES[kind] for kind in kinds)
        led = f"select {examples} union all select * from ({sql} limit -1)"
        for skipped, attempt in enumerate([sql, led]):
            with session.reader(attempt, self.selection.parameters, options) as reader:
                if reader.schema.types == kinds:
                    yield from (batch[skipped:] for batch in itertools.islice(reader, 1))
                    yield from reader
                    return
        raise misfit
