"""`read_sql` on a real PostgreSQL and on SQLite, judged by psycopg and Python's sqlite3."""

import contextlib
import datetime
import decimal
import importlib.util
import json
import pickle
import sqlite3
import uuid

import pyarrow as pa
import pytest

from recordmill import ConfigError, Context, DataError, StorageError, open_dataset
from recordmill.io_connectors import SqlSource
from recordmill.io_connectors.in_process import read_all
from recordmill.io_connectors.tables.sql.address import parse_url
from tests.support.cluster import wait_for
from tests.support.contract import SourceContract
from tests.support.helpers import read_table
from tests.support.postgres import PASSWORD, postgres_server
from tests.support.workbench import command, contents, values


class Server:
    """A database with a table `t`, and a connection that does not go through ADBC."""

    def __init__(self, url, connection):
        self.url, self.run = url, connection.execute
        self.run("drop table if exists t")

    def fill(self, rows):
        self.run("create table t (id bigint, score double precision, name text)")
        self.run(
            "with recursive n(i) as (select 0 union all select i + 1 from n where i + 1 < "
            f"{rows}) insert into t select i, i / 4.0, 'row ' || (i % 7) from n"
        )

    def source(self, **options):
        return SqlSource(url=self.url, **({} if "query" in options else {"table": "t"}) | options)

    def step(self, **options):
        return {"type": "read_sql", "url": self.url, "table": "t", **options}


@pytest.fixture(scope="module")
def postgres_url():
    with postgres_server() as url:
        yield url


@pytest.fixture
def postgres(postgres_url):
    import psycopg

    with psycopg.connect(postgres_url, autocommit=True) as connection:
        # A snapshot that an earlier test's source still holds.
        connection.execute(f"select pg_terminate_backend(pid, 5000) {OTHER_SESSIONS}")
        yield Server(postgres_url, connection)


@pytest.fixture
def sqlite(tmp_path):
    path = tmp_path / "a b?.db"
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        yield Server(f"sqlite:///{path}", connection)


@pytest.fixture(params=[pytest.param("postgres", marks=pytest.mark.judged), "sqlite"])
def database(request):
    return request.getfixturevalue(request.param)


OTHER_SESSIONS = (
    "from pg_stat_activity where backend_type = 'client backend' and pid <> pg_backend_pid()"
)


class TestSql(SourceContract):
    def split_options(self):
        return [{"split_by": None}, *({"split_bytes": size} for size in (1, 100, 1000))]

    @pytest.fixture
    def stored(self, database):
        database.fill(12)
        database.run("insert into t values (null, null, 'no key')")
        rows = database.run("select * from t").fetchall()
        return pa.table(list(zip(*rows, strict=True)), ["id", "score", "name"])

    @pytest.fixture
    def make_source(self, database):
        return lambda **options: database.source(**{"split_by": "id", "version": 1} | options)


@pytest.mark.parametrize("key", ["name", "score"])
def test_any_key_gives_each_row_once(database, key):
    database.fill(30)
    database.run("insert into t values (30, null, 'it''s $1 \\'), (31, 1e300, null), (32, 0.1, '')")
    source = database.source(split_by=key, split_bytes=100)
    assert len(source.plan().splits) > 4
    assert sorted(read_table(source)["id"].to_pylist()) == list(range(33))


@pytest.mark.parametrize(
    ("condition", "parameters"),
    [
        ("name <> $2 and id >= $1", [3, "'; drop table t; --"]),
        ("id >= ? and name <> ?", [3, "?"]),
        ("id >= :low /* :no */ and name <> ':no $1 ?;' and id + 1 > :low", {"low": 3}),
    ],
)
def test_parameters_are_bound(database, condition, parameters):
    database.fill(9)
    query = f"select id from t where {condition}; -- the end"
    source = database.source(query=query, parameters=parameters, split_by="id", split_bytes=16)
    assert read_table(source)["id"].to_pylist() == list(range(3, 9))


def test_no_rows_keep_their_types(database):
    database.fill(1)
    database.run("delete from t")
    found = read_table(database.source(split_by="id"))
    assert found.schema.types == [pa.int64(), pa.float64(), pa.string()] and not len(found)


