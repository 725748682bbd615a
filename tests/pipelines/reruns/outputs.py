"""Small inputs, and each kind of output at `out`."""

import itertools
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

import recordmill

_times = itertools.count(1_000_000)


def save(path, ids, **columns):
    """Each file is newer than the one before, however fast the test is."""
    Path(path).parent.mkdir(exist_ok=True)
    table = pa.table({"id": list(ids)} | {name: list(values) for name, values in columns.items()})
    pyarrow.csv.write_csv(table, path)
    os.utime(path, (time := next(_times), time))


def read(path, **options):
    return {"type": "read_csv", "path": path, **options}


def write(to="jsonl", at="out", **options):
    return {"type": f"write_{to}", "table" if to in ("delta", "iceberg") else "path": at, **options}


def reading(writer):
    place = {key: writer[key] for key in ("path", "table") if key in writer}
    return {"type": writer["type"].replace("write", "read"), **place}


def ids(path="out"):
    return sorted(recordmill.open_dataset(path).to_arrow()["id"].to_pylist())


BY_DAY = {
    "folder": write(partition_by="day"),
    "delta": write("delta", partition_by="day", mode="overwrite_partitions"),
    "iceberg": write("iceberg", partition_by="day", mode="overwrite_partitions"),
}
