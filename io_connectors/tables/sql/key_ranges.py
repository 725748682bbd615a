"""Cuts a selection into ranges of one column, which between them hold every row once."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import pyarrow as pa

from recordmill.io_connectors.datasets.file_source import usual_split_size
from recordmill.io_connectors.tables.sql.database import SAMPLE_ROWS, Column, Database
from recordmill.io_connectors.tables.sql.session import Session
from recordmill.io_connectors.tables.sql.statement import quoted


@dataclass(frozen=True)
class Ranges:
    clauses: list[tuple[str, int]]
    """Each range's SQL, and about how many rows it has."""
    row_bytes: int

    @property
    def rows(self) -> int:
        return sum(rows for _, rows in self.clauses)


def cut(
    database: Database,
    session: Session,
    columns: list[Column],
    by: str | None,
    split_bytes: int | None,
) -> Ranges:
    source, parameters = database.selection.sql, database.selection.parameters
    if by is None or not database.is_repeatable(session):
        (rows,) = session.row(f"select count(*) from {source}", parameters)
        order = "" if by is None else f"order by s.{quoted(by)} nulls last"
        return Ranges([(order, rows)], _row_bytes(database, session, columns, ""))
    key = f"s.{quoted(by)}"
    row_bytes = _row_bytes(database, session, columns, f"order by {key}")
    whole = pa.types.is_integer(next(column.kind for column in columns if column.name == by))
    ends = f"min({key}), max({key})" if whole else "0.5, 0.5"
    counts = f"select count(*), count({key}), {ends} from {source}"
    rows, keyed, low, high = session.row(counts, parameters)
    size = keyed * row_bytes
    count = max(min(-(-size // (split_bytes or usual_split_size(size))), keyed), 1)
    if count == 1:
        edges = []
    elif isinstance(low, int) and isinstance(high, int):
        edges = [str(low + (high - low + 1) * number // count) for number in range(1, count)]
    else:
        edges = _quantiles(database, session, key, -(-keyed // count))
    bounds = [None, *dict.fromkeys(edges), None]
    clauses = [
        (f"where {_between(key, start, stop)} order by {key}", keyed // (len(bounds) - 1))
        for start, stop in itertools.pairwise(bounds)
    ]
    # Always there, since SQLite takes its snapshot after this count.
    return Ranges([*clauses, (f"where {key} is null", rows - keyed)], row_bytes)


def _between(key: str, start: str | None, stop: str | None) -> str:
    limits = [f"{key} {sign} {edge}" for sign, edge in ((">=", start), ("<", stop)) if edge]
    return " and ".join(limits) or f"{key} is not null"


def _quantiles(database: Database, session: Session, key: str, step: int) -> list[str]:
    """Every `step`th key, as a literal that the database itself has quoted."""
    numbered = (
        f"select {key} as k, row_number() over (order by {key}) as n "
        f"from {database.selection.sql} where {key} is not null"
    )
    sql = f"select {database.quote_value}(k) from ({numbered}) as r where n % {step} = 0 order by n"
    return session.table(sql, database.selection.parameters).column(0).to_pylist()


def _row_bytes(database: Database, session: Session, columns: list[Column], order: str) -> int:
    """From a sample, to a power of two, so that which rows are sampled seldom matters."""
    sample = f"select * from {database.selection.sql} {order} limit {SAMPLE_ROWS}"
    means = (f"cast(avg({database.bytes_of(quoted(column.name))}) as float)" for column in columns)
    sql = f"select {', '.join(means)} from ({sample}) as s"
    size = sum(4 + (mean or 0) for mean in session.row(sql, database.selection.parameters))
    return 1 << int(size * 0.7).bit_length()