@pytest.mark.slow
@pytest.mark.parametrize("parameters", [[], [0]])
def test_a_large_result_comes_in_batches(database, parameters):
    database.fill(140_000)
    query = f"select id, name, name as again from t where id >= {'$1' if parameters else 0}"
    source = database.source(query=query, parameters=parameters)
    sizes = [len(batch) for batch in read_all(source, source.plan())]
    assert sum(sizes) == 140_000 and len(sizes) > 1


def test_all_ranges_see_one_snapshot(database):
    if database.url.startswith("sqlite"):
        database.run("pragma journal_mode = wal")
    database.fill(20)
    source = database.source(split_by="id", split_bytes=100)
    plan = source.plan()
    batches = read_all(source, plan)
    ids = next(batches)["id"].to_pylist()
    database.run("update t set id = 19 - id + 1000 * (id % 2)")
    assert len(ids) < 20
    assert ids + [n for batch in batches for n in batch["id"].to_pylist()] == list(range(20))


def test_a_sqlite_file_without_a_log_must_not_change(sqlite):
    sqlite.fill(20)
    source = sqlite.source()
    plan = source.plan()
    sqlite.run("insert into t values (1, 1, hex(zeroblob(9000)))")
    with pytest.raises(DataError, match="changed during the run"):
        list(read_all(source, plan))


@pytest.mark.slow
def test_only_a_version_makes_a_job_up_to_date(database, job):
    database.fill(3)
    write = {"type": "write_parquet", "path": "out"}
    steps = [database.step(**own) for own in ({}, {}, *({"version": n} for n in (1, 1, 2)))]
    runs = [job.run(step, write, overwrite=True).status for step in steps]
    assert runs == ["written", "written", "written", "up_to_date", "written"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"table": "t; drop table t"}, "no such table|does not exist"),
        ({"query": "select 1) as s; drop table t; select (1"}, "one statement"),
        ({"query": "delete from t returning id"}, "syntax error"),
        ({"query": "select $1, $2", "parameters": [1]}, "gives 1 value"),
        ({"split_by": "idd"}, "Did you mean 'id'"),
        ({"table": None, "query": None, "parameters": [1]}, "needs `query`"),
    ],
)
def test_mistakes_change_nothing(database, options, message):
    database.fill(3)
    with pytest.raises((ConfigError, StorageError), match=message):
        read_table(database.source(**options))
    assert database.run("select count(*) from t").fetchone() == (3,)


def test_postgres_types(postgres):
    postgres.run("drop type if exists mood; create type mood as enum ('ok')")
    same = (
        "true as a, 2::int2 as b, 1.50::numeric(5, 2) as c, 1 / 3.0 as d, '\\xff'::bytea as e, "
        "date '0001-01-01' as f, timestamptz '2024-02-29 01:02:03.000004+02' as g, "
        "array[1, null] as h, 'ok'::mood as i, 4294967295::oid as j, time '01:02' as k"
    )
    cursor = postgres.run(f"select {same}")
    wanted = dict(zip("abcdefghijk", cursor.fetchone(), strict=True))
    assert read_table(postgres.source(query=f"select {same}")).to_pylist() == [wanted]
    key = str(uuid.UUID(int=5))
    source = postgres.source(
        query=f"select '{key}'::uuid as a, 1.5::money as b, array[[1], [2]] as c, "
        "interval '1 month' as d, 1e40 as e, '{\"a\": [1]}'::jsonb as f, $1::date as g",
        parameters=["2024-02-29"],
    )
    *found, tree, day = read_table(source).to_pylist()[0].values()
    assert found == [key, decimal.Decimal("1.50"), "{{1},{2}}", "1 mon", str(10**40)]
    assert (json.loads(tree), day) == ({"a": [1]}, datetime.date(2024, 2, 29))
    assert [warning[:10] for warning in source.plan().warnings] == ["column 'c'", "column 'e'"]


