"""Everyday work on tables of three shapes, beside DuckDB and Polars. All are whole processes.

`WORKS` chooses among the lines by their first words.
"""

import os
import shutil
import statistics
from pathlib import Path

import duckdb

from benchmarks import everyday_data as data
from benchmarks.everyday_peers import WORKS, format_of
from benchmarks.measure import OUT, in_turns, inside, steps
from benchmarks.relational import THEIRS
from benchmarks.results import Result, costs, versus, within_memory

ROWS, FEW_ROWS = 20_000_000, 100_000
# By name: what it is, the work, and its inputs for a number of rows.
LINES = {
    "csv": ("Quoted CSV to Parquet", "to_parquet", lambda n: [data.orders_csv(n)]),
    "gzip": ("The same from gzip", "to_parquet", lambda n: [data.orders_gzip(n)]),
    "to_csv": ("Parquet to CSV", "to_csv", lambda n: [data.orders(n)]),
    "to_jsonl": ("Parquet to JSONL", "to_jsonl", lambda n: [data.orders(n)]),
    "filter": ("`filter` and `derive`", "filter", lambda n: [data.orders(n)]),
    "join": ("`join` on text", "join_on_text", lambda n: [data.orders(n), data.customers(n)]),
    "group_by": (
        "`group_by` on text, with a distinct count",
        "group_by_text",
        lambda n: [data.orders(n)],
    ),
    "sort": ("`sort` on text", "sort_on_text", lambda n: [data.orders(n)]),
    "deduplicate": ("`deduplicate` on two columns", "deduplicate", lambda n: [data.orders(n)]),
    "explode": ("`explode` of a list of structs", "explode", lambda n: [data.baskets(n // 4)]),
    "partition_by": ("`partition_by` 60 days", "partition_by", lambda n: [data.orders(n)]),
    "nested": ("Nested JSONL to Parquet", "to_parquet", lambda n: [data.baskets_jsonl(n // 4)]),
    "to_nested": ("Nested Parquet to JSONL", "to_jsonl", lambda n: [data.baskets(n // 4)]),
    "int_filter": (
        "A range of sorted numbers",
        "narrow_filter",
        lambda n: [data.numbers(5 * n, 100)],
    ),
    "int_join": (
        "`join` on numbers, both sides large",
        "join_on_numbers",
        lambda n: [data.numbers(n, 1), data.users(n)],
    ),
    "int_sort": ("`sort` on numbers", "sort_on_numbers", lambda n: [data.numbers(n, 100)]),
    "int_group_by": (
        "`group_by` on numbers, five times the rows",
        "group_by_numbers",
        lambda n: [data.numbers(5 * n, 100)],
    ),
}


def chosen():
    names = os.environ.get("WORKS", "").split()
    return {name: line for name, line in LINES.items() if not names or name in names}


def ours(name, inputs):
    work, names = WORKS[name], [f"input{number}" for number in range(len(inputs))]
    readers = [
        {"type": f"read_{format_of(path)}", "name": name, "path": path}
        for name, path in zip(names, inputs, strict=True)
    ]
    own = [step | {"input": names} for step in work.steps[:1]] + work.steps[1:]
    return steps(*readers, *own, to=work.to, write={"partition_by": work.partition_by})


def contents(folder, work):
    """The count and a hash of the rows, with their places if they are ordered."""
    files = sorted(map(str, Path(folder).rglob(f"*.{work.to}")))
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        rows = connection.sql(f"FROM read_{work.to.replace('jsonl', 'ndjson')}({files})")
        # A mean's last digit follows the order of its sum.
        columns = [f'"{name}"' for name in sorted(rows.columns)]
        row = ", ".join(columns).replace('"mean"', "round(mean, 6)")
        row += ", row_number() OVER ()" * work.is_ordered
        query = f"SELECT count(*), sum(h) FROM (SELECT hash({row}) h FROM t)"
        return columns, rows.query("t", query).fetchone()


def compared(what, name, inputs, own_job):
    """Each side's cost is measured in turn, and its rows are compared."""
    peers = ("DuckDB", "Polars")
    folders = [THEIRS / peer for peer in peers]
    jobs = [
        inside("everyday_peers.py", peer, name, folder, *inputs, out=THEIRS / peer)
        for peer, folder in zip(peers, folders, strict=True)
    ]
    for path in inputs:
        # Otherwise the first to run would pay for the disk.
        with open(path, "rb") as file, open(os.devnull, "wb") as nowhere:
            shutil.copyfileobj(file, nowhere, 1 << 20)
    own, *others = in_turns(own_job, *jobs)
    wanted = contents(OUT, WORKS[name])
    for folder in folders:
        assert wanted[1][0] and contents(folder, WORKS[name]) == wanted, f"{what}: {folder} differs"
    (best, peer), (second, other) = sorted(zip((cost.cpu for cost in others), peers, strict=True))
    result = versus(what, own.cpu, best, f"{peer}; {other} {second:.3g}", unit="CPU s")
    return within_memory(result, own)


def everyday():
    ratios = []
    for what, name, inputs in chosen().values():
        yield (result := compared(what, name, inputs(ROWS), ours(name, inputs(ROWS))))
        ratios.append(result.ratio)
    yield Result("Their geometric mean", "", statistics.geometric_mean(ratios))


def everyday_small():
    """Through the Python API, on so few rows that start-up is most of it."""
    for what, name, inputs in chosen().values():
        own = inside("everyday_peers.py", "recordmill", name, OUT, *inputs(FEW_ROWS))
        yield compared(f"{what}, {FEW_ROWS:,} rows from Python", name, inputs(FEW_ROWS), own)


def everyday_at_scale():
    for what, name, inputs in chosen().values():
        few, many = (ours(name, inputs(rows)) for rows in (ROWS // 10, ROWS))
        small, large = in_turns(few, many, repeats=1)
        yield within_memory(
            costs(f"{what}, ten times the rows", large.wall, small.wall, "s", 11), large
        )


CASES = [everyday, everyday_small, everyday_at_scale]
