"""`sessionize`, `sequences` and `resample`."""

import datetime
import operator
from collections import Counter, defaultdict

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recordmill
from recordmill import ConfigError, DataError
from tests.support.events import CLOCKS, KEYS, SETTINGS, TABLES, by_id, grouped, run
from tests.support.workbench import values

KEY = st.sampled_from([*KEYS, None])


@pytest.mark.slow
@settings(max_examples=15)
@given(table=TABLES, key=KEY, time=st.sampled_from(list(CLOCKS)), gap=st.integers(0, 4), **SETTINGS)
def test_sessionize_equals_the_model(table, key, time, gap, limits, workers):
    longest, spelt = CLOCKS[time](gap)
    step = {"type": "sessionize", "key": key, "time": time, "gap": spelt}
    found, _ = run([step], limits, workers, rows=table)
    wanted = []
    for whose, rows in grouped(table, key, operator.itemgetter(time)).items():
        session = 0
        for before, row in zip([rows[0], *rows], rows, strict=False):
            session += row[time] - before[time] > longest
            wanted.append(row | {"session": None if None in whose else session})
    assert by_id(found) == by_id(wanted)


def windows(rows, length, horizon, stride, least):
    """Each point's row with its lists. A row's `part` is that of a split above."""
    first = 0
    for point, row in enumerate(rows):
        first = point if row.get("part") != rows[first].get("part") else first
        ahead = [own for own in rows[point : point + horizon] if own.get("part") == row.get("part")]
        if point >= least and len(ahead) == horizon and not (point - max(first, least)) % stride:
            before = rows[max(point - length, 0) : point]
            yield row | {
                name + ending: [own[name] for own in some]
                for name in ("item", "tags")
                for ending, some in (("", before), ("_next", ahead))
            }


@pytest.mark.slow
@settings(max_examples=20)
@given(
    table=TABLES,
    key=KEY,
    shape=st.tuples(st.integers(2, 5), st.integers(1, 3), st.integers(1, 3)),
    least=st.sampled_from([None, 0, 2]),
    is_split=st.booleans(),
    **SETTINGS,
)
def test_sequences_equal_the_model(table, key, shape, least, is_split, limits, workers):
    step = {"type": "sequences", "key": key, "order_by": "n", "columns": ["item", "tags"]}
    steps = [step | dict(zip(("length", "horizon", "stride"), shape, strict=True))]
    steps[0] |= {"min_length": least, "name": "made"}
    if is_split:
        table = table.append_column("part", [[n >= 9 for n in table["n"].to_pylist()]])
        split = {"type": "split", "time": "n", "at": {"eval": 9}, "allow_empty": True}
        # The planner cannot see that the parts are put together only to be compared.
        steps[0] |= {"allow_leak": "history_across_parts"}
        steps = [split, *steps, {"type": "concat", "input": ["made.train", "made.eval"]}]
    found, counts = run(steps, limits, workers, rows=table)
    wanted = [
        row
        for whose, rows in grouped(table, key, operator.itemgetter("n")).items()
        if None not in whose
        for row in windows(rows, *shape, shape[0] if least is None else least)
    ]
    assert by_id(found) == by_id(wanted)
    assert is_split or counts.get("rows_filtered", 0) == table.num_rows - len(wanted)


def test_a_split_by_chance_keeps_a_keys_windows_together(job):
    rows = job.parquet(user=[n % 40 for n in range(400)], item=range(400))
    step = {"type": "sequences", "key": "user", "columns": "item", "length": 3}
    out = job.through(rows, step, {"type": "split", "fractions": {"train": 0.5, "eval": 0.5}})
    train, held_out = (Counter(values(out / part, "user")) for part in ("train", "eval"))
    assert train.keys().isdisjoint(held_out) and set((train + held_out).values()) == {7}


AGGREGATES = {
    "total": ("sum(id)", lambda rows: sum(row["id"] for row in rows)),
    "rows": ("count(*)", len),
    "latest": ("last(item)", lambda rows: rows[-1]["item"]),
}


