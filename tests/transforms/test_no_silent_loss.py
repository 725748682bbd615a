"""Whole jobs in which a value could change unnoticed. Each gives the right one, or stops."""

import datetime
import json
import os
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recordmill
from recordmill import ConfigError, DataError
from recordmill.engine.compute.batch import anonymous
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.sql import duck, expressions
from recordmill.io_connectors import TFRecordSink
from recordmill.schema import parse_schema
from recordmill.transforms.fitted.bucketize import Bucketize, _first_places
from recordmill.transforms.rows import columns, derive
from recordmill.transforms.rows.filters import Filter
from tests.support.workbench import manifest, values

NOON = datetime.datetime(2026, 3, 1, 12)
GAP = datetime.timedelta(days=3, hours=2)


def step(kind, chosen, **options):
    return {"type": kind, "columns": chosen, **options}


@pytest.mark.parametrize(
    ("value", "kind", "remedy"),
    [
        (0.125, "decimal(10,2)", "round(x, 2)"),
        (1.5, "int64", "round(x)"),
        (NOON, "date", "x::DATE"),
        (2, "bool", "x <> 0"),
        (GAP + datetime.timedelta(milliseconds=1), "duration[s]", "to_seconds(trunc(epoch(x)))"),
    ],
)
def test_a_cast_that_would_lose_says_how_to_do_it_on_purpose(job, value, kind, remedy):
    reader, cast = job.parquet(x=[value]), step("cast", {"x": kind})
    with pytest.raises(DataError, match="column 'x'") as caught:
        job.through(reader, cast)
    assert f"derive `{remedy}`" in str(caught.value)
    out = job.through(reader, step("derive", {"x": remedy}), cast)
    assert manifest(out)["schema"] == {"x": kind}


def test_a_declared_type_and_a_filler_lose_nothing_either(job):
    reader = job.parquet(at=[NOON], price=pa.array([None], pa.decimal128(2, 1)))
    with pytest.raises(DataError, match="has a time of day"):
        job.through(reader | {"schema": {"at": "date"}})
    with pytest.raises(ConfigError, match="0.25 is no value"):
        job.through(reader, step("fill_null", {"price": 0.25}))


def test_decimals_become_the_nearest_floats(job):
    reader = job.parquet(price=[Decimal("0.35"), Decimal("19.99")], cents=[35, 1999])
    steps = step("cast", {"price": "float64"}), step("derive", {"cents": "cents * 0.01"})
    assert job.table(reader, *steps).to_pydict() == {"price": [0.35, 19.99], "cents": [0.35, 19.99]}


def test_a_difference_of_times_is_a_duration_with_its_days(job):
    reader = job.parquet(a=[NOON, None], b=[NOON + GAP, NOON])
    gaps = step("derive", {"gap": "b - a", "gaps": "[b - a]"})
    table = job.table(reader, gaps, step("derive", {"days": "day(gap)", "hours": "hour(gap)"}))
    assert table["gap"].type == pa.duration("us")
    wanted = {"gap": GAP, "gaps": [GAP], "days": 3, "hours": 2}
    assert table.select(wanted).to_pylist()[0] == wanted


@pytest.mark.parametrize("unit", ["s", "us", "ns"])
def test_durations_are_aggregated_and_grouped_by(job, unit):
    reader = job.parquet(at=[1, 2, 3], gap=pa.array([GAP, 2 * GAP, GAP], pa.duration(unit)))
    for aggregates in ({"most": "max(gap)"}, {"most": "max(gap)", "middle": "median(gap)"}):
        assert values(job.through(reader, step("group_by", aggregates)), "most") == [2 * GAP]
    coarser = step("cast", {"gap": "duration[us]"})
    counts = job.table(reader, coarser, step("group_by", {"n": "count(*)"}, key="gap")).to_pylist()
    assert {row["gap"]: row["n"] for row in counts} == {GAP: 2, 2 * GAP: 1}
    assert values(job.through(reader, coarser, {"type": "sort", "by": "gap"}), "at") == [1, 3, 2]
    history = step("history", {"most": "max(gap)"}, time="at")
    assert values(job.through(reader, history), "most") == [None, GAP, 2 * GAP]


def test_an_interval_of_months_stays_one_for_the_next_step(job):
    reader = job.parquet(a=[NOON], b=[NOON.replace(month=8)])
    steps = step("derive", {"age": "age(b, a)"}), step("derive", {"age": "month(age)"})
    assert values(job.through(reader, *steps), "age") == [5]


@pytest.mark.slow
@pytest.mark.parametrize("locale", ["th_TH.UTF-8", "fa_IR.UTF-8"])
def test_the_calendar_does_not_follow_the_locale(locale):
    query = "SELECT year(to_timestamp(1709287200))"
    code = (
        "from recordmill.engine.sql import duck; "
        f"print(duck.connect().sql({query!r}).fetchall()[0][0])"
    )
    env = os.environ | {"LANG": locale, "LC_ALL": locale}
    assert subprocess.check_output([sys.executable, "-c", code], env=env).strip() == b"2024"


