"""Tables that pyiceberg wrote, and what only Iceberg has."""

import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestWriterV2,
)
from pyiceberg.typedef import Record
from pyiceberg.types import LongType, StringType

from recordmill import ConfigError, DataError
from recordmill.io_connectors import IcebergSink, IcebergSource
from tests.support.helpers import read_table, write_table

ROWS = pa.table({"id": pa.array(range(20), pa.int32()), "ds": ["1", "2"] * 10})


@pytest.fixture
def where(tmp_path):
    return {"table": "db.t", "catalog": {"uri": f"sqlite:///{tmp_path}/theirs.db"}}


@pytest.fixture
def create(where, tmp_path):
    catalog = SqlCatalog("theirs", warehouse=f"file://{tmp_path}", **where["catalog"])
    catalog.create_namespace("db")
    return lambda schema, **options: catalog.create_table("db.t", schema, **options)


def ours(where, **options):
    return read_table(IcebergSource(**where, **options)).sort_by("id").to_pylist()


def theirs(table, **options):
    return table.refresh().scan(**options).to_arrow().sort_by("id").to_pylist()


@pytest.mark.slow
def test_partitions_deletes_and_a_changed_schema(create, where):
    rows = ROWS.append_column("old", ROWS["ds"]).append_column("gone", ROWS["ds"])
    rows = rows.append_column("nest", pa.array([[{"a": n, "b": "x"}] for n in range(20)]))
    table = create(rows.schema)
    with table.update_spec() as change:
        change.add_identity("ds")
    table.append(rows)
    first = table.current_snapshot().snapshot_id
    table.delete("id in (3, 4)")
    with table.update_schema() as change:
        change.rename_column("old", "new").delete_column("gone").update_column("id", LongType())
        change.rename_column("nest.element.a", "c")
    with table.update_schema() as change:
        change.add_column("gone", StringType()).add_column(("nest", "a"), LongType())
    found = ours(where)
    assert found == theirs(table)
    assert len(found) == 18
    nest = [{"c": 0, "b": "x", "a": None}]
    assert found[0] == {"id": 0, "ds": "1", "new": "1", "nest": nest, "gone": None}
    assert ours(where, partition="ds=2") == theirs(table, row_filter="ds = '2'")
    assert ours(where, snapshot_id=first) == rows.to_pylist()
    with pytest.raises(ConfigError, match="no such snapshot"):
        ours(where, snapshot_id=1)


def add_deletes(table, path, positions, content=DataFileContent.POSITION_DELETES):
    """Commits a delete file, as Spark would. pyiceberg has no call for it."""
    (task,) = table.scan().plan_files()
    targets = [task.file.file_path] * len(positions)
    pq.write_table(pa.table({"file_path": targets, "pos": positions}), path)
    file = DataFile.from_args(
        content=content,
        file_path=str(path),
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=len(positions),
        file_size_in_bytes=path.stat().st_size,
    )
    file.spec_id = 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ManifestWriterV2, "content", lambda _: ManifestContent.DELETES)
        with table.transaction() as change, change.update_snapshot().fast_append() as addition:
            addition._added_data_files.append(file)


def test_position_deletes_across_row_groups_and_slices(create, where, tmp_path):
    table = create(ROWS.schema, properties={"write.parquet.row-group-limit": "3"})
    table.append(ROWS)
    before = IcebergSource(**where).plan().inputs
    add_deletes(table, tmp_path / "first.parquet", [0, 3, 4, 5])
    add_deletes(table, tmp_path / "second.parquet", [5, 19])
    slices = [ours(where, slice_id=n, slice_count=3, split_bytes=1) for n in range(3)]
    assert [len(rows) for rows in slices] == [5, 5, 5]
    assert [row for rows in slices for row in rows] == theirs(table) == ours(where)
    assert IcebergSource(**where).plan().inputs != before


def test_equality_deletes_are_refused(create, where, tmp_path):
    table = create(ROWS.schema)
    table.append(ROWS)
    add_deletes(table, tmp_path / "deletes.parquet", [0], DataFileContent.EQUALITY_DELETES)
    with pytest.raises(DataError, match="equality deletes"):
        ours(where)


def test_files_without_field_ids(create, where, tmp_path):
    pq.write_table(ROWS, tmp_path / "plain.parquet")
    table = create(ROWS.schema)
    table.add_files([str(tmp_path / "plain.parquet")])
    with table.update_schema() as change:
        change.rename_column("ds", "day")
    assert ours(where) == ROWS.rename_columns(["id", "day"]).to_pylist()


def test_rows_from_before_the_partitioning_are_never_left_out(create, where):
    table = create(ROWS.schema)
    table.append(ROWS)
    with table.update_spec() as change:
        change.add_identity("ds")
    write_table(IcebergSink(**where), ROWS)
    assert len(theirs(table, row_filter="ds = '1'")) == 20
    assert ours(where) == theirs(table)
    with pytest.raises(DataError, match="'ds' was not a partition key"):
        ours(where, partition="ds=1")
    with pytest.raises(DataError, match="earlier partitioning"):
        write_table(IcebergSink(**where, mode="overwrite_partitions"), ROWS)


@pytest.mark.slow
def test_transforms(where):
    days = [datetime.datetime(2026, 1, day, 5, tzinfo=datetime.UTC) for day in (1, 1, 2, 2)]
    rows = pa.table({"id": [1, 2, 3, 4], "at": days, "name": ["ab", "ac", "ba", None]})
    keys = ["day(at)", "bucket(4, id)", "truncate(1, name)"]
    for part in (rows, rows[2:]):
        write_table(IcebergSink(**where, partition_by=keys, mode="overwrite_partitions"), part)
    table = SqlCatalog("default", **where["catalog"]).load_table("db.t")
    assert theirs(table) == rows.to_pylist()
    assert theirs(table, row_filter="id = 3") == rows[2:3].to_pylist()
    assert ours(where, partition="at_day=2026-01-02") == rows[2:].to_pylist()
    assert "commit.retry.num-retries" not in table.properties


def test_a_required_column_takes_no_null(create, where):
    create(pa.schema([pa.field("id", pa.int64(), nullable=False)]))
    with pytest.raises(DataError, match="column 'id': the table allows no null"):
        write_table(IcebergSink(**where), pa.table({"id": [1, None]}))


def test_a_table_by_its_path(create, tmp_path):
    table = create(ROWS.schema)
    table.append(ROWS)
    assert ours({"table": table.metadata_location}) == ROWS.to_pylist()
    newest = table.metadata_location.rpartition("/")[2]
    with pytest.raises(DataError, match=f"only the table's catalog knows.*`table`.*{newest}"):
        IcebergSource(table=table.location()).plan()
    with pytest.raises(ConfigError, match="only the table's catalog can commit"):
        IcebergSink(table=table.location()).check(ROWS.schema)
