"""Arrow IPC, judged by pandas, Polars and `datasets`."""

import datetime
import decimal

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from recordmill import DataError, open_dataset
from recordmill.io_connectors import ArrowSink, ArrowSource
from tests.support.contract import ConnectorContract, SourceContract
from tests.support.helpers import read_table, write_table

UTC = datetime.UTC


def stored_as(path, table, new_writer=pa.ipc.new_file, rows=None):
    with new_writer(str(path), table.schema) as writer:
        writer.write_table(table, rows)
    return path


@pytest.mark.parametrize("written", [{}, {"layout": "stream", "compression": "zstd"}])
class TestOwnShards(ConnectorContract):
    def split_options(self):
        return [{"split_bytes": size} for size in (1, 1000)]

    @pytest.fixture
    def make_sink(self, tmp_path, written):
        return lambda **options: ArrowSink(path=tmp_path / "data", **written, **options)

    @pytest.fixture
    def make_source(self, tmp_path):
        return lambda **options: ArrowSource(path=tmp_path / "data", **options)


class TestManyBatches(SourceContract):
    @pytest.fixture
    def stored(self):
        return pa.table({"id": range(40), "text": [f"row {n}" for n in range(40)]})

    @pytest.fixture
    def make_source(self, tmp_path, stored):
        path = stored_as(tmp_path / "a.arrow", stored, rows=3)
        return lambda **options: ArrowSource(path=path, **options)

    def test_batches_go_to_several_workers(self, make_source):
        assert len(make_source(split_bytes=1).plan().splits) == 14


@pytest.mark.parametrize("compression", ["uncompressed", "lz4", "zstd"])
@pytest.mark.parametrize("write", ["write_ipc", "write_ipc_stream"])
def test_polars_files(tmp_path, write, compression):
    frame = pl.DataFrame(
        {
            "text": ["more than twelve bytes long", None],
            "kind": pl.Series(["a", "b"], dtype=pl.Categorical),
            "tags": [["x", None], []],
            "kinds": pl.Series([["a"], None], dtype=pl.List(pl.Enum(["a"]))),
            "pair": pl.Series([[1, 2], None], dtype=pl.Array(pl.Int16, 2)),
            "user": [{"name": "n", "raw": b"\xff"}, None],
            "price": [decimal.Decimal("1.10"), None],
            "at": [datetime.datetime(2024, 2, 29, 1, 2, 3, 4, UTC), None],
            "nothing": [None, None],
        }
    )
    getattr(frame, write)(tmp_path / "data", compression=compression)
    assert open_dataset(tmp_path / "data").to_arrow().to_pylist() == frame.to_dicts()


@pytest.mark.parametrize("ids", [[5, 3, 9], range(10, 16, 2)])
def test_a_pandas_index_with_a_name_is_a_column(tmp_path, ids):
    frame = pd.DataFrame({"kind": pd.Categorical(["a", None, "a"])}, pd.Index(ids, name="id"))
    frame.to_feather(tmp_path / "a.feather")
    found = open_dataset(tmp_path / "a.feather").to_arrow()
    assert found.to_pydict() == {"kind": ["a", None, "a"], "id": list(ids)}


def test_nanoseconds_are_cut_only_when_declared(tmp_path):
    path = stored_as(tmp_path / "a", pa.table({"at": pa.array([1001], pa.timestamp("ns"))}))
    with pytest.raises(DataError, match="column 'at'.*declare it as timestamp"):
        read_table(ArrowSource(path=path))
    assert read_table(ArrowSource(path=path, schema={"at": "timestamp"}))["at"][0].value == 1
    assert read_table(ArrowSource(path=path, schema={"at": "int64"}))["at"][0].as_py() == 1001


def test_others_read_what_is_written(tmp_path):
    table = pa.table({"id": [1, None], "tags": [["a"], []], "user": [{"age": 3}, None]})
    write_table(ArrowSink(path=tmp_path / "file", compression="lz4"), table)
    write_table(ArrowSink(path=tmp_path / "stream", layout="stream"), table)
    assert pl.read_ipc(tmp_path / "file/*.arrow").to_dicts() == table.to_pylist()
    (shard,) = (tmp_path / "stream").glob("*.arrow")
    assert datasets.Dataset.from_file(str(shard)).to_list() == table.to_pylist()


def test_a_saved_dataset_is_read_without_its_caches(tmp_path):
    features = datasets.Features(
        {
            "label": datasets.ClassLabel(names=["no", "yes"]),
            "grid": datasets.Array2D((1, 2), "int32"),
        }
    )
    columns = {"label": [0, 1, 1], "grid": np.arange(6).reshape(3, 1, 2)}
    data = datasets.Dataset.from_dict(columns, features)
    datasets.DatasetDict(train=data).save_to_disk(tmp_path, num_shards={"train": 2})
    datasets.load_from_disk(tmp_path / "train").map(lambda row: {"label": 0})
    assert list(tmp_path.glob("train/cache-*.arrow"))
    for folder in (tmp_path, tmp_path / "train"):
        found = open_dataset(folder).to_arrow()
        assert found.to_pylist() == data.to_list()
        assert found["grid"].type == pa.list_(pa.list_(pa.int32()))


def test_saved_splits_are_named_and_a_lost_shard_is_noticed(tmp_path):
    data = datasets.Dataset.from_dict({"id": [1, 2]})
    datasets.DatasetDict(train=data, test=data).save_to_disk(tmp_path, num_shards={"train": 2})
    with pytest.raises(DataError, match="has the splits train, test"):
        open_dataset(tmp_path)
    assert len(open_dataset([tmp_path / "train", tmp_path / "test"])) == 4
    (tmp_path / "train/data-00001-of-00002.arrow").unlink()
    with pytest.raises(DataError, match="data-00001-of-00002.arrow, which is missing"):
        open_dataset(tmp_path / "train")


@pytest.mark.parametrize("new_writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_a_cut_file_fails(tmp_path, new_writer):
    path = stored_as(tmp_path / "a", pa.table({"id": range(1000)}), new_writer)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(DataError, match="cut short or damaged"):
        open_dataset(path).to_arrow()


def test_deep_nesting_is_refused(tmp_path):
    kind = pa.int8()
    for _ in range(40):
        kind = pa.list_(kind)
    with pytest.raises(DataError, match="column 'x'.*more than 32 levels"):
        open_dataset(stored_as(tmp_path / "a", pa.table({"x": pa.nulls(1, kind)})))


@pytest.mark.slow
def test_json_comes_back_as_it_went_in(job):
    lines = '{"n":3,"call":{"a":[1,"x"]},"gone":1}\n{"n":0.5,"call":{"b":{}}}\n'
    (job.folder / "in.jsonl").write_text(lines)
    stored = job.through({"type": "read_jsonl", "path": "in.jsonl"}, to="arrow")
    (shard,) = job.through({"type": "read_arrow", "path": stored}, to="jsonl").glob("*.jsonl")
    assert shard.read_text() == lines


@pytest.mark.slow
@pytest.mark.parametrize("last", ["z", "é"])
def test_no_changed_byte_gives_an_unsound_batch(tmp_path, last):
    table, path = pa.table({"text": ["ab", None, "c"] * 23 + [last]}), tmp_path / "in.arrow"
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table)
    whole, refused = path.read_bytes(), 0
    for place in range(table.schema.serialize().size, len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x81]) + whole[place + 1 :])
        try:
            read_table(ArrowSource(path=path)).validate(full=True)
        except DataError:
            refused += 1
    assert refused > len(table)