@pytest.mark.parametrize(
    "widening", ["list_resize([x], 256, 0)", "CASE WHEN x < 9000 THEN '' ELSE repeat('a', 400) END"]
)
def test_a_derive_that_widens_rows_makes_small_batches(resize, widening):
    resize(query=1 << 20)
    rows = anonymous(pa.record_batch({"x": np.arange(20_000)}))
    widen = derive.Derive(columns={"wide": widening, "y": "x + 1"})
    schema = widen.bind(rows.data.schema).schema
    checked = expressions.Expressions.check(widen._texts(rows.data.schema), rows.data.schema)
    results = list(derive._derive(checked, schema, iter([rows]), TaskContext(None, "")))
    assert max(result.nbytes for result in results) < 3 << 20
    table = pa.Table.from_batches(result.data for result in results)
    assert table["x"].to_pylist() == list(range(20_000))
    assert table["y"].to_pylist() == list(range(1, 20_001))


def test_a_large_filler_makes_small_batches(job, monkeypatch, resize):
    sizes, fill = [], columns._filled
    resize(batch=2500)
    monkeypatch.setattr(
        columns, "_filled", lambda *given: sizes.append(len(given[0])) or fill(*given)
    )
    out = job.through(job.parquet(x=[None] * 99 + ["a"]), step("fill_null", {"x": "-" * 1000}))
    assert values(out, "x") == ["-" * 1000] * 99 + ["a"] and max(sizes) == 10


@given(st.lists(st.sampled_from([1, 1, 2, 50, 1000]), min_size=1, max_size=12), st.integers(2, 9))
def test_distinct_values_get_apart_while_buckets_are_left(weights, buckets):
    places = _first_places(np.array(weights, float), buckets)
    assert len(set(places)) == len(places) == min(buckets, len(weights)) - 1
    assert places == sorted(places) and all(0 < place < len(weights) for place in places)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_mostly_zero_column_keeps_its_rare_values_apart(job, sign):
    reader = job.parquet(x=[sign * n for n in [0] * 95 + [1, 2, 3, 4, 5]]) | {"name": "rows"}
    buckets = values(job.through(reader, step("bucketize", "x", num_buckets=4, fit_on="rows")), "x")
    assert len(set(buckets)) == 4 and not set(buckets[:95]) & set(buckets[95:])


@pytest.mark.parametrize("kind", [pa.float32(), pa.float64(), pa.decimal128(4, 2)])
def test_a_value_that_is_written_like_an_edge_reaches_it(job, kind):
    edges = [0.1, 0.35, 0.7, 0.9, 19.99]
    reader = job.parquet(x=pa.array(map(str, edges)).cast(kind))
    assert values(job.through(reader, step("bucketize", "x", edges=edges)), "x") == [1, 2, 3, 4, 5]


def test_an_edge_that_was_fitted_on_a_misrounded_decimal_is_reached(job):
    reader = job.parquet(x=[Decimal("19.98"), Decimal("19.99")])
    bucketize = step("bucketize", "x", edges=[19.990000000000002])
    assert values(job.through(reader, bucketize), "x") == [0, 1]


@pytest.mark.parametrize(
    ("kind", "known", "stray", "options"),
    [
        ("vocabulary", ["a", "b"], 1.5, {}),
        ("target_encode", ["a", "b"], NOON, {"target": "y"}),
        ("scale", [1.0, 2.0], "a", {}),
        ("bucketize", [1.0, 2.0], {"a": 1}, {"num_buckets": 2}),
    ],
)
def test_a_fitted_step_takes_nulls_of_any_type(job, kind, known, stray, options):
    fitted = step(kind, "x", path=str(job.folder / "fit.json"))
    reader = job.parquet(x=known, y=[0, 1]) | {"name": "rows"}
    schema = job.table(reader, fitted | options | {"fit_on": "rows"}).schema
    day = job.table(job.parquet(x=pa.array([stray, None])[1:], y=[0]), fitted)
    assert day.schema == schema and day["x"].to_pylist() == [None]
    with pytest.raises(DataError, match=f"column 'x' is .*, and {kind} takes"):
        job.through(job.parquet(x=[None, stray], y=[0, 1]), fitted)


def test_a_vocabulary_is_extended_by_a_day_of_nulls_and_loses_no_column(job):
    path = job.folder / "ids.json"
    fit = step("vocabulary", ["x", "y"], fit_on="rows", path=str(path))
    job.through(job.parquet(x=["a"], y=["b"]) | {"name": "rows"}, fit)
    day = job.parquet(x=pa.nulls(1, pa.float64()), y=["c"]) | {"name": "rows"}
    extend = fit | {"extend": str(path)}
    assert job.table(day, extend, overwrite=True).to_pylist() == [{"x": None, "y": 2}]
    with pytest.raises(ConfigError, match="has ids for x. Replacing it would lose them"):
        job.through(day, extend | {"columns": "y"}, overwrite=True)


