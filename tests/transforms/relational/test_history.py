import datetime
import math
import statistics

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recordmill import ConfigError, DataError
from tests.support.events import CLOCKS, KEYS, SETTINGS, TABLES, by_id, events, key_of, run
from tests.support.tiny_sizes import Limits
from tests.support.workbench import contents


def known(rows, name="item"):
    return [row[name] for row in rows if row[name] is not None]


def unless_empty(function, name="item"):
    return lambda rows: function(known(rows, name)) if known(rows, name) else None


VALUES = {
    "list(item)": lambda rows: [row["item"] for row in rows],
    "list(tags)": lambda rows: [row["tags"] for row in rows],
    "count(*)": len,
    "count(item)": lambda rows: len(known(rows)),
    "sum(item)": lambda rows: sum(known(rows)),
    "sum(x * 2)": lambda rows: 2 * sum(known(rows, "x")),
    "sum(kind)": lambda rows: sum(known(rows, "kind")),
    "avg(item)": unless_empty(statistics.fmean),
    "min(x)": unless_empty(min, "x"),
    "max(item)": unless_empty(max),
    'max("at")': unless_empty(max, "at"),
    "first(name)": lambda rows: rows[0]["name"] if rows else None,
    "last(item)": lambda rows: rows[-1]["item"] if rows else None,
    "(sum(item) + 1) / (count(*) + 2)": lambda rows: (sum(known(rows)) + 1) / (len(rows) + 2),
    "max(name)": unless_empty(max, "name"),
    "median(item)": unless_empty(statistics.median),
    "count(distinct item)": lambda rows: len(set(known(rows))),
    "sum(item) filter (where kind)": lambda rows: sum(known([r for r in rows if r["kind"]])),
    "list(id order by id desc)": lambda rows: sorted(known(rows, "id"), reverse=True),
}
WHERE = {
    None: lambda row: True,
    "item > 4": lambda row: (row["item"] or 0) > 4,
    "id < 0": lambda row: False,
}
WINDOW = st.fixed_dictionaries(
    {
        "value": st.sampled_from(list(VALUES)),
        "last": st.sampled_from([None, None, 1, 4]),
        "within": st.sampled_from([None, 3, 9]),
        "delay": st.sampled_from([None, 0, 2]),
        "where": st.sampled_from([None, *WHERE]),
    }
)


def modelled(row, earlier, time, value, last=None, within=None, delay=None, where=None):
    end = row[time] - CLOCKS[time](delay or 0)[0]
    seen = [other for other in earlier if other[time] < end and WHERE[where](other)]
    if within is not None:
        seen = [other for other in seen if other[time] >= row[time] - CLOCKS[time](within)[0]]
    return VALUES[value](seen[-last:] if last else seen)


def check(table, key, time, windows, limits, workers):
    def written(window):
        lengths = (k for k in ("within", "delay") if window.get(k) is not None)
        return window | {k: CLOCKS[time](window[k])[1] for k in lengths}

    columns = {f"c{n}": written(window) for n, window in enumerate(windows)}
    step = {"type": "history", "key": key or None, "time": time, "columns": columns}
    found, rows = by_id(run([step], limits, workers, events=table)[0]), table.to_pylist()
    assert len(found) == len(rows)
    in_time = sorted(rows, key=lambda row: row[time])
    for own, row in zip(found, rows, strict=True):
        same = [
            o
            for o in in_time
            if key_of(row, key) is not None and key_of(o, key) == key_of(row, key)
        ]
        assert own == row | {f"c{n}": modelled(row, same, time, **w) for n, w in enumerate(windows)}


@pytest.mark.slow
@settings(max_examples=40)
@given(
    table=TABLES,
    key=st.sampled_from([*KEYS, []]),
    time=st.sampled_from(list(CLOCKS)),
    windows=st.lists(WINDOW, min_size=2, max_size=5),
    **SETTINGS,
)
def test_equals_the_model(**case):
    check(**case)


@pytest.mark.slow
@pytest.mark.parametrize("window", [{}, {"within": 9, "delay": 2, "where": "item > 4"}])
@pytest.mark.parametrize("limits", [Limits(batch=700, sort=15_000), Limits(1 << 20, sort=1 << 27)])
def test_every_aggregate_in_memory_and_on_disk(window, limits):
    check(events(300, 3), ["user"], "n", [window | {"value": v} for v in VALUES], limits, 2)


def history(columns, **options):
    return {"type": "history", "key": "k", "time": "t", "columns": columns, **options}


@pytest.mark.slow
def test_a_value_leaves_no_trace_once_it_is_out_of_the_window(job):
    reader = job.parquet(k=[1] * 6, t=range(6), x=[1e300, math.inf, math.nan, 0.25, 0.5, 0])
    found = job.table(reader, history({"s": {"value": "sum(x)", "last": 2}}))["s"].to_pylist()
    assert repr(found) == "[0.0, 1e+300, inf, nan, nan, 0.75]"


@pytest.mark.slow
def test_types_and_the_short_form(job):
    days = [datetime.date(2026, 1, day) for day in (1, 2, 9)]
    reader = job.parquet(k=[1] * 3, t=days, x=pa.array([1, 2, 3], pa.int8()), m=[{"u": "a"}] * 3)
    columns = {"n": "count(*)", "s": "sum(x)", "l": {"value": "list(x)", "within": "7d"}}
    found = job.table(reader, history(columns | {"e": "geomean(x)", "d": "max(t)"}, key="m.u"))
    assert found.schema.types[4:] == [
        pa.int64(),
        pa.int64(),
        pa.list_(pa.int8()),
        pa.float64(),
        pa.date32(),
    ]
    assert found["l"].to_pylist() == [[], [1], [2]] and found["d"].to_pylist() == [None, *days[:2]]
    assert found["e"].to_pylist() == [None, 1, pytest.approx(math.sqrt(2))]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": "count(*)"}, "'columns.x': there is already a column"),
        ({"n": "sum(y)"}, "'columns.n.value': there is no column 'y'"),
        ({"n": "x + 1"}, "inside an aggregate"),
        ({"n": {"value": "sum(x)", "where": "x"}}, "'columns.n.where': should be true or false"),
        ({"n": {"value": "sum(x)", "whithin": 3}}, "'columns.n.whithin'.*Did you mean 'within'"),
        ({"n": {"value": "sum(x)", "within": "7d"}}, "'columns.n.within'.*plain number"),
        ({"n": {"value": "sum(x)", "within": 2, "delay": 2}}, "leaves no row to see"),
        ({"n": {"value": "sum(x)", "last": 0}}, "'columns.n.last'"),
    ],
)
def test_bad_options(job, columns, message):
    with pytest.raises(ConfigError, match=message):
        job.through(job.parquet(k=[1], t=[1], x=[1]), history(columns))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("times", "value", "message"),
    [
        ([1, None, 3], "count(*)", "column 't'.* with k = 'ann', the time is null"),
        ([1, 2, 3], "sum(x)", "a sum does not fit int64"),
        ([1, 2, 3], "list(x)", "for k = 'ann', a window of list.x. holds more than"),
        ([1, 2, 3], "median(x)", "Bound it with `last` or `within`"),
    ],
)
def test_bad_rows(job, resize, times, value, message):
    resize(largest_window=8)
    with pytest.raises(DataError, match=message):
        job.through(job.parquet(k=["ann"] * 3, t=times, x=[2**62] * 3), history({"v": value}))
    assert set(contents(job.folder)) == {"in.parquet"}
