import datetime
import decimal
import logging
import os
import pickle
import time
import traceback
import uuid

import pyarrow as pa
import pytest

from recordmill import ConfigError, Context, DataError, StorageError
from recordmill.io_connectors import OdpsSink, OdpsSource
from tests.support.helpers import new_run, read_table, write_table
from tests.support.odps_server import CREDENTIALS
from tests.support.table_contract import TableContract

# Several of the protocol's chunks, and several batches.
MANY = pa.table({"id": range(30_000)})


class TestContract(TableContract):
    @pytest.fixture
    def url(self, server):
        return server.create("t", {"id": "bigint", "score": "float", "text": "string"})

    @pytest.fixture
    def make_source(self, url):
        return lambda **options: OdpsSource(table=url, **options)

    @pytest.fixture
    def make_sink(self, url):
        return lambda **options: OdpsSink(table=url, **options)


@pytest.fixture
def many(server):
    url = server.create("many", {"id": "bigint"})
    server.put("many", MANY)
    return url


@pytest.fixture
def daily(server):
    url = server.create("daily", {"id": "bigint"}, ["ds", "hour"])
    for number, spec in enumerate(["ds=1,hour=0", "ds=1,hour=1", "ds=2,hour=0", "ds=10,hour=0"]):
        server.put("daily", pa.table({"id": [number]}), spec)
    return url


@pytest.mark.slow
def test_partitions(daily):
    def ids(table=daily, **options):
        return read_table(OdpsSource(table=table, **options))["id"].to_pylist()

    assert ids() == [0, 1, 3, 2]
    assert ids(f"{daily}/ds=1") == [0, 1]
    assert ids(partition=["ds=2", "ds=1/hour=1", {"ds": 2}]) == [1, 2]
    assert ids(partition={"hour": 1}) == [1]
    assert read_table(OdpsSource(table=f"{daily}/ds=2", columns="ds")).to_pylist() == [{"ds": "2"}]
    with pytest.raises(DataError, match="no partition ds=3"):
        ids(partition={"ds": [2, 3]})
    with pytest.raises(ConfigError, match="Did you mean 'hour'"):
        ids(partition="huor=1")
    with pytest.raises(ConfigError, match="cannot be empty"):
        ids(partition={"ds": "1,hour=1"})


def test_writing_a_partition(server, daily):
    rows, url = pa.table({"ID": [7], "ds": [3]}), f"{daily}/hour=0/ds=3"
    with pytest.raises(ConfigError, match="create_partition"):
        write_table(OdpsSink(table=url), rows)
    with pytest.raises(ConfigError, match="ds=VALUE/hour=VALUE"):
        write_table(OdpsSink(table=f"{daily}/ds=3"), rows)
    for _ in range(2):
        write_table(OdpsSink(table=url, create_partition=True, mode="overwrite"), rows)
    assert server.rows("daily", "ds=3,hour=0").to_pylist() == [{"id": 7}]
    with pytest.raises(DataError, match="column 'ds': a row belongs to another partition"):
        write_table(OdpsSink(table=daily, partition="ds=1/hour=0"), rows)


def test_splits_share_one_download(server, many):
    assert read_table(OdpsSource(table=many, split_bytes=80_000)) == MANY
    assert (server.calls["download"], server.calls["data"]) == (1, 3)


@pytest.fixture
def in_shanghai():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "Asia/Shanghai")
        time.tzset()
        yield
    time.tzset()


def test_types_in_any_time_zone(server, in_shanghai):
    moment = datetime.datetime(2026, 1, 31, 23, 0, 0, 123000, datetime.UTC)
    columns = {
        "tiny": ("tinyint", -3),
        "flag": ("boolean", True),
        "blob": ("binary", b"\0\xff"),
        "day": ("date", moment.date()),
        "coarse": ("datetime", moment),
        "fine": ("timestamp", moment.replace(microsecond=123456)),
        "price": ("decimal(9,2)", decimal.Decimal("1.25")),
        "ids": ("array<bigint>", [1, None]),
        "pair": ("struct<a:bigint,b:string>", {"a": 1, "b": "x"}),
    }
    url = server.create("typed", {name: kind for name, (kind, _) in columns.items()})
    rows = pa.table({name: [value, None] for name, (_, value) in columns.items()})
    write_table(OdpsSink(table=url), rows)
    assert server.rows("typed")["coarse"][0].as_py() == moment.replace(tzinfo=None)
    assert read_table(OdpsSource(table=url)).to_pylist() == rows.to_pylist()


