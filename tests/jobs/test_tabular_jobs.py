"""Four ready-made jobs, each held to a DuckDB script that shares no code with it."""

import json
import math
import shutil
from pathlib import Path

import duckdb
import pytest

import recordmill
from recordmill.cli.samples import files
from recordmill.cli.samples.by_job import SAMPLES
from recordmill.pipelines.config.loading import ready_made
from tests.support.cluster import ROOT
from tests.support.events import events, reader
from tests.support.tiny_sizes import Limits, resized
from tests.support.workbench import contents

pytestmark = pytest.mark.slow
AIMS = {"next_item": 10, "two_tower": 12, "churn": 12, "forecast": 8}


@pytest.fixture
def db():
    with duckdb.connect() as connection:
        yield connection.execute("SET TimeZone = 'UTC'")


@pytest.fixture(params=["in one partition", "in many"])
def run(job, request):
    def run(name, is_plain=False, **params):
        sample = SAMPLES[name]()
        files.write(job.folder, sample.files)
        is_small = request.param == "in many" and not is_plain
        with (
            Limits(batch=5000, cells=5, cell=30_000, sort=40_000).applied()
            if is_small
            else resized()
        ):
            recordmill.run(name, sample.params | {"output": "out", **params})

    return run


def require_equal(db, folder, query, order):
    """The folder has the query's columns, and its rows."""
    wanted = db.sql(query)
    ours = db.sql(f"SELECT {', '.join(wanted.columns)} FROM '{folder}/part-*.parquet'")
    found, wanted = (rows.order(order).to_arrow_table().to_pylist() for rows in (ours, wanted))
    assert len(found) == len(wanted) > 100
    for row, other in zip(found, wanted, strict=True):
        assert row == {
            n: pytest.approx(v, abs=1e-5) if is_float(v) else v for n, v in other.items()
        }


def is_float(value):
    return isinstance(value, float) or (isinstance(value, list) and any(map(is_float, value)))


@pytest.mark.parametrize("name", AIMS)
def test_a_job_is_short_and_allows_no_leak(name):
    text = (ROOT / f"configs/{name}.yaml").read_text()
    assert name in ready_made() and "allow_leak" not in text
    assert 0 < text.count("\n  - ") <= AIMS[name] + 2


def test_next_item(run, db):
    run("next_item", length=3)
    db.execute("CREATE TABLE e AS FROM 'sample/events.csv'")
    rare = "{0} IN (SELECT {0} FROM e GROUP BY 1 HAVING count(*) < 5)"
    drop = f"DELETE FROM e WHERE {rare.format('user_id')} OR {rare.format('item_id')}"
    while db.execute(drop).fetchone()[0]:
        pass
    db.execute(
        """CREATE TABLE placed AS
        SELECT *, sum(is_new::INT) OVER (PARTITION BY user_id ORDER BY ts, line)::INT AS session
        FROM (SELECT *, rowid AS line,
            row_number() OVER (PARTITION BY user_id ORDER BY ts DESC, rowid DESC) AS from_end,
            ts - lag(ts, 1, ts) OVER (PARTITION BY user_id ORDER BY ts, rowid) > INTERVAL 30 MINUTE
                AS is_new FROM e);
        CREATE TABLE numbered AS SELECT placed.*, coalesce(id, 1) AS id FROM placed LEFT JOIN (
            SELECT item_id, 1 + row_number() OVER (ORDER BY count(*) DESC, item_id) AS id
            FROM placed WHERE from_end > 2 GROUP BY 1) USING (item_id)"""
    )
    for part, condition in {"train": "> 2", "eval": "= 2", "test": "= 1"}.items():
        query = f"""SELECT a.user_id, a.ts::TIMESTAMPTZ AS ts, a.session, [a.id] AS item_id_next,
                list(b.id ORDER BY b.ts, b.line)[-3:] AS item_id
            FROM numbered a JOIN numbered b
                ON a.user_id = b.user_id AND a.session = b.session AND b.from_end > a.from_end
            WHERE a.from_end {condition} GROUP BY a.user_id, a.ts, a.session, a.id, a.line"""
        require_equal(db, f"out/{part}", query, "1, 2, 3, 4, 5")


