"""What Iceberg and Delta must both do, with their own libraries as judges."""

import datetime
import decimal
import pickle
from concurrent.futures import ThreadPoolExecutor

import deltalake
import pyarrow as pa
import pytest
from pyiceberg.catalog.sql import SqlCatalog

from recordmill import ConfigError, Context, DataError, OutputConflictError, StorageError
from recordmill.io_connectors import DeltaSink, DeltaSource, IcebergSink, IcebergSource
from tests.support.helpers import new_run, read_table, write_table
from tests.support.table_contract import TableContract

DAYS = pa.table({"id": range(6), "ds": ["1", "b/c d%20", None] * 2})


def staged(sink, rows, **run):
    ticket = sink.begin(new_run(**run), rows.schema)
    return ticket, [sink.write(ticket, 0, rows.to_batches(), Context())]


def by_id(rows):
    return sorted(rows.to_pylist(), key=lambda row: row["id"])


def ids(rows):
    return sorted(rows["id"].to_pylist())


class FileTableContract(TableContract):
    """Also needs `judged`, which reads the table through its own library."""

    def test_the_library_reads_every_type(self, make_sink, make_source, judged):
        moment = datetime.datetime(2026, 1, 31, 1, 2, 3, 456789, datetime.UTC)
        columns = {
            "id": pa.array([1, 2], pa.uint8()),
            "a b.c": [float("inf"), None],
            "flag": [True, None],
            "blob": [b"\xff", None],
            "day": [moment.date(), None],
            "at": [moment, None],
            "price": [decimal.Decimal("1.25"), None],
            "fixed": pa.array([[1, 2], None], pa.list_(pa.uint8(), 2)),
            "pair": [{"a": 1, "b c": ["x"]}, None],
            "tags": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int64())),
        }
        rows = pa.table(columns)
        write_table(make_sink(), rows, shards=2)
        assert by_id(judged()) == rows.to_pylist()
        assert read_table(make_source()).to_pylist() == rows.to_pylist()

    def test_a_null_list_of_structs_stays_null(self, make_sink, make_source):
        rows = pa.table({"items": [[{"a": 1}, None], None, []]})
        write_table(make_sink(), rows)
        assert read_table(make_source()) == rows

    def test_partitions(self, make_sink, make_source, judged):
        write_table(make_sink(partition_by="ds"), DAYS)
        assert by_id(judged()) == DAYS.to_pylist()
        assert read_table(make_source()).sort_by("id") == DAYS
        assert ids(read_table(make_source(partition=["ds=1", {"ds": None}]))) == [0, 2, 3, 5]
        assert len(make_source(partition={"ds": "b/c d%20"}).plan().splits) == 1
        only_keys = make_source(partition="ds=1", columns="ds")
        assert read_table(only_keys).to_pylist() == [{"ds": "1"}] * 2
        with pytest.raises(DataError, match="no partition ds=2"):
            make_source(partition={"ds": [1, 2]}).plan()
        with pytest.raises(ConfigError, match="'id' is not a partition key"):
            make_source(partition="id=1").plan()
        with pytest.raises(ConfigError, match="already partitioned by ds"):
            make_sink(partition_by="id").check(DAYS.schema)

    def test_typed_partitions(self, make_sink, make_source, judged):
        moment = datetime.datetime(2026, 1, 31, 1, 2, 3, 456789, datetime.UTC)
        keys = {"day": moment.date(), "at": moment, "n": -7, "flag": True}
        rows = pa.table({"id": [1, 2]} | {key: [value, None] for key, value in keys.items()})
        for _ in range(2):
            write_table(make_sink(partition_by=list(keys), mode="overwrite_partitions"), rows)
        assert by_id(judged()) == rows.to_pylist()
        wanted = "day=2026-01-31/at=2026-01-31 01:02:03.456789/n=-7/flag=true"
        assert read_table(make_source(partition=wanted)) == rows[:1]

    def test_overwriting_only_the_partitions_written(self, make_sink, make_source, judged):
        write_table(make_sink(partition_by="ds"), DAYS)
        untouched = make_source(partition="ds=1").plan().inputs
        new = pa.table({"id": [7, 8, 9], "ds": ["b/c d%20", None, "new"]})
        write_table(make_sink(mode="overwrite_partitions"), new, overwrite=True)
        assert ids(judged()) == [0, 3, 7, 8, 9]
        assert make_source(partition="ds=1").plan().inputs == untouched

    def test_a_plan_keeps_its_version(self, stored, make_sink, make_source, judged):
        source = make_source()
        plan = source.plan()
        write_table(make_sink(mode="overwrite"), stored[:1])
        batches = [
            one for split in plan.splits for one in source.read(split, plan.schema, Context())
        ]
        assert pa.Table.from_batches(batches) == stored
        assert len(judged()) == 1

    def test_a_retry_of_an_append_adds_nothing(self, stored, make_sink, judged):
        sink = make_sink()
        assert sink.published("job") is None
        output = write_table(sink, stored, fingerprint="job")
        write_table(sink, stored[:1])
        assert sink.published("job") == output == write_table(sink, stored, fingerprint="job")
        assert len(judged()) == 2 * len(stored) + 1

    def test_an_overwrite_that_was_replaced_is_written_again(self, table, make_sink, judged):
        sink = make_sink(mode="overwrite")
        write_table(sink, table, fingerprint="job")
        assert sink.published("job")
        write_table(sink, table[:1])
        assert sink.published("job") is None
        write_table(sink, table, fingerprint="job")
        assert ids(judged()) == ids(table)

    @pytest.mark.parametrize("exists", [True, False])
    def test_simultaneous_commits(self, table, make_sink, judged, exists):
        sink = make_sink()
        if exists:
            write_table(sink, table)
        runs = [staged(sink, table, fingerprint=name) for name in ("same", "same", "other")]
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda run: sink.commit(*run), runs))
        assert len(judged()) == (2 + exists) * len(table)

    def test_a_table_made_otherwise_during_the_run(self, table, make_sink):
        run = staged(make_sink(), table)
        write_table(make_sink(), DAYS)
        with pytest.raises(OutputConflictError, match="changed during the run"):
            make_sink().commit(*run)

    def test_looking_and_aborting_leave_no_table(self, table, make_sink, make_source, tmp_path):
        sink = make_sink()
        sink.check(table.schema)
        with pytest.raises(DataError, match="there is no"):
            make_source().plan()
        assert not list(tmp_path.iterdir())
        sink.abort(staged(sink, table)[0])
        assert not list(tmp_path.rglob("*.parquet"))
        with pytest.raises(DataError, match="there is no"):
            make_source().plan()

    def test_a_lost_or_damaged_file(self, stored, make_source, tmp_path):
        file = min(tmp_path.rglob("part-*.parquet"))
        file.write_bytes(file.read_bytes()[:-9])
        with pytest.raises(DataError, match=f"{file.name}: this data file is damaged"):
            read_table(make_source())
        file.unlink()
        with pytest.raises(DataError, match=f"{file.name}: this data file is gone"):
            read_table(make_source())

    def test_a_column_of_no_type_cannot_make_a_table(self, make_sink):
        with pytest.raises(ConfigError, match="column 'empty'"):
            make_sink().check(pa.schema({"empty": pa.null()}))


