"""What is measured. Each case yields its results."""

import json
import shutil

import duckdb

from benchmarks import (
    crawls,
    data,
    engines,
    everyday,
    formats,
    kernels,
    models,
    planning,
    relational,
    serving,
    streams,
    text,
    text_data,
    windows,
    working_loop,
)
from benchmarks.measure import (
    OUT,
    PEER_PYTHON,
    RECORDMILL,
    Job,
    in_turns,
    inside,
    python,
    recordmill,
    size_of,
    steps,
)
from benchmarks.results import Result, costs, versus, within_memory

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
    ours, parse = in_turns(plain(), peer("parse_only", data.clicks(ROWS)))
    times = per_million(ours.cpu), per_million(parse.cpu)
    yield within_memory(versus("CSV to TFRecord", *times, "pyarrow's parse alone"), ours)


def tfx():
    ours, chain = in_turns(plain(), tfx_chain())
    peer("same_data", RECORDS, THEIRS).run()
    ours, chain = per_million(ours.cpu), per_million(chain.cpu, TFX_ROWS)
    name = "pyarrow + tfx-bsl + TF writer"
    yield versus("CSV to TFRecord", ours, chain, name)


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
        "s per million rows",
    )


def shuffled(*more):
    return recordmill("convert", data.clicks(ROWS), OUT, "--shuffle", "--shards", 16, *more)


def against_plain():
    """Each of these is held against the plain conversion, so they share its runs."""
    paths = ["--set", f"input={data.clicks(ROWS)}", "--set", f"output={OUT}"]
    usual, mixed, parquet, whole, single, one, tiny = in_turns(
        plain(),
        shuffled(),
        recordmill("convert", data.clicks_parquet(ROWS), OUT),
        recordmill("run", "criteo", *paths),
        recordmill("convert", data.clicks(ROWS), OUT, "--shards", 1),
        plain(workers=1),
        recordmill("convert", data.clicks(100), OUT),
    )
    for what, own in [
        ("Shuffled into 16 shards", mixed),
        ("From Parquet", parquet),
        ("`criteo.yaml`", whole),
    ]:
        yield within_memory(costs(f"{what}, against plain", own.cpu, usual.cpu, "CPU s"), own)
    what = "`--shards 1` against plain, wall time"
    yield within_memory(costs(what, single.wall, usual.wall, "s"), single)
    what, times = "2 workers, start-up left out", (usual.wall - tiny.wall, one.wall - tiny.wall)
    yield within_memory(versus(what, *times, "1 worker", unit="s"), usual)


def gzip():
    ours, chain = in_turns(shuffled("--compression", "gzip"), tfx_chain("GZIP"))
    yield versus(
        "Shuffled into 16 gzip shards",
        per_million(ours.cpu),
        per_million(chain.cpu, TFX_ROWS),
        "the tfx-bsl chain, gzip level 1, unshuffled",
    )
    sizes = f"{size_of(OUT) / ROWS:.0f} against {size_of(THEIRS) / TFX_ROWS:.0f} bytes a row"
    yield Result("Their size", sizes)


def loading():
    recordmill("convert", data.clicks(MILLION), RECORDS, "--shards", 8, out=RECORDS).run()
    theirs = [peer("tf_data", RECORDS, "clicks", 1024, form) for form in ("numpy", "tensors")]
    ours, arrays, tensors = in_turns(library("batches", RECORDS, 1024), *theirs)
    name = "tf.data + `parse_example`"
    yield within_memory(versus("`batches` of TFRecord", ours.cpu, arrays.cpu, name), ours)
    yield versus("The same", ours.cpu, tensors.cpu, "tf.data, left as tensors")


def older_loaders():
    recordmill("convert", data.clicks(MILLION), RECORDS, "--shards", 8, out=RECORDS).run()
    theirs = [peer("record_input", RECORDS, MILLION, threads) for threads in (1, 2, 16)]
    ours, *others = in_turns(library("record_input", RECORDS, MILLION), *theirs, repeats=1)
    best = min(cost.cpu for cost in others)
    yield versus("`RecordInput`", ours.cpu, best, "TensorFlow's, at its best thread count")
    script = f"import recordmill; data = recordmill.open_dataset({str(RECORDS)!r})"
    script += "; next(iter(data.batches(batch_size=256)))"
    ours, imported = in_turns(python(script), python("import tensorflow"))
    what = "Process start to first batch"
    yield versus(what, ours.wall, imported.wall, "`import tensorflow`", unit="s")


