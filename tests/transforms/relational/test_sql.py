import operator
from collections import Counter

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recordmill
from recordmill import ConfigError, DataError
from recordmill.engine.compute.content_ids import ContentIds
from recordmill.engine.sql.queries import Query
from recordmill.transforms import FromRows, Sql, ToRows
from tests.support.events import SETTINGS, TABLES, grouped, run
from tests.support.workbench import values


def full_join(a, b):
    pairs = [(one, two) for one in a for two in b if one["user"] == two["user"] is not None]
    met = [{row["id"] for row in side} for side in zip(*pairs, strict=True)] or [set(), set()]
    yield from ((one["user"], one["id"], two["id"]) for one, two in pairs)
    yield from ((row["user"], row["id"], None) for row in a if row["id"] not in met[0])
    yield from ((row["user"], None, row["id"]) for row in b if row["id"] not in met[1])


def by_user(rows):
    return grouped(pa.Table.from_pylist(rows), ["user"], operator.itemgetter("n", "id")).items()


QUERIES = {
    "select user, a.id, b.id as other from a full join b using (user)": full_join,
    "select user, sum(n), list(id order by n, id) from a group by all": lambda a, b: [
        (*user, sum(row["n"] for row in rows), [row["id"] for row in rows])
        for user, rows in by_user(a)
    ],
    "select id from a qualify row_number() over (partition by user order by n, id) < 3": (
        lambda a, b: [(row["id"],) for _, rows in by_user(a) for row in rows[:2]]
    ),
    "select kind, tags from input union all select kind, tags from input_2": lambda a, b: [
        (row["kind"], row["tags"]) for row in a + b
    ],
    "select id from a where n = (select max(n) from a o where o.user = a.user)": lambda a, b: [
        (row["id"],)
        for user, rows in by_user(a)
        for row in rows
        if user != (None,) and row["n"] == rows[-1]["n"]
    ],
}


@pytest.mark.slow
@settings(max_examples=20)
@given(
    a=TABLES,
    b=TABLES,
    query=st.sampled_from(list(QUERIES)),
    key=st.sampled_from(["user", "user", None]),
    **SETTINGS,
)
def test_it_equals_the_model(a, b, query, key, limits, workers):
    step = {"type": "sql", "input": ["a", "b"], "query": query, "key": key}
    found, _ = run([step], limits, workers, a=a, b=b)
    wanted = QUERIES[query](a.to_pylist(), b.to_pylist())
    assert Counter(repr(tuple(row.values())) for row in found) == Counter(map(repr, wanted))


def test_without_a_key_the_order_is_that_of_the_query_or_else_of_the_input(job):
    rows = job.csv(id=range(5000, 0, -1), split_bytes=2000)
    for query, wanted in [
        ("from input", range(5000, 0, -1)),
        ("from input order by id", range(1, 5001)),
    ]:
        assert values(job.through(rows, {"type": "sql", "query": query})) == list(wanted)


def test_types_are_those_that_other_steps_give(job):
    query = (
        "select sum(x) as s, x * 0.5 as half, '2026-01-01'::timestamp as t from input group by x"
    )
    table = job.table(job.parquet(x=[1]), {"type": "sql", "query": query})
    assert table.schema.types == [pa.int64(), pa.float64(), pa.timestamp("us", "UTC")]


def test_below_a_split_it_runs_on_each_part(job):
    split = {"type": "split", "name": "parts", "where": {"train": "x < 3", "eval": "otherwise"}}
    count = {"type": "sql", "query": "select count(*) as id from parts"}
    out = job.through(job.parquet(x=[1, 2, 3]), split, count)
    assert (values(out / "train"), values(out / "eval")) == ([2], [1])


@pytest.mark.slow
def test_as_a_transform_its_inputs_go_by_their_places(job):
    from apache_beam.testing.util import assert_that, equal_to

    with beam.Pipeline() as pipeline:
        a, b = (
            pipeline
            | name >> beam.Create([{"x": x}])
            | f"{name}s" >> FromRows(schema={"x": "int64"})
            for name, x in [("a", 2), ("b", 3)]
        )
        product = (a, b) | Sql(query="select a.x * b.x as x from input a, input_2 b")
        assert_that(product | ToRows(), equal_to([{"x": 6}]))


@given(st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=9), max_size=6))
def test_an_id_follows_from_the_values_and_the_rank_among_equal_rows(batches):
    def ids(batches):
        made = ContentIds(0)
        return [id for xs in batches for id in made.of(pa.record_batch({"x": xs})).tolist()]

    xs = [x for batch in batches for x in batch]
    found = ids(batches)
    assert len(set(found)) == len(xs)
    for value in set(xs):
        assert (
            ids([[value] * xs.count(value)])
            == np.array(found, np.uint64)[np.equal(xs, value)].tolist()
        )


