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
from tests.helpers import Recorder, read_table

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


def test_pandas_periods_draw_a_warning(path):
    pd.DataFrame({"month": pd.period_range("2026-01", periods=2, freq="M")}).to_parquet(path)
    (warning,) = ParquetSource(path=path).plan().warnings
    assert "'month' holds pandas periods" in warning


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
    assert tuple(row.values()) == duckdb.read_parquet(str(path)).fetchone()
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


def test_the_legacy_calendar_of_spark_draws_a_warning(path):
    table = pa.table({"d": [datetime.date(1500, 1, 1), NOON.date()]})
    pq.write_table(table.replace_schema_metadata({"org.apache.spark.version": "2.4.8"}), path)
    read_table(ParquetSource(path=path), context := Recorder())
    assert len(context.warnings) == 1 and "1 early value" in context.warnings[0]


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
