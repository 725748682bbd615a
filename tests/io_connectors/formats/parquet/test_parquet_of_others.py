"""Parquet as pandas, Polars, DuckDB, `datasets` and Spark write it."""

import datetime
import decimal
import json
import uuid

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recordmill
from recordmill.cli.main import exit_code
from recordmill.io_connectors import ParquetSource
from tests.support.helpers import read_table

NOON = datetime.datetime(2026, 1, 31, 12, tzinfo=datetime.UTC)
COLUMNS = {
    "word": ["a", None, "a"],
    "n": [1, None, 3],
    "when": [NOON, None, NOON],
    "span": [datetime.timedelta(seconds=90), None, datetime.timedelta(days=2)],
    "clock": [datetime.time(1, 2), None, datetime.time(3, 4)],
    "price": [decimal.Decimal("1.50"), None, decimal.Decimal("-2.25")],
    "tags": [["x"], None, []],
    "user": [{"a": 1}, None, {"a": None}],
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.parquet"


def read(path, **options):
    return read_table(ParquetSource(path=path, **options)).to_pydict()


def test_pandas(path):
    frame = pd.DataFrame(COLUMNS).astype({"word": "category", "n": "Int64"})
    frame.assign(when=frame["when"].dt.tz_convert("Asia/Tokyo")).to_parquet(path)
    assert read(path) == COLUMNS


@pytest.mark.parametrize("ids", [[10, 20, 30], [5, 4, 3], [1, 7, 2]])
def test_a_pandas_index_is_a_column_in_every_row_group(path, ids):
    index = pd.RangeIndex(ids[0], 2 * ids[2] - ids[1], ids[1] - ids[0]) if 7 not in ids else ids
    pd.DataFrame({"x": [1, 2, 3]}, pd.Index(index, name="id")).to_parquet(path, row_group_size=1)
    assert read(path, split_bytes=1) == pd.read_parquet(path).reset_index().to_dict("list")
    assert read(path)["id"] == ids


def test_pandas_periods_are_counts_only_when_declared(path):
    pd.DataFrame({"month": pd.period_range("1970-02", periods=2, freq="M")}).to_parquet(path)
    with pytest.raises(recordmill.DataError, match="'month': it holds pandas periods.* as int64"):
        read(path)
    assert read(path, schema={"month": "int64"}) == {"month": [1, 2]}


@pytest.mark.parametrize("value", ["1::variant", "[interval 1 day]"])
def test_encoded_values_are_refused_where_they_are_used(path, value):
    duckdb.sql(f"select 1 as id, {value} as x").write_parquet(str(path))
    with pytest.raises(recordmill.DataError, match="column 'x': it holds") as caught:
        read(path)
    assert recordmill.open_dataset(path, columns=["id"]).to_arrow().to_pydict() == {"id": [1]}
    stored = str(caught.value).rpartition("`schema` as ")[2].rstrip(".")
    assert read(path, schema={"x": stored})["x"] == pq.read_table(path)["x"].to_pylist()


@pytest.mark.parametrize("words", [pl.Categorical, pl.Enum(["a", "b"])])
def test_polars(path, words):
    frame = pl.DataFrame(COLUMNS, schema_overrides={"word": words})
    pair = pl.Series([[1, 2], None, [3, None]], dtype=pl.Array(pl.Int8, 2))
    frame.with_columns(pair=pair, nothing=None).write_parquet(path)
    assert read(path) == pl.read_parquet(path).to_dict(as_series=False)


def test_duckdb(path):
    query = """select uuid '00000000-0000-0000-0000-000000000005' as id, interval 90 second as span,
        '{"a": 1}'::json as doc, map {'k': 1} as counts, 'a'::enum('a', 'b') as word,
        18446744073709551615::ubigint as large, [1, 2]::int[2] as pair"""
    duckdb.sql(query).write_parquet(str(path))
    (row,) = read_table(ParquetSource(path=path)).to_pylist()
    row |= {"counts": dict(row["counts"])}
    assert tuple(row.values()) == duckdb.read_parquet(str(path)).fetchall()[0]
    assert row["id"] == uuid.UUID(int=5)


def test_months_have_no_length(path):
    duckdb.sql("select interval 1 month as span").write_parquet(str(path))
    with pytest.raises(recordmill.DataError, match=r"'span'.*months"):
        read(path)


def test_datasets(path):
    import datasets

    features = {
        "label": datasets.ClassLabel(names=["a", "b"]),
        "grid": datasets.Array2D((1, 2), "int32"),
    }
    columns = {"label": [1, 0], "grid": [[[1, 2]], [[3, 4]]]}
    datasets.Dataset.from_dict(columns, datasets.Features(features)).to_parquet(path)
    assert read(path) == columns


@pytest.mark.parametrize("year", [1, 1500, 2026, 9999])
def test_int96_keeps_far_years(path, year):
    table = pa.table({"t": [NOON.replace(year=year)]})
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read(path) == table.to_pydict()


def spark_file(path, column, version, *flags, **options):
    notes = {"version": version} | dict.fromkeys(flags, "")
    footer = {f"org.apache.spark.{key}": value for key, value in notes.items()}
    pq.write_table(pa.table({"x": column}).replace_schema_metadata(footer), path, **options)
    return path


def test_dates_in_the_legacy_calendar_of_spark(path):
    # The days that Java's hybrid calendar gives these dates.
    days = {
        -719_164: datetime.date(1, 1, 1),
        -354_280: datetime.date(1000, 1, 1),
        -171_596: datetime.date(1500, 3, 1),
        -171_595: datetime.date(1500, 3, 1),
        -141_428: datetime.date(1582, 10, 4),
        -141_427: datetime.date(1582, 10, 15),
        None: None,
    }
    stored = pa.array(list(days), pa.date32())
    for writer in (["2.4.8"], ["3.5.1", "legacyDateTime"]):
        assert read(spark_file(path, stored, *writer))["x"] == list(days.values())
    kept = ParquetSource(path=path, keep_legacy_calendar=True)
    assert read_table(kept)["x"].chunk(0) == stored
    today = ParquetSource(path=spark_file(path, stored, "3.5.1", "legacyINT96"))
    assert read_table(today)["x"].chunk(0) == stored


@pytest.mark.parametrize(("version", "int96"), [("2.4.8", False), ("3.0.1", True)])
def test_early_timestamps_in_that_calendar_are_refused(path, version, int96):
    early, options = [NOON.replace(year=1850)], {"use_deprecated_int96_timestamps": int96}
    assert read(spark_file(path, [NOON], version, **options)) == {"x": [NOON]}
    with pytest.raises(recordmill.DataError, match="column 'x'.*`keep_legacy_calendar: true`"):
        read(spark_file(path, early, version, **options))
    assert read(path, keep_legacy_calendar=True) == {"x": early}


def test_early_timestamps_with_no_zone_are_never_in_that_calendar(path):
    early, writer = NOON.replace(year=1000), ["3.5.1", "legacyDateTime", "legacyINT96"]
    assert read(spark_file(path, [early.replace(tzinfo=None)], *writer)) == {"x": [early]}
    with pytest.raises(recordmill.DataError, match="legacy calendar"):
        read(spark_file(path, [{"local": early.replace(tzinfo=None), "instant": early}], *writer))


@pytest.mark.slow
def test_inspect_names_the_codec_of_several_outputs(job, capsys):
    for name in "ab":
        writer = {"type": "write_parquet", "path": f"both/{name}", "compression": "snappy"}
        job.run(job.csv(id=[1]), writer)
    assert not exit_code(["inspect", "both", "--json"])
    assert json.loads(capsys.readouterr().out)["compression"] == "snappy"


def test_polars_reads_an_output_by_the_pattern_in_the_manual(job):
    out = job.through(job.csv(id=[1, 2]))
    assert pl.read_parquet(f"{out}/part-*")["id"].to_list() == [1, 2]
