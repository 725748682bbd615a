import itertools
import statistics

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recordmill
from recordmill import ConfigError, DataError
from tests.support.events import KEYS, SETTINGS, TABLES, by_id, events, grouped, run
from tests.support.tiny_sizes import Limits
from tests.support.workbench import shard_tables


def known(rows, name="item"):
    return [row[name] for row in rows if row[name] is not None]


def of(function, rows, name="item"):
    return function(known(rows, name)) if known(rows, name) else None


def at(rows, place, name, default=None):
    return rows[place][name] if 0 <= place < len(rows) else default


def near(rows, place, back, forth):
    return rows[max(place - back, 0) : max(place + forth + 1, 0)]


def within(rows, place, back, forth):
    return [row for row in rows if -back <= row["n"] - rows[place]["n"] <= forth]


def tied_first(rows, place):
    return [row["n"] for row in rows].index(rows[place]["n"])


# Each is given a key's rows in order, and the place of one.
VALUES = {
    "lag(item)": lambda r, p: at(r, p - 1, "item"),
    "lag(tags, 3)": lambda r, p: at(r, p - 3, "tags"),
    "lag(item + 1, -2)": lambda r, p: None if (i := at(r, p + 2, "item")) is None else i + 1,
    "lead(name, 2)": lambda r, p: at(r, p + 2, "name"),
    "lag(item, 2, -1)": lambda r, p: at(r, p - 2, "item", -1),
    'lag("at")': lambda r, p: at(r, p - 1, "at"),
    "row_number()": lambda r, p: p + 1,
    "n - lag(n)": lambda r, p: r[p]["n"] - r[p - 1]["n"] if p else None,
    "count(*)": lambda r, p: p + 1,
    "count(item) over ()": lambda r, p: len(known(r)),
    "sum(item)": lambda r, p: of(sum, r[: p + 1]),
    "sum(x) over (rows between 3 preceding and 1 preceding)": lambda r, p: of(
        sum, near(r, p, 3, -1), "x"
    ),
    "avg(item) over (rows 6 preceding)": lambda r, p: of(statistics.fmean, near(r, p, 6, 0)),
    "max(x) over (rows between current row and unbounded following)": lambda r, p: of(
        max, r[p:], "x"
    ),
    "min(item) over (rows between 1 following and 2 following)": lambda r, p: of(
        min, r[p + 1 : p + 3]
    ),
    "list(id) over (rows between 2 preceding and 1 preceding)": lambda r, p: of(
        list, near(r, p, 2, -1), "id"
    ),
    "first_value(name)": lambda r, p: r[0]["name"],
    "last(id) over ()": lambda r, p: r[-1]["id"],
    "last_value(item ignore nulls)": lambda r, p: of(lambda items: items[-1], r[: p + 1]),
    "max(name)": lambda r, p: of(max, r[: p + 1], "name"),
    "median(item) over (rows 4 preceding)": lambda r, p: of(statistics.median, near(r, p, 4, 0)),
    "count(distinct item)": lambda r, p: len(set(known(r[: p + 1]))),
    "sum(item) filter (where kind)": lambda r, p: of(sum, [o for o in r[: p + 1] if o["kind"]]),
    "wavg(n, 2) over (rows 1 preceding)": lambda r, p: of(statistics.fmean, near(r, p, 1, 0), "n"),
    "rank()": lambda r, p: tied_first(r, p) + 1,
    "dense_rank()": lambda r, p: len({row["n"] for row in r[: p + 1]}),
    "count(*) over (range between 2 preceding and 2 following)": lambda r, p: len(
        within(r, p, 2, 2)
    ),
    "list(id) over (range between current row and current row)": lambda r, p: known(
        within(r, p, 0, 0), "id"
    ),
}
QUALIFY = {
    None: lambda r, p: True,
    "row_number() <= 3": lambda r, p: p < 3,
    "item > lag(item)": lambda r, p: (
        len(known(near(r, p, 1, 0))) == 2 and r[p]["item"] > r[p - 1]["item"]
    ),
}


def check(table, key, falls, texts, qualify, limits, workers):
    columns = {f"c{number}": text for number, text in enumerate(texts)}
    order = "n desc" if falls else "n"
    step = {"type": "window", "key": key, "order_by": order, "columns": columns, "qualify": qualify}
    found, _ = run([step], limits, workers, rows=table)
    wanted = [
        row | {name: VALUES[text](rows, place) for name, text in columns.items()}
        for rows in grouped(table, key, lambda row: -row["n"] if falls else row["n"]).values()
        for place, row in enumerate(rows)
        if QUALIFY[qualify](rows, place)
    ]
    assert by_id(found) == by_id(wanted)


