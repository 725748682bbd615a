import datetime
import decimal
import io
import json
import multiprocessing
import pickle
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import PIL.Image
import pyarrow as pa
import pytest
import tokenizers

import recordmill
from recordmill import ConfigError, DataError, RecordmillError
from recordmill.io_connectors.datasets.checksums import checksum_of
from tests.support.cluster import ROOT
from tests.support.workbench import Workbench, manifest

SERVE = {"serve_from": "read_parquet"}
ROW = {"word": "b", "x": 3.0, "n": 1, "tags": ["a"], "day": datetime.date(2026, 3, 1)}
SERVED = ROW | {"word": 2, "x": 1.5}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    job = Workbench(tmp_path_factory.mktemp("served"))
    rows = [ROW | {"word": word, "label": "yes", "unused": 0} for word in "aab"]
    return job.through(
        job.parquet(**pa.Table.from_pylist(rows).to_pydict()),
        {"type": "filter", "where": "unused = 0"},
        {"type": "derive", "columns": {"x": "x / 2"}},
        {"type": "vocabulary", "columns": ["word", "label"], "fit_on": "derive"},
        {"type": "select", "drop": "unused"},
        write=SERVE,
    )


@pytest.fixture(scope="module")
def transform(dataset):
    return recordmill.load_transform(dataset)


@pytest.mark.slow
def test_each_kind_of_request(transform):
    assert transform(ROW | {"extra": object()}) == SERVED
    assert transform([ROW | {"label": "yes"}]) == [SERVED | {"label": 1}]
    assert transform([]) == [] and transform.input_schema.names == [*ROW, "label"]
    table = pa.Table.from_pylist([ROW, ROW])
    assert transform(table[:0]).column_names == list(ROW)
    assert transform(table.to_batches()[0]) == pa.RecordBatch.from_pylist([SERVED] * 2)
    loose = table.set_column(0, "word", table["word"].cast(pa.large_string()).dictionary_encode())
    loose = loose.set_column(1, "x", pa.array([3, 3], pa.int8()))
    assert transform(pa.concat_tables([loose, loose])).to_pylist() == [SERVED] * 4
    spelt = ROW | {"day": "2026-03-01", "x": 3, "n": np.int32(1), "tags": ("a",)}
    assert transform([spelt, ROW]) == [SERVED] * 2


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("x", value) for value in ("3", True, [1.0], decimal.Decimal(1))),
        *(("n", value) for value in (1.5, True, "1", 2**70)),
        *(("word", value) for value in (5, b"a", "\ud800")),
        *(("tags", value) for value in ("abc", [1], {"a": 1})),
        *(("day", value) for value in (20260301, "March", datetime.datetime(2026, 3, 1, 9))),
    ],
)
def test_a_mistyped_field_is_named(transform, name, value):
    with pytest.raises(DataError, match=f"^column '{name}'"):
        transform(ROW | {name: value})
    with pytest.raises(DataError, match=f"^record 2, column '{name}'"):
        transform([ROW, ROW | {name: value}])


def test_a_missing_field_is_named(transform):
    lacking, table = {name: ROW[name] for name in ROW if name != "x"}, pa.Table.from_pylist([ROW])
    for request in (lacking, [ROW, lacking], [lacking, ROW], table.drop_columns("x")):
        with pytest.raises(DataError, match="has no field 'x'"):
            transform(request)
    for column in (["1"], [1.5], [True]):
        with pytest.raises(DataError, match="column 'n'"):
            transform(table.set_column(2, "n", pa.array(column)))
    for request in ("text", [1], None):
        with pytest.raises(DataError, match="a request is a dict"):
            transform(request)


@pytest.mark.slow
def test_a_label_of_another_name(job):
    steps = (
        job.parquet(x=[1], y=[2], clicked=["yes"]),
        {"type": "derive", "columns": {"sum": "x + y"}},
        {"type": "vocabulary", "columns": "clicked", "fit_on": "derive", "unknown": "error"},
    )
    named = recordmill.load_transform(job.through(*steps, write=SERVE | {"label": "clicked"}))
    assert named({"x": 1, "y": 1}) == {"x": 1, "y": 1, "sum": 2}
    for request in ({"x": 1, "clicked": "yes"}, {"x": 1}):
        with pytest.raises(DataError, match="has no field 'y'"):
            named(request)
    unnamed = recordmill.load_transform(job.through(*steps, write=SERVE))
    with pytest.raises(DataError, match="has no field 'clicked'.*names it in `label`"):
        unnamed({"x": 1, "y": 1})


def test_beside_a_label_a_target_is_a_feature(job):
    transform = recordmill.load_transform(
        job.through(job.parquet(target=[1], label=[0]), write=SERVE)
    )
    assert transform({"target": 2}) == {"target": 2}
    with pytest.raises(DataError, match="has no field 'target'"):
        transform({"label": 1})