class TestIceberg(FileTableContract):
    @pytest.fixture
    def make_source(self, tmp_path):
        return lambda **options: IcebergSource(table="db.t", catalog=tmp_path / "w", **options)

    @pytest.fixture
    def make_sink(self, tmp_path):
        return lambda **options: IcebergSink(table="db.t", catalog=tmp_path / "w", **options)

    @pytest.fixture
    def judged(self, tmp_path):
        uri = f"sqlite:///{tmp_path}/w/catalog.db"
        return lambda: SqlCatalog("default", uri=uri).load_table("db.t").scan().to_arrow()


class TestDelta(FileTableContract):
    @pytest.fixture
    def make_source(self, tmp_path):
        return lambda **options: DeltaSource(table=tmp_path / "a table", **options)

    @pytest.fixture
    def make_sink(self, tmp_path):
        return lambda **options: DeltaSink(table=tmp_path / "a table", **options)

    @pytest.fixture
    def judged(self, tmp_path):
        return lambda: pa.table(deltalake.DeltaTable(tmp_path / "a table").scan())


@pytest.mark.parametrize(
    ("kind", "option", "key", "value"),
    [
        (IcebergSink, "catalog", "s3.secret-access-key", "hunter2"),
        (IcebergSource, "catalog", "uri", "postgresql://me:hunter2@127.0.0.1/db"),
        (DeltaSink, "storage_options", "AWS_SESSION_TOKEN", "hunter2"),
        (DeltaSource, "storage_options", "account_key", "hunter2"),
    ],
)
def test_a_secret_is_named_not_given(kind, option, key, value, monkeypatch):
    with pytest.raises(ConfigError, match=f"{key}: env:THE_VARIABLE") as caught:
        kind(table="db.t", **{option: {key: value}})
    assert "hunter2" not in str(caught.value)
    monkeypatch.setenv("MINE", value)
    assert b"hunter2" not in pickle.dumps(kind(table="db.t", **{option: {key: "env:MINE"}}))


def test_an_error_hides_what_came_from_the_environment(monkeypatch):
    source = IcebergSource(table="db.t", catalog={"type": "env:MINE"})
    with pytest.raises(ConfigError, match="MINE, which is unset"):
        source.plan()
    monkeypatch.setenv("MINE", "hunter2")
    with pytest.raises(StorageError, match=r"'\*\*\*' is not a valid"):
        source.plan()