@pytest.mark.slow
@settings(max_examples=25)
@given(
    table=TABLES,
    key=st.sampled_from([*KEYS, None]),
    falls=st.booleans(),
    texts=st.lists(st.sampled_from(list(VALUES)), min_size=1, max_size=6),
    qualify=st.sampled_from([None, *QUALIFY]),
    **SETTINGS,
)
def test_it_equals_the_model(table, key, falls, texts, qualify, limits, workers):
    check(table, key, falls, texts, qualify, limits, workers)


@pytest.mark.slow
@pytest.mark.parametrize("sort", [5000, 1 << 27], ids=["on disk", "in memory"])
def test_every_function(sort):
    check(events(260, 1), ["user"], False, VALUES, None, Limits(sort=sort), 1)


def test_qualify_may_use_the_new_columns_and_keeps_what_it_drops(job):
    rows = job.parquet(k=[1, 1, 2, 1], t=[3, 1, 5, 2])
    step = {"type": "window", "key": "k", "order_by": "t desc", "columns": {"n": "row_number()"}}
    step["columns"]["m"] = "n * 10"
    table = job.table(rows, step | {"qualify": "n = 1", "dropped": "gone"})
    assert sorted(table["t"].to_pylist()) == [3, 5] and job.summary.rows_filtered == 2
    assert shard_tables("gone")[0].to_pylist() == [
        {"k": 1, "t": t, "n": n, "m": n * 10, "reason": "qualify"} for t, n in [(2, 2), (1, 3)]
    ]


def test_below_a_split_a_held_out_row_follows_the_training_rows_that_it_is_tied_with(job):
    split = {"type": "split", "order_by": "t", "rest": "train", "last": {"eval": 1, "test": 1}}
    window = {"type": "window", "order_by": "t", "columns": {"before": "lag(id)"}}
    out = job.through(job.parquet(id=[0, 1, 2, 3], t=[1, 5, 5, 5]), split, window)
    parts = (shard_tables(out / part) for part in ("train", "eval", "test"))
    found = [table["before"].to_pylist() for table in itertools.chain(*parts)]
    assert found == [[None, 0], [1], [2]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lag(sals)", "there is no column 'sals'. Did you mean 'sales'"),
        ("median(zzz)", r"there is no column 'zzz'(?!.*recordmill)"),
        ("sum(sales) * random()", "volatile function random"),
        ("lag(now())", "volatile function now"),
        ("sum(sales) over (partition by shop)", "OVER takes only a frame"),
        ("sum(sales - lag(sales))", "cannot hold another"),
        ("(select 1)", "a subquery cannot be used"),
        ("lag(sales", "not one SQL expression"),
        ("sum(shop)", "No function matches"),
    ],
)
def test_bad_sql_fails_at_plan_with_its_line(job, text, message):
    job.parquet(shop=["a"], day=[1], sales=[1])
    (job.folder / "job.yaml").write_text(
        "steps:\n  - {type: read_parquet, path: in.parquet}\n  - type: window\n    order_by: day\n"
        f"    columns:\n      new: {text}\n  - {{type: write_csv, path: out}}\n"
    )
    with pytest.raises(ConfigError, match=f"line 6, key 'columns.new'.*{message}"):
        recordmill.run("job.yaml")


def test_a_call_cannot_take_a_column_of_its_own_step(job):
    step = {"type": "window", "order_by": "x", "columns": {"a": "lag(x)", "b": "sum(a)"}}
    with pytest.raises(ConfigError, match=r"no column 'a'.*a second window step"):
        job.table(job.parquet(x=[1]), step)


def test_with_no_order_an_aggregate_must_say_which_rows_it_takes(job):
    rows, step = job.parquet(x=[1, 3]), {"type": "window"}
    with pytest.raises(ConfigError, match=r"Give `order_by`.*`sum\(...\) over \(\)`"):
        job.table(rows, step | {"columns": {"share": "x / sum(x)"}})
    columns = {"share": "x / sum(x) over ()", "n": "row_number()"}
    assert job.table(rows, step | {"columns": columns}).to_pydict() == {
        "x": [1, 3],
        "share": [0.25, 0.75],
        "n": [1, 2],
    }


@pytest.mark.parametrize(
    "step",
    [
        {"type": "window", "order_by": "t", "columns": {"n": "row_number()"}},
        {"type": "sessionize", "time": "t", "gap": 1},
        {"type": "sequences", "order_by": "t", "columns": "t", "length": 1},
        {"type": "resample", "time": "t", "every": 1, "columns": {"n": "count(*)"}},
    ],
    ids=lambda step: step["type"],
)
def test_a_null_time_names_the_key(job, step):
    with pytest.raises(DataError, match=r"column 't'.*user = 'b', the time is null"):
        job.table(job.parquet(user=["a", "b"], t=[1, None]), step | {"key": "user"})
