"""What is asked of an object store."""

import itertools
import multiprocessing
import threading
from collections import Counter

import pyarrow as pa
import pytest
import s3fs

import recordmill
from recordmill import ConfigError, DataError, StorageError
from recordmill.io_connectors import TFRecordSource, storage
from recordmill.io_connectors.formats.tfrecord.framing import frame
from recordmill.io_connectors.in_process import settle
from recordmill.io_connectors.storage import retries
from tests.loaders.formats import numbers, steps_of, written
from tests.support.helpers import read_table
from tests.support.workbench import values


@pytest.fixture
def traffic(monkeypatch, tmp_path):
    """Counts the requests for content, and their bytes. Set `fail` to refuse every nth."""
    counts, call = Counter(), s3fs.S3FileSystem._call_s3

    async def counted(self, method, *arguments, **options):
        counts["requests"] += method == "get_object"
        if method == "get_object" and counts["fail"] and not counts["requests"] % counts["fail"]:
            raise OSError("the store is busy")
        answer = await call(self, method, *arguments, **options)
        counts["bytes"] += answer["ContentLength"] if method == "get_object" else 0
        return answer

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", counted)
    monkeypatch.setattr(retries, "WAITS", [0] * 5)
    monkeypatch.setenv("RECORDMILL_CACHE", str(tmp_path / "cache"))
    return counts


def stored_bytes(folder):
    return sum(
        own["size"] for name, own in storage.children(folder).items() if name.startswith("part")
    )


@pytest.mark.parametrize(
    ("format", "most"),
    [
        *((name, 4000) for name in ("tfrecord", "csv", "megatron", "webdataset", "array_record")),
        ("tfrecord in gzip", 260_000),
        ("parquet", 300_000),
    ],
)
def test_one_row_costs_its_own_bytes(s3, traffic, format, most):
    data = written(s3, 4000, format, width=100, batch=250)
    data[0]
    traffic.clear()
    assert data[3000]["input_ids"][0] == 3000
    assert traffic["bytes"] < most < stored_bytes(s3) / 3


@pytest.mark.parametrize(("format", "rows"), [("megatron", 3000), ("parquet", 24_000)])
def test_a_rank_reads_about_its_share_and_a_second_epoch_nothing(s3, traffic, format, rows):
    data = written(s3, rows, format, shards=2, width=200, batch=1500)
    data.stream(40)
    traffic.clear()
    list(data.stream(40, rank=1, world_size=4, cache_bytes=0))
    assert 0.2 < traffic["bytes"] / stored_bytes(s3) < (0.3 if format == "megatron" else 0.45)
    steps_of(data, 40, 2)
    traffic.clear()
    assert sorted(itertools.chain(*steps_of(data, 40, 4, epoch=1))) == list(range(rows))
    assert not traffic["requests"]


def test_resuming_reads_no_earlier_row(s3, traffic):
    data, options = written(s3, 3000, "megatron", width=200), {"shuffle_bytes": 100_000, "lanes": 2}
    stream = data.stream(30, **options)
    stream.load_state_dict(stream.state_after(90))
    traffic.clear()
    rest = list(map(numbers, stream))
    assert traffic["bytes"] < 0.2 * stored_bytes(s3)
    assert rest == steps_of(data, 30, **options)[90:]


def test_ranks_share_a_cache_that_stays_within_its_size(s3, traffic, tmp_path):
    data = written(s3, 3000, "megatron", width=200)
    data.stream(40)
    traffic.clear()
    readers = [threading.Thread(target=steps_of, args=(data, 40)) for _ in range(3)]
    [reader.start() for reader in readers], [reader.join() for reader in readers]
    assert traffic["bytes"] < 1.05 * stored_bytes(s3)
    wanted, small = steps_of(data, 40), tmp_path / "small"
    for entry in (tmp_path / "cache").glob("*.range"):
        entry.write_bytes(entry.read_bytes()[:-1])
    assert steps_of(data, 40) == steps_of(data, 40, cache_dir=small, cache_bytes="300kB") == wanted
    assert 100_000 < sum(entry.stat().st_size for entry in small.iterdir()) <= 300_000


@pytest.mark.parametrize("format", ["jsonl", "jsonl in zstd", "parquet"])
def test_passing_errors_are_retried(s3, traffic, format):
    data = written(s3, 300, format, shards=3, batch=50)
    wanted = steps_of(data, 10, cache_bytes=0)
    traffic["fail"] = 4
    assert steps_of(data, 10) == wanted
    traffic["fail"] = 1
    stream = data.stream(10, cache_bytes=0)
    if format == "jsonl":
        with pytest.raises(StorageError, match="the store is busy"):
            next(stream)
    traffic["fail"] = 0
    assert list(map(numbers, stream)) == wanted


def test_a_damaged_block_names_its_shard(s3, traffic):
    written(s3, 300, "csv")
    (name,) = (name for name in storage.children(s3) if name.startswith("part"))
    storage.write_bytes(f"{s3}/{name}", storage.read_bytes(f"{s3}/{name}")[:-2] + b"x\n")
    with pytest.raises(DataError, match=f"{name}, record 300, .*fails its checksum"):
        steps_of(recordmill.open_dataset(s3), 10)


@pytest.mark.parametrize("nested", [False, True])
def test_planning_a_foreign_tfrecord_file_reads_little_of_it(job, s3, traffic, nested):
    records = [bytes([n % 251 + 1]) * 900 for n in range(5000)]
    records = frame(pa.array(records)).to_pylist() if nested else records
    records = [b"x" * 500 + own for own in records]
    (job.folder / "file").write_bytes(content := b"".join(frame(pa.array(records)).to_pylist()))
    storage.write_bytes(f"{s3}/file", content)
    options = {"record": "raw", "split_bytes": 1_000_000}
    local, remote = (TFRecordSource(path=own, **options) for own in ("file", f"{s3}/file"))
    remote.plan()
    assert traffic["bytes"] < len(content) / 10
    places = [
        [(s.start, s.end, s.rows, s.first_record) for s in settle(own).splits]
        for own in (local, remote)
    ]
    assert places[0] == places[1] and read_table(remote)["record"].to_pylist() == records
    sample = {"type": "sample", "fraction": 0.5}
    here, there = (
        values(
            job.through({"type": "read_tfrecord", "path": own.path, **options}, sample), "record"
        )
        for own in (local, remote)
    )
    assert here == there


def _first_row(data, answers):
    try:
        answers.put(data[0])
    except ConfigError as error:
        answers.put(str(error))


def first_row_after_a_fork(data):
    forking = multiprocessing.get_context("fork")
    child = forking.Process(target=_first_row, args=(data, answers := forking.Queue()))
    child.start()
    try:
        return answers.get(timeout=60)
    finally:
        child.kill()
        child.join()


def delta_table(folder, **options):
    import deltalake

    options |= {"AWS_ALLOW_HTTP": "true"}
    deltalake.write_deltalake(folder, pa.table({"n": [1]}), storage_options=options)
    return recordmill.open_dataset(folder, storage_options=options)


@pytest.mark.judged
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_remote_delta_table_is_read_in_a_forked_process(s3):
    data = delta_table(s3, aws_region="us-east-1")
    assert first_row_after_a_fork(data) == data[0] == {"n": 1}


@pytest.mark.judged
@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_option_that_only_deltalake_knows_names_the_remedy_in_a_forked_process(s3):
    data = delta_table(s3, aws_checksum_algorithm="sha256")
    assert 'multiprocessing_context="spawn"' in first_row_after_a_fork(data)
    assert data[0] == {"n": 1}
