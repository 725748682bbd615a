"""Random chains of steps give a request the values that training reads."""

import datetime

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recordmill
from tests.support.workbench import Workbench

SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "x": pa.float64(),
        "x2": pa.float64(),
        "n": pa.int32(),
        "word": pa.string(),
        "tags": pa.list_(pa.string()),
        "scores": pa.list_(pa.float64()),
        "ts": pa.timestamp("us", "UTC"),
        "user": pa.struct({"age": pa.float64(), "city": pa.string()}),
        "label": pa.bool_(),
    }
)
NUMBERS, WORDS = st.floats(-1e6, 1e6), st.sampled_from(["a", "b", "", "größe", "1", 'x,"y'])
TIMES = st.datetimes(
    datetime.datetime(1960, 1, 1), datetime.datetime(2100, 1, 1), timezones=st.just(datetime.UTC)
)
VALUES = {
    "x": NUMBERS | st.just(float("nan")),
    "x2": NUMBERS,
    "n": st.integers(-9, 9),
    "word": WORDS,
    "tags": st.lists(WORDS, max_size=3),
    "scores": st.lists(NUMBERS, max_size=2),
    "ts": TIMES,
    "user": st.fixed_dictionaries({"age": st.none() | NUMBERS, "city": st.none() | WORDS}),
    "label": st.booleans(),
}
ROWS = st.lists(
    st.fixed_dictionaries({name: st.none() | own for name, own in VALUES.items()}),
    min_size=2,
    max_size=10,
)
# Every fit has something to learn from, and no filter drops this row.
ANCHOR = dict.fromkeys(VALUES) | {"x": 0.1, "n": 1, "word": "a", "scores": [0.3], "label": True}

ON_NUMBERS = [
    {"type": "scale", "columns": ["x", "scores"], "fit_on": True},
    {"type": "scale", "columns": "n", "method": "min_max", "fit_on": True},
    {"type": "bucketize", "columns": "x", "num_buckets": 3, "fit_on": True},
    {"type": "bucketize", "columns": "n", "edges": [0, 0.5]},
    {"type": "fill_null", "columns": {"x": 0, "n": 1}},
    {"type": "cast", "columns": {"x": "float32", "n": "float64"}},
    {"type": "derive", "columns": {"x": "ln(abs(x) + 1) / 3", "ratio": "x / (abs(n) + 7)"}},
    {"type": "derive", "columns": {"hour": "hour(ts)", "many": "len(tags) > 1", "day": "ts::date"}},
    {"type": "derive", "columns": {"weight": "CASE WHEN label THEN 0.1 ELSE x END"}},
    {"type": "derive", "columns": {"x*": "ln(greatest(_, 0) + 1) / 7"}},
    {"type": "derive", "columns": {"x*": "_ + n"}},
    {"type": "filter", "where": "id % 5 < 4"},
    {"type": "check", "min_rows": 1},
    {"type": "assign_shards", "num_shards": 2, "shuffle": True},
]
ON_WORDS = [
    {"type": "vocabulary", "columns": ["word", "tags"], "fit_on": True, "min_count": 2},
    {"type": "vocabulary", "shared": {"w": ["word", "tags"]}, "reserved": 1, "fit_on": True},
    {"type": "hash", "columns": ["word", "tags"], "buckets": 1000},
    {"type": "target_encode", "columns": ["word", "tags"], "target": "label", "fit_on": True},
]
LAST = [
    {"type": "flatten", "columns": "user"},
    {"type": "select", "drop": "ts", "rename": {"n": "count"}},
    {"type": "cast", "columns": {"label": "int64"}},
]


@st.composite
def chains(draw):
    steps = draw(st.lists(st.sampled_from(ON_NUMBERS), max_size=4))
    if len([step for step in steps if step["type"] == "assign_shards"]) > 1:
        steps = steps[:1]
    steps.insert(draw(st.integers(0, len(steps))), draw(st.sampled_from(ON_WORDS)))
    return steps + draw(st.lists(st.sampled_from(LAST), unique_by=str))


def both_branches(steps):
    """Each step on the rows to fit on, and then on the held-out ones, which are written."""
    last = max(number for number, step in enumerate(steps) if step.get("fit_on") or not number)
    train, held_out = "split.train", "split.held_out"
    for number, step in enumerate(steps):
        step = step | ({"fit_on": train} if step.get("fit_on") else {})
        yield step | {"name": f"held_out{number}", "input": held_out}
        held_out = f"held_out{number}"
        if number < last and any(later.get("fit_on") for later in steps[number + 1 :]):
            yield step | {"name": f"train{number}", "input": train}
            train = f"train{number}"


def exact(rows):
    # NaN is equal to itself here, and 0.0 differs from -0.0.
    return [repr(row) for row in rows]


@pytest.mark.slow
@settings(max_examples=50)
@given(rows=ROWS, steps=chains(), to=st.sampled_from(["tfrecord", "parquet"]))
def test_one_row_a_list_and_a_table(tmp_path_factory, rows, steps, to):
    job = Workbench(tmp_path_factory.mktemp("chain"))
    rows = [row | {"id": n} for n, row in enumerate([ANCHOR] * 12 + rows + rows)]
    table = pa.Table.from_pylist(rows, SCHEMA)
    reader = job.parquet(**dict(zip(table.column_names, table.columns, strict=True)))
    cut = 6 + len(rows) // 2
    split = {"type": "split", "where": {"train": f"id > 0 AND id < {cut}", "held_out": "otherwise"}}
    write = {"input": f"held_out{len(steps) - 1}", "serve_from": "read_parquet"}
    out = job.through(reader, split, *both_branches(steps), to=to, write=write)

    read = pa.Table.from_batches(recordmill.open_dataset(out).batches(99, output="arrow"))
    ids, wanted = read["id"].to_pylist(), read.to_pylist()
    transform = recordmill.load_transform(out)
    assert exact(transform(rows[n]) for n in ids) == exact(wanted)
    assert exact(transform([rows[n] for n in ids])) == exact(wanted)
    served = transform(table.take(ids))
    assert served.schema.equals(read.schema) and exact(served.to_pylist()) == exact(wanted)
    unlabelled = transform(table.take(ids).drop_columns("label"))
    features = read.drop_columns(
        [name for name in ("label", "weight") if name in read.column_names]
    )
    assert exact(unlabelled.to_pylist()) == exact(features.to_pylist())


@pytest.mark.parametrize("to", ["tfrecord", "array_record"])
def test_columns_that_are_stored_in_another_form(job, to):
    counts = pa.array([[("a", 1.1)], [("b", 2.0), ("c", 0.1)]], pa.map_(pa.string(), pa.float64()))
    columns = {"x": [1, 2], "counts": counts, "deep": [[[[1], [2]]], [[[3]]]]}
    derive = {"type": "derive", "columns": {"y": "x + 1"}}
    out = job.through(job.parquet(**columns), derive, to=to, write={"serve_from": "read_parquet"})
    served = recordmill.load_transform(out)(pa.table(columns))
    assert served.to_pylist() == recordmill.open_dataset(out).to_arrow().to_pylist()
