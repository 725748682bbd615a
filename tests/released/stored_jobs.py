"""Jobs that leave one of each thing that is stored since 0.3.0. Only add to them."""

import contextlib
import fcntl
import hashlib
import json
import shutil
from pathlib import Path

import recordmill
from recordmill.cli.samples import files
from recordmill.cli.samples.by_job import SAMPLES
from tests.released.jobs import RELEASES, assign, read, rows_of
from tests.released.store import ROOT, get
from tests.support.workbench import manifest

SINCE_0_3 = [release for release in RELEASES if (release / "stored.json").exists()]
# A table's marks hold its path, and so do Iceberg's own files.
TABLES = Path("/tmp/recordmill-released/tables")
FITTED = ["shared.json", "ids.parquet", "means.json"]
REQUEST = {"id": 3, "user": "u9", "label": 1, "x": 2.5}
# The last bits of these columns depend on the processor's vector instructions.
BY_PROCESSOR = ("embedding", "flac")
INDEXED = {
    "tfrecord": {},
    "csv": {},
    "jsonl": {"compression": "gzip"},
    "arrow": {},
    "webdataset": {},
    "array_record": {},
}


def day(number):
    return [read(f"days/{number}.csv"), {"type": "derive", "columns": {"day": "id // 20"}}]


def partitioned(folder, number):
    write = {"type": "write_jsonl", "path": str(folder), "partition_by": ["day", "label"]}
    return {"steps": [*day(number), write]}


def incremental(folder):
    write = {"type": "write_jsonl", "path": str(folder), "partition_by": "day"}
    return {"incremental": True, "steps": [read("days"), day(0)[1], write]}


def indexed(folder):
    writes = [{"type": f"write_{to}", "path": f"{folder}/{to}"} | o for to, o in INDEXED.items()]
    tokens = [
        {"type": "derive", "columns": {"input_ids": "[id, label]"}},
        {"type": "select", "columns": ["input_ids"]},
        {"type": "write_megatron", "path": f"{folder}/megatron"},
    ]
    return {"steps": [read("days/0.csv"), assign(num_shards=2), *writes, *tokens]}


def served(folder):
    def fit(kind, file, **options):
        return {"type": kind, "fit_on": "raw", "path": f"{ROOT}/fitted/{file}", **options}

    return {
        "steps": [
            read("days/0.csv", name="raw", schema={"user": "string"}),
            {"type": "check", "columns": {"x": {"min_mean": 0}}},
            fit("vocabulary", "shared.json", shared={"who": ["user"]}, reserved=2),
            fit("vocabulary", "ids.parquet", columns="id"),
            fit("target_encode", "means.json", columns="user", target="label")
            | {"fit_on": "vocabulary"},
            {"type": "fill_null", "columns": {"x": 0}},
            {"type": "derive", "columns": {"y": "x * 2"}},
            {"type": "write_parquet", "path": str(folder), "serve_from": "raw", "label": "label"},
        ]
    }


def applied(fitted, folder):
    """The rows of another day, through the fitted files in a folder."""
    steps = [
        read("days/1.csv", schema={"user": "string"}),
        {"type": "vocabulary", "path": f"{fitted}/shared.json"},
        {"type": "vocabulary", "path": f"{fitted}/ids.parquet"},
        {"type": "target_encode", "path": f"{fitted}/means.json"},
        {"type": "write_parquet", "path": str(folder)},
    ]
    recordmill.run({"steps": steps})
    return rows_of(folder)


def fitted_files():
    return {name: get(f"fitted/{name}") for name in FITTED}


def stream(folder, **options):
    return recordmill.open_dataset(folder).stream(6, seed=3, **options)


STREAMS = {
    "shuffled": {},
    "second of two ranks": {"rank": 1, "world_size": 2},
    "in order": {"shuffle": False},
}


def appending(kind):
    return {"steps": [read("days"), {"type": f"write_{kind}", "table": f"{TABLES}/{kind}"}]}


@contextlib.contextmanager
def tables_folder():
    """No tables are there, and no other process uses the place."""
    TABLES.parent.mkdir(exist_ok=True)
    with open(TABLES.parent / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(TABLES, ignore_errors=True)
        try:
            yield TABLES
        finally:
            shutil.rmtree(TABLES, ignore_errors=True)


def ready_made_output(name):
    """Runs a job on its sample in the working directory, and describes each dataset."""
    sample = SAMPLES[name]()
    files.write(Path(), sample.files)
    recordmill.run(name, sample.params | {"output": "out"})
    folders = sorted(path.parent for path in Path("out").rglob("_manifest.json"))
    return {str(folder): _described(folder) for folder in folders}


def _described(folder):
    kept = [{k: v for k, v in row.items() if k not in BY_PROCESSOR} for row in rows_of(folder)]
    rows = json.dumps(kept, default=str).replace(str(Path.cwd()), "")
    return {
        "schema": manifest(folder)["schema"],
        "shards": [shard["rows"] for shard in manifest(folder)["shards"]],
        "sha256": hashlib.sha256(rows.encode()).hexdigest()[:16],
    }
