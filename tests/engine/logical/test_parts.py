"""One chain of steps for all the parts of a split."""

from pathlib import Path

import pytest

import recordmill
from recordmill.errors import ConfigError
from recordmill.io_connectors import ParquetSink, ParquetSource
from recordmill.pipelines.config.loading import load_config
from recordmill.pipelines.describe import describe
from tests.support.workbench import contents, manifest, shard_values, values

ROWS = 300
SPLIT = {"type": "split", "name": "parts", "fractions": {"train": 0.6, "eval": 0.2, "test": 0.2}}
PARTS = list(SPLIT["fractions"])
LOG = {"type": "derive", "columns": {"x": "ln(x)"}}
SCALE = {"type": "scale", "columns": "x"}
WRITE = {"type": "write_parquet", "path": "out"}


@pytest.fixture
def rows(job):
    ids = range(ROWS)
    return job.parquet(id=ids, x=[n * n + 1.0 for n in ids], user=[n % 40 for n in ids], t=ids)


def shards(folder):
    files = contents(folder).items()
    return sorted((name.partition("-")[0], content) for name, content in files if "/part-" in name)


def test_a_chain_gives_what_pasted_chains_give(job, rows):
    sample = {"type": "sample", "fraction": 0.5}
    job.run(rows, SPLIT, LOG, SCALE, sample | {"only": "train"}, WRITE)
    pasted = []
    for part in PARTS:
        pasted += [LOG | {"input": f"parts.{part}"}, SCALE | {"fit_on": "parts.train"}]
        pasted += [sample] * (part == "train") + [WRITE | {"path": f"pasted/{part}"}]
    job.run(rows, SPLIT, *pasted)
    assert len(shards("out")) == 3 and shards("out") == shards("pasted")


@pytest.mark.parametrize("is_managed", [True, False])
def test_and_so_does_python(job, rows, is_managed):
    import apache_beam as beam

    from recordmill.transforms import Derive, Read, Sample, Scale, Split, Write

    job.run(rows, SPLIT, LOG, SCALE, {"type": "sample", "fraction": 0.5, "only": "train"}, WRITE)
    with recordmill.pipeline() if is_managed else beam.Pipeline("FnApiRunner") as pipeline:
        _ = (
            pipeline
            | Read(ParquetSource(path=rows["path"]))
            | Split(fractions=SPLIT["fractions"])
            | Derive(columns=LOG["columns"])
            | Scale(columns="x")
            | Sample(fraction=0.5, only="train")
            | Write(ParquetSink(path="python"))
        )
    assert shards("python") == shards("out")


def test_a_split_that_is_added_after_a_write_still_keeps_a_rows_items_together(job):
    import apache_beam as beam

    from recordmill.transforms import Explode, Read, Split, Write

    reader = job.parquet(id=range(50), items=[[1, 2, 3]] * 50)
    with beam.Pipeline("FnApiRunner") as pipeline:
        items = pipeline | Read(ParquetSource(path=reader["path"])) | Explode(columns="items")
        _ = items | "all" >> Write(ParquetSink(path="all"))
        _ = items | Split(fractions={"a": 0.5, "b": 0.5}) | Write(ParquetSink(path="out"))
    assert list(manifest("all")["schema"]) == ["id", "items"]
    assert set(values("out/a")).isdisjoint(values("out/b"))
    assert sorted(values("out/a") + values("out/b")) == values("all")


def test_writes_of_a_plain_pipeline_share_a_step_that_sees_all_parts(job, rows):
    import apache_beam as beam

    from recordmill.transforms import Deduplicate, Read, Scale, Split, Write

    job.run(rows, SPLIT, {"type": "deduplicate", "key": "user"}, SCALE, WRITE)
    with beam.Pipeline("FnApiRunner") as pipeline:
        parts = (
            pipeline | Read(ParquetSource(path=rows["path"])) | Split(fractions=SPLIT["fractions"])
        )
        unique = parts | Deduplicate(key="user")
        _ = unique["test"] | "early" >> Write(ParquetSink(path="early"))
        _ = (
            unique
            | Scale(columns="x", allow_leak="parts_differ")
            | Write(ParquetSink(path="python"))
        )
    assert shards("python") == shards("out") and values("early") == values("out/test")


@pytest.mark.parametrize("fit_on", [None, "parts.train", "derive", "derive.train"])
def test_a_step_is_fitted_on_train_as_it_gets_there(job, rows, fit_on):
    small = {"type": "filter", "only": "train", "where": "id between 9 and 200"}
    job.run(rows, SPLIT, LOG, small, SCALE | {"method": "min_max", "fit_on": fit_on}, WRITE)
    train = values("out/train", "x")
    assert (min(train), max(train)) == (0, 1) and max(values("out/eval", "x")) > 1


def test_with_no_split_or_no_training_part_it_is_fitted_on_all_its_rows(job, rows):
    routes = {"type": "split", "where": {"low": "id < 100", "high": "otherwise"}}
    job.run(rows, routes, SCALE, WRITE)
    whole = job.table(rows, SCALE)["x"].to_pylist()
    assert values("out/low", "x") + values("out/high", "x") == pytest.approx(whole)
    assert sum(whole) == pytest.approx(0, abs=1e-3)


def test_a_target_that_is_dropped_on_the_way_is_still_learnt(job, rows):
    encode = {"type": "target_encode", "columns": "user", "target": "x", "fit_on": "read_parquet"}
    below = job.table(rows, {"type": "select", "drop": "x"}, encode)
    assert below["user"] == job.table(rows, encode)["user"]


