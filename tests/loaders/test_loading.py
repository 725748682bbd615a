import itertools
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recordmill
from recordmill.io_connectors.formats.tfrecord.framing import frame


@pytest.fixture
def data(tmp_path):
    for shard, ids in enumerate([range(40), range(40, 47), range(47, 101)]):
        columns = {
            "id": list(ids),
            "odd": [i if i % 2 else None for i in ids],
            "text": [str(i) for i in ids],
            "items": [[i] * (i % 3) for i in ids],
        }
        pq.write_table(pa.table(columns), tmp_path / f"{shard}.parquet")
    return recordmill.open_dataset(tmp_path)


def ids(batches):
    return [i for batch in batches for i in batch["id"].tolist()]


def test_numpy_forms(data):
    batch = list(data.batches(3))[1]
    assert batch["odd"].tolist() == [3, None, 5]
    assert batch["text"].values.tobytes() == b"345"
    assert batch["items"].padded().tolist() == [[None, None], [4, None], [5, 5]]


@pytest.mark.parametrize("large", [0, 1 << 20])
@pytest.mark.parametrize("size", [1, 7, 40, 50, 200])
def test_batches_are_full_and_in_order_across_files(data, resize, size, large):
    resize(large_column=large)
    wanted = [list(range(start, min(start + size, 101))) for start in range(0, 101, size)]
    assert [batch["id"].tolist() for batch in data.batches(size)] == wanted


def test_a_batch_can_be_changed_in_place_and_no_other_sees_it(data):
    for _ in range(2):
        seen = []
        for batch in data.batches(7):
            seen += batch["id"].tolist()
            batch["id"][:] = -1
        assert seen == list(range(101))


@pytest.mark.parametrize(("remainder", "rows"), [("keep", 101), ("pad", 120), ("drop", 80)])
def test_ranks_share_the_rows(data, remainder, rows):
    options = {"shuffle": True, "world_size": 5, "remainder": remainder}
    shares = [ids(data.batches(8, rank=rank, **options)) for rank in range(5)]
    seen = list(itertools.chain(*shares))
    assert (len(seen), len(set(seen))) == (rows, min(rows, 101))
    assert remainder == "keep" or len(set(map(len, shares))) == 1


def test_resuming(data):
    first, second = (data.batches(8, shuffle=True, shuffle_bytes=1) for _ in range(2))
    list(itertools.islice(first, 7))
    state = json.loads(json.dumps(first.state_dict()))
    second.load_state_dict(state)
    rest = ids(first)
    assert len(rest) == 45
    assert ids(second) == rest
    with pytest.raises(recordmill.ConfigError, match="batch_size"):
        data.batches(9).load_state_dict(state)


@pytest.mark.judged
def test_two_ranks_of_two_torch_workers(data):
    from torch.utils.data import DataLoader

    from recordmill.loaders.pytorch import TorchDataset

    seen = []
    for rank in range(2):
        share = TorchDataset(data, 8, {"odd": -1}, shuffle=True, rank=rank, world_size=2)
        seen += ids(DataLoader(share, batch_size=None, num_workers=2))
    assert sorted(seen) == list(range(101))


def test_record_input_gives_each_record_once_an_epoch(tmp_path):
    records = [b"%02d" % i for i in range(60)]
    for shard in range(3):
        (tmp_path / f"p{shard}").write_bytes(b"".join(frame(pa.array(records[shard::3])).tolist()))
    reader = recordmill.RecordInput(f"{tmp_path}/p*", 8, file_buffer_size=7, file_parallelism=2)
    seen, again = (list(itertools.chain(*itertools.islice(reader, 15))) for _ in range(2))
    assert sorted(seen[:60]) == sorted(seen[60:]) == records
    assert seen == again
    assert seen[:60] != seen[60:]


def test_fixed_length_readers_share_a_cursor(tmp_path):
    path = tmp_path / "a.bin"
    path.write_bytes(b"Habcdef")
    one, other = (
        recordmill.FixedLengthRecordReader(4, 1, hop_bytes=2, shared_name=str(path)).read(path)
        for _ in range(2)
    )
    assert [next(one), *other] == [(f"{path}:0", b"abcd"), (f"{path}:1", b"cdef")]
