"""Columns that come from the names of folders."""

import datetime

import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import recordmill
from recordmill import ConfigError, DataError
from recordmill.io_connectors import CsvSource, JsonlSource, ParquetSink, ParquetSource
from tests.support.helpers import read_table, write_table

WRITERS = {
    CsvSource: lambda path: path.write_text("id\n1\n"),
    JsonlSource: lambda path: path.write_text('{"id": 1}\n'),
    ParquetSource: lambda path: pq.write_table(pa.table({"id": [1]}), path),
}


def tree(root, *folders, write=WRITERS[ParquetSource]):
    for folder in folders:
        (root / folder).mkdir(parents=True)
        write(root / folder / "part")
    return root


@pytest.mark.parametrize("months", [["01"], ["12"], ["00", "09", "10"]])
def test_months_are_integers_all_year(tmp_path, months):
    tree(tmp_path, *(f"month={month}" for month in months))
    judged = pyarrow.dataset.dataset(tmp_path, partitioning="hive").to_table()
    assert read_table(ParquetSource(path=tmp_path)).to_pydict() == judged.to_pydict()


@pytest.mark.parametrize("codes", [["01234", "10115"], ["01", "1"]])
def test_codes_keep_their_zeros(tmp_path, codes):
    tree(tmp_path, *(f"code={code}" for code in codes))
    assert read_table(ParquetSource(path=tmp_path))["code"].to_pylist() == codes


@pytest.mark.parametrize("reader", WRITERS)
def test_a_key_can_be_declared(tmp_path, reader):
    tree(tmp_path, "day=20260227/hour=09/at=2026-02-27 09%3A00%3A00", write=WRITERS[reader])
    schema = {"id": "int8", "day": "date", "hour": "string", "at": "timestamp"}
    source, at = reader(path=tmp_path, schema=schema), datetime.datetime(2026, 2, 27, 9)
    assert read_table(source).to_pylist() == [
        {"id": 1, "day": at.date(), "hour": "09", "at": at.replace(tzinfo=datetime.UTC)}
    ]
    assert source.plan().schema.field("id").type == pa.int8() and not source.plan().warnings
    with pytest.raises(DataError, match="column 'at': its folder's value is not a valid int64"):
        reader(path=tmp_path, schema={"at": "int64"}).plan()


@pytest.mark.parametrize(("content", "header"), [("id,day\n1,7\n", None), ("1,7\n", False)])
def test_a_column_of_the_files_wins_over_the_folder(tmp_path, content, header):
    tree(tmp_path, "day=1", write=lambda path: path.write_text(content))
    source = CsvSource(path=tmp_path, header=header, schema={"id": "int8", "day": "string"})
    assert read_table(source).to_pylist() == [{"id": 1, "day": "7"}]


@pytest.mark.slow
def test_a_filter_goes_by_the_declared_type(job, tmp_path):
    tree(tmp_path / "in", "day=2026-02-28")
    tree(tmp_path / "in", "day=2026-02-27", write=lambda path: path.write_text("never opened"))
    reader = {"type": "read_parquet", "path": str(tmp_path / "in"), "schema": {"day": "date"}}
    table = job.table(reader, {"type": "filter", "where": "day > DATE '2026-02-27'"})
    assert table["day"].to_pylist() == [datetime.date(2026, 2, 28)]


def test_an_empty_value_is_read_but_not_written(tmp_path):
    table = read_table(ParquetSource(path=tree(tmp_path / "in", "k=", "k=a")))
    assert table["k"].to_pylist() == ["", "a"]
    with pytest.raises(DataError, match="column 'k': a value is empty.*nullif"):
        write_table(ParquetSink(path=tmp_path / "out", partition_by="k"), table)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("days", "wanted"), [(["365", "001"], [365, 1]), (["099", "100"], ["099", "100"])]
)
def test_an_incremental_dataset_keeps_a_partition_columns_type(job, days, wanted):
    steps = [{"type": "read_csv", "path": "in"}, {"type": "write_parquet", "path": "out"}]
    for day in days:
        job.csv(f"in/day={day}/a.csv", id=[1])
        recordmill.run({"incremental": True, "steps": steps})
    assert recordmill.open_dataset("out").to_arrow()["day"].to_pylist() == wanted


@pytest.mark.parametrize(
    ("required", "missing"),
    [
        ([7, 8, 9], None),
        ("09", None),
        ([9, 10, 11], "hour=10,"),
        ([11, 12, 13], "hour=12, hour=13,"),
        ([6, 7], "hour=6, hour=7,"),
        (list(range(12, 24)), "hour=21 and 2 more,"),
    ],
)
def test_required_partitions_may_be_missing_only_before_the_first(tmp_path, required, missing):
    tree(tmp_path, "hour=08", "hour=09", "hour=11")
    (tmp_path / "hour=10").mkdir()
    source = ParquetSource(path=str(tmp_path), require_partitions={"hour": required})
    if missing:
        with pytest.raises(DataError, match=missing):
            source.plan()
    else:
        assert read_table(source)["hour"].to_pylist() == [8, 9, 11]
        assert len(read_table(source.share(1, 3))) == 1
    assert source.model_dump() == ParquetSource(path=str(tmp_path)).model_dump()


@pytest.mark.parametrize(
    ("required", "message"), [({"hours": 8}, "Did you mean 'hour'"), ({"hour": []}, "a list")]
)
def test_required_partitions_that_make_no_sense(tmp_path, required, message):
    with pytest.raises(ConfigError, match=message):
        ParquetSource(path=str(tree(tmp_path, "hour=8")), require_partitions=required).plan()
