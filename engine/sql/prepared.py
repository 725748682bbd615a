"""Expressions that DuckDB plans once. For a few rows, planning takes most of the time."""

from __future__ import annotations

import functools
import os
import warnings

import pyarrow as pa

from recordmill.batches import no_rows
from recordmill.engine.sql import _streams, duck

# DuckDB 2 advises a relation instead, which cannot run a prepared statement.
warnings.filterwarnings("ignore", "Arrow output on a DB-API result", module=__name__)


class _Statement:
    def __init__(self, select_list: str, empty: pa.RecordBatch) -> None:
        # Anything but a capsule DuckDB scans with pyarrow.dataset, which is far slower. It takes
        # the stream out at each run, so each run puts one in.
        self._input = empty.__arrow_c_stream__()
        self._connection = duck.connect()
        self._connection.register("input", self._input)
        self._connection.execute(f"PREPARE own AS SELECT {select_list} FROM input")
        (self._execute,) = self._connection.extract_statements("EXECUTE own")

    def __call__(self, batch: pa.RecordBatch) -> pa.Table:
        held = batch.__arrow_c_stream__()
        _streams.swap(self._input, held)
        try:
            return self._connection.execute(self._execute).to_arrow_table(batch.num_rows)
        finally:
            _streams.swap(self._input, held)


@functools.lru_cache(maxsize=64)
def _idle(process: int, select_list: str, schema: bytes) -> list[_Statement]:
    """Not by thread, since a server may start one for each request."""
    return []


def project(select_list: str, batch: pa.RecordBatch) -> pa.Table:
    idle = _idle(os.getpid(), select_list, batch.schema.serialize().to_pybytes())
    try:
        statement = idle.pop()
    except IndexError:
        statement = _Statement(select_list, no_rows(batch.schema))
    try:
        return statement(batch)
    finally:
        idle.append(statement)
