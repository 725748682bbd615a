"""Our own decoder of flat columns, against Arrow's."""

import gc

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordmill import DataError
from recordmill.io_connectors import ParquetSink, ParquetSource
from recordmill.io_connectors.formats.parquet import flat_columns
from recordmill.io_connectors.formats.parquet.row_groups import open_parquet, read_groups
from tests.support.helpers import read_table, write_table
from tests.support.tiny_sizes import resized

VALUES = {
    pa.string(): st.text(max_size=20),
    pa.large_string(): st.sampled_from(["", "a", "é" * 30]),
    pa.binary(): st.binary(max_size=40),
    pa.int32(): st.integers(-(2**31), 2**31 - 1),
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.float32(): st.floats(width=32, allow_nan=False),
    pa.float64(): st.floats(allow_nan=False),
}
WRITING = st.fixed_dictionaries(
    {
        "compression": st.sampled_from(["none", "snappy", "zstd"]),
        "data_page_version": st.sampled_from(["1.0", "2.0"]),
        "version": st.sampled_from(["1.0", "2.6"]),
        "use_dictionary": st.booleans(),
        "dictionary_pagesize_limit": st.sampled_from([16, 1 << 20]),
        "data_page_size": st.sampled_from([10, 1 << 20]),
        "write_batch_size": st.sampled_from([5, 1000]),
        "row_group_size": st.sampled_from([30, 70, 1000]),
        "write_page_checksum": st.booleans(),
    }
)


def decoded_by_us(path):
    with open(path, "rb") as stream:
        file = open_parquet(stream)
        groups, names = range(file.num_row_groups), file.schema_arrow.names
        return [own.field.name for own in flat_columns.flat_columns(file, groups, names, stream, 1)]


def clicks(rows=9000):
    return pa.table(
        {
            "is_new": [n % 3 == 0 for n in range(rows)],
            "count": [None if n % 7 == 0 else n % 100 for n in range(rows)],
            "price": [n / 8 for n in range(rows)],
            "site": [None if n % 11 == 0 else f"site {n % 300}" for n in range(rows)],
            "id": [f"{n * 2654435761:x}" for n in range(rows)],
            "empty": pa.nulls(rows, pa.string()),
        }
    )


@given(kind=st.sampled_from(list(VALUES)), nullable=st.booleans(), writing=WRITING, data=st.data())
def test_any_column_is_read_as_it_was_written(tmp_path_factory, kind, nullable, writing, data):
    value = st.none() | VALUES[kind] if nullable else VALUES[kind]
    runs = data.draw(st.lists(st.tuples(value, st.sampled_from([1, 1, 2, 9, 70])), min_size=1))
    values = [own for own, length in runs for _ in range(length)]
    schema = pa.schema([("flag", pa.bool_()), pa.field("own", kind, nullable)])
    table = pa.table([[True] * len(values), values], schema)
    path = tmp_path_factory.mktemp("flat") / "in.parquet"
    pq.write_table(table, path, **writing)
    with resized(fewest_flat_rows=0), open(path, "rb") as stream:
        assert decoded_by_us(path) == ["own"]
        file, row_bytes = open_parquet(stream), data.draw(st.sampled_from([1, 30_000, 300_000]))
        batches = read_groups(file, range(file.num_row_groups), schema.names, row_bytes, stream)
        found = pa.Table.from_batches(batches)
    found.validate(full=True)
    assert found.equals(table)


def by_duckdb(table, path):
    duckdb.from_arrow(table).write_parquet(str(path))


def by_polars(table, path):
    import polars

    polars.from_arrow(table).write_parquet(path)


def by_us(table, path):
    write_table(ParquetSink(path=path.parent / "out"), table)
    next((path.parent / "out").glob("part-*")).rename(path)


@pytest.mark.parametrize(
    "write", [pq.write_table, by_duckdb, by_us, pytest.param(by_polars, marks=pytest.mark.judged)]
)
def test_the_files_of_each_writer(tmp_path, write):
    write(clicks(), path := tmp_path / "in.parquet")
    assert decoded_by_us(path) == ["count", "price", "site", "id", "empty"]
    assert read_table(ParquetSource(path=path)).equals(clicks())


@pytest.mark.parametrize(
    "writing",
    [
        {"compression": "gzip"},
        {"use_dictionary": False, "column_encoding": {"site": "DELTA_BYTE_ARRAY"}},
        {"row_group_size": 500},
    ],
)
def test_what_is_stored_in_another_way_is_left_to_arrow(tmp_path, writing):
    pq.write_table(clicks(), path := tmp_path / "in.parquet", **writing)
    assert "site" not in decoded_by_us(path)
    assert read_table(ParquetSource(path=path)).equals(clicks())


def test_long_texts_after_short_ones_come_in_smaller_batches(tmp_path, resize):
    resize(largest_batch=50_000)
    table = pa.table({"n": range(3000), "text": [""] * 100 + ["x" * 1000] * 2900})
    pq.write_table(table, path := tmp_path / "in.parquet")
    with open(path, "rb") as stream:
        batches = list(read_groups(open_parquet(stream), [0], ["n", "text"], 1, stream))
    assert max(batch["text"].nbytes for batch in batches[1:]) < 60_000
    assert pa.Table.from_batches(batches).equals(table)


@pytest.mark.parametrize(
    ("checksums", "place", "cause"),
    [(True, 500, "fails its checksum"), (False, 0, "page"), (False, 3, "page")],
)
def test_damage_names_the_file_and_column(tmp_path, checksums, place, cause):
    path = tmp_path / "in.parquet"
    pq.write_table(clicks(), path, write_page_checksum=checksums)
    content = bytearray(path.read_bytes())
    content[pq.read_metadata(path).row_group(0).column(3).dictionary_page_offset + place] ^= 0x0A
    path.write_bytes(content)
    with pytest.raises(DataError, match=rf"in\.parquet.*damaged.*column 'site': .*{cause}"):
        read_table(ParquetSource(path=path))


def test_pages_are_freed_without_the_garbage_collector(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"n": range(50_000), "s": [str(n) for n in range(50_000)]}), path)
    assert decoded_by_us(path) == ["s"]
    gc.collect()
    gc.disable()
    try:
        before = pa.total_allocated_bytes()
        assert len(read_table(ParquetSource(path=path))) == 50_000
        assert pa.total_allocated_bytes() - before < 50_000
    finally:
        gc.enable()