def test_two_tower(run, db):
    run("two_tower", history=5)
    db.execute(
        """CREATE TABLE items AS FROM 'sample/purchases/catalogue.csv';
        CREATE TABLE bought AS FROM 'sample/purchases/purchases.csv' JOIN items USING (item_id);
        CREATE TABLE train AS FROM bought WHERE ts < '2026-11-01';
        CREATE MACRO ids_of(name) AS TABLE SELECT name AS value,
            1 + row_number() OVER (ORDER BY count(*) DESC, name) AS id FROM train GROUP BY 1;
        CREATE TABLE ids AS FROM ids_of(item_id) UNION ALL FROM ids_of(category);
        CREATE MACRO id_of(name) AS coalesce((SELECT id FROM ids WHERE value = name), 1);
        CREATE TABLE pairs AS SELECT user_id, ts::TIMESTAMPTZ AS ts, id_of(a.item_id) AS item_id,
            id_of(a.category) AS category,
            (SELECT coalesce(list(id_of(b.item_id) ORDER BY b.ts)[-5:], []) FROM bought b
                WHERE b.user_id = a.user_id AND b.ts < a.ts) AS history,
            (SELECT list(id_of(i.item_id)) FROM items i
                WHERE i.category = a.category AND i.on_sale_from < a.ts
                AND i.item_id NOT IN (SELECT item_id FROM bought b WHERE b.user_id = a.user_id)
            ) AS allowed
        FROM bought a"""
    )
    for part, sign in {"train": "<", "test": ">="}.items():
        query = f"SELECT * EXCLUDE allowed FROM pairs WHERE ts {sign} '2026-11-01'"
        require_equal(db, f"out/{part}", query, "1, 2, 3")
    drawn = db.sql(
        "SELECT negatives, negatives_log_probability, allowed "
        "FROM 'out/*/part-*.parquet' JOIN pairs USING (user_id, ts)"
    ).fetchall()
    assert len(drawn) == db.sql("FROM pairs").shape[0]
    for negatives, logs, allowed in drawn:
        assert logs == pytest.approx([-math.log(len(allowed) - n) for n in range(4)])
        for item in negatives:
            allowed.remove(item)


def test_churn(run, db):
    for fold in range(5):
        run("churn", fold=fold, is_plain=fold > 0)
    db.execute(
        """CREATE TABLE orders AS FROM 'sample/orders/orders.csv';
        CREATE TABLE rows AS SELECT customer_id, as_of::TIMESTAMPTZ AS as_of, age, region,
            date_diff('day', joined, as_of) AS days_with_us,
            count_if(ts < as_of AND ts >= as_of - 30)::INT AS orders_30d,
            count_if(ts < as_of AND ts >= as_of - 90)::INT AS orders_90d,
            sum(amount) FILTER (ts < as_of AND ts >= as_of - 90) AS spent_90d,
            bool_or(ts BETWEEN as_of AND as_of + 30) AS retained
        FROM 'sample/orders/customers.csv' JOIN orders USING (customer_id)
            JOIN (SELECT make_date(2026, m, 1) AS as_of FROM range(4, 13) t(m)) ON joined < as_of
        GROUP BY ALL HAVING orders_90d > 0;
        CREATE TABLE early AS FROM rows WHERE as_of + INTERVAL 30 DAY < '2026-10-01'"""
    )
    # Chance decides the folds, so those are read off. Each customer is in exactly one.
    held_out = (
        "SELECT DISTINCT customer_id, filename FROM read_parquet('out/*/eval/part-*.parquet')"
    )
    assert sorted(db.sql(held_out).select("customer_id").fetchall()) == sorted(
        db.sql("SELECT DISTINCT customer_id FROM early").fetchall()
    )
    scaled = ", ".join(
        f"({x} - (SELECT avg({x}) FROM fit)) / (SELECT stddev_pop({x}) FROM fit) AS {x}"
        for x in ("age", "days_with_us", "spent_90d")
    )
    for fold in range(5):
        is_eval = f"customer_id IN (SELECT customer_id FROM 'out/fold{fold}/eval/part-*.parquet')"
        db.execute(
            f"""CREATE OR REPLACE TABLE filled AS SELECT *, age IS NULL AS age_missing FROM rows;
            ALTER TABLE filled ALTER age TYPE DOUBLE;
            UPDATE filled SET age = (SELECT median(age) FROM early WHERE NOT {is_eval})
                WHERE age_missing;
            CREATE OR REPLACE TABLE fit AS FROM filled SEMI JOIN early USING (customer_id, as_of)
                WHERE NOT {is_eval};
            CREATE OR REPLACE TABLE made AS SELECT * REPLACE ({scaled}, (
                SELECT (count_if(retained) + 10 * (SELECT avg(retained::INT) FROM fit))
                    / (count(*) + 10) FROM fit WHERE fit.region = filled.region) AS region)
            FROM filled"""
        )
        early = "made SEMI JOIN early USING (customer_id, as_of)"
        queries = {
            # Its means are out of fold, by chance.
            "train": f"SELECT * EXCLUDE region FROM {early} WHERE NOT {is_eval}",
            "eval": f"FROM {early} WHERE {is_eval}",
            "test": "FROM made WHERE as_of >= '2026-10-01'",
        }
        for part, query in queries.items():
            require_equal(db, f"out/fold{fold}/{part}", query, "1, 2")