@pytest.mark.parametrize("value", ["'infinity'::date", "'-infinity'::timestamp", "'NaN'::numeric"])
def test_a_value_that_arrow_lacks_fails_unless_it_is_declared_text(postgres, value):
    query = f"select {value} as x"
    with pytest.raises(DataError, match="column 'x'.*Declare"):
        read_table(postgres.source(query=query))
    found = read_table(postgres.source(query=query, schema={"x": "string"}))
    assert found["x"].to_pylist() == [value.split("'")[1]]


@pytest.mark.parametrize(
    ("early", "late", "wanted"),
    [
        (None, "x", [None, "x"]),
        (None, 0.5, [None, 0.5]),
        (1, 0.5, [1.0, 0.5]),
        (0.5, 2**53 + 1, ["0.5", "9007199254740993"]),
        ("x", 0.123456789012, ["x", "0.123456789012"]),
        (1, "", ["1", ""]),
        ("x", b"\xff", [b"x", b"\xff"]),
    ],
)
@pytest.mark.parametrize("rows", [1, 1500])
def test_a_late_sqlite_value_widens_its_column(sqlite, early, late, wanted, rows):
    sqlite.fill(rows)
    sqlite.run("alter table t add column x")
    sqlite.run("update t set x = ?", [early])
    sqlite.run("insert into t (id, x) values (9999, ?)", [late])
    found = read_table(sqlite.source(split_by="id", split_bytes=20_000))["x"].to_pylist()
    assert repr(found) == repr(wanted[:1] * rows + wanted[1:])


def test_sqlite_dates_and_flags_are_declared(sqlite):
    types = {"at": "timestamp", "day": "date", "good": "bool"}
    query = "select '2024-02-29 01:02:03' as at, '2024-02-29' as day, 1 as good"
    at = datetime.datetime(2024, 2, 29, 1, 2, 3, tzinfo=datetime.UTC)
    found = open_dataset(sqlite.url, query=query, schema=types).to_arrow()
    assert found.to_pylist() == [{"at": at, "day": at.date(), "good": True}]


@pytest.mark.parametrize("parameters", [[], [0]])
def test_a_lost_connection_publishes_nothing(postgres, job, parameters):
    postgres.fill(400_000)
    # Counting leaves this column out, so only a reader meets the row that ends its session.
    postgres.run(
        "create or replace function ends(id bigint) returns bool stable language plpgsql as "
        "'begin return id = 390000 and pg_terminate_backend(pg_backend_pid()); end'"
    )
    query = f"select *, ends(id) from t where id >= {'$1' if parameters else 0}"
    read = postgres.step(table=None, query=query, parameters=parameters)
    source = postgres.source(query=query, parameters=parameters)
    assert len(next(read_all(source, source.plan())))
    source.release()
    with pytest.raises(StorageError, match="cannot read postgresql://mill@127.0.0.1"):
        job.run(read, {"type": "write_parquet", "path": "out"})
    assert not contents("out")
    wait_for(lambda: postgres.run(f"select count(*) {OTHER_SESSIONS}").fetchone() == (0,), 10)


def test_a_lost_snapshot_is_not_replaced_by_a_newer_one(postgres):
    postgres.fill(3)
    source = postgres.source()
    plan = source.plan()
    postgres.run(f"select pg_terminate_backend(pid, 5000) {OTHER_SESSIONS}")
    with pytest.raises(StorageError, match="held the snapshot was lost"):
        list(source.read(plan.splits[0], plan.schema, Context()))


def test_the_password_is_shown_and_stored_nowhere(postgres, job):
    postgres.fill(3)
    source = postgres.source()
    seen = [repr(source), str(pickle.dumps([source, source.plan()]))]
    steps = [postgres.step(), {"type": "write_parquet", "path": "out"}]
    (job.folder / "job.yaml").write_text(json.dumps({"steps": steps}))
    wrong = postgres.url.replace(PASSWORD, f"{PASSWORD}@/%zz")
    for code, words in [
        (0, ["plan", "job.yaml"]),
        (0, ["run", "job.yaml", "--debug", "--json"]),
        (1, ["cat", wrong, "-O", "table=t", "--debug"]),
        (2, ["inspect", postgres.url.replace("postgresql", "mysql")]),
    ]:
        done = command(*words)
        assert done.returncode == code, done.stderr
        seen += [done.stdout, done.stderr]
    assert values("out") == [0, 1, 2]
    assert PASSWORD not in str([seen, contents("out")])


