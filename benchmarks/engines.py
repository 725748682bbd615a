"""Text to Parquet, beside DuckDB and Polars. All are whole processes with 2 threads."""

import sys
from pathlib import Path

import duckdb

from benchmarks import data, text_data
from benchmarks.measure import OUT, Job, in_turns, recordmill, size_of
from benchmarks.results import costs, versus, within_memory

DUCKDB, POLARS = data.FOLDER / "duckdb", data.FOLDER / "polars"
CSV_ROWS, JSON_ROWS, DOCUMENTS, TINY_FILES = 4_000_000, 1_500_000, 500_000, 20_000
_DUCKDB_READERS = {"csv": "read_csv", "jsonl": "read_ndjson"}


def _script(name, *words, out):
    return Job([sys.executable, Path(__file__).with_name(name), *words], out)


def in_duckdb(reader, source, shuffled=False):
    query = f"FROM {_DUCKDB_READERS[reader]}('{source}')" + " ORDER BY random()" * shuffled
    return _script("in_duckdb.py", query, DUCKDB, out=DUCKDB)


def ours(source, shuffled=False):
    flags = ["--shuffle", "--shards", 16] if shuffled else []
    return recordmill("convert", source, OUT, "--to", "parquet", *flags)


def _rows_in(folder):
    """The columns, and sums that differ if any row does, in whatever order the rows come."""
    files = f"read_parquet('{folder}/part-*.parquet')"
    # Polars may put a JSON object's keys in another order.
    columns = sorted(row[:2] for row in duckdb.sql(f"DESCRIBE FROM {files}").fetchall())
    row = ", ".join(f'"{name}"' for name, _ in columns)
    return columns, duckdb.sql(f"SELECT count(*), sum(hash(row({row}))) FROM {files}").fetchone()


def require_same_rows(*folders):
    wanted = _rows_in(OUT)
    assert wanted[1][0], "no rows were written"
    for folder in folders:
        assert _rows_in(folder) == wanted, f"{folder.name} wrote other rows"


def _beside_both(what, reader, source, shuffled=False):
    polars = _script("in_polars.py", reader, source, POLARS, *["shuffled"] * shuffled, out=POLARS)
    own, *others = in_turns(ours(source, shuffled), in_duckdb(reader, source, shuffled), polars)
    require_same_rows(DUCKDB, POLARS)
    peers = sorted(zip((cost.cpu for cost in others), ("DuckDB", "Polars"), strict=True))
    (best, name), (second, other) = peers
    result = versus(what, own.cpu, best, f"{name}; {other} {second:.3g}", "CPU s")
    yield within_memory(result, own)
    yield costs("Its size against DuckDB's", size_of(OUT) / 1e6, size_of(DUCKDB) / 1e6, "MB")


def csv_to_parquet():
    yield from _beside_both("Click log, CSV to Parquet", "csv", data.clicks(CSV_ROWS))


def shuffled_parquet():
    source = data.clicks(CSV_ROWS)
    yield from _beside_both("Click log, shuffled to Parquet", "csv", source, shuffled=True)


def jsonl_to_parquet():
    yield from _beside_both("Click log, JSONL to Parquet", "jsonl", data.clicks_jsonl(JSON_ROWS))


def documents_to_parquet():
    source = text_data.nested_documents(DOCUMENTS)
    yield from _beside_both("Documents, JSONL to Parquet", "jsonl", source)


def tiny_files():
    folder = data.tiny_files(TINY_FILES)
    found = duckdb.sql(f"DESCRIBE FROM '{folder}/0000*.csv'").fetchall()
    options = f"auto_detect = false, header = true, columns = {dict(row[:2] for row in found)}"
    query = f"FROM read_csv('{folder}/*.csv', {options})"
    declared = _script("in_duckdb.py", query, DUCKDB, out=DUCKDB)
    own, told, theirs = in_turns(ours(folder), declared, in_duckdb("csv", folder / "*.csv"))
    require_same_rows(DUCKDB)
    what = f"{TINY_FILES:,} CSV files of 5 rows to Parquet, wall time"
    yield within_memory(versus(what, own.wall, theirs.wall, "DuckDB", "s"), own)
    what = "The same, if only DuckDB is told the layout and the types"
    yield versus(what, own.wall, told.wall, "DuckDB", "s")


CASES = [csv_to_parquet, shuffled_parquet, jsonl_to_parquet, documents_to_parquet, tiny_files]