@pytest.mark.parametrize("kind", ["json", "decimal(9,0)"])
def test_a_type_that_pyodps_gets_wrong_can_be_left_out(server, kind):
    url = server.create("odd", {"odd": kind, "id": "bigint"})
    server.put("odd", pa.table({"odd": [None], "id": [4]}))
    with pytest.raises(ConfigError, match="column 'odd'"):
        OdpsSource(table=url).plan()
    assert read_table(OdpsSource(table=url, columns="id")).to_pylist() == [{"id": 4}]
    assert server.columns_asked == [["id"]]


@pytest.mark.parametrize("fault", ["short", "checksum", "throttle"])
def test_a_read_gets_over_a_fault(server, many, fault):
    server.fail("data", fault)
    assert read_table(OdpsSource(table=many)) == MANY
    assert server.calls["data"] == 2


@pytest.mark.parametrize(
    ("kind", "fault", "message"),
    [
        ("data", "empty", "sent 0 of the 30,000 rows"),
        ("data", "checksum", "Checksum"),
        ("data", "throttle", "FlowExceeded"),
        ("download", "throttle", "FlowExceeded"),
    ],
)
def test_a_read_gives_up(server, many, kind, fault, message):
    server.fail(kind, fault, times=1000)
    with pytest.raises(StorageError, match=message):
        read_table(OdpsSource(table=many, retries=0 if fault == "checksum" else 1))
    # pyodps gives a bad checksum five tries of its own, after the one that brought good rows.
    assert server.calls[kind] == (6 if fault == "checksum" else 2)


def test_a_table_that_changes_fails_the_read(server, many):
    source = OdpsSource(table=many)
    plan = source.plan()
    server.put("many", MANY[:5])
    with pytest.raises(DataError, match="changed"):
        list(source.read(plan.splits[0], plan.schema, Context()))


@pytest.mark.parametrize("kind", ["upload", "block", "commit"])
@pytest.mark.parametrize("fault", ["throttle", "lost_reply"])
def test_a_write_gets_over_a_fault_without_duplicates(server, many, kind, fault):
    server.fail(kind, fault)
    write_table(OdpsSink(table=many), MANY, shards=2)
    assert server.rows("many") == pa.concat_tables([MANY, MANY])
    assert server.calls["block"] == (3 if kind == "block" else 2)


@pytest.fixture
def no_waiting(monkeypatch):
    monkeypatch.setattr("recordmill.io_connectors.tables.odps.service._FIRST_WAIT", 0)


@pytest.mark.usefixtures("no_waiting")
@pytest.mark.parametrize("retries", [0, 3])
@pytest.mark.parametrize("fault", ["slow", "slow_lost_reply", "lost_reply"])
def test_a_commit_that_lands_is_waited_for_and_never_called_failed(server, many, fault, retries):
    server.fail("commit", fault)
    write_table(OdpsSink(table=many, retries=retries), MANY)
    assert server.rows("many") == pa.concat_tables([MANY, MANY])
    assert server.calls["commit"] == 1


@pytest.mark.usefixtures("no_waiting")
def test_a_commit_that_fails_while_closing_says_so(server, many):
    server.fail("commit", "slow_failure")
    with pytest.raises(StorageError, match="the upload is critical"):
        write_table(OdpsSink(table=many), MANY)
    assert server.rows("many") == MANY and server.calls["commit"] == 1


