import datetime
import decimal
import math
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recordmill import ConfigError, DataError
from recordmill.engine.physical.operators import Spill
from recordmill.engine.physical.plan import walk
from recordmill.engine.shuffle import scatter
from recordmill.pipelines.config.loading import load_config
from recordmill.pipelines.job_plan import plan_job
from tests.support.tiny_sizes import LIMITS, Limits
from tests.support.workbench import Workbench, contents, shard_values, values

CHOICES = {
    "n": [0, -1, 7, 2**62, None],
    "f": [0.0, -0.0, 1.5, -math.inf, math.nan, None],
    "s": ["", "a", "a\0", "B", "é", "a" * 300 + "x", "a" * 300 + "y", None],
    "day": [datetime.date(1969, 1, 1), datetime.date(2026, 1, 1), None],
    "tags": [[], [1], [1, None], [2], None],
    "price": [decimal.Decimal("1.50"), decimal.Decimal("-3.25"), None],
    "flag": [True, False, None],
}


def mixed(rows, seed):
    """Full of ties and nulls. The first choice of each column takes most rows."""
    draw, columns = np.random.default_rng(seed), {"id": pa.array(range(rows), pa.int64())}
    for name, choices in CHOICES.items():
        picks = draw.integers(len(choices), size=rows) * (draw.random(rows) < 0.4)
        columns[name] = pa.array(choices).take(picks)
    return pa.table(columns)


def run(table, step, limits, workers):
    with tempfile.TemporaryDirectory() as folder, limits.applied():
        pq.write_table(table, f"{folder}/in.parquet", row_group_size=90)
        reader = {"type": "read_parquet", "path": f"{folder}/in.parquet", "split_bytes": 9000}
        job = Workbench(Path(folder))
        return job.table(reader, step, write={"allow_empty": True}, workers=workers)


NAMES = st.lists(st.sampled_from(list(CHOICES)), min_size=1, max_size=3, unique=True)
TERMS = NAMES.flatmap(lambda names: st.tuples(*(st.sampled_from([n, f"{n} desc"]) for n in names)))
CASE = {
    "table": st.builds(mixed, st.sampled_from([500, 40, 1, 0]), st.integers(0, 9)),
    "limits": LIMITS,
    "workers": st.integers(1, 2),
}


def order_by(terms):
    return ", ".join([*(f"{term} NULLS LAST" for term in terms), "id"])


@pytest.mark.slow
@settings(max_examples=25)
@given(by=TERMS, **CASE)
def test_sort_equals_duckdb(table, by, limits, workers):
    # Only the order is DuckDB's: its sort turns -0.0 into 0.0.
    wanted = table.take(duckdb.from_arrow(table).order(order_by(by)).to_arrow_table()["id"])
    found = run(table, {"type": "sort", "by": list(by)}, limits, workers)
    assert repr(found.to_pylist()) == repr(wanted.to_pylist())


@pytest.mark.slow
@settings(max_examples=25)
@given(key=st.none() | NAMES, order=st.just(()) | TERMS, **CASE)
def test_group_by_equals_duckdb(table, key, order, limits, workers):
    plain = {
        "rows": "count(*)",
        "total": "sum(id)",
        "kinds": "count(distinct s)",
        "mean": "avg(id)",
    }
    ordered = {"ids": "list(id{})", "oldest": "first(s{})", "newest": "last(id{})"}
    columns = plain | {name: sql.format("") for name, sql in ordered.items()}
    step = {"type": "group_by", "key": key, "columns": columns, "order_by": list(order) or None}
    texts = plain | {n: sql.format(f" ORDER BY {order_by(order)}") for n, sql in ordered.items()}
    select = ", ".join([*(key or []), *(f'{sql} AS "{name}"' for name, sql in texts.items())])
    wanted = duckdb.from_arrow(table).aggregate(select, ", ".join(key or [])).to_arrow_table()
    found = run(table, step, limits, workers)

    def comparable(rows):
        # Either zero may stand for the group of both.
        texts = (repr(row | {"total": int(row["total"] or 0)}) for row in rows.to_pylist())
        return sorted(text.replace("-0.0", "0.0") for text in texts)

    assert comparable(found) == comparable(wanted)
    assert found.select(key or []).schema.types == table.select(key or []).schema.types


@pytest.mark.slow
def test_sort_holds_across_assigned_shards_and_spreads_a_hot_value(job):
    xs = [0 if n % 5 < 3 else n * 37 % 101 for n in range(3000)]
    reader, sort = job.csv(id=range(3000), x=xs, split_bytes=3000), {"type": "sort", "by": "x DESC"}
    wanted = sorted(range(3000), key=lambda n: -xs[n])
    with Limits(cell=20_000, sort=1 << 20).applied():
        shards = shard_values(job.through(reader, sort, {"type": "assign_shards", "num_shards": 3}))
        spread = shard_values(job.through(reader, sort))
    assert shards == [wanted[:1000], wanted[1000:2000], wanted[2000:]]
    assert len(spread) > 5 and max(map(len, spread)) < 600