@pytest.mark.slow
@settings(max_examples=20)
@given(
    table=TABLES,
    key=KEY,
    time=st.sampled_from(list(CLOCKS)),
    every=st.sampled_from([1, 2, 5]),
    names=st.sets(st.sampled_from(list(AGGREGATES)), min_size=1),
    fill=st.sampled_from([None, "zero", "previous"]),
    **SETTINGS,
)
def test_resample_equals_the_model(table, key, time, every, names, fill, limits, workers):
    length, spelt = CLOCKS[time](every)
    columns = {name: AGGREGATES[name][0] for name in sorted(names)}
    step = {"type": "resample", "key": key, "time": time, "every": spelt, "columns": columns}
    found, counts = run([step | {"fill": fill}], limits, workers, rows=table)
    wanted = []
    for whose, rows in grouped(table, key, operator.itemgetter("n")).items():
        periods = defaultdict(list)
        for row in rows:
            periods[row["n"] // every].append(row)
        start = rows[0][time] - CLOCKS[time](rows[0]["n"] % every)[0]
        for number in range(min(periods), max(periods) + 1):
            if number in periods:
                made = {name: AGGREGATES[name][1](periods[number]) for name in columns}
            elif fill != "previous":
                made = dict.fromkeys(columns, fill and 0)
            wanted.append(dict(zip(key or (), whose, strict=True)) | {time: start} | made)
            start += length
    assert sorted(map(repr, map(plain, found))) == sorted(map(repr, map(plain, wanted)))
    assert counts.get("groups", 0) + counts.get("rows_added", 0) == len(wanted)


def plain(row):
    return {n: v.timestamp() if isinstance(v, datetime.datetime) else v for n, v in row.items()}


@pytest.mark.parametrize(
    ("every", "interval"),
    [("1w", "1 week"), ("3d", "3 days"), ("3mo", "3 months"), ("1y", "1 year")],
)
def test_periods_start_where_duckdbs_do(job, every, interval):
    days = [datetime.date(1967, 1, 1) + datetime.timedelta(days=n * 11) for n in range(200)]
    step = {"type": "resample", "time": "day", "every": every, "columns": {"n": "count(*)"}}
    found = job.table(job.parquet(day=days), step).to_pylist()
    query = f"SELECT time_bucket(interval {interval}, day), count(*) FROM 'in.parquet' GROUP BY 1"
    wanted = sorted(duckdb.sql(query).fetchall())
    assert [(row["day"], row["n"]) for row in found if row["n"]] == wanted


def test_each_column_may_have_its_own_fill(job):
    columns = {"sold": "sum(x)", "price": "last(x)", "most": "max(x)"}
    step = {"type": "resample", "time": "t", "every": 1, "columns": columns}
    table = job.table(
        job.parquet(t=[0, 2], x=[5, 7]), step | {"fill": {"sold": "zero", "price": "previous"}}
    )
    assert table.to_pylist()[1] == {"t": 1, "sold": 0, "price": 5, "most": None}


def test_a_stray_time_stops_resample_before_it_fills_the_gap(job):
    times = [datetime.datetime(year, 1, 1) for year in (2026, 1970, 2026)]
    job.parquet(shop=["a", "b", "b"], ts=times)
    (job.folder / "job.yaml").write_text(
        "steps:\n  - {type: read_parquet, path: in.parquet}\n"
        "  - {type: resample, key: shop, time: ts, every: 1s, columns: {n: count(*)}}\n"
        "  - {type: write_csv, path: out}\n"
    )
    with pytest.raises(DataError, match=r"line 3.*add 1,767,225,599 rows.*shop = 'b'"):
        recordmill.run("job.yaml")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"every": "6h"}, "should be whole days"),
        ({"every": "0d"}, "longer than 0"),
        ({"every": 1}, "give a unit"),
        ({"time": "x", "every": 0.5}, "a whole number"),
        ({"time": "x", "every": "1mo"}, "holds numbers"),
        ({"fill": "zero", "columns": {"n": "last(name)"}}, "string, which has no zero"),
        ({"fill": {"m": "zero"}}, "not one of `columns`"),
        ({"columns": {"day": "max(day)"}}, "the name of an aggregate"),
        ({"columns": {"n": "sum(zzz)"}}, "no column 'zzz'(?!.*recordmill)"),
    ],
)
def test_bad_options_of_resample(job, options, message):
    rows = job.parquet(day=[datetime.date(2026, 1, 1)], x=[1], name=["a"])
    step = {"type": "resample", "time": "day", "every": "1d", "columns": {"n": "count(*)"}}
    with pytest.raises(ConfigError, match=message):
        job.table(rows, step | options)