def test_a_writer_takes_maps_by_part(job, rows):
    places = {"train": "a", "eval": "b/c"}
    write = WRITE | {"path": places, "only": list(places), "num_shards": {"train": 4}}
    summary = job.run(rows, SPLIT, write, {"type": "write_jsonl", "path": "all", "num_shards": 2})
    assert [len(shard_values(place)) for place in places.values()] == [4, 1]
    assert [len(manifest(f"all/{part}")["shards"]) for part in PARTS] == [2, 2, 2]
    assert len(summary.outputs) == 5 and not summary.warnings


def test_a_duplicate_across_parts_leaves_train(job, rows):
    job.run(rows, SPLIT, WRITE | {"path": "before"})
    weight = {"type": "derive", "only": "train", "columns": {"weight": "2"}}
    unique = {"type": "deduplicate", "key": "user", "dropped": "dropped"}
    summary = job.run(rows, SPLIT, weight, unique, WRITE)
    before, after = ({p: values(f"{top}/{p}", "user") for p in PARTS} for top in ("before", "out"))
    assert sorted(user for part in PARTS for user in after[part]) == list(range(40))
    assert set(after["train"]) == set(before["train"]) - {*before["eval"], *before["test"]}
    assert "weight" in manifest("out/train")["schema"] != manifest("out/eval")["schema"]
    filtered = {step["name"]: step.get("rows_filtered") for step in summary.steps}
    for part in PARTS:
        assert sorted(values(f"out/{part}") + values(f"dropped/{part}")) == values(f"before/{part}")
        assert filtered[f"deduplicate.{part}"] == len(before[part]) - len(after[part])


def test_parts_that_pass_by_lose_no_row_and_are_still_seen(job, rows):
    summary = job.run(rows, SPLIT, {"type": "deduplicate", "key": "user", "only": "train"}, WRITE)
    train, *held_out = (values(f"out/{part}", "user") for part in PARTS)
    assert [len(shard_values(f"out/{part}")) for part in PARTS] == [1, 1, 1]
    assert set(train).isdisjoint(held_out[0] + held_out[1]) and len(held_out[0]) > 40
    assert summary.rows_filtered == ROWS - sum(output.rows for output in summary.outputs)


def test_a_history_below_a_split_sees_every_part(job, rows):
    split = {"type": "split", "where": {"train": "t < 200", "eval": "otherwise"}}
    history = {"type": "history", "key": "user", "time": "t", "columns": {"n": "count(*)"}}
    job.run(rows, split, history, WRITE)
    assert sorted(values("out/eval")) == list(range(200, ROWS))
    assert values("out/eval", "n") == [n // 40 for n in values("out/eval")]


def test_a_split_of_one_part_takes_its_place(job, rows):
    first = {"type": "split", "where": {"train": "t < 200", "test": "otherwise"}}
    second = {"type": "split", "only": "train", "fractions": {"train": 0.5, "eval": 0.5}}
    job.run(rows, first, second, SCALE | {"method": "min_max"}, WRITE)
    assert sorted(values("out/train") + values("out/eval")) == list(range(200))
    assert max(values("out/train", "x")) == 1 < min(values("out/test", "x"))


def test_each_part_is_served_alike(job, rows):
    job.run(rows, SPLIT, LOG, SCALE, WRITE | {"serve_from": "read_parquet"})
    first = values("out/test")[0]
    request = {"id": first, "x": first * first + 1.0, "user": 0, "t": 0}
    served = [recordmill.load_transform(f"out/{part}")(request)["x"] for part in PARTS]
    assert served == [values("out/test", "x")[0]] * 3


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([LOG | {"only": "trian"}], "no part 'trian'. Did you mean 'train'"),
        ([LOG | {"only": "train", "input": "parts.train"}], "needs a whole split"),
        ([WRITE | {"path": {"train": "a"}}], "none for the part 'eval'"),
        ([{"type": "write_delta", "table": "t"}], "one for each part"),
        ([SPLIT | {"name": "again"}], "divides one part"),
        ([SPLIT | {"name": "again", "only": "train"}], "already has a part 'eval'"),
        ([{"type": "concat", "input": ["parts", "read_parquet"]}], "held-out parts too"),
        ([SCALE | {"fit_on": "parts"}], "Choose one of: parts.train"),
        *(
            ([{"type": "select", "only": part, "drop": "x"}, {"type": "deduplicate"}], "column 'x'")
            for part in PARTS
        ),
        ([LOG | {"allow_leak": "all"}], "fit_on_held_out"),
    ],
)
def test_bad_options(job, rows, steps, message):
    with pytest.raises(ConfigError, match=message):
        job.run(rows, SPLIT, *steps, WRITE | {"path": "last"})


def test_the_plan_shows_where_each_column_comes_from(job, rows):
    later = job.parquet("later.parquet", id=[1], t=[2]) | {"name": "later"}
    label = {"type": "join", "input": ["rows", "later"], "key": "id", "how": "left", "time": "t"}
    label |= {"match": "after", "within": 30, "matched": "label"}
    past = {"type": "history", "key": "user", "time": "t", "columns": {"n": "sum(label::int)"}}
    own = {"type": "python", "function": "tests.support.probes:unchanged", "key": "user"}
    split = SPLIT | {"key": "user"}
    steps = [later, rows | {"name": "rows"}, label, past, split, LOG, SCALE, WRITE]
    text = "\n".join(describe(load_config({"steps": [*steps, own, WRITE | {"path": "own"}]})))
    assert "    x: from rows by derive, scale; scale fitted on parts.train\n" in text
    assert "by join; looks ahead by 30\n" in text and "  n: delay 30\n" in text
    assert "id: from rows; not vouched for, since 'python' relates rows" in text
    assert not Path("out").exists()
