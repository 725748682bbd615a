"""What is measured. Each case yields its results."""

import shutil
from dataclasses import astuple
from statistics import fmean

from benchmarks import data, formats, relational, serving, streams, text
from benchmarks.measure import (
    OUT,
    PEER_PYTHON,
    Cost,
    in_turns,
    inside,
    python,
    recordmill,
    size_of,
    steps,
)
from benchmarks.release import in_release
from benchmarks.results import Result, costs, versus

MILLION = 1_000_000
ROWS = 3 * MILLION
# The peers' speed does not depend on the row count, so the slow ones get fewer.
TFX_ROWS, BEAM_ROWS, PEER_PAIRS = 500_000, 200_000, MILLION
RECORDS, THEIRS = data.FOLDER / "records", data.FOLDER / "theirs"


def per_million(seconds, rows=ROWS):
    return seconds / rows * MILLION


def peer(*words, **options):
    return inside("peers.py", *words, **options)


def library(*words, **options):
    return inside("library.py", *words, **options)


def plain(**options):
    return recordmill("convert", data.clicks(ROWS), RECORDS, out=RECORDS, **options)


def tfx_chain(*compression):
    source = data.clicks(TFX_ROWS)
    return peer("tfx_chain", source, THEIRS, *compression, python=PEER_PYTHON, out=THEIRS)


def convert():
    ours, chain, parse = in_turns(plain(), tfx_chain(), peer("parse_only", data.clicks(MILLION)))
    peer("same_data", RECORDS, THEIRS).run()
    ours, chain = per_million(ours.cpu), per_million(chain.cpu, TFX_ROWS)
    name, chart = "pyarrow + tfx-bsl + TF writer", "CSV to TFRecord\nvs tfx-bsl"
    yield versus("CSV to TFRecord", ours, chain, name, 6, chart)
    yield versus("The same", ours, parse.cpu, "pyarrow's parse alone")


def beam():
    theirs = [
        peer("beam_own", data.clicks_in_halves(rows) / "*", THEIRS, out=THEIRS)
        for rows in (100, BEAM_ROWS)
    ]
    ours, start_up, whole = in_turns(plain(), *theirs)
    peer("same_data", RECORDS, THEIRS).run()
    yield versus(
        "The same, wall time, 2 workers each",
        per_million(ours.wall),
        per_million(whole.wall - start_up.wall, BEAM_ROWS),
        "Beam's own transforms, start-up left out",
        25,
        "CSV to TFRecord, wall time\nvs Beam's transforms",
        "s per million rows",
    )


def shuffle():
    flags = ["convert", data.clicks(ROWS), OUT, "--shuffle", "--shards", 16]
    gzip = recordmill(*flags, "--compression", "gzip")
    unshuffled, shuffled, ours, chain = in_turns(
        plain(), recordmill(*flags), gzip, tfx_chain("GZIP")
    )
    yield costs("Shuffled against plain", shuffled.cpu, unshuffled.cpu, "CPU s", 2)
    yield versus(
        "Shuffled into 16 gzip shards",
        per_million(ours.cpu),
        per_million(chain.cpu, TFX_ROWS),
        "the tfx-bsl chain, gzip level 1, unshuffled",
        4,
        "Shuffled gzip shards\nvs tfx-bsl, unshuffled",
    )
    sizes = f"{size_of(OUT) / ROWS:.0f} against {size_of(THEIRS) / TFX_ROWS:.0f} bytes a row"
    yield Result("Their size", sizes)


def loading():
    recordmill("convert", data.clicks(MILLION), RECORDS, "--shards", 8, out=RECORDS).run()
    theirs = [peer("tf_data", RECORDS, "clicks", 1024, form) for form in ("numpy", "tensors")]
    ours, arrays, tensors = in_turns(library("batches", RECORDS, 1024), *theirs)
    name, chart = "tf.data + `parse_example`", "TFRecord to NumPy\nvs tf.data"
    yield versus("TFRecord to NumPy batches", ours.cpu, arrays.cpu, name, 4, chart)
    yield versus("The same", ours.cpu, tensors.cpu, "tf.data, left as tensors")
    theirs = [peer("record_input", RECORDS, MILLION, threads) for threads in (1, 2, 16)]
    ours, *others = in_turns(library("record_input", RECORDS, MILLION), *theirs, repeats=1)
    best = min(cost.cpu for cost in others)
    yield versus("`RecordInput`", ours.cpu, best, "TensorFlow's, at its best thread count", 1)
    script = f"import recordmill; data = recordmill.open_dataset({str(RECORDS)!r})"
    script += "; next(iter(data.batches(batch_size=256)))"
    ours, imported = in_turns(python(script), python("import tensorflow"))
    what = "Process start to first batch"
    yield versus(what, ours.wall, imported.wall, "`import tensorflow`", 3, unit="s")


