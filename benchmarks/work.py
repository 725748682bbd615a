"""One piece of work as each tool would do it, on 2 threads.

`python -m benchmarks.work TOOL MODULE NAME FOLDER INPUT...` does it. The tool `recordmill` goes
through the Python API.
"""

import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class Work(NamedTuple):
    what: str
    inputs: str
    """Functions of `everyday_data`, by name."""
    steps: list[dict]
    sql: str = ""
    polars: Callable | None = None
    """Takes the module, and a lazy frame for each input."""
    script: tuple[str, Callable] | None = None
    """Another peer's name, and a function of the folder and the inputs."""
    to: str = "parquet"
    read: tuple = ()
    write: tuple = ()
    read_back: tuple = ()
    """The options with which any tool's output is read, to be compared."""
    is_ordered: bool = False
    alike: str = ""
    """Aggregates that must agree to 1%, where chance or rounding makes the rows differ."""

    def peers(self):
        ways = {"DuckDB": self.sql, "Polars": self.polars}
        return [name for name, way in ways.items() if way] + list((self.script or ())[:1])

    def reader(self, path):
        return _step("read", format_of(path), path, self.read)

    def output_reader(self, folder):
        place = max(Path(folder).rglob("*.metadata.json")) if self.to == "iceberg" else folder
        return _step("read", self.to, place, self.read_back)

    def writer(self, folder):
        return _step("write", self.to, folder, self.write)


def _step(verb, format, path, options):
    place = "table" if format in ("delta", "iceberg") else "path"
    return {"type": f"{verb}_{format}", place: str(path), **dict(options)}


def format_of(path):
    return str(path).removesuffix(".gz").rpartition(".")[2].replace("txt", "text")


def duckdb_on(folder):
    import duckdb

    connection = duckdb.connect(config={"threads": 2, "temp_directory": f"{folder}.scratch"})
    connection.execute("SET enable_progress_bar = false")
    return connection


def in_duckdb(work, folder, inputs):
    connection = duckdb_on(folder)
    paths = (f"'{path}/*'" if os.path.isdir(path) else f"'{path}'" for path in inputs)
    *before, query = work.sql.format(*paths, position="file_row_number").split(";")
    for statement in before:
        connection.execute(statement)
    options = {"parquet": "FORMAT parquet", "csv": "FORMAT csv", "jsonl": "FORMAT json"}[work.to]
    if key := dict(work.write).get("partition_by"):
        target = f"'{folder}' ({options}, PARTITION_BY {key})"
    else:
        target = f"'{folder}/part-0.{work.to}' ({options})"
    connection.execute(f"COPY ({query}) TO {target}")


def in_polars(work, folder, inputs):
    os.environ["POLARS_MAX_THREADS"] = "2"
    import polars as pl

    scans = {
        "csv": lambda path: pl.scan_csv(path, try_parse_dates=True),
        "jsonl": pl.scan_ndjson,
        "text": lambda path: pl.scan_lines(path, name="text"),
        "arrow": pl.scan_ipc,
        "delta": pl.scan_delta,
    }
    rows = work.polars(pl, *(scans.get(format_of(path), pl.scan_parquet)(path) for path in inputs))
    target = f"{folder}/part-0.{work.to}"
    if key := dict(work.write).get("partition_by"):
        target = pl.PartitionBy(folder, key=key)
    if work.to == "parquet":
        rows.sink_parquet(target, compression="snappy", mkdir=True)
    elif work.to == "delta":
        rows.sink_delta(folder)
    else:
        {"csv": rows.sink_csv, "jsonl": rows.sink_ndjson, "arrow": rows.sink_ipc}[work.to](target)


def in_recordmill(work, folder, inputs):
    import recordmill

    def call(owner, step, others=()):
        options = {key: value for key, value in step.items() if key != "type"}
        if "against" in options:
            options["against"], others = others[0], ()
        return getattr(owner, step["type"])(*others, **options)

    rows, *others = (call(recordmill, work.reader(path)) for path in inputs)
    for number, step in enumerate([*work.steps, work.writer(folder)]):
        rows = call(rows, step, () if number else others)
    rows.run(workers=2)


def main(tool, module, name, folder, *inputs):
    work = importlib.import_module(module).WORKS[name]
    os.makedirs(folder)
    tools = {"DuckDB": in_duckdb, "Polars": in_polars, "recordmill": in_recordmill}
    if tool in tools:
        tools[tool](work, folder, inputs)
    else:
        work.script[1](folder, *inputs)


if __name__ == "__main__":
    main(*sys.argv[1:])