def test_float_sums_and_bytes_do_not_depend_on_workers_or_runner(job, dask):
    draw = np.random.default_rng(0)
    xs = (draw.normal(size=5000) * 10.0 ** draw.integers(-8, 16, 5000)).tolist()
    reader = job.csv(user=[n % 7 for n in range(5000)], x=xs, split_bytes=9000)
    steps = (
        {"type": "group_by", "key": "user", "columns": {"x": "sum(x)"}},
        {"type": "sort", "by": "user"},
    )
    one = job.through(reader, *steps, workers=1)
    in_input_order = [np.cumsum(xs[user::7])[-1] for user in range(7)]
    assert values(one, "x") == pytest.approx(in_input_order, rel=1e-12)
    assert contents(job.through(reader, *steps, workers=3)) == contents(one)
    assert contents(job.through(reader, *steps, beam_options=dask.flags)) == contents(one)
    with Limits().applied():
        ordered = reader | {"split_bytes": 2000}, steps[0] | {"order_by": "user"}, steps[1]
        assert values(job.through(*ordered), "x") == in_input_order


MERGEABLE = {
    "rows": "count(*)",
    "some": "count(s) filter (where flag)",
    "hits": "count_if(flag)",
    "total": "sum(id) // 2 + 1",
    "flags": "sum(flag)",
    "money": "sum(price)",
    "halves": "sum(id * 0.5)",
    "mean": "round(avg(n) / 2**62, 9)",
    "mean_price": "round(avg(price), 9)",
    "span": "max(day) - min(day)",
    "ends": "[min(s), max(s), first(s), last(s), any_value(s)]",
    "every": "bool_and(flag)",
}


TALLIES = {"rows": "count(*)", "some": "count(s)", "floats": "sum(f)", "total": "sum(id)"}


@pytest.mark.slow
@settings(max_examples=30)
@given(
    key=st.sampled_from([None, ["s", "tags"], *([name] for name in CHOICES if name != "f")]),
    columns=st.sampled_from([MERGEABLE, TALLIES, TALLIES | {"large": "sum(n) > 2 ** 64"}]),
    **CASE,
)
def test_so_does_it_when_it_aggregates_before_the_exchange(table, key, columns, limits, workers):
    select = ", ".join([*(key or []), *(f'{sql} AS "{name}"' for name, sql in columns.items())])
    rows = duckdb.connect(config={"threads": 1}).from_arrow(table)
    wanted = rows.aggregate(select, ", ".join(key or [])).to_arrow_table()
    found = run(table, {"type": "group_by", "key": key, "columns": columns}, limits, workers)
    wanted = wanted.cast(found.schema)
    assert sorted(map(repr, found.to_pylist())) == sorted(map(repr, wanted.to_pylist()))


@pytest.mark.slow
@pytest.mark.parametrize(("value", "crossing"), [("avg(id) + count(*)", 3), ("median(id)", 900)])
def test_only_what_cannot_be_merged_is_exchanged_row_by_row(job, monkeypatch, value, crossing):
    moved, pieces = [], scatter._pieces
    monkeypatch.setattr(
        scatter, "_pieces", lambda run, n: moved.extend(r.size for r, _ in run) or pieces(run, n)
    )
    reader = job.csv(id=range(900), user=[0, 1, 2] * 300)
    job.through(reader, {"type": "group_by", "key": "user", "columns": {"v": value}})
    assert sum(moved) == crossing


@pytest.mark.slow
def test_first_and_last_hold_when_duckdb_is_short_of_memory(job, resize):
    resize(aggregate_memory="100MB")
    ids = np.arange(3_000_000)
    reader = job.parquet(id=ids, user=np.where(ids % 5, -1, ids % 200_003))
    columns = {"a": "first(id) - min(id)", "b": "last(id) - max(id)", "n": "count(distinct id)"}
    table = job.table(reader, {"type": "group_by", "key": "user", "columns": columns})
    assert not table["a"].to_numpy().any() and not table["b"].to_numpy().any()
    assert table["n"].to_numpy().sum() == len(ids)


@pytest.mark.slow
def test_struct_fields_distinct_keys_and_counts(job):
    reader = job.parquet(id=range(4), meta=[{"url": "b"}, None, {"url": "a"}, {"url": "b"}])
    assert values(job.through(reader, {"type": "sort", "by": "meta.url desc"})) == [0, 3, 2, 1]
    steps = {"type": "group_by", "key": "meta.url"}, {"type": "sort", "by": "meta.url"}
    assert job.table(reader, *steps).to_pydict() == {"meta.url": ["a", "b", None]}
    assert job.summary.steps[1].items() >= {"rows_grouped": 4, "groups": 3}.items()


