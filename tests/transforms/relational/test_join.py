import collections
import datetime
import decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recordmill
from recordmill import ConfigError, DataError
from recordmill import transforms as t
from recordmill.engine.shuffle import buckets
from recordmill.io_connectors import ParquetSink, ParquetSource
from recordmill.transforms.relational import matching
from tests.support.events import CLOCKS, KEYS, SETTINGS, TABLES, by_id, events, key_of, run
from tests.support.tiny_sizes import Limits
from tests.support.workbench import command, contents, values

JOIN = {"type": "join", "input": ["left", "right"]}


def matches(row, right, key, time=None, match="before", within=None, inclusive=None):
    found = [
        other
        for other in right
        if key_of(row, key) is not None and key_of(other, key) == key_of(row, key)
    ]
    if time is None:
        return found
    gaps = [row[time] - o[time] if match == "before" else o[time] - row[time] for o in found]
    zero, inclusive = row[time] - row[time], match == "after" if inclusive is None else inclusive
    fitting = [gap for gap in gaps if gap > zero or (inclusive and gap == zero)]
    fitting = [gap for gap in fitting if within is None or gap <= within]
    return [
        other for other, gap in zip(found, gaps, strict=True) if fitting and gap == min(fitting)
    ]


def check(left, right, key, how, keep, limits, workers, length=None, **timing):
    within, written = CLOCKS[timing["time"]](length) if length is not None else (None, None)
    step = JOIN | {"key": key or None, "how": how, "keep": keep, "prefix": "r_", "matched": "hit"}
    step |= timing | {"within": written}
    added = [n for n in right.schema.names if n not in key and how in ("inner", "left")]
    wanted, counts, others = [], collections.Counter(), right.to_pylist()
    for row in left.to_pylist():
        found = matches(row, others, key, within=within, **timing)
        counts["rows_matched" if found else "rows_unmatched"] += 1
        if added and keep == "error" and len(found) > 1:
            with pytest.raises(DataError, match="matches.* in the right input"):
                run([step], limits, workers, left=left, right=right)
            return
        chosen = found[-1:] if keep == "last" else found if keep == "all" and added else found[:1]
        if how != "left" and bool(found) == (how == "anti"):
            counts["rows_filtered"] += 1
            continue
        counts.update(rows_multiplied=len(chosen) > 1, rows_added=max(len(chosen) - 1, 0))
        for other in chosen or [dict.fromkeys(added)]:
            wanted.append(row | {f"r_{name}": other[name] for name in added} | {"hit": bool(found)})
    rows, summary = run([step], limits, workers, left=left, right=right)
    assert (rows if limits.broadcast else by_id(rows)) == wanted
    del summary["name"], summary["seconds"]
    assert collections.Counter(summary) == counts + collections.Counter(
        rows_on_the_right=len(right)
    )


HOW = {
    "how": st.sampled_from(["left", "inner", "left", "semi", "anti"]),
    "keep": st.sampled_from(["all", "first", "last", "error"]),
}


@pytest.mark.slow
@settings(max_examples=25)
@given(left=TABLES, right=TABLES, key=st.sampled_from(KEYS), **HOW, **SETTINGS)
def test_by_key_equals_the_model(left, right, **case):
    check(left[:60], right, **case)


@pytest.mark.slow
@settings(max_examples=50)
@given(
    left=TABLES,
    right=TABLES,
    key=st.sampled_from([*KEYS, []]),
    time=st.sampled_from(list(CLOCKS)),
    match=st.sampled_from(["before", "after"]),
    length=st.sampled_from([None, 0, 1, 3]),
    inclusive=st.sampled_from([None, True, False]),
    **HOW,
    **SETTINGS,
)
def test_in_time_equals_the_model(**case):
    check(**case)


@pytest.mark.slow
@pytest.mark.parametrize("timing", [{}, {"time": "n"}, {"time": "at", "match": "after"}])
@pytest.mark.parametrize("keep", ["all", "last"])
def test_a_hot_key_on_the_right_stays_on_disk(monkeypatch, timing, keep):
    made, timeline = [], matching.Timeline
    monkeypatch.setattr(matching, "Timeline", lambda *a: made.append(timeline(*a)) or made[-1])
    left, right = events(50, 1, times=9), events(500, 2, times=9)
    check(left, right, ["user"], "left", keep, Limits(batch=900, sort=20_000), 2, **timing)
    assert any(one.is_on_disk for one in made)


def sides(job, left, right):
    return (
        job.parquet(f"{n}.parquet", **own) | {"name": n}
        for n, own in [("left", left), ("right", right)]
    )