def test_forecast(run, db):
    run("forecast")
    db.execute(
        """CREATE TABLE sold AS SELECT shop, day, sum(amount) AS sales FROM 'sample/sales.csv'
            GROUP BY ALL;
        CREATE TABLE days AS SELECT shop, day, coalesce(sales, 0) AS sales,
            day >= '2026-11-01' AS late
        FROM (SELECT shop, unnest(generate_series(min(day), max(day), INTERVAL 1 DAY))::DATE AS day
            FROM sold GROUP BY 1) LEFT JOIN sold USING (shop, day);
        CREATE TABLE scaled AS SELECT shop, day, late, (sales - mean) / deviation AS z
        FROM days JOIN (
            SELECT shop, avg(sales) AS mean, stddev_pop(sales) AS deviation FROM days
            WHERE NOT late GROUP BY 1) USING (shop)"""
    )
    for part, late in {"train": False, "test": True}.items():
        query = f"""SELECT a.shop, a.day, any_value(b.z) FILTER (b.day = a.day - 7) AS last_week,
                avg(b.z) FILTER (b.day BETWEEN a.day - 91 AND a.day - 1) AS quarter,
                list(b.z ORDER BY b.day) FILTER (b.day BETWEEN a.day - 28 AND a.day - 1) AS sales,
                list(b.z ORDER BY b.day)
                    FILTER (b.day BETWEEN a.day AND a.day + 6 AND b.late = a.late) AS sales_next
            FROM scaled a JOIN scaled b USING (shop) WHERE a.late = {late} GROUP BY 1, 2
            HAVING len(sales) = 28 AND len(sales_next) = 7"""
        require_equal(db, f"out/{part}", query, "1, 2")
    assert json.loads(Path("out/scales.json").read_text())["columns"]["sales"]["size"] == 12


_FLOATS = {
    "running": "sum(x / 3)",
    "spread": "stddev(x / 3)",
    "seen": "list(id) over (range 1 preceding)",
}
_QUERY = """select user, sum(a.x / 3) as total, list(b.id)[:9] as ids
    from a join b using (user) group by user, a.n"""
EVERY_STEP = [
    {"type": "window", "key": "user", "order_by": "n", "columns": _FLOATS},
    {"type": "sql", "input": ["a", "b"], "query": _QUERY},
    {"type": "sql", "input": ["a", "b"], "query": _QUERY, "key": "user"},
    {"type": "sessionize", "key": "user", "time": "n", "gap": 1},
    {"type": "resample", "key": "name", "time": "n", "every": 1, "columns": {"s": "sum(x / 3)"}},
    {"type": "sequences", "key": "user", "order_by": "n", "columns": "item", "length": 3},
    {"type": "k_core", "min_rows": {"user": 20, "n": 12}},
    {"type": "impute", "columns": "item", "method": "median"},
    {"type": "scale", "columns": "x", "key": "name"},
    {"type": "split", "folds": 3, "fold": 0, "key": "user", "stratify": "kind"},
    {"type": "history", "from": "b", "key": "user", "time": "n", "columns": {"s": "sum(x / 3)"}},
    {"type": "join", "input": ["a", "b"], "key": "id", "how": "outer", "prefix": "b"},
    {"type": "negatives", "column": "item", "same": "kind", "time": "n", "log_probability": True},
    {"type": "assign_shards", "num_shards": 2, "keep_together": "user", "shuffle": True},
]


def test_the_bytes_are_the_same_on_one_worker_on_two_and_on_dask(job, dask):
    steps = [reader(job.folder, name, events(size, 1)) for name, size in [("a", 400), ("b", 450)]]
    for number, step in enumerate(EVERY_STEP):
        steps += [{"input": "a"} | step, {"type": "write_parquet", "path": f"out/{number}"}]
    results = []
    for options in ({"workers": 1}, {"workers": 2}, {"beam_options": dask.flags}):
        with Limits(batch=2000, sort=20_000).applied():
            job.run(*steps, **options)
        results.append(contents("out"))
        shutil.rmtree("out")
    assert len(results[0]) > 3 * len(EVERY_STEP) and results[0] == results[1] == results[2]