@pytest.mark.slow
def test_result_types(job):
    columns = {"n": "sum(id)", "half": "sum(id * 0.5)", "exact": "sum(price)", "l": "list(id)"}
    reader = job.parquet(id=[1, 2], price=CHOICES["price"][:2])
    assert job.table(reader, {"type": "group_by", "columns": columns}).schema.types == [
        *(pa.int64(), pa.float64(), pa.decimal128(38, 2), pa.list_(pa.int64()))
    ]


@pytest.mark.slow
def test_a_sum_that_outgrows_int64_fails(job):
    with pytest.raises(DataError, match="step 'group_by' cannot aggregate n"):
        job.through(job.parquet(n=[2**62] * 3), {"type": "group_by", "columns": {"n": "sum(n)"}})


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"type": "sort", "by": "usr desc"}, "key 'by'.*Did you mean 'user'"),
        ({"type": "group_by"}, "give `key`, `columns` or both"),
        ({"type": "group_by", "key": "user", "order_by": "di"}, "key 'order_by'"),
        ({"type": "group_by", "key": "user", "columns": {"user": "count(*)"}}, "already a key"),
        ({"type": "group_by", "key": "user", "columns": {"n": "id"}}, "inside an aggregate"),
        ({"type": "group_by", "columns": {"n": "1"}}, "inside an aggregate"),
        ({"type": "group_by", "columns": {"n": "sum(id) + id"}}, "inside an aggregate"),
        ({"type": "group_by", "columns": {"n": "sum(idd)"}}, "columns.n.*no column 'idd'"),
        ({"type": "group_by", "columns": {"n": "sum(random())"}}, "volatile"),
        ({"type": "group_by", "columns": {"n": "sum(id) over ()"}}, "window function"),
        ({"type": "group_by", "columns": {"n": "sum(id) from input; --"}}, "not one SQL"),
    ],
)
def test_bad_options(job, step, message):
    with pytest.raises(ConfigError, match=message):
        job.through(job.csv(id=[1], user=["a"]), step)


@pytest.mark.parametrize("last_keys", [[3], [-1], [2**40]])
@pytest.mark.parametrize("largest", [9, 2**59])
def test_counts_and_sums_grow_over_merged_partitions(job, resize, last_keys, largest):
    resize(batch=600, small_batch=600, partition=1000, fewest_merged=2, partial_aggregate_block=900)
    keys = [[None, 0, 5, 7, 2][n % 5] for n in range(900)] + last_keys * 50 + [5] * 50
    xs = [None if n % 7 == 0 or keys[n] == 2 else largest * (-1) ** (n // 35) for n in range(1000)]
    table = pa.table({"k": keys, "x": xs})
    pq.write_table(table, "in.parquet", row_group_size=40)
    reader = {"type": "read_parquet", "path": "in.parquet", "split_bytes": 1000}
    columns = {"n": "count(*)", "filled": "count(x)", "total": "sum(x)::DOUBLE"}
    step = {"type": "group_by", "key": "k", "columns": columns}
    select = ", ".join(["k", *(f"{sql} AS {name}" for name, sql in columns.items())])
    wanted = duckdb.from_arrow(table).aggregate(select, "k").to_arrow_table()
    assert job.table(reader, step).sort_by("k").to_pylist() == wanted.sort_by("k").to_pylist()
    assert job.summary.rows_read == 1000


@pytest.mark.parametrize("step", [{"type": "sort", "by": "k"}, {"type": "deduplicate", "key": "k"}])
def test_parquet_is_read_again_for_its_key_and_counted_once(job, resize, step):
    resize(cell=4000)
    keys = [f"key {n * 7 % 300}" for n in range(1000)]
    pq.write_table(pa.table({"id": range(1000), "k": keys}), "in.parquet", row_group_size=90)
    reader = {"type": "read_parquet", "path": "in.parquet", "split_bytes": 3000}
    writer = {"type": "write_parquet", "path": "out"}
    plan = plan_job(load_config({"steps": [reader, step, writer]})).physical
    assert not any(isinstance(node.operator, Spill) for node in walk(plan.roots))
    assert job.run(reader, step, writer).rows_read == 1000
    is_sort = step["type"] == "sort"
    assert values("out") == (
        sorted(range(1000), key=keys.__getitem__) if is_sort else [*range(300)]
    )


def test_a_short_decimal_is_a_key(job):
    prices = [decimal.Decimal(text) for text in ("1.50", "-3.25", "1.50")]
    step = {"type": "group_by", "key": "price", "columns": {"n": "count(*)"}}
    found = job.table(job.parquet(price=prices), step).sort_by("price")
    assert found.to_pydict() == {"price": prices[1:], "n": [1, 2]}
