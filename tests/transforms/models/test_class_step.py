"""A class as a `python` step: its copies, its batches, and the rows on which it fails."""

import json
import os
from pathlib import Path

import psutil
import pyarrow as pa
import pytest

import recordmill as rm
from recordmill.errors import ConfigError, DataError, RecordmillError
from tests.support.workbench import contents, values

pytestmark = pytest.mark.slow
SEEN = {"pid": "int64", "device": "string", "mates": "string"}


def own(name, **options):
    return {"type": "python", "function": f"tests.support.own_models:{name}", **options}


def witness(pause=0, **options):
    return own("Witness", adds=SEEN, arguments={"folder": "built", "pause": pause}, **options)


def fragile(job, words, **options):
    return job.csv(id=range(len(words)), word=words), own(
        "Fragile", adds={"size": "int64"}, **options
    )


def rejects(out):
    return [json.loads(line) for f in Path(out, "_rejects").iterdir() for line in f.open()]


def test_a_small_input_reaches_every_copy_and_each_is_built_once_with_its_device(job):
    step = witness(0.2, batch_size=5, devices=["gpu:0", "gpu:1", "gpu:2"])
    before = psutil.Process().children()
    table = job.table(job.csv(id=range(100)), step, workers=1)
    built = sorted(int(file.read_text()) for file in Path("built").iterdir())
    pairs = set(zip(table["pid"].to_pylist(), table["device"].to_pylist(), strict=True))
    assert sorted(pid for pid, _ in pairs) == built and os.getpid() not in built
    assert sorted(device for _, device in pairs) == step["devices"]
    assert table["id"].to_pylist() == list(range(100))
    assert psutil.Process().children() == before


def test_the_parts_of_a_split_share_the_copies(job):
    split = {"type": "split", "fractions": {"train": 0.5, "eval": 0.5}}
    job.through(job.csv(id=range(300), split_bytes=200), split, witness(concurrency=1), workers=2)
    assert len(list(Path("built").iterdir())) == 1


def test_batches_hold_like_lengths_and_do_not_depend_on_the_workers(job):
    texts = ["x" * (1 + n * 7 % 50) for n in range(50)]
    reader, found = job.csv(id=range(50), text=texts), []
    for workers, copies in [(1, 1), (2, 3)]:
        step = witness(batch_size=8, batch_by="text", concurrency=copies)
        found.append(job.table(reader, step, workers=workers).drop_columns("pid"))
    assert found[0] == found[1] and found[0]["text"].to_pylist() == texts
    for number, mates in enumerate(map(json.loads, found[0]["mates"].to_pylist())):
        lengths = [len(texts[mate]) for mate in mates]
        assert number in mates and max(lengths) - min(lengths) == len(mates) - 1 < 8


def test_rows_that_raise_hang_or_crash_are_named_and_no_other_is_lost(job):
    words = ["ab"] * 40
    words[3], words[4], words[17], words[39] = "raise", "crash", "hang", "raise"
    out = job.through(*fragile(job, words, max_bad_rows=4, timeout=1, batch_size=4))
    assert values(out) == [n for n in range(40) if words[n] == "ab"]
    assert set(values(out, "size")) == {2} and job.summary.rows_rejected == 4
    found = rejects(out)
    assert [one["record"] for one in found] == [4, 5, 18, 40]
    causes = ["raised ValueError", "SIGKILL", "`timeout` (1 s)", "raised ValueError"]
    assert all(cause in one["reason"] for cause, one in zip(causes, found, strict=True))
    assert b"private" not in b"".join(contents(out).values())


def test_by_default_the_first_bad_row_stops_the_run(job):
    with pytest.raises(DataError, match=r"in\.csv.* 3.*raised ValueError: private.*max_bad_rows"):
        job.through(*fragile(job, ["a", "b", "raise", "raise"]))
    with pytest.raises(DataError, match=r"More than max_bad_rows \(2\)"):
        job.through(*fragile(job, ["raise"] * 5000, max_bad_rows=2))