def shapes():
    for kind, name, rows, copies, batch in [
        ("tokens", "Token lists", 200_000, 5, 1024),
        ("images", "100 kB images", 10_000, 2, 32),
    ]:
        source = data.in_arrow(kind, rows)
        writers = {
            "ours": library("encode", source, OUT),
            "tfx-bsl": peer("tfx_encode", source, OUT, python=PEER_PYTHON),
            "TensorFlow": peer("tf_encode", source, OUT),
        }
        yield against_the_faster(f"{name} written", writers, rows)
        # Reading the rows only once would be over before any reader had warmed up.
        library("encode", source, RECORDS, copies, out=RECORDS).run()
        readers = {
            "ours": library("batches", RECORDS, batch),
            "tfx-bsl": peer("tfx_decode", RECORDS, kind, batch, python=PEER_PYTHON),
            "tf.data": peer("tf_data", RECORDS, kind, batch, "numpy"),
        }
        yield against_the_faster(f"{name} read", readers, rows * copies)


def against_the_faster(what, jobs, rows):
    times = [per_million(cost.cpu, rows) for cost in in_turns(*jobs.values())]
    (_, ours), *peers = zip(jobs, times, strict=True)
    best, theirs = min(peers, key=lambda pair: pair[1])
    return versus(what, ours, theirs, best)


def start_up():
    config, source = data.FOLDER / "small.yaml", data.clicks(100)
    reader, writer = (
        {"type": "read_csv", "path": source},
        {"type": "write_tfrecord", "path": THEIRS},
    )
    config.write_text(json.dumps({"steps": [reader, writer]}, default=str))
    recordmill("run", config, out=THEIRS).run()
    commands = {
        "`plan`": ["plan", config],
        "`inspect`": ["inspect", THEIRS],
        "`cat`": ["cat", THEIRS],
        "`verify`": ["verify", THEIRS],
        "`--help`": ["--help"],
        "A run that is up to date": ["run", config],
        "A 100-row job": ["convert", source, OUT],
    }
    jobs = (Job([RECORDMILL, *words]) for words in commands.values())
    imported, *own = in_turns(python("import apache_beam"), *jobs, repeats=5)
    for name, cost in zip(commands, own, strict=True):
        what = f"{name} against `import apache_beam`"
        yield within_memory(costs(what, cost.wall, imported.wall, "s"), cost)


def processes():
    mode = ["--", "--direct_running_mode=multi_processing"]
    threads, apart = in_turns(plain(), recordmill("convert", data.clicks(ROWS), OUT, *mode))
    yield versus("2 threads, wall time", threads.wall, apart.wall, "2 processes", unit="s")


def gil_bound():
    """Steps that loop in Python, on one file, with no flag. A batch is 2 MiB of it."""
    chat = {"type": "tokenize_chat", "tokenizer": "HuggingFaceTB/SmolLM2-135M-Instruct"}
    loop = {"type": "python", "function": "benchmarks.user_code:count_vowels"}
    for what, step, chats in [
        ("`tokenize_chat`", chat, 28_000),
        ("`tokenize_chat`", chat, 200_000),
        ("A loop in Python", loop, 7000),
        ("A loop in Python", loop, 28_000),
    ]:
        file, tiny = text_data.chats(chats), text_data.chats(10)
        one, two, start_up = in_turns(
            *(
                steps({"type": "read_jsonl", "path": path}, step, workers=workers, to="parquet")
                for path, workers in [(file, 1), (file, 2), (tiny, 1)]
            )
        )
        what = f"{what} on one file of {file.stat().st_size / 1e6:.0f} MB, 2 workers"
        yield versus(what, two.wall, one.wall, "1 worker", unit="s")
        times = two.wall - start_up.wall, one.wall - start_up.wall
        yield versus("The same, less the time of a 10-row job", *times, "1 worker", unit="s")