@pytest.mark.parametrize("to", ["parquet", "arrow"])
def test_scalars_of_one_kind_keep_their_type_however_json_spelt_them(job, to):
    rows = [
        {"price": 3, "age": 41, "name": "a", "ok": True, "vector": [1, 2.0], "at": {"x": 1}},
        {"price": 3.0, "age": None, "name": None, "ok": None, "vector": [0.5], "at": {"x": 1.0}},
        {"price": 3.5, "vector": [], "at": {"x": 1.5}},
    ]
    (path := job.folder / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    reader = {"type": "read_jsonl", "path": str(path)}
    table = recordmill.open_dataset(job.through(reader, to=to)).to_arrow()
    assert table == pa.Table.from_pylist(rows)
    assert not job.summary.warnings
    (lines,) = job.through(reader, to="jsonl").glob("part-*.jsonl")
    assert lines.read_text().split() == [json.dumps(row, separators=",:") for row in rows]


def test_a_tfrecord_says_float32_and_refuses_what_that_would_merge(job):
    out = job.through(job.parquet(x=[19.99], y=[{"z": [0.5]}]), to="tfrecord")
    assert manifest(out)["schema"] == {"x": "float32", "y.z": "list<float32>"}
    reader = job.parquet(x=[1767225601.5, 1767225650.25])
    with pytest.raises(DataError, match="column 'x'.*Use `cast`"):
        job.through(reader, to="tfrecord")
    rounded = job.through(reader, step("cast", {"x": "float32"}), to="tfrecord")
    assert recordmill.open_dataset(rounded)[0] == {"x": 1767225600.0}


@pytest.mark.parametrize(
    ("spec", "revision"),
    [
        (derive.Derive(columns={"y": "x * 0.1 + ln(n) + year(day)"}), 1),
        (derive.Derive(columns={"y": "n * 0.1"}), 2),
        (derive.Derive(columns={"y": "year(ts)"}), 2),
        (Filter(where="n > 0.5"), 1),
        (Filter(where="year(to_timestamp(n)) = 2024"), 2),
        (Bucketize(columns="x", edges=[0.1]), 1),
        (Bucketize(columns="small", edges=[0.1]), 2),
        (Bucketize(columns="n", num_buckets=2, fit_on="rows"), 2),
        (TFRecordSink(path="out"), 2),
    ],
)
def test_revisions_reach_only_corrected_jobs(spec, revision, monkeypatch):
    monkeypatch.setattr(duck, "locale_has_other_calendar", lambda: True)
    expressions._check_one.cache_clear()
    kinds = {"x": "float64", "small": "float32", "n": "int64", "ts": "timestamp", "day": "date"}
    schemas = [parse_schema(kinds)] * (2 if getattr(spec, "fit_on", None) else 1)
    is_step = hasattr(spec, "bind")
    assert (spec.bind(*schemas).revision if is_step else spec._revision(*schemas)) == revision
    expressions._check_one.cache_clear()


@pytest.mark.slow
@pytest.mark.parametrize(("locale", "revision"), [("C.UTF-8", "1"), ("th_TH.UTF-8", "2")])
def test_the_calendar_was_wrong_only_in_some_locales(locale, revision):
    code = (
        "from recordmill.engine.sql.expressions import revision_of; import recordmill.schema as s;"
        "print(revision_of(['year(ts)'], s.parse_schema({'ts': 'timestamp'})))"
    )
    env = os.environ | {"LC_ALL": locale}
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert done.stdout.strip() == revision


def test_a_tfrecords_floats_still_go_with_float64(job):
    reader = job.parquet(x=[0.5], y=[[0.25]]) | {"name": "wide"}
    out, rows = job.through(reader, to="tfrecord"), [{"x": 0.5, "y": [0.25]}] * 2
    job.through(reader, {"type": "check", "like": str(out)})
    narrow = {"type": "read_tfrecord", "name": "narrow", "path": str(out)}
    both = job.table(reader, narrow, {"type": "concat", "input": ["narrow", "wide"]})
    assert both == pa.Table.from_pylist(rows)
    mixture = recordmill.mix_datasets({"narrow": out, "wide": reader["path"]})
    assert next(mixture.stream(2, output="arrow")) == pa.RecordBatch.from_pylist(rows)


def test_a_tfrecord_dataset_that_says_float64_gains_partitions(job, monkeypatch):
    write = {"type": "write_tfrecord", "path": "days", "partition_by": "day"}
    with monkeypatch.context() as earlier:
        earlier.setattr(TFRecordSink, "_stored_schema", lambda _, schema: schema)
        job.run(job.parquet("1.parquet", day=[1], x=[0.5]), write)
    job.run(job.parquet("2.parquet", day=[2], x=[0.25]), write)
    assert recordmill.open_dataset("days").to_arrow() == pa.table({"x": [0.5, 0.25], "day": [1, 2]})
