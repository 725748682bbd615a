"""Running configs in a temporary folder, and reading what they wrote."""

import itertools
import json
import subprocess
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import recordmill
from tests.support.cluster import BIN


def contents(folder):
    """Every file below a folder, by relative path."""
    files = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def manifest(folder):
    return json.loads((Path(folder) / "_manifest.json").read_text())


def shard_tables(folder):
    """The shards of a Parquet dataset, as pyarrow itself reads them."""
    return [pq.read_table(Path(folder) / shard["path"]) for shard in manifest(folder)["shards"]]


def shard_values(folder, column="id"):
    return [table[column].to_pylist() for table in shard_tables(folder)]


def values(folder, column="id"):
    return list(itertools.chain(*shard_values(folder, column)))


def command(*words, **options):
    words = [str(word) for word in (BIN / "recordmill", *words)]
    return subprocess.run(words, capture_output=True, text=True, timeout=200, **options)


class Workbench:
    def __init__(self, folder):
        self.folder = folder
        self._numbers = itertools.count()

    def csv(self, name="in.csv", split_bytes=None, **columns):
        """Writes a CSV file and gives the step that reads it."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        pyarrow.csv.write_csv(pa.table({key: list(v) for key, v in columns.items()}), path)
        return {"type": "read_csv", "path": str(path), "split_bytes": split_bytes}

    def parquet(self, name="in.parquet", /, **columns):
        pq.write_table(pa.table(columns), self.folder / name)
        return {"type": "read_parquet", "path": str(self.folder / name)}

    def run(self, *steps, seed=0, **options):
        return recordmill.run({"seed": seed, "steps": list(steps)}, **options)

    def through(self, *steps, to="parquet", write=None, **options):
        """Runs the steps and a write, and gives the new folder. `summary` is that of the run."""
        out = self.folder / f"out{next(self._numbers)}"
        writer = {"type": f"write_{to}", "path": str(out)} | (write or {})
        self.summary = self.run(*steps, writer, **options)
        return out

    def table(self, *steps, **options):
        return pa.concat_tables(shard_tables(self.through(*steps, **options)))

    def parts(self, reader, column="id", workers=None, **split):
        """The values that each part of a split gets."""
        out = self.folder / f"out{next(self._numbers)}"
        names = list(
            split.get("fractions")
            or split.get("where")
            or [split.get("rest", "rest"), *split["last"]]
        )
        writers = [
            {"type": "write_parquet", "input": f"split.{name}", "path": str(out / name)}
            for name in names
        ]
        readers = reader if isinstance(reader, list) else [reader]
        self.summary = self.run(*readers, {"type": "split", **split}, *writers, workers=workers)
        return {name: values(out / name, column) for name in names}
