"""Iceberg on a REST catalog that alone has the keys to its store."""

import logging
import multiprocessing
import pickle
import traceback

import numpy as np
import pyarrow as pa
import pytest
import s3fs

from recordmill import ConfigError, Context, DataError, RecordmillError, StorageError, open_dataset
from recordmill.errors import OutputConflictError
from recordmill.io_connectors import IcebergSink, IcebergSource, storage
from tests.support.helpers import new_run, read_table, write_table
from tests.support.iceberg_server import SECRET_MARK, TOKEN, rest_catalog

pytestmark = pytest.mark.judged

ROWS = pa.table({"id": range(6), "ds": ["1", "1", "1", "2", "2", "2"]})
SIGNING = ["signer", "remote-signing-enabled", "py-io-impl"]


@pytest.fixture
def catalog(s3, s3_server, monkeypatch):
    monkeypatch.setenv("CATALOG_TOKEN", TOKEN)
    with rest_catalog(s3, s3_server["AWS_ENDPOINT_URL"]) as started:
        yield started


@pytest.fixture
def where(catalog):
    return {"table": "db.t", "catalog": {"uri": catalog.url, "token": "env:CATALOG_TOKEN"}}


def stored(catalog):
    found = s3fs.S3FileSystem(use_listings_cache=False).find(catalog.warehouse, detail=True)
    return {f"s3://{name}": facts["size"] for name, facts in found.items() if facts["size"]}


def staged(sink, rows=ROWS):
    ticket = sink.begin(new_run(), rows.schema)
    return ticket, [sink.write(ticket, 0, rows.to_batches(), Context())]


@pytest.mark.parametrize("access", ["config", "storage-credentials", *SIGNING])
def test_a_new_table_is_written_and_read_with_what_the_catalog_grants(catalog, where, access):
    catalog.access = access
    write_table(IcebergSink(**where, partition_by="ds", mode="overwrite"), ROWS)
    assert read_table(IcebergSource(**where)) == ROWS
    (location,) = catalog.locations
    assert stored(catalog) and all(name.startswith(location) for name in stored(catalog))
    table = catalog.tables["db.t"]
    assert len(table.snapshots) == 1 and [*table.properties] == ["recordmill.entry"]
    write_table(IcebergSink(**where, mode="overwrite_partitions"), ROWS[5:])
    assert read_table(IcebergSource(**where))["id"].to_pylist() == [0, 1, 2, 5]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("access", ["config", "signer"])
def test_a_forked_process_reads_with_clients_of_its_own(catalog, where, access):
    catalog.access = access
    write_table(IcebergSink(**where), ROWS)
    data = open_dataset("db.t", format="iceberg", catalog=where["catalog"])
    assert data.to_arrow() == ROWS
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(data.to_arrow).get(timeout=60) == ROWS


def test_two_tables_each_keep_their_own_signer(catalog, where):
    catalog.access, other = "signer", where | {"table": "db.other"}
    write_table(IcebergSink(**where), ROWS)
    write_table(IcebergSink(**other), ROWS[:1])
    write_table(IcebergSink(**where), ROWS)
    assert [len(read_table(IcebergSource(**own))) for own in (where, other)] == [12, 1]


@pytest.mark.parametrize("access", ["config", "signer"])
def test_one_column_costs_its_own_bytes(catalog, where, access):
    catalog.access, numbers = access, np.random.default_rng(0).random((8, 40_000))
    write_table(IcebergSink(**where), pa.table(dict(zip("abcdefgh", numbers, strict=True))))
    catalog.gate.served.clear()
    assert read_table(IcebergSource(**where, columns=["b"]))["b"].to_pylist() == list(numbers[1])
    assert catalog.gate.served["bytes"] < 0.4 * sum(stored(catalog).values())


