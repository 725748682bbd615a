import errno
import gzip
import itertools
import random

import numpy as np
import pytest
from scipy import stats

from recordmill import ConfigError, StorageError
from recordmill.engine.compute.hashing import key_hash
from recordmill.engine.shuffle import buckets
from recordmill.io_connectors import storage
from tests.support.workbench import contents, manifest, shard_tables, shard_values, values


def assign(**options):
    return {"type": "assign_shards", **options}


def sizes(folder, key="rows"):
    return [shard[key] for shard in manifest(folder)["shards"]]


@pytest.fixture
def thousand(job):
    return job.csv(id=range(1000), user=[f"u{n % 97}" for n in range(1000)], split_bytes=700)


@pytest.mark.slow
def test_num_shards_keeps_order_and_differs_by_one_row(job, thousand):
    out = job.through(thousand, assign(num_shards=7))
    assert values(out) == list(range(1000))
    assert len(sizes(out)) == 7 and set(sizes(out)) == {142, 143}


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("rows", "wanted"), [(100, [100] * 10), (300, [300, 300, 300, 100])])
def test_rows_per_shard(job, thousand, shuffle, rows, wanted):
    out = job.through(thousand, assign(rows_per_shard=rows, shuffle=shuffle))
    assert sizes(out) == wanted
    assert sorted(values(out)) == list(range(1000))


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    ("to", "compression"),
    [("tfrecord", "none"), ("tfrecord", "gzip"), ("csv", "zstd"), ("parquet", "zstd")],
)
def test_bytes_per_shard_holds_where_the_data_changes_its_nature(job, shuffle, to, compression):
    noise = random.Random(1)
    text = ["a" * 200] * 6000 + [noise.randbytes(noise.randrange(150)).hex() for _ in range(6000)]
    reader = job.csv(id=range(12000), text=[f"x{t}" for t in text], split_bytes=300_000)
    step = assign(bytes_per_shard="60kB", shuffle=shuffle)
    out = job.through(reader, step, to=to, write={"compression": compression})
    *full, last = sizes(out, "bytes")
    assert len(full) > 5 and last <= 69_000 and sum(sizes(out)) == 12000
    assert all(51_000 <= size <= 69_000 for size in full), full


@pytest.mark.slow
@pytest.mark.parametrize("size", [{"num_shards": 7}, {"rows_per_shard": 150}])
def test_round_robin_is_position_modulo_count(job, thousand, size):
    out = job.through(thousand, assign(by="round_robin", **size))
    assert shard_values(out) == [list(range(shard, 1000, 7)) for shard in range(7)]


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", [False, True])
def test_by_key_follows_the_documented_hash(job, thousand, shuffle):
    out = job.through(thousand, assign(num_shards=5, by="key", key="user", shuffle=shuffle))
    for number, table in enumerate(shard_tables(out)):
        users, ids = table["user"].combine_chunks(), table["id"].to_pylist()
        assert set(key_hash([users], len(users)) % 5) == {number}
        assert (ids == sorted(ids)) != shuffle
    assert sorted(values(out)) == list(range(1000))
    assert job.summary.warnings == []


@pytest.mark.slow
def test_skew_and_empty_shards_are_warned_of(job):
    reader = job.csv(id=range(500), user=["big"] * 450 + [None] * 50)
    out = job.through(reader, assign(num_shards=4, by="key", key=["user"]))
    assert sorted(sizes(out))[-1] >= 450
    assert any("skewed" in warning for warning in job.summary.warnings)


@pytest.mark.slow
def test_fewer_rows_than_shards_gives_valid_empty_files(job):
    steps = job.csv(id=[1, 2]), assign(num_shards=5, shuffle=True)
    out = job.through(*steps, to="tfrecord", write={"compression": "gzip"})
    unpacked = [gzip.decompress(path.read_bytes()) for path in out.glob("part-*")]
    assert sorted(map(bool, unpacked)) == [False, False, False, True, True]
    assert "3 of the 5 shards" in job.summary.warnings[0]


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("size", [{"num_shards": 2}, {"rows_per_shard": 500}])
def test_by_file_keeps_files_whole_and_balances(job, shuffle, size):
    for name, count in zip("abcde", [400, 100, 200, 200, 100], strict=True):
        job.csv(f"in/{name}.csv", id=range(1000, 1000 + count), file=[name] * count)
    reader = {"type": "read_csv", "path": "in", "split_bytes": 900}
    keep = {"type": "filter", "where": "id >= 0"}
    out = job.through(reader, keep, assign(by="file", shuffle=shuffle, **size))
    first, second = map(set, shard_values(out, "file"))
    assert first.isdisjoint(second) and sizes(out) == [500, 500]
    assert job.summary.rows_read == 1000


def test_by_file_after_a_regrouping_is_refused(job, thousand):
    with pytest.raises(ConfigError, match="regrouped"):
        job.through(thousand, {"type": "limit", "rows": 5}, assign(num_shards=2, by="file"))


@pytest.mark.slow
def test_a_step_after_the_assignment_keeps_the_shards(job, thousand):
    out = job.through(thousand, assign(num_shards=4), {"type": "filter", "where": "id % 250 = 0"})
    assert shard_values(out) == [[0], [250], [500], [750]]


