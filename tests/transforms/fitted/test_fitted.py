import json
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import recordmill
from recordmill import ConfigError, DataError
from recordmill.io_connectors import CsvSource, ParquetSink
from recordmill.transforms import Filter, Read, Scale, Write
from recordmill.transforms.fitted import vocabulary_fit
from tests.engine.compute.test_hashing import by_the_manual
from tests.support.workbench import contents, manifest, values


def fit(kind, columns, **options):
    return {"type": kind, "columns": columns, "fit_on": "rows", **options}


def rows(reader):
    return reader | {"name": "rows"}


@pytest.mark.slow
def test_vocabulary_orders_by_count_then_value_across_chunks_and_buckets(job, resize):
    resize(fewest_cells=7, most_cells=7)
    draw = random.Random(0)
    awkward = ['say "hi",\nthen', "größe", "", "]}", "x\\"]
    words = [draw.choice([*awkward, None, f"w{int(draw.paretovariate(0.4))}"]) for _ in range(4000)]
    counts = [draw.randrange(-30, 120) for _ in words]
    reader = rows(job.csv(word=words, n=counts, split_bytes=5000))
    table = job.table(
        reader, fit("vocabulary", ["word", "n"], min_count=2, top_k=40, path="v.json")
    )
    saved = json.loads((job.folder / "v.json").read_text())
    for name, column in {"word": words, "n": counts}.items():
        seen = Counter(value for value in column if value is not None)
        order = sorted((v for v in seen if seen[v] >= 2), key=lambda v: (-seen[v], v))[:40]
        ids = {value: number for number, value in enumerate(order, 1)}
        assert table[name].to_pylist() == [None if v is None else ids.get(v, 0) for v in column]
        own = [(e["value"], e["count"]) for e in saved["values"] if e["column"] == name]
        assert own == [(str(value), seen[value]) for value in order]


@pytest.mark.slow
def test_vocabulary_of_lists_and_the_unknown_id(job):
    pairs = pa.array([["b", "b"], ["a", "c"], ["a", "b"]], pa.list_(pa.string(), 2))
    reader = rows(job.parquet(tags=[["b", "a"], None, ["b", "z", None]], pair=pairs))
    table = job.table(reader, fit("vocabulary", ["tags", "pair"], min_count=2, unknown="last"))
    assert table.to_pydict() == {
        "tags": [[0, 1], None, [0, 1, None]],
        "pair": [[0, 0], [1, 2], [1, 0]],
    }
    with pytest.raises(DataError, match="column 'tags'.*'a' is not in the vocabulary"):
        job.table(reader, fit("vocabulary", "tags", min_count=2, unknown="error"))


def branches(job, step):
    reader = job.csv(x=[1, 2, 3, 100], word=["a", "a", "b", "leak"])
    split = {"type": "split", "where": {"train": "x < 50", "eval": "otherwise"}}
    step = step | {"fit_on": "split.train", "path": "fitted/file.json"}
    writes = {part: {"type": "write_parquet", "path": part} for part in ("train", "eval")}
    steps = [s for part in writes for s in (step | {"input": f"split.{part}"}, writes[part])]
    return [reader, split, *steps]


@pytest.mark.slow
def test_one_fit_on_train_serves_every_branch_and_tomorrow(job, monkeypatch):
    fits = []
    monkeypatch.setattr(vocabulary_fit.Fit, "_sorted", counted(vocabulary_fit.Fit._sorted, fits))
    steps = branches(job, {"type": "vocabulary", "columns": "word"})
    job.run(*steps)
    assert (values("train", "word"), values("eval", "word"), len(fits)) == ([1, 1, 2], [0], 1)
    file = job.folder / "fitted/file.json"
    (published,) = manifest("eval")["attachments"]
    assert (job.folder / "eval" / published["path"]).read_bytes() == file.read_bytes()
    assert job.run(*steps).status == "up_to_date"
    file.unlink()
    assert job.run(*steps).status == "written"
    tomorrow = (
        job.csv("new.csv", word=["b", "b", "new", "a"]),
        {"type": "vocabulary", "path": str(file)},
    )
    assert values(job.through(*tomorrow), "word") == [2, 2, 0, 1]
    whole = file.read_text()
    file.write_text(json.dumps(json.loads(whole), indent=2))
    assert values(job.through(*tomorrow), "word") == [2, 2, 0, 1]
    file.write_text("".join(whole.splitlines(keepends=True)[:2]))
    with pytest.raises(DataError, match="damaged"):
        job.through(*tomorrow)


