"""What is measured. Each case yields its results, and shares the runs that others need too."""

import functools
import shutil
import sys
from dataclasses import dataclass

from benchmarks import data
from benchmarks.measure import (
    OUT,
    PEER_PYTHON,
    RECORDMILL,
    inside,
    process,
    recordmill,
    run_steps,
    size_of,
)

MILLION = 1_000_000
ROWS = 3 * MILLION
# The peers' speed does not depend on the row count, so the slow ones get fewer.
TFX_ROWS, BEAM_ROWS = 300_000, 200_000
RECORDS, THEIRS = data.FOLDER / "records", data.FOLDER / "theirs"


@dataclass(frozen=True)
class Result:
    what: str
    figures: str
    ratio: float | None = None
    target: str = ""
    chart: str = ""
    """Its label in the chart of speed-ups, if it belongs there."""


def versus(what, ours, theirs, peer, target, chart="", unit="CPU s per million rows"):
    figures = f"{ours:.3g} against {theirs:.3g} {unit} ({peer})"
    return Result(what, figures, theirs / ours, target and f"at least {target}", chart)


def peer(*words, **options):
    return inside("peers.py", *words, **options)


@functools.cache
def plain():
    return recordmill("convert", data.clicks(ROWS), RECORDS, out=RECORDS)


@functools.cache
def tiny():
    return recordmill("convert", data.clicks(100), OUT, repeats=7)


def convert():
    ours = plain().cpu / 3
    chain = peer("tfx_chain", data.clicks(TFX_ROWS), THEIRS, python=PEER_PYTHON, out=THEIRS)
    peer("same_data", RECORDS, THEIRS, repeats=1)
    theirs = chain.cpu / TFX_ROWS * MILLION
    yield versus(
        "CSV to TFRecord",
        ours,
        theirs,
        "pyarrow + tfx-bsl + TF writer",
        6,
        "CSV to TFRecord\nvs tfx-bsl",
    )
    parse = peer("parse_only", data.clicks(MILLION)).cpu
    yield versus("The same", ours, parse, "pyarrow's parse alone", "")


def beam():
    start_up, whole = (
        peer("beam_own", data.clicks_in_halves(rows) / "*", THEIRS, out=THEIRS, repeats=1)
        for rows in (100, BEAM_ROWS)
    )
    ours = plain().wall / 3
    peer("same_data", RECORDS, THEIRS, repeats=1)
    theirs = (whole.wall - start_up.wall) / BEAM_ROWS * MILLION
    name, chart = (
        "Beam's own transforms, start-up left out",
        "CSV to TFRecord, wall time\nvs Beam's transforms",
    )
    yield versus(
        "The same, wall time, 2 workers each", ours, theirs, name, 25, chart, "s per million rows"
    )


def shuffle():
    flags = ["convert", data.clicks(ROWS), OUT, "--shuffle", "--shards", 16]
    shuffled = recordmill(*flags).cpu
    figures = f"{shuffled:.1f} against {plain().cpu:.1f} CPU s"
    yield Result("Shuffled against plain", figures, shuffled / plain().cpu, "at most 2")
    ours = recordmill(*flags, "--compression", "gzip").cpu / 3
    chain = peer("tfx_chain", data.clicks(TFX_ROWS), THEIRS, "GZIP", python=PEER_PYTHON, out=THEIRS)
    what, name = "Shuffled into 16 gzip shards", "the tfx-bsl chain, gzip level 1, unshuffled"
    yield versus(
        what,
        ours,
        chain.cpu / TFX_ROWS * MILLION,
        name,
        4,
        "Shuffled gzip shards\nvs tfx-bsl, unshuffled",
    )
    yield Result(
        "Their size",
        f"{size_of(OUT) / ROWS:.0f} against {size_of(THEIRS) / TFX_ROWS:.0f} bytes a row",
    )


def loading():
    folder = data.FOLDER / "million"
    recordmill("convert", data.clicks(MILLION), folder, "--shards", 8, out=folder, repeats=1)
    ours = inside("library.py", "batches", folder, 1024).cpu
    theirs = peer("tf_data", folder, "clicks", 1024, "numpy").cpu
    yield versus(
        "TFRecord to NumPy batches",
        ours,
        theirs,
        "tf.data + `parse_example`",
        4,
        "TFRecord to NumPy\nvs tf.data",
    )
    tensors = peer("tf_data", folder, "clicks", 1024, "tensors").cpu
    yield versus("The same", ours, tensors, "tf.data, left as tensors", "")
    ours = inside("library.py", "record_input", folder, MILLION).cpu
    theirs = min(
        peer("record_input", folder, MILLION, threads, repeats=1).cpu for threads in (1, 2, 16)
    )
    yield versus("`RecordInput`", ours, theirs, "TensorFlow's, at its best thread count", 1)
    script = f"import recordmill; data = recordmill.open_dataset({str(folder)!r})"
    script += "; next(iter(data.batches(batch_size=256)))"
    first, tensorflow = (
        process(sys.executable, "-c", code).wall for code in (script, "import tensorflow")
    )
    yield versus(
        "Process start to first batch", first, tensorflow, "`import tensorflow`", 3, unit="s"
    )