@pytest.mark.parametrize("access", ["config", "signer"])
def test_a_failed_job_leaves_nothing_and_the_next_may_have_other_columns(
    job, catalog, where, access
):
    catalog.access, write = access, {"type": "write_iceberg", **where}
    with pytest.raises(DataError):
        job.run(job.parquet(n=pa.array([1, 2**63], pa.uint64())), write)
    assert catalog.locations and not catalog.tables and not stored(catalog)
    steps = job.parquet(name=["a"]), write
    assert [job.run(*steps).status for _ in range(2)] == ["written", "up_to_date"]
    assert read_table(IcebergSource(**where)).to_pylist() == [{"name": "a"}]


@pytest.mark.parametrize("access", ["config", "signer"])
def test_an_abort_takes_the_files_and_the_new_table(catalog, where, access):
    catalog.access, sink = access, IcebergSink(**where)
    ticket, _ = staged(sink)
    assert stored(catalog)
    sink.abort(ticket)
    assert not catalog.tables and not stored(catalog)


@pytest.mark.parametrize(("kind", "fault"), [("create", "lost_reply"), ("commit", "deny")])
def test_a_failing_catalog_is_left_without_the_table(catalog, where, kind, fault):
    catalog.namespaces.add("db")
    catalog.fail(kind, fault)
    with pytest.raises(StorageError):
        write_table(IcebergSink(**where), ROWS)
    assert catalog.locations and not catalog.tables


def test_a_commit_whose_reply_is_lost_keeps_its_table_and_is_not_repeated(catalog, where):
    catalog.fail("commit", "lost_reply")
    with pytest.raises(StorageError, match="timed out"):
        write_table(IcebergSink(**where), ROWS, fingerprint="same")
    write_table(IcebergSink(**where), ROWS, fingerprint="same")
    assert read_table(IcebergSource(**where)) == ROWS


def test_a_table_that_another_run_has_begun_to_write_is_not_dropped(catalog, where):
    sink = IcebergSink(**where)
    (first, _), second = staged(sink), staged(sink)
    sink.abort(first)
    sink.commit(*second)
    assert read_table(IcebergSource(**where)) == ROWS


def test_nothing_is_created_before_the_run_begins(catalog, where):
    sink = IcebergSink(**where)
    sink.check(ROWS.schema)
    assert sink.published("any") is None
    with pytest.raises(ConfigError, match="no partitions"):
        IcebergSink(**where, mode="overwrite_partitions").begin(new_run(), ROWS.schema)
    assert not catalog.locations


@pytest.mark.parametrize("made_again", [False, True])
def test_files_never_join_a_table_that_lies_elsewhere(catalog, where, made_again):
    sink = IcebergSink(**where)
    work = staged(sink)
    catalog.tables.clear()
    if made_again:
        write_table(sink, ROWS)
    with pytest.raises(OutputConflictError, match="dropped or moved"):
        sink.commit(*work)


@pytest.mark.parametrize("access", ["config", "signer"])
def test_what_the_catalog_grants_is_shown_and_stored_nowhere(catalog, where, access, caplog, capfd):
    caplog.set_level(logging.INFO)
    catalog.access, sink = access, IcebergSink(**where)
    work = staged(sink)
    sink.commit(*work)
    source = IcebergSource(**where)
    plan = source.plan()
    seen = [str(pickle.dumps((sink, work, source, plan))), catalog.tables["db.t"].model_dump_json()]
    seen += [str(storage.read_bytes(name)) for name in stored(catalog)]
    catalog.fail("load", "garbled")
    with pytest.raises(StorageError, match="metadata") as garbled:
        source.plan()
    catalog.gate.admits = lambda *_: False
    with pytest.raises(StorageError, match=r"Not .*\*\*\*") as refused:
        staged(IcebergSink(**where, mode="overwrite"))
    with pytest.raises(RecordmillError, match="_recordmill/") as unread:
        staged(sink)
    seen += ["".join(traceback.format_exception(own.value)) for own in (garbled, refused, unread)]
    for text in (*seen, caplog.text, *capfd.readouterr()):
        assert SECRET_MARK not in text and TOKEN not in text
    assert "input_value" not in str(garbled.value)
