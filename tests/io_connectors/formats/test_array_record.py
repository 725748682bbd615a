import logging

import numpy as np
import pyarrow as pa
import pytest
from array_record.python.array_record_module import ArrayRecordWriter

import recordmill
from recordmill import DataError
from recordmill.io_connectors import ArrayRecordSink, ArrayRecordSource
from tests.support.contract import ConnectorContract
from tests.support.helpers import read_table, write_table
from tests.support.workbench import command


class TestContract(ConnectorContract):
    def split_options(self):
        return [{"split_bytes": size} for size in (1, 30_000, 70_000)]

    @pytest.fixture
    def make_sink(self, tmp_path):
        return lambda **options: ArrayRecordSink(path=tmp_path / "out", **options)

    @pytest.fixture
    def make_source(self, tmp_path):
        return lambda **options: ArrayRecordSource(path=tmp_path / "out", **options)


def shards(folder):
    return sorted(map(str, folder.glob("part-*")))


def test_grain_opens_it_with_no_warning(tmp_path, tf, caplog):
    import grain

    write_table(ArrayRecordSink(path=tmp_path), pa.table({"id": range(50)}), shards=3)
    with caplog.at_level(logging.WARNING):
        source = grain.sources.ArrayRecordDataSource(shards(tmp_path))
        examples = [tf.train.Example.FromString(source[n]) for n in range(len(source))]
    assert [own.features.feature["id"].int64_list.value[0] for own in examples] == list(range(50))
    assert not caplog.records
    assert not command("verify", tmp_path).returncode


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_raw_records_of_any_size(tmp_path, s3, compression):
    import grain

    draw = np.random.default_rng(0)
    records = [draw.bytes(size) for size in [0, 65_400, 200_000, *draw.integers(0, 300, 3000)]]
    for path in (tmp_path, s3):
        write_table(
            ArrayRecordSink(path=path, record="raw", compression=compression),
            pa.table({"x": records}),
        )
        assert recordmill.open_dataset(path).to_arrow()["x"].to_pylist() == records
    assert grain.sources.ArrayRecordDataSource(shards(tmp_path))[2] == records[2]


def test_files_of_others_and_damage(tmp_path, tf):
    file = tmp_path / "train.array_record-00000"
    writer = ArrayRecordWriter(str(file), "group_size:7")
    for number in range(20):
        example = tf.train.Example()
        example.features.feature["n"].int64_list.value.append(number)
        writer.write(example.SerializeToString())
    writer.close()
    assert recordmill.open_dataset(file).to_arrow().to_pydict() == {"n": list(range(20))}
    whole = file.read_bytes()
    for damaged in (whole[:70_000], whole[:110] + b"??" + whole[112:], b""):
        file.write_bytes(damaged)
        with pytest.raises(DataError, match="array_record-00000: .*damaged"):
            read_table(ArrayRecordSource(path=file))