def shapes():
    for kind, name, rows, batch, target in [
        ("tokens", "Token lists", 200_000, 1024, 3),
        ("images", "100 kB images", 10_000, 32, 1.5),
    ]:
        source, scale = data.in_arrow(kind, rows), MILLION / rows
        writers = {
            "tfx-bsl": peer("tfx_encode", source, OUT, python=PEER_PYTHON, repeats=1).cpu,
            "TensorFlow": peer("tf_encode", source, OUT, repeats=1).cpu,
        }
        written = inside("library.py", "encode", source, THEIRS, out=THEIRS).cpu
        read = inside("library.py", "batches", THEIRS, batch).cpu
        readers = {
            "tfx-bsl": peer("tfx_decode", THEIRS, kind, batch, python=PEER_PYTHON, repeats=1).cpu,
            "tf.data": peer("tf_data", THEIRS, kind, batch, "numpy").cpu,
        }
        for way, ours, peers in ("written", written, writers), ("read", read, readers):
            best = min(peers, key=peers.get)
            yield versus(
                f"{name} {way}",
                ours * scale,
                peers[best] * scale,
                best,
                target,
                f"{name} {way}\nvs {best}",
            )


def start_up():
    imported = process(sys.executable, "-c", "import apache_beam", repeats=7).wall
    figures = f"{tiny().wall:.2f} against {imported:.2f} s"
    yield Result(
        "A 100-row job against `import apache_beam`", figures, tiny().wall / imported, "at most 1.5"
    )
    one = recordmill("convert", data.clicks(ROWS), OUT, workers=1).wall - tiny().wall
    two = plain().wall - tiny().wall
    yield versus("2 workers, start-up left out", two, one, "1 worker", 1.8, unit="s")
    mode = ["--workers", 2, "--", "--direct_running_mode=multi_processing"]
    processes = process(RECORDMILL, "convert", data.clicks(ROWS), OUT, *mode, repeats=1).wall
    yield versus("2 threads, wall time", plain().wall, processes, "2 processes", "", unit="s")


def scaling():
    variants = {
        "plain": [],
        "`--shards 1`": ["--shards", 1],
        "shuffled, `--shards 1`": ["--shards", 1, "--shuffle"],
    }
    for name, flags in variants.items():
        small, large = (
            recordmill("convert", data.clicks(n * MILLION), OUT, *flags, repeats=1) for n in (1, 10)
        )
        what = f"10 million rows against 1 million, {name}"
        yield Result(
            f"{what}: time",
            f"{large.wall:.1f} against {small.wall:.1f} s",
            large.wall / small.wall,
            "at most 11",
        )
        figures = f"{large.megabytes:.0f} against {small.megabytes:.0f} MB"
        yield Result(f"{what}: memory", figures, large.megabytes / small.megabytes, "at most 1.2")


def _outcome(what, cost):
    return Result(what, f"{cost.wall:.1f} s, {cost.megabytes:.0f} MB")


def extremes():
    blobs = recordmill(
        "convert", data.images_parquet(40_000), OUT, "--shuffle", "--shards", 1, repeats=1
    )
    yield _outcome("4 GB of 100 kB records shuffled into one shard", blobs)
    yield _outcome(
        "20,000 tiny CSV files", recordmill("convert", data.tiny_files(20_000), OUT, repeats=1)
    )
    many = recordmill(
        "convert", data.clicks(MILLION), OUT, "--shuffle", "--shards", 2000, repeats=1
    )
    yield _outcome("1 million rows shuffled into 2,000 shards", many)
    reader = {
        "type": "read_csv",
        "path": data.distinct_ids(20 * MILLION),
        "schema": {"id": "string"},
    }
    fitted = run_steps(
        reader, {"type": "vocabulary", "columns": "id", "fit_on": "read_csv"}, repeats=1
    )
    yield _outcome("A vocabulary of 20 million values, fitted and applied", fitted)


def sources():
    fields = [{"name": name, "type": "int32"} for name in ["label", *data.COUNTS]]
    fields += [{"name": name, "type": "bytes", "length": 8} for name in data.CATEGORIES]
    fixed = {
        "type": "read_fixed_length",
        "path": data.clicks_fixed(ROWS),
        "record_bytes": 264,
        "fields": fields,
    }
    yield versus(
        "Fixed-length to TFRecord", run_steps(fixed).cpu / 3, plain().cpu / 3, "ours from CSV", ""
    )
    parquet = recordmill("convert", data.clicks_parquet(ROWS), OUT).cpu / 3
    yield versus("Parquet to TFRecord", parquet, plain().cpu / 3, "ours from CSV", "")
    metadata = max(data.clicks_iceberg(ROWS).rglob("*.metadata.json"))
    for name, table in {"Delta": data.clicks_delta(ROWS), "Iceberg": metadata}.items():
        cost = recordmill("convert", table, OUT)
        what = f"{name} to TFRecord, in {cost.megabytes:.0f} MB"
        yield versus(what, cost.cpu / 3, parquet, "ours from Parquet", 0.8)


def features():
    paths = ["--set", f"input={data.clicks(ROWS)}", "--set", f"output={OUT}"]
    criteo = recordmill("run", "criteo", *paths, repeats=1)
    figures = f"{criteo.cpu:.1f} against {plain().cpu:.1f} CPU s"
    what = f"`criteo.yaml`, in {criteo.megabytes:.0f} MB, against a plain conversion"
    yield Result(what, figures, criteo.cpu / plain().cpu, "at most 4")
    pairs = data.sentence_pairs(MILLION)
    step = {"type": "tokenize", "tokenizer": "google-bert/bert-base-uncased", "max_length": 128}
    steps = [{"type": "read_csv", "path": pairs}, step | {"text": "a", "text_pair": "b"}]
    ours = run_steps(*steps, {"type": "select", "drop": ["a", "b"]}, repeats=1).cpu
    theirs = peer("tokenize", pairs, repeats=1).cpu
    yield versus("CSV, `tokenize`, TFRecord", ours, theirs, "`encode_batch` alone", 0.8)


def clean_up():
    for folder in (OUT, RECORDS, THEIRS, data.FOLDER / "million"):
        shutil.rmtree(folder, ignore_errors=True)


CASES = [convert, beam, shuffle, loading, shapes, start_up, scaling, extremes, sources, features]