def shapes():
    for kind, name, rows, copies, batch, target in [
        ("tokens", "Token lists", 200_000, 5, 1024, 3),
        ("images", "100 kB images", 10_000, 2, 32, 1.5),
    ]:
        source = data.in_arrow(kind, rows)
        writers = {
            "ours": library("encode", source, OUT),
            "tfx-bsl": peer("tfx_encode", source, OUT, python=PEER_PYTHON),
            "TensorFlow": peer("tf_encode", source, OUT),
        }
        yield against_the_faster(f"{name} written", writers, rows, target)
        # Reading the rows only once would be over before any reader had warmed up.
        library("encode", source, RECORDS, copies, out=RECORDS).run()
        readers = {
            "ours": library("batches", RECORDS, batch),
            "tfx-bsl": peer("tfx_decode", RECORDS, kind, batch, python=PEER_PYTHON),
            "tf.data": peer("tf_data", RECORDS, kind, batch, "numpy"),
        }
        yield against_the_faster(f"{name} read", readers, rows * copies, target)


def against_the_faster(what, jobs, rows, target):
    times = [per_million(cost.cpu, rows) for cost in in_turns(*jobs.values())]
    (_, ours), *peers = zip(jobs, times, strict=True)
    best, theirs = min(peers, key=lambda pair: pair[1])
    return versus(what, ours, theirs, best, target, f"{what}\nvs {best}")


def start_up():
    tiny = recordmill("convert", data.clicks(100), OUT)
    small, imported = in_turns(tiny, python("import apache_beam"), repeats=7)
    yield costs("A 100-row job against `import apache_beam`", small.wall, imported.wall, "s", 1.5)
    mode = ["--", "--direct_running_mode=multi_processing"]
    small, one, two, processes = in_turns(
        tiny, plain(workers=1), plain(), recordmill("convert", data.clicks(ROWS), OUT, *mode)
    )
    what = "2 workers, start-up left out"
    yield versus(what, two.wall - small.wall, one.wall - small.wall, "1 worker", 1.8, unit="s")
    yield versus("2 threads, wall time", two.wall, processes.wall, "2 processes", unit="s")


def scaling():
    for name, flags, options in [
        ("plain", [], {}),
        ("`--shards 1`", ["--shards", 1], {"repeats": 1}),
        ("shuffled, `--shards 1`", ["--shards", 1, "--shuffle"], {"repeats": 1}),
    ]:
        jobs = (recordmill("convert", data.clicks(n * MILLION), OUT, *flags) for n in (1, 10))
        small, large = in_turns(*jobs, **options)
        what = f"10 million rows against 1 million, {name}"
        yield costs(f"{what}: time", large.wall, small.wall, "s", 11)
        yield costs(f"{what}: memory", large.megabytes, small.megabytes, "MB", 1.2)


def compressible():
    for to in ("tfrecord", "parquet"):
        flags = ["--shuffle", "--shards", 4, "--to", to]
        jobs = (recordmill("convert", data.repeated_text(n), OUT, *flags) for n in (10**5, MILLION))
        small, large = in_turns(*jobs, repeats=1)
        what = f"4 GB against 0.4 GB that Parquet compresses 1,500 times, shuffled to {to}: memory"
        yield costs(what, large.megabytes, small.megabytes, "MB", 1.2)


def extremes():
    jobs = {
        "4 GB of 100 kB records shuffled into one shard": recordmill(
            "convert", data.images_parquet(40_000), OUT, "--shuffle", "--shards", 1
        ),
        "20,000 tiny CSV files": recordmill("convert", data.tiny_files(20_000), OUT),
        "1 million rows shuffled into 2,000 shards": recordmill(
            "convert", data.clicks(MILLION), OUT, "--shuffle", "--shards", 2000
        ),
    }
    for what, job in jobs.items():
        cost = job.run()
        yield Result(what, f"{cost.wall:.1f} s, {cost.megabytes:.0f} MB")


