import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from recordmill import resources
from recordmill.errors import DataError
from recordmill.io_connectors import ParquetSink, ParquetSource
from recordmill.io_connectors.in_process import read_all
from tests.support.contract import ConnectorContract
from tests.support.helpers import read_table, write_table


class TestContract(ConnectorContract):
    @pytest.fixture
    def make_sink(self, tmp_path):
        return lambda **options: ParquetSink(path=tmp_path, **options)

    @pytest.fixture
    def make_source(self, tmp_path):
        return lambda **options: ParquetSource(path=tmp_path, **options)


def test_row_groups_are_packed_into_splits(tmp_path):
    table = pa.table({"n": range(1000)})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=10)
    source = ParquetSource(path=tmp_path, split_bytes=2000)
    assert 1 < len(source.plan().splits) < 20
    assert sum(split.rows for split in source.plan().splits) == 1000
    assert read_table(source) == table


def test_batches_stay_small_when_a_dictionary_expands(tmp_path):
    blobs = pa.DictionaryArray.from_arrays([0] * 3000, [bytes(10_000)])
    pq.write_table(pa.table({"blob": blobs}), tmp_path / "a.parquet", store_schema=False)
    source = ParquetSource(path=tmp_path)
    assert (
        max(batch.nbytes for batch in read_all(source, source.plan())) < 2 * resources.sizes().batch
    )


def test_nested_columns_round_trip(tmp_path):
    pairs = pa.array([[1, 2], None], pa.list_(pa.int64(), 2))
    table = pa.table({"s": [{"a": [1]}, None], "pair": pairs, "nothing": [None, None]})
    write_table(ParquetSink(path=tmp_path, compression="zstd"), table)
    assert read_table(ParquetSource(path=tmp_path)) == table


def test_files_line_up_by_name(tmp_path):
    pq.write_table(pa.table({"n": pa.array([1], pa.int32()), "s": ["a"]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"new": [True], "n": [2**40]}), tmp_path / "2.parquet")
    source = ParquetSource(path=tmp_path)
    assert read_table(source).to_pydict() == {
        "n": [1, 2**40],
        "s": ["a", None],
        "new": [None, True],
    }
    assert len(source.plan().warnings) == 2
    pq.write_table(pa.table({"n": ["x"]}), tmp_path / "3.parquet")
    with pytest.raises(DataError, match=r"3\.parquet, column 'n'"):
        source.plan()
    declared = ParquetSource(path=tmp_path, schema={"n": "string"})
    assert read_table(declared)["n"].to_pylist() == ["1", str(2**40), "x"]


def test_cutting_nanoseconds_needs_consent(tmp_path):
    pq.write_table(pa.table({"t": pa.array([1001], pa.timestamp("ns"))}), tmp_path / "a.parquet")
    with pytest.raises(DataError, match="column 't'"):
        read_table(ParquetSource(path=tmp_path))
    table = read_table(ParquetSource(path=tmp_path, schema={"t": "timestamp"}))
    assert table["t"].cast(pa.int64()).to_pylist() == [1]


@pytest.mark.parametrize("damage", [lambda b: b[:-5], lambda b: b[:200] + b"!" + b[201:]])
def test_damage_names_the_file(tmp_path, damage):
    write_table(ParquetSink(path=tmp_path, compression="none"), pa.table({"n": range(1000)}))
    (shard,) = tmp_path.glob("part-*")
    shard.write_bytes(damage(shard.read_bytes()))
    with pytest.raises(DataError, match=f"{shard.name}.*damaged"):
        read_table(ParquetSource(path=shard))


def test_samples(samples, expected):
    names = [name for name in expected if name.startswith("parquet/")]
    assert len(names) >= 6
    for name in names:
        table, facts = read_table(ParquetSource(path=samples / name)), expected[name]
        assert (len(table), table.column_names) == (facts["rows"], list(facts["columns"]))
        for column, known in facts["columns"].items():
            assert table[column].null_count == known["nulls"]
            if "sum" in known:
                total = float(pc.sum(table[column]).as_py() or 0)
                assert total == pytest.approx(float(known["sum"]))


def test_only_columns_that_repeat_get_a_dictionary(tmp_path):
    ids = np.random.default_rng(0).permutation(40_000)
    columns = {"id": ids, "few": ids % 50, "runs": np.arange(40_000) // 3}
    table = pa.table(columns | {"lists": [[1, 2]] * 40_000, "text": ["a"] * 40_000})
    write_table(ParquetSink(path=tmp_path), table)
    (file,) = tmp_path.glob("part-*")
    group = pq.read_metadata(file).row_group(0)
    assert [group.column(n).has_dictionary_page for n in range(5)] == [False, *[True] * 4]
    assert pq.read_table(file).equals(table)


def test_text_declared_as_a_time_needs_no_zone(tmp_path):
    pq.write_table(pa.table({"at": ["1970-01-01 00:00:02", None]}), tmp_path / "a.parquet")
    found = read_table(ParquetSource(path=tmp_path, schema={"at": "timestamp"}))
    assert found["at"].cast(pa.int64()).to_pylist() == [2_000_000, None]


def test_text_that_is_not_utf8_is_refused_with_advice_that_works(tmp_path):
    texts = pa.array([b"caf\xe9"]).view(pa.string())
    pq.write_table(pa.table({"name": texts}), tmp_path / "a.parquet")
    with pytest.raises(DataError, match=r"not UTF-8\. Declare the column as bytes"):
        read_table(ParquetSource(path=tmp_path))
    found = read_table(ParquetSource(path=tmp_path, schema={"name": "bytes"}))
    assert found["name"].to_pylist() == [b"caf\xe9"]


@pytest.mark.parametrize("kind", [pa.float64(), pa.int32(), pa.timestamp("us")])
def test_a_file_whose_column_is_all_null_fits_the_others(tmp_path, kind):
    pq.write_table(pa.table({"city": pa.nulls(2, kind)}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"city": ["oslo"]}), tmp_path / "2.parquet")
    assert read_table(ParquetSource(path=tmp_path))["city"].to_pylist() == [None, None, "oslo"]
    pq.write_table(pa.table({"city": pa.array([None, 1], kind)}), tmp_path / "1.parquet")
    with pytest.raises(DataError, match="Declare one type"):
        ParquetSource(path=tmp_path).plan()