def test_ids_still_differ_past_what_is_remembered(resize):
    resize(remembered_ids=3)
    made = ContentIds(0)
    assert len({id for _ in range(9) for id in made.of(pa.record_batch({"x": [1, 1]}))}) == 18


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("select nme from rows", "there is no column 'nme'. Did you mean 'name'"),
        ("from row", "there is no table 'row'. Did you mean 'rows'"),
        ("from 'in.parquet'", "no table 'in.parquet'. A query reads only its step's inputs"),
        ("from read_csv('job.yaml')", r"read_csv\(\) cannot be used"),
        ("from rows where name in (from glob('*'))", r"glob\(\) cannot be used"),
        ("from duckdb_settings()", "cannot be used"),
        ("from information_schema.tables", "there is no table"),
        ("select now() from rows", r"now\(\) cannot be used"),
        ("select current_date from rows", "current_date cannot be used"),
        ("from rows order by random()", r"random\(\) cannot be used"),
        ("select uuid() from rows", r"uuid\(\) cannot be used"),
        ("from rows using sample 1", "SAMPLE cannot be used"),
        ("from rows tablesample 10%", "SAMPLE cannot be used"),
        ("select current_setting('threads')", "cannot be used"),
        ("copy rows to 'out.csv'", "not one SELECT"),
        ("from rows; from rows", "not one SELECT"),
        ("describe rows", "not one SELECT"),
        ("select name, name from rows", "two columns called 'name'"),
    ],
)
def test_a_bad_query_fails_at_plan_with_its_line(job, query, message):
    job.parquet(name=["a"])
    (job.folder / "job.yaml").write_text(
        "steps:\n  - {type: read_parquet, name: rows, path: in.parquet}\n  - type: sql\n"
        f'    query: "{query}"\n  - {{type: write_csv, path: out}}\n'
    )
    with pytest.raises(ConfigError, match=f"line 4, key 'query'.*{message}"):
        recordmill.run("job.yaml")


def by_key(query):
    schema = pa.schema(dict.fromkeys("kxy", pa.int64()))
    return Query.check(query, {"a": 0, "b": 1}, [schema, schema], ["k"])


@pytest.mark.parametrize(
    "query",
    [
        "select x + 1 from a where y > 0",
        "select k, count(*) from a group by 1 order by k",
        "select k, x, sum(y) from a group by k, rollup (x)",
        "select distinct k, x from a",
        "select distinct on (k) x from a",
        "select a.x from a, b where a.k = b.k and a.x < b.x",
        "select coalesce(a.k, b.k) as k, count(*) from a full join b on a.k = b.k group by all",
        "select b.y from a asof left join b using (k, x)",
        "from a natural join b",
        "from a where k in (select k from b group by k having count(*) > 1)",
        "from a where not exists (from b where b.k = a.k limit 1)",
        "with t as (select k, avg(x) m from a group by k) select x - m from a join t using (k)",
        "select k from a except select k from b",
        "select x, n from a, range(3) t(n)",
        "select x, v from a left join (values (1, 2)) t(x, v) using (x)",
        "select sum(x) over w from a window w as (partition by k, y)",
        "unpivot a on x, y",
    ],
)
def test_queries_that_go_by_the_key(query):
    assert by_key(query).schema


@pytest.mark.parametrize(
    ("query", "part"),
    [
        ("select count(*) from a", "aggregates"),
        ("select x, count(*) from a group by x", "aggregates"),
        ("select x, count(*) from a group by all", "aggregates"),
        ("select k, count(*) from a group by rollup (k)", "aggregates"),
        ("select x / sum(x) over () from a", "OVER"),
        ("from a qualify row_number() over (partition by x) = 1", "OVER"),
        ("select distinct x from a", "DISTINCT"),
        ("select distinct * from (select * exclude (k) from a)", "DISTINCT"),
        ("from a limit 5", "LIMIT"),
        ("from a order by x", "ORDER BY"),
        ("select a.x from a, b", "JOIN"),
        ("select a.x from a join b using (x)", "JOIN"),
        ("select a.x from a left join b on a.k = b.k or a.x = b.x", "JOIN"),
        ("select n from range(3) t(n) left join a on n = x", "JOIN"),
        ("from a where x > (select avg(x) from a)", "aggregates"),
        ("from a where x in (select x from b)", "subquery"),
        ("select x from a union select x from b", "UNION"),
        ("select x from a union all select 1", "UNION"),
        ("select k, count(*) from (select x as k from a) group by k", "SELECT"),
        ("select k, count(*) from (select * replace (x as k) from a) group by k", "SELECT"),
        ("with t as (select max(x) m from a) from a, t", "aggregates"),
        ("from range(3)", "FROM"),
    ],
)
def test_a_query_whose_rows_would_depend_on_the_partitions_is_refused(query, part):
    with pytest.raises(ValueError, match=f"so its {part} must"):
        by_key(query)


def test_failures_of_a_run(job):
    rows = job.parquet(name=["a"] * 300)
    with pytest.raises(DataError, match=r"cannot run its query: .*TRY_CAST"):
        job.table(rows, {"type": "sql", "query": "select name::int from input"})
    with pytest.raises(DataError, match=r"more than max_added_rows \(1,000\)"):
        query = "select a.name from input a, input b"
        job.table(rows, {"type": "sql", "query": query, "max_added_rows": 1000})