@pytest.mark.slow
def test_the_measured_size_decides_and_a_broadcast_is_indexed_once(job, monkeypatch):
    moved, made, pieces, timeline = [], [], buckets.scatter._pieces, matching.Timeline
    monkeypatch.setattr(buckets.scatter, "_pieces", lambda *a: moved.append(1) or pieces(*a))
    monkeypatch.setattr(matching, "Timeline", lambda *a: made.append(1) or timeline(*a))
    left = job.csv(id=range(3000), k=[n % 9 for n in range(3000)], split_bytes=2000)
    right = job.parquet(k=range(5000), text=["x" * 1000] * 5000)
    with Limits(batch=1 << 20, cell=1 << 26, sort=1 << 27, broadcast=1 << 20).applied():
        for where, is_small in (("k < 9", True), ("k >= 0", False)):
            few = {"type": "filter", "name": "right", "where": where}
            ids = values(job.through(left | {"name": "left"}, right, few, JOIN | {"key": "k"}))
            assert sorted(ids) == list(range(3000))
            assert (ids == sorted(ids), not moved, len(made) == 1) == (is_small,) * 3


@pytest.mark.slow
def test_the_defaults_and_the_columns(job):
    left = {"id": [1, 2, 3], "meta": [{"user": 5}, {"user": 6}, None], "ts": [10, 10, 10]}
    right = {"uid": pa.array([5, 5, 5], pa.uint8()), "ts": [8, 9, 10], "city": ["a", "b", "c"]}
    step = JOIN | {"key": {"meta.user": "uid"}, "time": "ts"}
    found = job.table(*sides(job, left, right), step)
    assert found.to_pylist() == [{"id": 1, "meta": {"user": 5}, "ts": 10, "city": "b"}]
    right["since"] = right.pop("ts")
    found = job.table(*sides(job, left, right), step | {"time": {"ts": "since"}, "match": "after"})
    assert found.select(["city", "since"]).to_pylist() == [{"city": "c", "since": 10}]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("left", "right", "hits"),
    [
        ([-1, 5], pa.array([2**64 - 1, 5], pa.uint64()), [False, True]),
        (
            [-0.0, float("nan"), 0.1],
            pa.array([0, float("nan"), 0.1], pa.float32()),
            [True, True, False],
        ),
        (
            [decimal.Decimal("1.5"), decimal.Decimal("2.5")],
            [decimal.Decimal("1.500")],
            [True, False],
        ),
        ([[1, 2], [1], None], [[1, 2], None], [True, False, False]),
        ([b"\xff", b""], [b"\xff", b"\0"], [True, False]),
        (["a", None], pa.nulls(2), [False, False]),
    ],
)
@pytest.mark.parametrize("limits", [Limits(), Limits(broadcast=1 << 26)])
def test_keys_match_by_value(left, right, hits, limits):
    tables = {
        "left": pa.table({"id": range(len(left)), "k": left}),
        "right": pa.table({"k": right}),
    }
    rows, _ = run([JOIN | {"key": "k", "how": "left", "matched": "hit"}], limits, 1, **tables)
    assert [row["hit"] for row in by_id(rows)] == hits


@pytest.mark.slow
def test_a_date_is_its_midnight_and_extreme_times_do_not_wrap(job):
    noon = datetime.datetime(2026, 1, 2, 12)
    days = {"t": [datetime.date(2026, 1, day) for day in (1, 2, 3)], "day": [1, 2, 3]}
    for within, day in (("12h", 2), ("11h 59m 59.5s", None)):
        step = JOIN | {"time": "t", "within": within, "how": "left", "dates": "start"}
        assert values(job.through(*sides(job, {"t": [noon]}, days), step), "day") == [day]
    ends = {"t": [-(2**63), 2**63 - 1]}
    for match in ("before", "after"):
        step = JOIN | {"time": "t", "within": 5, "match": match, "inclusive": True}
        assert values(job.through(*sides(job, ends, ends), step), "t") == ends["t"]


@pytest.mark.slow
def test_repeats_of_a_row_are_sampled_independently_and_split_together(job):
    readers = [
        *sides(job, {"k": [1]}, {"k": [1] * 2000, "id": range(2000)}),
        JOIN | {"key": "k", "keep": "all"},
    ]
    assert 900 < job.table(*readers, {"type": "sample", "fraction": 0.5}).num_rows < 1100
    parts = job.parts(readers, fractions={"a": 0.5, "b": 0.5}, allow_empty=True)
    assert sorted(map(len, parts.values())) == [0, 2000]


