"""One ADBC connection."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa


class Session:
    def __init__(self, database: Any) -> None:
        from adbc_driver_manager import AdbcConnection

        with contextlib.ExitStack() as opened:
            self._connection = opened.enter_context(AdbcConnection(opened.enter_context(database)))
            self._opened = opened.pop_all()

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def hand_to(self, holder: contextlib.ExitStack) -> None:
        """The connection then closes with `holder`, and not with this session."""
        holder.enter_context(self._opened.pop_all())

    def _statement(self, sql: str, parameters: Sequence[Any]) -> Any:
        from adbc_driver_manager import AdbcStatement

        statement = AdbcStatement(self._connection)
        statement.set_sql_query(sql)
        if parameters:
            names = [f"?{number + 1}" for number in range(len(parameters))]
            statement.bind(pa.record_batch([[value] for value in parameters], names))
        return statement

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        with self._statement(sql, parameters) as statement:
            statement.execute_update()

    @contextlib.contextmanager
    def reader(
        self, sql: str, parameters: Sequence[Any] = (), options: Mapping[str, str] | None = None
    ) -> Iterator[pa.RecordBatchReader]:
        with self._statement(sql, parameters) as statement:
            statement.set_options(**options or {})
            with pa.RecordBatchReader.from_stream(statement.execute_query()[0]) as reader:
                yield reader

    def table(self, sql: str, parameters: Sequence[Any] = ()) -> pa.Table:
        with self.reader(sql, parameters) as reader:
            return reader.read_all()

    def row(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return [column[0].as_py() for column in self.table(sql, parameters).columns]