def test_other_processes_take_the_url_from_a_variable(postgres, job, monkeypatch):
    postgres.fill(3)
    monkeypatch.setenv("SHOP", postgres.url)
    how = {"beam_options": ["--direct_running_mode=multi_processing"], "workers": 1}
    assert values(job.through(postgres.step(url="env:SHOP", split_by="id"), **how)) == [0, 1, 2]
    with pytest.raises(ConfigError, match="write env:THE_VARIABLE"):
        job.through(postgres.step(), **how)


@pytest.mark.parametrize(
    ("url", "public", "secrets"),
    [
        ("postgres://u:p@ss/w@h:1/d", "u@h:1/d", ["password=p%40ss%2Fw"]),
        ("postgresql+psycopg://u:a%20b@h", "u@h", ["password=a%20b"]),
        ("postgresql://h:1/d?user=a@b&password=x", "h:1/d?user=a@b", ["password=x"]),
        ("postgresql://u@h:1/d", "u@h:1/d", []),
    ],
)
def test_urls(url, public, secrets):
    address = parse_url(url)
    assert (address.public, list(address.secrets)) == (f"postgresql://{public}", secrets)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match="pip install 'adbc-driver-postgresql"):
        SqlSource(url="env:SHOP", table="t")


def test_json_that_spans_lines_is_written_on_one(postgres, job):
    read = postgres.step(table=None, query='select \'{\n"a": [1,\n"x"]}\'::json as tree')
    (shard,) = job.through(read, to="jsonl").glob("*.jsonl")
    assert list(map(json.loads, shard.read_text().splitlines())) == [{"tree": {"a": [1, "x"]}}]


@pytest.mark.parametrize(
    "query",
    [
        "select row_number() over (order by random()) as k, id from t",
        "select abs(random()) as k, id from t",
        "select * from hidden",
        "select id as k, id from (select id from t limit 200) as some_rows",
        "select id as k, id from t where current_timestamp is not null",
    ],
)
def test_a_query_that_may_give_other_rows_each_time_runs_once(database, query):
    database.fill(200)
    database.run("create view shuffled as select abs(random()) as k, id from t")
    database.run("create view hidden as select * from shuffled")
    try:
        for options in ({"query": query}, {"table": "hidden"}):
            source = database.source(**options, split_by="k", split_bytes=500)
            table, splits = read_table(source), source.plan().splits
            source.release()
            assert sorted(table["id"].to_pylist()) == list(range(200)) and len(splits) == 1
            assert table["k"].to_pylist() == sorted(table["k"].to_pylist())
    finally:
        database.run("drop view hidden")
        database.run("drop view shuffled")


@pytest.mark.judged
@pytest.mark.parametrize(
    ("rest", "is_split"),
    [
        (", upper(name), to_char(score, '9.9') from t where id > :least", True),
        (" from t tablesample bernoulli (50) where id > :least", False),
        (", now() from t where id > :least", False),
        (', "Began"() from t where id > :least', False),
        (", 'today'::date from t where id > :least", False),
    ],
)
def test_postgres_splits_only_what_repeats(postgres, rest, is_split):
    postgres.fill(200)
    postgres.run(
        'create or replace function "Began"() returns timestamptz stable language plpgsql '
        "as 'begin return now(); end'"
    )
    options = {"parameters": {"least": 3}, "split_by": "id", "split_bytes": 500}
    source = postgres.source(query=f"select id{rest}", **options)
    assert (len(source.plan().splits) > 1) == is_split


@pytest.mark.judged
@pytest.mark.parametrize("kind", ["numeric", "numeric(10,2)"])
def test_nan_in_a_decimal_is_named(postgres, kind):
    postgres.run(f"create table t (v {kind}); insert into t values (3.14), ('NaN')")
    with pytest.raises(DataError, match="column 'v': it holds NaN.*float64"):
        read_table(postgres.source())
    floats = read_table(postgres.source(schema={"v": "float64"}))["v"].to_pylist()
    assert list(map(str, floats)) == ["3.14", "nan"]
