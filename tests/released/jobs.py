"""Jobs whose results a release has pinned. Only add to them."""

import hashlib
import io
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import recordmill
from recordmill import transforms as t
from recordmill.io_connectors import CsvSource, ParquetSink
from tests.released.store import ROOT, clear, get, put
from tests.support.workbench import manifest, shard_values


def rows(ids):
    return pa.table(
        {
            "id": ids,
            "user": [f"u{n * n % 89}" for n in ids],
            "label": [n % 7 // 3 for n in ids],
            "x": [None if n % 11 == 0 else n * 37 % 101 / 4 for n in ids],
        }
    )


def saved(write, table, **options):
    stream = io.BytesIO()
    write(table, stream, **options)
    return stream.getvalue()


def put_day(day):
    put(f"days/{day}.csv", saved(pyarrow.csv.write_csv, rows(range(20 * day, 20 * day + 20))))


def put_inputs():
    clear()
    for number, ids in enumerate([range(900), range(900, 1000), range(1000, 1500)]):
        put(f"csv/{number}.csv", saved(pyarrow.csv.write_csv, rows(ids)))
    put("rows.parquet", saved(pq.write_table, rows(range(1500)), row_group_size=200))
    put("rows.jsonl", "".join(json.dumps(r) + "\n" for r in rows(range(1500)).to_pylist()).encode())
    put("bad.csv", b"id\n" + "".join(f"{n if n % 9 else 'x'}\n" for n in range(500)).encode())
    # Several of the reader's batches.
    header = ",".join(["id", *(f"c{n}" for n in range(30))])
    lines = (f"{n}{',,abcdefghijk' * 15}\n" for n in range(30_000))
    put("wide.csv", f"{header}\n{''.join(lines)}".encode())


def read(file, format="csv", **options):
    return {"type": f"read_{format}", "path": f"{ROOT}/{file}", **options}


def assign(**options):
    return {"type": "assign_shards", **options}


def python(name):
    return {"type": "python", "function": f"tests.released.user_steps:{name}"}


def fit(kind, columns, **options):
    return {"type": kind, "columns": columns, "fit_on": "split.a", "input": "split.b", **options}


CSV = read("csv", split_bytes=4000)
SPLIT = {"type": "split", "fractions": {"a": 0.7, "b": 0.3}}
HALF = {"type": "sample", "fraction": 0.5}
SHUFFLE = assign(num_shards=3, shuffle=True)
BOTH = [CSV | {"name": "left"}, read("rows.parquet", "parquet", name="right")]

JOBS = {
    "split": [CSV, SPLIT],
    "split of whole files": [read("csv"), SPLIT],
    "split of parquet": [read("rows.parquet", "parquet", split_bytes=9000), SPLIT],
    "split of jsonl": [read("rows.jsonl", "jsonl", split_bytes=9000), SPLIT],
    "split with its own seed": [CSV, SPLIT | {"seed": 5}],
    "split by key": [CSV, HALF, SPLIT | {"key": "user"}],
    "split by key within a split": [
        CSV,
        SPLIT | {"name": "outer"},
        SPLIT | {"input": "outer.a", "key": ["user", "label"]},
    ],
    "split within a split": [CSV, SPLIT | {"name": "outer"}, SPLIT | {"input": "outer.b"}],
    "split by class": [CSV, HALF, SPLIT | {"stratify": "label"}],
    "split by class after a shuffle": [CSV, SHUFFLE, SPLIT | {"stratify": "label"}],
    "split after a shuffle": [CSV, SHUFFLE, SPLIT],
    "split after a filter": [CSV, {"type": "filter", "where": "x > 5"}, SPLIT],
    "split after bad rows": [read("bad.csv", schema={"id": "int64"}, max_bad_rows=99), SPLIT],
    "split after python": [CSV, python("add_double"), SPLIT],
    "split after python that drops rows": [CSV, python("evens"), SPLIT],
    "split of many batches": [
        read("wide.csv"),
        {"type": "fill_null", "columns": {"c*": "-"}},
        python("add_double"),
        SPLIT,
    ],
    "split after deduplicate": [CSV, {"type": "deduplicate", "key": ["user", "x"]}, SPLIT],
    "split after limit and row_number": [
        CSV,
        {"type": "limit", "rows": 700},
        {"type": "row_number"},
        SPLIT,
    ],
    "split after concat": [*BOTH, HALF, {"type": "concat", "input": ["left", "sample"]}, SPLIT],
    "split after zip": [
        *BOTH,
        {"type": "select", "columns": [{"other": "id"}]},
        {"type": "zip", "input": ["left", "select"]},
        SPLIT,
    ],
    "split of a share of files": [CSV, {"type": "auto_shard", "num_workers": 2, "index": 1}, SPLIT],
    "split of a share of rows": [CSV, {"type": "auto_shard", "num_workers": 4, "index": 1}, SPLIT],
    "samples": [CSV, HALF, HALF | {"where": "label = 0"}, HALF | {"key": "user", "seed": 3}],
    "sample after a fit": [CSV, SPLIT, fit("vocabulary", "user"), HALF],
    "sample after a fit on a sample": [
        CSV,
        HALF,
        {"type": "scale", "columns": "x", "input": "read_csv", "fit_on": "sample"},
        HALF,
    ],
    "shuffle": [CSV, SHUFFLE],
    "shuffle by rows": [CSV, HALF, assign(rows_per_shard=300, shuffle=True, seed=4)],
    "shuffle of many batches": [read("wide.csv"), SHUFFLE],
    "shuffle after concat": [*BOTH, {"type": "concat", "input": ["left", "right"]}, SHUFFLE],
    "shuffle by key": [CSV, SHUFFLE | {"by": "key", "key": "user"}],
    "shuffle by key and size": [
        CSV,
        assign(rows_per_shard=400, by="key", key="user", shuffle=True),
    ],
    "shuffle round robin": [CSV, HALF, SHUFFLE | {"by": "round_robin"}],
    "shuffle by file": [CSV, HALF, assign(num_shards=2, by="file", shuffle=True)],
    "shards by file": [CSV, HALF, assign(rows_per_shard=400, by="file")],
    "shards in order": [CSV, HALF, assign(num_shards=4)],
}


def _chosen(folder, sharded):
    """The ids in order, in few bytes. Without assign_shards, files may be cut anywhere."""
    shards = shard_values(folder)
    ids = [n for shard in shards for n in shard]
    return {
        "rows": [len(shard) for shard in shards] if sharded else len(ids),
        "first": " ".join(map(str, ids[:12])),
        "sha256": hashlib.sha256(json.dumps(ids).encode()).hexdigest()[:16],
    }


def chosen_by(name, folder):
    steps = JOBS[name]
    kinds = [step["type"] for step in steps]
    parts = (
        {"a": {"input": "split.a"}, "b": {"input": "split.b"}}
        if kinds[-1] == "split"
        else {"all": {}}
    )
    writes = [
        {"type": "write_parquet", "path": f"{folder}/{part}", **own} for part, own in parts.items()
    ]
    recordmill.run({"seed": 7, "steps": [*steps, *writes]})
    return {part: _chosen(f"{folder}/{part}", kinds[-1] == "assign_shards") for part in parts}


def _job(manifest):
    """The hash of the steps and inputs, which was the whole fingerprint before 0.4."""
    return manifest["provenance"]["job"] if "provenance" in manifest else manifest["fingerprint"]


def chosen_in_python(folder):
    with recordmill.pipeline(seed=7) as p:
        everything = p | t.Read(CsvSource(path=f"{ROOT}/csv", split_bytes=4000))
        share = everything | t.Sample(fraction=0.9) | t.AutoShard(num_workers=2, index=0)
        parts = share | t.Split(fractions={"a": 0.7, "b": 0.3})
        for name, part in parts.items():
            scaled = (part, parts["a"]) | f"scale {name}" >> t.Scale(columns="x")
            shuffled = scaled | f"shuffle {name}" >> t.AssignShards(num_shards=2, shuffle=True)
            shuffled | name >> t.Write(ParquetSink(path=f"{folder}/{name}"))
    return {
        name: _chosen(f"{folder}/{name}", True)
        | {"fingerprint": _job(manifest(f"{folder}/{name}"))}
        for name in parts
    }


FORMATS = {
    "tfrecord": {"compression": "gzip"},
    "csv": {},
    "jsonl": {"compression": "zstd"},
    "parquet": {},
}


def featured(folder):
    """A job with every kind of fit, written in every format that describes itself."""
    steps = [
        read("days/0.csv"),
        SPLIT,
        *(
            fit(kind, columns, input=above, path=f"{ROOT}/fitted/{kind}.json", **options)
            for kind, columns, above, options in [
                ("vocabulary", "user", "split.a", {}),
                ("scale", "x", "vocabulary", {}),
                ("bucketize", "label", "scale", {"num_buckets": 2}),
            ]
        ),
        assign(num_shards=2, shuffle=True),
    ]
    writes = [{"type": f"write_{to}", "path": f"{folder}/{to}"} | o for to, o in FORMATS.items()]
    return {"steps": [*steps, *writes]}


def fitted_files():
    paths = {f"{kind}.json" for kind in ("vocabulary", "scale", "bucketize")}
    return {name: get(f"fitted/{name}") for name in paths}


def incremental(folder):
    """It has every step that an incremental config could have, since each is in its recipe."""
    steps = [
        read("days"),
        {"type": "shard_hint"},
        {"type": "cast", "columns": {"label": "int32"}},
        {"type": "fill_null", "columns": {"x": 0}},
        {"type": "derive", "columns": {"y": "x + 1"}},
        {"type": "filter", "where": "id >= 0"},
        {"type": "sample", "fraction": 1},
        {"type": "hash", "columns": "user", "buckets": 10},
        {"type": "bucketize", "columns": "y", "edges": [5]},
        {"type": "check", "columns": {"x": {"min": 0}}},
        python("add_double"),
        {"type": "select", "drop": "double"},
        assign(num_shards=1),
        SPLIT,
    ]
    writes = [{"type": "write_jsonl", "input": f"split.{p}", "path": f"{folder}/{p}"} for p in "ab"]
    return {"incremental": True, "steps": [*steps, *writes]}


def rows_of(folder):
    batches = recordmill.open_dataset(folder).batches(1000, output="arrow")
    return [row for batch in batches for row in batch.to_pylist()]


def resumable(folder):
    return recordmill.open_dataset(folder).batches(2, shuffle=True, seed=3, rank=1, world_size=2)


RELEASES = sorted(path for path in Path(__file__).parent.iterdir() if path.name[0].isdigit())
# Row ids, and some readers and steps, have been corrected since these.
BEFORE_0_4 = ("0.2.1", "0.3.0")