@pytest.mark.usefixtures("no_waiting")
@pytest.mark.parametrize("cause", ["closing for ever", "no answer"])
def test_a_commit_of_unknown_outcome_warns_against_a_blind_rerun(server, many, monkeypatch, cause):
    monkeypatch.setattr("recordmill.io_connectors.tables.odps.service._CLOSING_SECONDS", 0.05)
    server.closing_polls, commit = 10**9, server._commit

    def commit_and_fall_silent(*request):
        server.fail("status", "throttle", times=10**4 if cause == "no answer" else 0)
        return commit(*request)

    monkeypatch.setattr(server, "_commit", commit_and_fall_silent)
    server.fail("commit", "slow_lost_reply")
    with pytest.raises(StorageError, match=r"may still land.*before you run"):
        write_table(OdpsSink(table=many, retries=1), MANY)
    assert server.calls["commit"] == 1


def test_a_write_gives_up(server, many):
    server.fail("block", "throttle", times=1000)
    with pytest.raises(StorageError, match="FlowExceeded"):
        write_table(OdpsSink(table=many, retries=1), MANY)
    assert server.calls["block"] == 2
    assert server.rows("many") == MANY


def test_block_ids_stay_within_the_limit(many):
    sink = OdpsSink(table=many)
    ticket = sink.begin(new_run(), MANY.schema)
    assert sink.write(ticket, 19_999, MANY[:1].to_batches(), Context()).rows == 1
    with pytest.raises(ConfigError, match="at most 20,000 shards"):
        sink.write(ticket, 20_000, [], Context())


def test_no_secret_leaves_the_process(server, many, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("ALIBABA_CLOUD_SECURITY_TOKEN", "dummy-token")
    source, sink = OdpsSource(table=many), OdpsSink(table=many)
    sent = pickle.dumps([source, source.plan(), sink, sink.begin(new_run(), MANY.schema)])
    server.fail("data", "deny")
    with pytest.raises(StorageError, match="NoPermission") as caught:
        read_table(source)
    shown = repr(sent) + caplog.text + "".join(traceback.format_exception(caught.value))
    assert not [secret for secret in [*CREDENTIALS.values(), "dummy-token"] if secret in shown]


def test_what_is_required(server, many, monkeypatch):
    with pytest.raises(DataError, match="no such table"):
        OdpsSource(table=f"{many}_not").plan()
    with pytest.raises(ConfigError, match="should read odps://"):
        OdpsSource(table="many")
    monkeypatch.delenv("ODPS_TUNNEL_ENDPOINT")
    assert read_table(OdpsSource(table=many)) == MANY
    monkeypatch.delenv("ALIBABA_CLOUD_ACCESS_KEY_SECRET")
    with pytest.raises(ConfigError, match="ALIBABA_CLOUD_ACCESS_KEY_SECRET"):
        OdpsSource(table=many).plan()
    monkeypatch.delenv("ODPS_ENDPOINT")
    with pytest.raises(ConfigError, match="key 'endpoint'"):
        OdpsSource(table=many)


@pytest.mark.judged
@pytest.mark.skipif(
    "RECORDMILL_ODPS_PROJECT" not in os.environ,
    reason="opt in with RECORDMILL_ODPS_PROJECT, ODPS_ENDPOINT and credentials",
)
def test_the_real_service():
    from odps import ODPS

    project, name = os.environ["RECORDMILL_ODPS_PROJECT"], f"recordmill_{uuid.uuid4().hex}"
    keys = [os.environ[variable] for variable in CREDENTIALS]
    client = ODPS(*keys, project, os.environ["ODPS_ENDPOINT"], overwrite_global=False)
    table = client.create_table(name, ("id bigint", "ds string"), lifecycle=1)
    try:
        url = f"odps://{project}/tables/{name}/ds=1"
        for _ in range(2):
            write_table(OdpsSink(table=url, create_partition=True, mode="overwrite"), MANY, 3)
        slices = [OdpsSource(table=url, columns="id", slice_id=n, slice_count=2) for n in (0, 1)]
        assert pa.concat_tables(map(read_table, slices)).sort_by("id") == MANY
    finally:
        table.drop()
