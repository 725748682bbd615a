"""everyday_peers.py DuckDB|Polars|recordmill WORK FOLDER INPUT...: one work, on 2 threads.

`recordmill` does it through the Python API.
"""

import os
import sys
from typing import Any, NamedTuple


class Work(NamedTuple):
    steps: list[dict]
    sql: str
    polars: Any
    """Takes the module, and a lazy frame for each input."""
    to: str = "parquet"
    partition_by: str | None = None
    is_ordered: bool = False


def conversion(to):
    return Work([], "FROM {0}", lambda pl, rows: rows, to)


def join(key):
    sql = f"FROM {{0}} JOIN {{1}} USING ({key})"
    return Work([{"type": "join", "key": key}], sql, lambda pl, rows, other: rows.join(other, key))


def sort(*by, last):
    """Ties stay in input order, which `last` gives."""
    return Work(
        [{"type": "sort", "by": list(by)}],
        f"FROM {{0}} ORDER BY {', '.join(by)}, {last}",
        lambda pl, rows: rows.sort(*by, maintain_order=True),
        is_ordered=True,
    )


def deduplicate(*key):
    return Work(
        [{"type": "deduplicate", "key": list(key)}],
        f"SELECT DISTINCT ON ({', '.join(key)}) * FROM {{0}} ORDER BY {{position}}",
        lambda pl, rows: rows.unique(key, keep="first"),
    )


_DERIVED = {"total": "price * quantity", "region": "lower(country)", "hour": "hour(ts)"}
_WHERE = "price > 20 AND country <> 'US'"
_TOTALS = {"orders": "count(*)", "products": "count(DISTINCT product)", "most": "max(price)"}
WORKS = {
    "to_parquet": conversion("parquet"),
    "to_csv": conversion("csv"),
    "to_jsonl": conversion("jsonl"),
    "filter": Work(
        [{"type": "filter", "where": _WHERE}, {"type": "derive", "columns": _DERIVED}],
        f"SELECT *, {', '.join(f'{sql} AS {name}' for name, sql in _DERIVED.items())} "
        f"FROM {{0}} WHERE {_WHERE}",
        lambda pl, rows: rows.filter(pl.col.price > 20, pl.col.country != "US").with_columns(
            total=pl.col.price * pl.col.quantity,
            region=pl.col.country.str.to_lowercase(),
            hour=pl.col.ts.dt.hour().cast(pl.Int64),
        ),
    ),
    "narrow_filter": Work(
        [{"type": "filter", "where": "id < 1000000 AND item > 10"}],
        "FROM {0} WHERE id < 1000000 AND item > 10",
        lambda pl, rows: rows.filter(pl.col.id < 1_000_000, pl.col.item > 10),
    ),
    "join_on_text": join("customer"),
    "join_on_numbers": join("user"),
    "group_by_text": Work(
        [{"type": "group_by", "key": "customer", "columns": _TOTALS}],
        f"SELECT customer, {', '.join(f'{sql} AS {name}' for name, sql in _TOTALS.items())} "
        "FROM {0} GROUP BY customer",
        lambda pl, rows: rows.group_by("customer").agg(
            orders=pl.len().cast(pl.Int64),
            products=pl.col.product.n_unique().cast(pl.Int64),
            most=pl.col.price.max(),
        ),
    ),
    "group_by_numbers": Work(
        [{"type": "group_by", "key": "user", "columns": {"n": "count(*)", "mean": "avg(item)"}}],
        "SELECT user, count(*) n, avg(item) mean FROM {0} GROUP BY user",
        lambda pl, rows: rows.group_by("user").agg(
            n=pl.len().cast(pl.Int64), mean=pl.col.item.mean()
        ),
    ),
    "sort_on_text": sort("customer", "ts", last="{position}"),
    "sort_on_numbers": sort("user", "ts", last="id"),
    "deduplicate": deduplicate("customer", "product"),
    "explode": Work(
        [{"type": "explode", "columns": "items"}],
        "SELECT * REPLACE (unnest(items) AS items) FROM {0}",
        lambda pl, rows: rows.explode("items"),
    ),
    "partition_by": Work(
        [{"type": "derive", "columns": {"day": "CAST(ts AS DATE)"}}],
        "SELECT *, CAST(ts AS DATE) AS day FROM {0}",
        lambda pl, rows: rows.with_columns(day=pl.col.ts.dt.date()),
        partition_by="day",
    ),
}


def format_of(path):
    return str(path).removesuffix(".gz").rpartition(".")[2]


def in_duckdb(work, folder, inputs):
    import duckdb

    connection = duckdb.connect(config={"threads": 2, "temp_directory": f"{folder}.scratch"})
    connection.execute("SET enable_progress_bar = false")
    query = work.sql.format(*(f"'{path}'" for path in inputs), position="file_row_number")
    options = {"parquet": "FORMAT parquet", "csv": "FORMAT csv", "jsonl": "FORMAT json"}[work.to]
    if work.partition_by:
        target = f"'{folder}' ({options}, PARTITION_BY {work.partition_by})"
    else:
        target = f"'{folder}/part-0.{work.to}' ({options})"
    connection.execute(f"COPY ({query}) TO {target}")


def in_polars(work, folder, inputs):
    os.environ["POLARS_MAX_THREADS"] = "2"
    import polars as pl

    scans = {"csv": lambda path: pl.scan_csv(path, try_parse_dates=True), "jsonl": pl.scan_ndjson}
    rows = work.polars(pl, *(scans.get(format_of(path), pl.scan_parquet)(path) for path in inputs))
    target = f"{folder}/part-0.{work.to}"
    if work.to == "parquet":
        target = pl.PartitionBy(folder, key=work.partition_by) if work.partition_by else target
        rows.sink_parquet(target, compression="snappy", mkdir=True)
    else:
        {"csv": rows.sink_csv, "jsonl": rows.sink_ndjson}[work.to](target)


def in_recordmill(work, folder, inputs):
    import recordmill

    rows, *others = (getattr(recordmill, f"read_{format_of(path)}")(path) for path in inputs)
    for step in work.steps:
        options = {key: value for key, value in step.items() if key != "type"}
        rows = getattr(rows, step["type"])(*others, **options)
    getattr(rows, f"write_{work.to}")(folder, partition_by=work.partition_by).run(workers=2)


if __name__ == "__main__":
    tool, name, folder, *inputs = sys.argv[1:]
    os.makedirs(folder)
    run = {"DuckDB": in_duckdb, "Polars": in_polars, "recordmill": in_recordmill}[tool]
    run(WORKS[name], folder, inputs)
