"""Our Parquet encoders, judged by the readers of Arrow, DuckDB and Polars."""

import datetime
import math
import random

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recordmill.contracts import Context
from recordmill.io_connectors import ParquetSink
from recordmill.io_connectors.datasets.staged import ChecksummedStream

TEXTS = ["", "\0", "a", "a\0", "é", "12345678", "123456789", "12345678" * 2, "z" * 17, "y" * 99]
LEAVES = {
    pa.bool_(): [True, False],
    pa.int8(): [-128, 0, 127],
    pa.uint16(): [0, 65535],
    pa.int32(): range(-(2**31), 2**31, 99991),
    pa.uint32(): [0, 2**31, 2**32 - 1],
    pa.int64(): range(-(2**63), 2**63, 2**55 + 1),
    pa.uint64(): [1, 2**63, 2**64 - 1],
    pa.float32(): [-0.0, 0.0, 1.5],
    pa.float64(): [-math.inf, -0.0, 0.1],
    pa.string(): TEXTS,
    pa.binary(): [b"", b"\xff", b"\x7f" * 9, b"\x80" * 9],
    pa.date32(): [datetime.date(1960, 1, 1), datetime.date(2024, 2, 29)],
    pa.timestamp("us"): [datetime.datetime(1960, 1, 1), datetime.datetime(2024, 1, 1, 1, 2, 3, 4)],
    pa.time64("us"): [datetime.time(0), datetime.time(23, 59, 59)],
}


def written(table, path, batch_rows=None, **options):
    with open(path, "wb") as file:
        batches = table.to_batches(batch_rows)
        ParquetSink(path=path, **options).write_file(
            ChecksummedStream(file), table.schema, batches, Context()
        )
    assert pq.read_metadata(path).created_by.startswith("recordmill")
    return path


def any_column(draw, depth=0):
    """A type, and what makes its values. They come in runs, as nulls do."""
    shape = draw.choice(["leaf", "leaf", "list", "struct"] if depth < 3 else ["leaf"])
    inner = [any_column(draw, depth + 1) for _ in range(2 * (shape != "leaf"))]
    nulls, repeats, last = draw.choice([0, 0, 0.3, 0.99]), draw.choice([0, 0.95]), []
    if shape == "leaf":
        kind = draw.choice(list(LEAVES))
    else:
        fields = [(name, own) for name, (own, _) in zip("ab", inner, strict=True)]
        kind = pa.list_(inner[0][0]) if shape == "list" else pa.struct(fields)

    def fresh():
        if shape == "list":
            return [inner[0][1]() for _ in range(draw.randrange(4))]
        return {"a": inner[0][1](), "b": inner[1][1]()} if inner else draw.choice(LEAVES[kind])

    def make():
        if not last or draw.random() >= repeats:
            last[:] = [None if draw.random() < nulls else fresh()]
        return last[0]

    return kind, make


def statistics(path):
    group = pq.read_metadata(path).row_group(0)
    columns = [group.column(number) for number in range(group.num_columns)]
    for column in columns:
        found, name = column.statistics, column.path_in_schema
        # Arrow's counts of nulls in a list of structs leave out some of the empty lists.
        nulls = None if ".list." in name else found.null_count
        yield name, column.physical_type, column.num_values, nulls, repr((found.min, found.max))


@pytest.mark.slow
@pytest.mark.parametrize(("page", "dictionary"), [(1 << 20, 1 << 20), (300, 100)])
def test_every_reader_gets_what_it_does_from_arrows_file(tmp_path, resize, page, dictionary):
    resize(parquet_page=page, parquet_dictionary=dictionary)
    for seed in range(40):
        draw = random.Random(seed)
        rows, columns = draw.choice([1, 9, 70, 600]), [any_column(draw) for _ in range(4)]
        arrays = [pa.array([make() for _ in range(rows)], kind) for kind, make in columns]
        table, theirs = pa.table(arrays, names=list("wxyz")), tmp_path / "arrow"
        codec = draw.choice(["none", "snappy", "gzip", "zstd", "lz4", "brotli"])
        ours = written(table, tmp_path / "ours", draw.choice([7, None]), compression=codec)
        pq.write_table(table, theirs)
        assert repr(pq.read_table(ours, page_checksum_verification=True).to_pylist()) == repr(
            table.to_pylist()
        )
        for own, wanted in zip(statistics(ours), statistics(theirs), strict=True):
            assert own == wanted, seed
        assert pl.read_parquet(ours).equals(pl.read_parquet(theirs)), seed
        found = [duckdb.read_parquet(str(path)).fetchall() for path in (ours, theirs)]
        assert found[0] == found[1], seed


@pytest.mark.parametrize("width", range(1, 19))
def test_codes_of_every_width(tmp_path, width):
    values = np.arange(2 ** (width - 1) + 1, dtype=np.int32)
    table = pa.table({"n": np.concatenate([values, values[::-3], np.repeat(values[-1], 43)])})
    path = written(table, tmp_path / "ours")
    assert "RLE_DICTIONARY" in pq.read_metadata(path).row_group(0).column(0).encodings
    assert pq.read_table(path).equals(table)


@pytest.mark.parametrize("short_ones", [0, 9000])
def test_texts_that_differ_in_one_byte_get_codes_of_their_own(tmp_path, short_ones):
    texts = [
        "a" * at + mark + "a" * rest for at in range(26) for rest in range(9) for mark in "b\0"
    ]
    table = pa.table({"text": [""] * short_ones + texts * 3})
    path = written(table, tmp_path / "ours")
    assert "RLE_DICTIONARY" in pq.read_metadata(path).row_group(0).column(0).encodings
    assert pq.read_table(path).equals(table)


def test_bytes_do_not_depend_on_where_batches_end(tmp_path):
    draw = np.random.default_rng(0)
    numbers = pa.array(draw.integers(0, 9999, 200_000), mask=np.arange(200_000) < 5)
    table = pa.table({"n": numbers, "text": numbers.cast(pa.string())})
    files = {written(table, tmp_path / "ours", rows).read_bytes() for rows in (None, 777, 65_536)}
    assert len(files) == 1


def test_no_bounds_mislead_a_filter(tmp_path):
    table = pa.table({"x": [1.0, math.nan, 2.0], "text": ["a", "b" * 5000, "a"]})
    path = written(table, tmp_path / "ours")
    rows = duckdb.read_parquet(str(path))
    assert rows.filter("x > 5").count("*").fetchall() == [(1,)]
    assert rows.filter("text > 'bb'").count("*").fetchall() == [(1,)]
