"""Loading our own TFRecord datasets."""

import datetime
import json
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

import recordmill
from recordmill.io_connectors import TFRecordSink, TFRecordSource
from recordmill.loaders.tensorflow import feature_spec
from tests.support.helpers import write_table

TABLE = pa.table(
    {
        "id": range(103),
        "score": [None if n % 5 == 0 else n / 2 for n in range(103)],
        "pair": pa.array([[n, -n] for n in range(103)], pa.list_(pa.int32(), 2)),
        "tags": [["a"] * (n % 3) for n in range(103)],
        "day": [datetime.date(1970, 1, 2)] * 103,
    }
)


@pytest.fixture
def gzipped(tmp_path):
    write_table(TFRecordSink(path=tmp_path, compression="gzip"), TABLE, shards=4)
    return tmp_path


def test_len_needs_no_scan_and_a_missing_shard_fails_at_once(gzipped, monkeypatch):
    monkeypatch.setattr(TFRecordSource, "read_split", None)
    assert len(recordmill.open_dataset(gzipped)) == 103
    shard = max(gzipped.glob("part-*"))
    shard.unlink()
    with pytest.raises(recordmill.DataError, match=shard.name):
        recordmill.open_dataset(gzipped)


def test_a_damaged_row_is_named_by_its_number_in_the_shard(tmp_path):
    write_table(TFRecordSink(path=tmp_path), TABLE[:10], shards=2)
    shard = max(tmp_path.glob("part-*"))
    shard.write_bytes(shard.read_bytes()[:-4] + bytes(4))
    data = recordmill.open_dataset(tmp_path)
    assert data[8]["id"] == 8
    with pytest.raises(recordmill.DataError, match=f"{shard.name}, record 5, "):
        data[9]


def test_shapes_and_resuming_on_compressed_shards(gzipped):
    def batches():
        return recordmill.open_dataset(gzipped).batches(10, shuffle=True, seed=3, shuffle_bytes=1)

    whole, stopped, resumed = list(batches()), batches(), batches()
    assert whole[0]["pair"].tolist() == [[n, -n] for n in whole[0]["id"].tolist()]
    assert sorted(n for batch in whole for n in batch["id"].tolist()) == list(range(103))
    for _ in range(4):
        next(stopped)
    resumed.load_state_dict(json.loads(json.dumps(stopped.state_dict())))
    assert [b["id"].tolist() for b in resumed] == [b["id"].tolist() for b in whole[4:]]


def test_tf_data_parses_with_the_feature_spec(gzipped, tf):
    files = sorted(map(str, gzipped.glob("part-*")))
    records = next(iter(tf.data.TFRecordDataset(files, "GZIP").batch(103)))
    parsed = tf.io.parse_example(records, feature_spec(gzipped, defaults={"score": -1.0}))
    assert parsed["score"].numpy()[:2].tolist() == [-1, 0.5]
    assert parsed["pair"].numpy().tolist() == TABLE["pair"].to_pylist()
    assert parsed["tags"].to_list()[:3] == [[], [b"a"], [b"a", b"a"]]
    assert set(parsed["day"].numpy()) == {1}


def test_threads_that_share_a_cursor_get_each_record_once(tmp_path):
    (tmp_path / "records").write_bytes(b"".join(n.to_bytes(4) for n in range(20_000)))

    def drain(_):
        reader = recordmill.FixedLengthRecordReader(4, shared_name=str(tmp_path))
        return [int.from_bytes(value) for _, value in reader.read(tmp_path / "records")]

    with ThreadPoolExecutor(4) as pool:
        assert sorted(n for own in pool.map(drain, range(4)) for n in own) == list(range(20_000))
