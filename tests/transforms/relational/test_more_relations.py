"""`k_core`, `history` with `from`, the outer, cross and nearest joins, and restricted negatives."""

import datetime
import math
from collections import Counter

import pyarrow as pa
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

import recordmill
from recordmill import ConfigError, DataError
from tests.support.events import CLOCKS, KEYS, SETTINGS, TABLES, by_id, key_of, run
from tests.support.workbench import values

CLOCK = st.sampled_from(list(CLOCKS))


@pytest.mark.slow
@settings(max_examples=15)
@given(
    table=TABLES,
    least=st.dictionaries(
        st.sampled_from(["user", "name", "item", "n"]), st.integers(1, 9), min_size=1
    ),
    **SETTINGS,
)
def test_k_core_equals_the_model(table, least, limits, workers):
    found, counts = run([{"type": "k_core", "min_rows": least}], limits, workers, rows=table)
    rows, before = table.to_pylist(), None
    while rows != before:
        before, seen = rows, Counter((name, row[name]) for row in rows for name in least)
        rows = [
            r for r in rows if all(r[n] is not None and seen[n, r[n]] >= least[n] for n in least)
        ]
    assert found == rows and counts.get("rows_filtered", 0) == table.num_rows - len(rows)


def test_k_core_follows_a_chain_to_its_end_and_counts_all_parts(job):
    users, items = [n // 2 for n in range(1, 61)], [n // 2 for n in range(60)]
    rows = job.parquet(id=range(64), user=[*users, 90, 90, 91, 91], item=[*items, 90, 91, 90, 91])
    split = {"type": "split", "where": {"train": "id < 63", "eval": "otherwise"}}
    out = job.through(rows, split, {"type": "k_core", "min_rows": {"user": 2, "item": 2}})
    assert (values(out / "train"), values(out / "eval")) == ([60, 61, 62], [63])


@pytest.mark.slow
@settings(max_examples=15)
@given(a=TABLES, b=TABLES, key=st.sampled_from([*KEYS, []]), time=CLOCK, **SETTINGS)
def test_history_from_equals_the_model(a, b, key, time, limits, workers):
    (longest, within), renamed = (
        CLOCKS[time](6),
        b.rename_columns([f"b_{n}" for n in b.schema.names]),
    )
    columns = {
        "seen": {"value": "list(b_id)", "last": 3},
        "recent": {"value": "count(*)", "within": within},
        "kinds": "count(distinct b_item)",
    }
    step = {"type": "history", "input": "a", "from": "b", "columns": columns}
    step |= {"key": {n: f"b_{n}" for n in key} or None, "time": {time: f"b_{time}"}}
    found, _ = run([step], limits, workers, a=a, b=renamed)
    wanted, others = [], sorted(b.to_pylist(), key=lambda row: row[time])
    for row in a.to_pylist():
        past = [
            o
            for o in others
            if key_of(o, key) == key_of(row, key) is not None and o[time] < row[time]
        ]
        recent = sum(o[time] >= row[time] - longest for o in past)
        kinds = len({o["item"] for o in past} - {None})
        wanted.append(
            row | {"seen": [o["id"] for o in past[-3:]], "recent": recent, "kinds": kinds}
        )
    assert by_id(found) == wanted


def test_history_from_asks_what_a_date_stands_for(job):
    views = job.parquet("views", ts=[datetime.datetime(2026, 1, 2, 12)]) | {"name": "views"}
    days = job.parquet("days", day=[datetime.date(2026, 1, d) for d in (1, 2)]) | {"name": "days"}
    step = {"type": "history", "input": "views", "from": "days", "time": {"ts": "day"}}
    step |= {"columns": {"n": "count(*)"}}
    with pytest.raises(ConfigError, match="Set `dates: end`"):
        job.table(views, days, step)
    for dates, wanted in [("start", [2]), ("end", [1])]:
        assert job.table(views, days, step | {"dates": dates})["n"].to_pylist() == wanted


def joined(a, b, limits, workers, **options):
    step = {"type": "join", "input": ["a", "b"], "prefix": "b_", "matched": "found", **options}
    return run([step], limits, workers, a=a, b=b)


@pytest.mark.slow
@settings(max_examples=15)
@given(
    a=TABLES, b=TABLES, key=st.sampled_from(KEYS), keep=st.sampled_from(["all", "last"]), **SETTINGS
)
def test_an_outer_join_equals_the_model(a, b, key, keep, limits, workers):
    found, counts = joined(a, b.slice(0, 40), limits, workers, how="outer", key=key, keep=keep)
    left, right, wanted = a.to_pylist(), b.to_pylist()[:40], []
    for row in left:
        ids = [o["id"] for o in right if key_of(o, key) == key_of(row, key) is not None]
        for id in (ids if keep == "all" else ids[-1:]) or [None]:
            wanted.append((row["id"], id, bool(ids), *(row[name] for name in key)))
    keys = {key_of(row, key) for row in left} - {None}
    wanted += [
        (None, o["id"], False, *map(o.get, key)) for o in right if key_of(o, key) not in keys
    ]
    assert Counter(tuple(map(r.get, ["id", "b_id", "found", *key])) for r in found) == Counter(
        wanted
    )
    assert len(left) + counts.get("rows_added", 0) == len(wanted)


def test_the_key_of_an_outer_join_holds_both_sides_values(job):
    a = job.parquet("a", k=pa.array([1], pa.int8())) | {"name": "a"}
    b = job.parquet("b", k=[1000], x=[5]) | {"name": "b"}
    table = job.table(a, b, {"type": "join", "input": ["a", "b"], "key": "k", "how": "outer"})
    assert table.to_pydict() == {"k": [1, 1000], "x": [None, 5]}


@pytest.mark.slow
@settings(max_examples=8)
@given(a=TABLES, b=TABLES, **SETTINGS)
def test_a_cross_join_equals_the_model(a, b, limits, workers):
    found, _ = joined(a.slice(0, 9), b, limits, workers, how="cross")
    wanted = [(one, other) for one in range(min(len(a), 9)) for other in range(len(b))]
    assert sorted((row["id"], row["b_id"]) for row in found) == wanted


def test_a_large_cross_join_fails_before_it_starts(job):
    job.parquet(x=range(20_000))
    (job.folder / "job.yaml").write_text(
        "steps:\n  - {type: read_parquet, name: a, path: in.parquet}\n"
        "  - {type: join, input: [a, a], how: cross, prefix: b}\n  - {type: write_csv, path: out}\n"
    )
    with pytest.raises(
        DataError, match=r"line 3.*would add 399,980,000 rows.*20,000 rows with 20,000"
    ):
        recordmill.run("job.yaml")


@pytest.mark.slow
@settings(max_examples=15)
@given(
    a=TABLES,
    b=TABLES,
    key=st.sampled_from(KEYS),
    time=CLOCK,
    within=st.sampled_from([None, 2]),
    inclusive=st.sampled_from([None, False]),
    **SETTINGS,
)
def test_the_nearest_match_equals_the_model(a, b, key, time, within, inclusive, limits, workers):
    options = {"time": time, "match": "nearest", "inclusive": inclusive}
    options |= {"within": within and CLOCKS[time](within)[1], "how": "left", "keep": "first"}
    found, _ = joined(a, b.slice(0, 70), limits, workers, key=key, **options)
    right, wanted = b.to_pylist()[:70], []
    for row in a.to_pylist():
        near = [
            (abs(o["n"] - row["n"]), o["n"], o["id"])
            for o in right
            if key_of(o, key) == key_of(row, key) is not None
        ]
        near = [one for one in near if (inclusive is False) <= one[0] <= (within or math.inf)]
        wanted.append(min(near)[2] if near else None)
    assert [row["b_id"] for row in by_id(found)] == wanted


@pytest.mark.slow
@settings(max_examples=20)
@given(
    a=TABLES,
    b=TABLES,
    same=st.sampled_from([[], ["kind"], ["name", "kind"]]),
    time=st.sampled_from([None, *CLOCKS]),
    owner=st.sampled_from([None, "user"]),
    power=st.sampled_from([0, 0.75]),
    **SETTINGS,
)
def test_negatives_and_their_chances_equal_the_model(
    a, b, same, time, owner, power, limits, workers
):
    step = {"type": "negatives", "input": "a", "from": "b", "column": "item", "count": 3}
    step |= {"same": same or None, "time": time, "exclude_seen_by": owner}
    step |= {"popularity_power": power, "log_probability": "logs"}
    found, _ = run([step], limits, workers, a=a.slice(0, 60), b=b)
    pool = b.to_pylist()
    assert len(found) == min(len(a), 60)
    for row in found:
        alike = [o for o in pool if key_of(o, same) == key_of(row, same) is not None]
        left = {o["item"] for o in alike if not time or o[time] < row[time]} - {None, row["item"]}
        if owner and row[owner] is not None:
            left -= {o["item"] for o in found + pool if o[owner] == row[owner]}
        weights = {item: sum(o["item"] == item for o in alike) ** power for item in left}
        assert len(row["negatives"]) == min(3, len(left))
        for item, log in zip(row["negatives"], row["logs"], strict=True):
            total = sum(weights.values())
            assert log == pytest.approx(math.log(weights.pop(item) / total), abs=1e-5)


def test_the_log_chances_agree_with_the_frequencies_drawn(job):
    count = 60_000
    items = [item for item in range(12) for _ in range(1 + item * item)]
    pool = job.parquet("pool", item=items, kind=[n % 2 for n in items], t=items) | {"name": "pool"}
    rows = job.parquet(item=[3] * count, kind=[1] * count, t=[10] * count)
    step = {"type": "negatives", "from": "pool", "column": "item", "count": 2, "same": "kind"}
    step |= {"time": "t", "popularity_power": 0.75, "log_probability": True}
    table = job.table(pool, rows, step).to_pydict()
    pairs = list(map(tuple, table["negatives"]))
    chances = dict(zip(pairs, map(sum, table["negatives_log_probability"]), strict=True))
    assert chances.keys() == {(i, j) for i in (1, 5, 7, 9) for j in (1, 5, 7, 9) if i != j}
    drawn, expected = Counter(pairs), [count * math.exp(log) for log in chances.values()]
    assert sum(expected) == pytest.approx(count, rel=1e-6)
    fit = scipy.stats.chisquare([drawn[pair] for pair in chances], expected, sum_check=False)
    assert fit.pvalue > 0.01