@pytest.mark.slow
def test_shuffle_quality_on_sorted_input_full_of_duplicates(job):
    count = 40_000
    labels = np.repeat(np.arange(4), count // 4)
    reader = job.csv(id=range(count), label=labels.tolist(), split_bytes=30_000)
    step = assign(num_shards=8, shuffle=True)
    # Without the id, all rows of a label are equal: their order must not come from their content.
    out = job.through(reader, {"type": "select", "columns": ["label"]}, step)
    per_shard = [np.bincount(shard, minlength=4) for shard in shard_values(out, "label")]
    assert stats.chi2_contingency(per_shard).pvalue > 0.001
    order = np.array(values(out, "label"))
    pairs = np.bincount(4 * order[:-1:2] + order[1::2], minlength=16)
    assert stats.chisquare(pairs).pvalue > 0.001
    ids = np.array(values(job.through(reader, step)))
    assert sorted(ids) == list(range(count))
    assert abs(stats.spearmanr(ids, np.arange(count)).statistic) < 0.02
    assert np.sum(np.abs(np.diff(ids)) == 1) < 12


@pytest.mark.slow
def test_the_seed_decides_the_shuffle(job, thousand):
    orders = [
        values(job.through(thousand, assign(num_shards=shards, shuffle=True, seed=own), seed=seed))
        for shards, own, seed in [(2, None, 1), (3, 1, 9), (2, None, 2)]
    ]
    assert orders[0] == orders[1] != orders[2]


@pytest.mark.slow
@pytest.mark.parametrize(
    "step",
    [
        assign(num_shards=3, shuffle=True),
        assign(num_shards=9, by="key", key="id"),
        assign(num_shards=2, by="round_robin", shuffle=True),
    ],
)
@pytest.mark.parametrize("to", ["tfrecord", "csv"])
def test_memory_limits_and_two_levels_do_not_change_the_bytes(job, monkeypatch, resize, step, to):
    reader = job.csv(id=range(6000), text=["x" * 50] * 6000, split_bytes=60_000)
    usual = contents(job.through(reader, step, to=to))
    resize(sort=20_000)
    assert contents(job.through(reader, step, to=to)) == usual
    resize(fewest_cells=30, most_cells=30)
    resize(scatter_run=20_000)
    resize(buckets=4)
    second_level, divide = [], buckets._by_cell
    monkeypatch.setattr(buckets, "_by_cell", lambda *a: second_level.append(1) or divide(*a))
    assert contents(job.through(reader, step, to=to)) == usual
    assert second_level


@pytest.mark.slow
def test_large_rows_survive_the_shuffle(job):
    blobs = [bytes([n]) * 100_000 for n in range(120)]
    table = job.table(job.parquet(id=range(120), blob=blobs), assign(num_shards=2, shuffle=True))
    assert table.sort_by("id")["blob"].to_pylist() == blobs


@pytest.mark.slow
def test_spills_go_to_staging_and_are_removed(job, thousand, monkeypatch):
    created, create = [], storage.create
    monkeypatch.setattr(
        storage, "create", lambda path, **how: created.append(path) or create(path, **how)
    )
    out = job.through(thousand, assign(num_shards=2, shuffle=True), staging="scratch")
    spills = [path for path in created if "/spill/" in path]
    assert spills and all(path.startswith(str(job.folder / "scratch")) for path in spills)
    assert list((job.folder / "scratch").iterdir()) == [] and not (out / "_staging").exists()


@pytest.mark.slow
def test_a_full_disk_is_named_and_leaves_nothing(job, thousand, monkeypatch):
    write, calls = storage.Writer.write, itertools.count()

    def fill_up(writer, data):
        if next(calls) > 5:
            with storage.reporting("write", writer._path):
                raise OSError(errno.ENOSPC, "No space left on device")
        return write(writer, data)

    monkeypatch.setattr(storage.Writer, "write", fill_up)
    with pytest.raises(StorageError, match="disk is full.*--staging"):
        job.through(thousand, assign(num_shards=2, shuffle=True), staging="scratch")
    assert set(contents(job.folder)) == {"in.csv"}


@pytest.mark.slow
def test_one_huge_compressed_file_is_spread_over_tasks(job):
    text = "id,text\n" + "".join(
        f"{n},{random.Random(n).randbytes(20).hex()}z\n" for n in range(150_000)
    )
    (job.folder / "big.gz").write_bytes(gzip.compress(text.encode(), 1))
    out = job.through({"type": "read_csv", "path": "big.gz", "split_bytes": 200_000})
    assert len(sizes(out)) > 1 and values(out) == list(range(150_000))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give one of"),
        ({"num_shards": 2, "rows_per_shard": 2}, "give one of"),
        ({"num_shards": 0}, "greater than or equal to 1"),
        ({"num_shards": 2, "by": "key"}, "go together"),
        ({"num_shards": 2, "by": "key", "key": "usr"}, "Did you mean 'user'"),
    ],
)
def test_bad_options(job, thousand, options, message):
    with pytest.raises(ConfigError, match=message):
        job.through(thousand, assign(**options))


@pytest.mark.slow
@pytest.mark.parametrize("by", [{}, {"by": "key", "key": "id"}])
def test_numbers_give_the_same_bytes_as_columns_and_encoded(job, resize, by):
    reader = job.csv(
        id=range(3000), x=[n / 4 if n % 5 else None for n in range(3000)], split_bytes=4000
    )
    step = assign(num_shards=3, shuffle=True, **by)
    resize(scatter_run=4000)
    resize(batch=1500)
    as_columns = contents(job.through(reader, step, to="tfrecord"))
    resize(unencoded_columns=0)
    assert contents(job.through(reader, step, to="tfrecord")) == as_columns
