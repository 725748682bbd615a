"""What is flushed before a commit, and what several outputs promise together."""

import os

import deltalake
import pytest

from recordmill import StorageError
from recordmill.io_connectors import DeltaSink
from recordmill.io_connectors.datasets.commit import Replacement
from tests.support.workbench import contents, manifest, values

FILES = [{"type": "write_parquet", "input": "read_csv", "path": name} for name in "ab"]
TABLES = [{"type": "write_delta", "input": "read_csv", "table": name} for name in "st"]


@pytest.fixture
def events(monkeypatch):
    """The inode of each flush, and the new name of each rename, in order."""
    seen, fsync, replace = [], os.fsync, os.replace
    monkeypatch.setattr(os, "fsync", lambda own: seen.append(os.fstat(own).st_ino) or fsync(own))
    monkeypatch.setattr(os, "replace", lambda old, new: seen.append(new) or replace(old, new))
    return seen


@pytest.mark.slow
def test_files_and_folders_are_flushed_before_the_manifest_names_them(job, events):
    write = {"type": "write_tfrecord", "path": "new/out", "partition_by": ["day", "hour"]}
    job.run(job.csv(id=range(4), day=[1, 1, 2, 2], hour=range(4)), write)
    out = job.folder / "new/out"
    commit = events.index(str(out / "_manifest.json"))
    shards = manifest(out)["shards"]
    for path in (out / own["path"] for shard in shards for own in (shard, shard["index"])):
        placed = events.index(str(path))
        assert path.stat().st_ino in events[:placed]
        for folder in path.relative_to(job.folder).parents:
            assert folder.stat().st_ino in events[placed:commit], folder
    assert len(shards) == 4 and (out / "_manifest.json").stat().st_ino in events[:commit]
    assert out.stat().st_ino in events[commit:]


def test_so_are_those_of_a_table(job, events, monkeypatch):
    transact = DeltaSink.transact
    monkeypatch.setattr(DeltaSink, "transact", lambda *a: events.append("commit") or transact(*a))
    job.run(job.csv(id=[1]), TABLES[0])
    (file,) = job.folder.glob("s/**/*.parquet")
    wanted = {path.stat().st_ino for path in (file, file.parent, job.folder / "s")}
    assert wanted <= set(events[: events.index("commit")])


def failing_second(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)

    def fail(*arguments):
        calls.append(name)
        if len(calls) == 2:
            raise StorageError("refused.")
        return original(*arguments)

    monkeypatch.setattr(owner, name, fail)


@pytest.mark.slow
@pytest.mark.parametrize("step", ["place", "switch"])
@pytest.mark.parametrize("has_old", [False, True])
def test_two_datasets_change_together_or_not_at_all(job, monkeypatch, step, has_old):
    if has_old:
        job.run(job.csv(id=[1]), *FILES)
    reader = job.csv(id=[2, 3])
    before = contents(job.folder)
    failing_second(monkeypatch, Replacement, step)
    with pytest.raises(StorageError, match="refused"):
        job.run(reader, *FILES, overwrite=True)
    assert contents(job.folder) == before
    job.run(reader, *FILES, overwrite=True)
    assert values("a") == values("b") == [2, 3]


@pytest.mark.slow
def test_a_table_that_refuses_leaves_the_dataset_as_it_was(job, monkeypatch):
    write = FILES[0] | {"if_exists": "overwrite"}
    failing_second(monkeypatch, DeltaSink, "transact")
    job.run(job.csv(id=[1]), write, TABLES[0])
    before = contents("a")
    with pytest.raises(StorageError, match="refused.$"):
        job.run(job.csv("next.csv", id=[2, 3]), write, TABLES[0])
    assert contents("a") == before


@pytest.mark.slow
def test_a_rerun_completes_the_rest_and_repeats_no_append(job, monkeypatch):
    steps = job.csv(id=[1, 2]), FILES[0], *TABLES
    failing_second(monkeypatch, DeltaSink, "transact")
    with pytest.raises(StorageError, match="Already published: .*s. A rerun completes the rest"):
        job.run(*steps)
    assert not os.path.exists("a")
    job.run(*steps)
    assert [deltalake.DeltaTable(name).to_pyarrow_table().num_rows for name in "st"] == [2, 2]
    assert values("a") == [1, 2]