@pytest.mark.slow
def test_in_python(job):
    list(sides(job, {"id": [1, 2]}, {"id": [2], "x": ["b"], "unused": [0]}))
    with recordmill.pipeline() as p:
        left, right = (
            p | n >> t.Read(ParquetSource(path=f"{n}.parquet")) for n in ("left", "right")
        )
        joined = (left, right) | t.Join(key="id", how="left") | t.Select(columns=["x"])
        joined | t.Write(ParquetSink(path="out"))
    assert values("out", "x") == [None, "b"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            "key: {id: name}",
            "line 7.*column 'id' is int64, but 'name' of the other input is string",
        ),
        ("key: {id: at}", "line 7.*int64, but 'at' .* is timestamp"),
        ("key: nme", "line 7.*in the left input, there is no column 'nme'. Did you mean 'name'"),
        ("key: {id: ib}", "line 7.*in the right input, there is no column 'ib'"),
        ("key: id", "line 6.*both inputs have a column 'name'. Give a `prefix`"),
        ("matched: name\n    key: id\n    prefix: r", "line 7.*already a column 'name'"),
        ("time: name", "line 7.*'name' is string. Cast it"),
        ("time: {id: at}", "line 7.*Derive a timestamp"),
        ("within: 30\n    time: at", "line 7.*give a unit"),
        ("within: 30m\n    time: id", "line 7.*Give a plain number"),
        ("within: 1 month\n    time: at", "line 7.*such as 30m or 7d"),
        ("within: -1\n    time: id", "line 7.*not negative"),
        ("within: 30m\n    key: id", "line 7.*needs `time`"),
        ("how: right\n    key: id", "line 7.*'inner', 'left', 'semi', 'anti', 'outer' or 'cross'"),
        ("key: id\n    how: cross", "line 7.*does not go with `how: cross`"),
        ("time: at\n    how: outer", "line 7.*does not go with `how: outer`"),
    ],
)
def test_bad_options_fail_at_plan_with_their_line(job, options, message):
    job.parquet(id=[1], name=["a"], at=[datetime.datetime(2026, 1, 1)])
    (job.folder / "job.yaml").write_text(
        "steps:\n  - {type: read_parquet, name: a, path: in.parquet}\n"
        "  - {type: read_parquet, name: b, path: in.parquet}\n\n"
        f"  - type: join\n    input: [a, b]\n    {options}\n  - {{type: write_csv, path: out}}\n"
    )
    with pytest.raises(ConfigError, match=message):
        recordmill.run("job.yaml")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("right", "options", "message"),
    [
        ({"k": ["b", "b"]}, {}, "the row with k = 'b' has 2 matches in the right input"),
        (
            {"k": ["b", "b"], "t": [1, 1]},
            {"time": "t"},
            "k = 'b' and t = 6 has 2 matches at one time",
        ),
        (
            {"k": ["a", "z"], "t": [1, None]},
            {"time": "t"},
            "column 't'.* k = 'z', the time is null",
        ),
        ({"k": ["a"], "t": [float("nan")]}, {"time": "t"}, "k = 'a', the time is nan"),
        ({"k": ["a"]}, {"max_unmatched_rate": 0.49}, "1 of 2 rows have no match"),
    ],
)
def test_bad_rows_name_the_key_and_publish_nothing(job, right, options, message):
    readers = list(sides(job, {"k": ["a", "b"], "t": [5, 6]}, right))
    with pytest.raises(DataError, match=message):
        job.through(*readers, JOIN | {"key": "k"} | options)
    assert set(contents(job.folder)) == {"left.parquet", "right.parquet"}


@pytest.mark.slow
def test_the_command_shows_the_plan_and_accounts_for_every_row(job):
    list(sides(job, {"k": [1, 2, 3]}, {"k": [1, 1, 1, 2], "x": range(4)}))
    (job.folder / "job.yaml").write_text(
        """steps:
        - {type: read_parquet, name: a, path: left.parquet}
        - {type: read_parquet, name: b, path: right.parquet}
        - {type: join, input: [a, b], key: k, keep: all}
        - {type: write_csv, path: out}"""
    )
    assert "exchange by hash of k, unless" in command("plan", "job.yaml").stdout
    shown = command("run", "job.yaml").stdout
    assert (
        "join: 4 on the right, 2 matched, 1 unmatched, 1 multiplied, 2 added, 1 filtered" in shown
    )
    assert "(4 rows in 1 shard)" in shown and "7 rows read, 1 filtered" in shown