def scaling():
    """Once each. The larger input is the smaller one's file under ten names."""
    csv, shuffle = data.clicks(MILLION), ["--shuffle", "--shards", 16]
    parquet = ["--to", "parquet"]

    def converting(*flags):
        return lambda source: recordmill("convert", source, OUT, *flags)

    def criteo(source):
        return recordmill("run", "criteo", "--set", f"input={source}", "--set", f"output={OUT}")

    for name, source, job in [
        ("CSV to TFRecord", csv, converting()),
        ("`--shards 1`", csv, converting("--shards", 1)),
        ("shuffled to TFRecord", csv, converting(*shuffle)),
        ("Parquet to TFRecord", data.clicks_parquet(MILLION), converting()),
        ("CSV to Parquet", csv, converting(*parquet)),
        ("shuffled to Parquet", csv, converting(*parquet, *shuffle)),
        ("JSONL to Parquet", data.clicks_jsonl(engines.JSON_ROWS), converting(*parquet)),
        ("documents", text_data.nested_documents(engines.DOCUMENTS), converting(*parquet)),
        ("`criteo.yaml`", csv, criteo),
    ]:
        small, large = in_turns(job(source), job(data.copies(source, 10)), repeats=1)
        what = f"Ten times the rows, {name}"
        yield within_memory(costs(what, large.wall, small.wall, "s"), small, large)


def large_shuffle():
    """30 GB, or a third of the free disk."""
    source = text_data.nested_documents(engines.DOCUMENTS)
    size = source.stat().st_size
    count = -(-min(30 * 10**9, shutil.disk_usage(data.FOLDER).free // 3) // size)
    flags = ["--to", "parquet", "--shuffle", "--shards", 256]
    cost = recordmill("convert", data.copies(source, count), OUT, *flags).run()
    times = f"SELECT count(*) AS n FROM '{OUT}/part-*.parquet' GROUP BY id"
    found = duckdb.sql(f"SELECT count(*), min(n), max(n) FROM ({times})").fetchone()
    assert found == (engines.DOCUMENTS, count, count), "rows were lost or repeated"
    what = f"{count * size / 1e9:.0f} GB of documents shuffled into 256 Parquet shards"
    yield Result(what, f"{cost.wall:.0f} s, {cost.megabytes:.0f} MB for 2 workers together")


def compressible():
    for to in ("tfrecord", "parquet"):
        flags = ["--shuffle", "--shards", 4, "--to", to]
        jobs = (recordmill("convert", data.repeated_text(n), OUT, *flags) for n in (10**5, MILLION))
        small, large = in_turns(*jobs, repeats=1)
        what = f"4 GB against 0.4 GB that Parquet compresses 1,500 times, shuffled to {to}: memory"
        yield costs(what, large.megabytes, small.megabytes, "MB")


def extremes():
    jobs = {
        "4 GB of 100 kB records shuffled into one shard": recordmill(
            "convert", data.images_parquet(40_000), OUT, "--shuffle", "--shards", 1
        ),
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
    what = "Fixed-length to TFRecord"
    yield versus(what, per_million(fixed.cpu), per_million(csv.cpu), "ours from CSV")
    for name, cost in {"Delta": delta, "Iceberg": iceberg}.items():
        what = f"{name} to TFRecord, in {cost.megabytes:.0f} MB"
        yield versus(what, per_million(cost.cpu), per_million(parquet.cpu), "ours from Parquet")


def tokenize():
    step = {"type": "tokenize", "tokenizer": "google-bert/bert-base-uncased", "max_length": 128}
    for what, accented, options in [
        ("CSV, `tokenize`, TFRecord; 10% of the pairs not ASCII", 0.1, {}),
        ("The same; none of them ASCII", 1, {"repeats": 1}),
    ]:
        job = steps(
            {"type": "read_csv", "path": data.sentence_pairs(ROWS, accented)},
            step | {"text": "a", "text_pair": "b"},
            {"type": "select", "drop": ["a", "b"]},
        )
        alone = peer("tokenize", data.sentence_pairs(PEER_PAIRS, accented))
        ours, theirs = in_turns(job, alone, **options)
        ours, theirs = per_million(ours.cpu), per_million(theirs.cpu, PEER_PAIRS)
        yield versus(what, ours, theirs, "`encode_batch` alone, on one thread")


def clean_up():
    for folder in (OUT, RECORDS, THEIRS, engines.DUCKDB, engines.POLARS):
        shutil.rmtree(folder, ignore_errors=True)


CASES = [
    *engines.CASES,
    *(convert, against_plain, loading, start_up, tfx, beam, gzip, older_loaders, shapes, processes),
    *(gil_bound, scaling, large_shuffle, compressible, extremes, sources, tokenize),
    *formats.CASES,
    *planning.CASES,
    *serving.CASES,
    *everyday.CASES,
    *kernels.CASES,
    *relational.CASES,
    *windows.CASES,
    *text.CASES,
    *crawls.CASES,
    *streams.CASES,
    *working_loop.CASES,
    *models.CASES,
]