def counted(function, calls):
    return lambda *arguments: calls.append(1) or function(*arguments)


@pytest.mark.parametrize(
    "step",
    [
        {"type": "vocabulary", "columns": ["word", "x"]},
        {"type": "scale", "columns": "x"},
        {"type": "bucketize", "columns": "x", "num_buckets": 2},
    ],
)
def test_fitted_files_and_outputs_are_the_same_on_dask(job, dask, step):
    steps = branches(job, step)
    job.run(*steps, workers=1)
    local = contents(job.folder)
    (job.folder / "fitted/file.json").unlink()
    assert job.run(*steps, overwrite=True, beam_options=dask.flags).status == "written"
    assert contents(job.folder) == local


@pytest.mark.slow
@pytest.mark.parametrize("method", ["z_score", "min_max"])
def test_scale(job, method):
    x = np.random.default_rng(0).normal(1e9, 3, 5000)
    reader = rows(job.csv(x=[*x, None], same=[7] * 5001, split_bytes=9000))
    table = job.table(reader, fit("scale", ["x", "same"], method=method))
    wanted = (x - x.mean()) / x.std() if method == "z_score" else (x - x.min()) / np.ptp(x)
    np.testing.assert_allclose(table["x"][:-1].to_numpy(), wanted, atol=1e-5)
    assert table["x"].null_count == 1 and set(table["same"].to_pylist()) == {0}


@pytest.mark.slow
def test_bucketize_by_exact_quantiles_and_by_edges(job):
    x = random.Random(0).sample(range(1000), 1000)
    reader = rows(job.csv(x=x, split_bytes=500))
    assert values(job.through(reader, fit("bucketize", "x", num_buckets=4)), "x") == [
        n // 250 for n in x
    ]
    given = {"type": "bucketize", "columns": "x", "edges": [0, 10]}
    odd = job.parquet(x=[-1, 0, 9.9, 10, None, float("nan")])
    assert values(job.through(odd, given), "x") == [0, 1, 1, 2, None, None]


@pytest.mark.slow
def test_quantiles_stay_close_past_the_sketch_size(job, resize):
    resize(sketch_points=200)
    reader = rows(job.csv(x=np.random.default_rng(0).lognormal(size=20_000), split_bytes=20_000))
    counts = np.bincount(values(job.through(reader, fit("bucketize", "x", num_buckets=10)), "x"))
    assert len(counts) == 10 and np.abs(counts - 2000).max() <= 20_000 / 200


@pytest.mark.slow
def test_fitting_in_the_beam_api(job):
    job.csv(x=[0, 10, 20])
    with recordmill.pipeline() as p:
        everything = p | Read(CsvSource(path="in.csv"))
        train = everything | Filter(where="x < 20")
        (everything, train) | Scale(columns="x", method="min_max") | Write(ParquetSink(path="out"))
    assert values("out", "x") == [0, 1, 2]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"type": "scale"}, "this key is required"),
        ({"type": "scale", "path": "none.json"}, "does not exist"),
        (fit("scale", "word"), "column 'word' is string"),
        (fit("bucketize", "x"), "num_buckets"),
        (fit("vocabulary", "x") | {"fit_on": "row"}, "Did you mean 'rows'"),
    ],
)
def test_bad_options(job, step, message):
    with pytest.raises(ConfigError, match=message):
        job.through(rows(job.csv(x=[1], word=["a"])), step)


def test_hash_uses_the_documented_hash(job):
    step = {"type": "hash", "columns": ["one", "many"], "buckets": 1000}
    table = job.table(job.parquet(one=["a", None], many=[[1, 2], []]), step)
    a, one, two = (by_the_manual(value) % 1000 for value in ("a", 1, 2))
    assert table.to_pydict() == {"one": [a, None], "many": [[one, two], []]}
