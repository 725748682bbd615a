"""Single rows of TFRecord files on an object store, by the bytes that the server sends."""

import pickle

import pytest

import recordmill
from recordmill import DataError
from recordmill.io_connectors import TFRecordSource, storage
from tests.loaders.formats import written
from tests.support.loopback import counted_s3

pytestmark = pytest.mark.judged
gate = pytest.fixture(counted_s3, name="gate")


@pytest.fixture
def content(tmp_path):
    written(tmp_path / "own", 3000, "tfrecord", width=300)
    (shard,) = (tmp_path / "own").glob("*.tfrecord")
    return shard.read_bytes()


@pytest.fixture
def foreign(s3, gate, content, resize):
    resize(recent_batches=100_000)
    storage.write_bytes(f"{s3}/in.tfrecord", content)
    return recordmill.open_dataset(f"{s3}/in.tfrecord", split_bytes=len(content) // 3)


def test_a_row_of_a_file_without_an_index_costs_its_own_bytes(foreign, gate, content, tmp_path):
    (tmp_path / "in.tfrecord").write_bytes(content)
    local = recordmill.open_dataset(tmp_path / "in.tfrecord")
    gate.served.clear()
    for row in (0, 1500, 2999):
        assert foreign[row] == local[row]
    assert gate.served["bytes"] < 1.01 * len(content)
    for data in (foreign, pickle.loads(pickle.dumps(foreign))):
        for row in (7, 1400, 2998):
            gate.served.clear()
            assert data[row] == local[row]
            assert gate.served["requests"] == 1 and gate.served["bytes"] < 1.2 * len(content) / 3000
    for rows in ([2999, 0, 2999], range(0, 3000, 7)):
        assert foreign.take(rows, output="python") == local.take(rows, output="python")


def test_planning_it_reads_about_its_sample(s3, gate, content):
    storage.write_bytes(f"{s3}/in.tfrecord", content := content * 24)
    assert len(TFRecordSource(path=f"{s3}/in.tfrecord", split_bytes=8 << 20).plan().splits) == 8
    assert gate.served["bytes"] < 10 << 20 < len(content) / 5


def test_a_file_that_has_changed_since_it_was_walked_is_refused(foreign, s3, content):
    foreign[-1]
    storage.write_bytes(f"{s3}/in.tfrecord", content[:-9] + b"?" + content[-8:])
    with pytest.raises(DataError, match="the file changed"):
        foreign[-1]