def sources():
    fields = [{"name": name, "type": "int32"} for name in ["label", *data.COUNTS]]
    fields += [{"name": name, "type": "bytes", "length": 8} for name in data.CATEGORIES]
    reader = {"type": "read_fixed_length", "record_bytes": 264, "fields": fields}
    metadata = max(data.clicks_iceberg(ROWS).rglob("*.metadata.json"))
    tables = (data.clicks_parquet(ROWS), data.clicks_delta(ROWS), metadata)
    csv, fixed, parquet, delta, iceberg = in_turns(
        plain(),
        steps(reader | {"path": data.clicks_fixed(ROWS)}),
        *(recordmill("convert", table, OUT) for table in tables),
    )
    for name, cost in {"Fixed-length": fixed, "Parquet": parquet}.items():
        what = f"{name} to TFRecord"
        yield versus(what, per_million(cost.cpu), per_million(csv.cpu), "ours from CSV")
    for name, cost in {"Delta": delta, "Iceberg": iceberg}.items():
        what = f"{name} to TFRecord, in {cost.megabytes:.0f} MB"
        yield versus(
            what, per_million(cost.cpu), per_million(parquet.cpu), "ours from Parquet", 0.8
        )


def criteo():
    paths = ["--set", f"input={data.clicks(ROWS)}", "--set", f"output={OUT}"]
    converted, whole = in_turns(plain(), recordmill("run", "criteo", *paths))
    what = f"`criteo.yaml`, in {whole.megabytes:.0f} MB, against a plain conversion"
    yield costs(what, whole.cpu, converted.cpu, "CPU s", 4)


def release():
    source = data.clicks(ROWS)
    jobs = {
        "Plain": recordmill("convert", source, OUT),
        "Shuffled": recordmill("convert", source, OUT, "--shuffle", "--shards", 16),
        "`criteo.yaml`": recordmill(
            "run", "criteo", "--set", f"input={source}", "--set", f"output={OUT}"
        ),
    }
    for name, job in jobs.items():
        # A few percent are at stake here, so neither may always go first.
        old = in_release(job)
        runs = [astuple(cost) for cost in in_turns(job, old, old, job, repeats=2)]
        now, then = (Cost(*map(fmean, zip(*own, strict=True))) for own in (runs[::3], runs[1:3]))
        what = f"{name}, in {now.megabytes:.0f} MB, against the release in {then.megabytes:.0f} MB"
        yield costs(what, now.cpu, then.cpu, "CPU s", 1.05)
        yield costs("The same, wall time", now.wall, then.wall, "s", 1.05)


def tokenize():
    step = {"type": "tokenize", "tokenizer": "google-bert/bert-base-uncased", "max_length": 128}
    for what, accented, target, options in [
        ("CSV, `tokenize`, TFRecord; 10% of the pairs not ASCII", 0.1, 0.8, {}),
        ("The same; none of them ASCII", 1, "", {"repeats": 1}),
    ]:
        job = steps(
            {"type": "read_csv", "path": data.sentence_pairs(ROWS, accented)},
            step | {"text": "a", "text_pair": "b"},
            {"type": "select", "drop": ["a", "b"]},
        )
        alone = peer("tokenize", data.sentence_pairs(PEER_PAIRS, accented))
        ours, theirs = in_turns(job, alone, **options)
        ours, theirs = per_million(ours.cpu), per_million(theirs.cpu, PEER_PAIRS)
        yield versus(what, ours, theirs, "`encode_batch` alone, on one thread", target)


def clean_up():
    for folder in (OUT, RECORDS, THEIRS):
        shutil.rmtree(folder, ignore_errors=True)


CASES = [
    *(convert, beam, shuffle, loading, shapes, start_up),
    *(scaling, compressible, extremes, sources, criteo, tokenize, release),
    *formats.CASES,
    *serving.CASES,
    *relational.CASES,
    *text.CASES,
    *streams.CASES,
]