def test_an_error_shows_no_secret(job, monkeypatch):
    monkeypatch.setenv("MODEL_TOKEN", "hunter2hunter2")
    with pytest.raises(DataError, match="private") as caught:
        job.through(*fragile(job, ["raise"], arguments={"token": "env:MODEL_TOKEN"}))
    assert "hunter2" not in str(caught.value)


def test_a_passing_failure_is_retried(job):
    assert values(job.through(*fragile(job, ["once"], retries=1)), "size") == [4]
    with pytest.raises(DataError, match="ConnectionError"):
        job.through(*fragile(job, ["once"]))


def test_a_class_that_cannot_be_built_or_breaks_its_promise_is_no_bad_row(job):
    reader, lenient = job.csv(id=range(4), x=range(4)), {"max_bad_rows": 9}
    with pytest.raises(RecordmillError, match=r"could not be built.*no weights"):
        job.through(reader, own("Unbuildable", adds={"a": "int64"}, **lenient))
    with pytest.raises(DataError, match="Give `adds`"):
        job.through(reader, own("Doubler", adds={"other": "int64"}, **lenient))
    with pytest.raises(DataError, match="a row for each row"):
        job.through(reader, own("Evens", adds={"id": "int64", "x": "int64"}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give `adds` or `schema`"),
        ({"adds": {"twice": "int64"}, "devices": "cuda:0"}, "no argument `device`"),
        ({"adds": {"twice": "int64"}, "key": "x"}, "cannot go with `key`"),
        ({"adds": {"twice": "int64"}, "batch_by": "y"}, "'y'"),
    ],
)
def test_config_errors(job, options, message):
    with pytest.raises(ConfigError, match=message):
        job.through(job.csv(x=[1]), own("Doubler", **options))


def test_a_class_may_drop_rows_above_a_split(job):
    evens = own("Evens", schema={"id": "int64"}, batch_size=7)
    parts = job.parts([job.csv(id=range(200)), evens], fractions={"train": 0.5, "eval": 0.5})
    assert sorted(parts["train"] + parts["eval"]) == list(range(0, 200, 2))


def test_a_result_that_does_not_repeat_is_computed_once(job):
    reader, noisy = job.csv(id=range(500)), own("Noisy", adds={"noise": "float64"})
    kept = {"type": "filter", "where": "noise < 0.5"}
    numbered = [{"type": "row_number"}, {"type": "assign_shards", "num_shards": 3}]
    table = job.table(reader, noisy, kept, *numbered)
    assert sorted(table["row"].to_pylist()) == list(range(len(table)))
    job.run(
        reader,
        noisy | {"name": "noisy"},
        *({"type": "write_parquet", "input": "noisy", "path": path} for path in "ab"),
    )
    assert values("a", "noise") == values("b", "noise")


def test_a_new_threshold_runs_no_model(job):
    reader = job.csv(id=range(100))
    for least, copies in [(10, 1), (60, 2)]:
        kept = {"type": "filter", "where": f"id >= {least}"}
        table = job.table(reader, witness(concurrency=copies), kept, cache="cache")
        assert len(table) == 100 - least and len(list(Path("built").iterdir())) == 1


def test_a_class_of_a_notebook_and_serving(job):
    class Adder:
        def __init__(self, amount):
            self.amount = amount

        def __call__(self, batch):
            return {"more": batch["x"].to_numpy() + self.amount}

    reader = job.csv(x=[1, 2]) | {"name": "raw"}
    rows = rm.read_csv(reader["path"]).python(
        Adder, arguments={"amount": 5}, adds={"more": "int64"}
    )
    rows.write_parquet("out").run()
    assert values("out", "more") == [6, 7]
    out = job.through(reader, own("Doubler", adds={"twice": "int64"}), write={"serve_from": "raw"})
    served = rm.load_transform(out, allow_code=True)(pa.table({"x": [21]}))
    assert served["twice"].to_pylist() == [42]


def test_on_a_cluster(job, dask):
    steps = job.csv(x=range(300), split_bytes=300), own("Doubler", adds={"twice": "int64"})
    assert job.table(*steps, beam_options=dask.flags) == job.table(*steps)