@pytest.mark.slow
def test_a_copy_needs_neither_the_tokenizer_nor_beam(job):
    model = tokenizers.models.WordLevel({"[PAD]": 0, "[UNK]": 1, "hi": 2}, "[UNK]")
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save("tokenizer.json")
    out = job.through(
        job.parquet(text=["hi"], x=[4.0]),
        {"type": "tokenize", "tokenizer": "tokenizer.json", "text": "text", "max_length": 4},
        {"type": "scale", "columns": "x", "fit_on": "tokenize", "path": "scale.json"},
        {"type": "derive", "columns": {"n": "len(text)"}},
        to="tfrecord",
        write=SERVE,
    )
    shutil.move(out, "elsewhere")
    for file in ("tokenizer.json", "scale.json", "in.parquet"):
        Path(file).unlink()
    code = """
import pickle, shutil, sys, recordmill
transform = recordmill.load_transform("elsewhere")
shutil.rmtree("elsewhere")
row = pickle.loads(pickle.dumps(transform))({"text": "you hi", "x": 6})
print(row["input_ids"], row["x"], row["n"], {"apache_beam", "tensorflow"} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "[1, 2, 0, 0] 2.0 6 set()\n", done.stderr


@pytest.mark.slow
def test_pictures(job):
    stream = io.BytesIO()
    PIL.Image.new("L", (9, 5), 77).save(stream, "png")
    step = {"type": "image", "column": "content", "resize": [4, 4], "max_bad_rows": 1}
    out = job.through(job.parquet(content=[stream.getvalue()]), step, write=SERVE)
    transform = recordmill.load_transform(out)
    (read,) = recordmill.open_dataset(out).batches(1, output="arrow")
    assert transform([{"content": stream.getvalue()}]) == read.to_pylist()
    with pytest.raises(DataError, match="content"):
        transform({"content": b"no picture"})


def many(transform, start):
    numbers = range(start, start + 40)
    return all(transform(ROW | {"x": 2.0 * n}) == SERVED | {"x": n} for n in numbers)


@pytest.mark.slow
def test_threads_and_forks_among_them(transform):
    def child():
        sys.exit(not (many(transform, 7) and many(pickle.loads(pickle.dumps(transform)), 9)))

    with ThreadPoolExecutor(4) as pool:
        busy = [pool.submit(many, transform, 1000 * n) for n in range(16)]
        children = [multiprocessing.get_context("fork").Process(target=child) for _ in range(4)]
        for one in children:
            one.start()
        assert all(one.result() for one in busy)
    for one in children:
        one.join(60)
        one.kill()
    assert [one.exitcode for one in children] == [0] * 4


@pytest.mark.slow
def test_code_runs_only_if_allowed(job):
    def served(function):
        step = {"type": "python", "function": f"tests.serving.functions:{function}"}
        return job.through(job.parquet(n=[1]), step, write=SERVE)

    out = served("doubled")
    with pytest.raises(ConfigError, match="functions:doubled.*allow_code"):
        recordmill.load_transform(out)
    assert recordmill.load_transform(out, allow_code=True)({"n": 4}) == {"n": 4, "twice": 8}
    with pytest.raises(DataError, match="adds or drops rows"):
        recordmill.load_transform(served("only_positive"), allow_code=True)({"n": 0})


def with_step(dataset, folder, step):
    """A copy whose first step is another, with checksums to match."""
    shutil.copytree(dataset, folder)
    listed = manifest(folder)
    (entry,) = (one for one in listed["attachments"] if one["path"].startswith("_serving/"))
    file = folder / entry["path"]
    description = json.loads(file.read_text())
    description["steps"][0] = {"name": "odd", "file": None, "options": {}} | step
    file.write_text(json.dumps(description))
    size, checksum = checksum_of(str(file))
    entry.update(path=f"_serving/transform-{checksum}.json", bytes=size, crc32c=checksum)
    file.rename(folder / entry["path"])
    (folder / "_manifest.json").write_text(json.dumps(listed))
    return folder


def sql(text):
    return {"type": "derive", "options": {"columns": {"word": text}}}


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"type": "planted:Step"}, "allow_code"),
        ({"type": "python", "options": {"function": "planted:run"}}, "allow_code"),
        (sql("(SELECT content FROM read_text('private.txt'))"), "cannot be used"),
        (sql("1); COPY (SELECT 1) TO 'written.csv'; SELECT (1"), "columns.word"),
        ({"type": "scale", "options": {"path": "private.txt"}}, "give `fit_on`"),
        (
            {"type": "tokenize", "options": {"tokenizer": "private.txt", "text": "word"}},
            "tokenizer",
        ),
        ({"type": "scale", "file": "../private.txt"}, "does not list"),
        ({"type": "group_by", "options": {"key": "n", "columns": {"c": "count(*)"}}}, "applied"),
    ],
)
def test_a_dataset_reaches_no_code_or_file_outside_it(job, dataset, monkeypatch, step, message):
    Path("planted.py").write_text("open('written.csv', 'w')")
    Path("private.txt").write_text("private")
    monkeypatch.syspath_prepend(job.folder)
    with pytest.raises(RecordmillError, match=message):
        recordmill.load_transform(with_step(dataset, job.folder / "copy", step))
    assert not Path("written.csv").exists()


@pytest.mark.slow
def test_what_cannot_be_served(job, dataset):
    reader = job.parquet(k=[1], t=[1])
    history = {"type": "history", "key": "k", "time": "t", "columns": {"n": {"value": "count(*)"}}}
    with pytest.raises(ConfigError, match="'history' .* relates rows"):
        job.through(reader, history, write=SERVE)
    with pytest.raises(ConfigError, match="Did you mean 'read_parquet'"):
        job.through(reader, write={"serve_from": "read_parqet"})
    with pytest.raises(ConfigError, match="keeps no steps"):
        recordmill.load_transform(job.through(reader))
    next(shutil.copytree(dataset, Path("copy")).glob("_fitted/*")).write_text("{}")
    with pytest.raises(DataError, match="_fitted.*manifest lists"):
        recordmill.load_transform("copy")


@pytest.mark.slow
def test_the_example_service(dataset):
    def post(content):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return json.load(opener.open(url, json.dumps(content, default=str).encode(), timeout=30))

    words = [sys.executable, ROOT / "examples/serve.py", dataset, "0"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            assert post([ROW]) == [SERVED | {"day": "2026-03-01"}]
            with pytest.raises(urllib.error.HTTPError) as refusal:
                post(ROW | {"x": "three"})
            assert refusal.value.code == 400 and "column 'x'" in json.load(refusal.value)["error"]
        finally:
            server.terminate()
