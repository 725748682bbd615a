"""An overwriting run fails at each of its storage operations in turn."""

import contextlib
import itertools
import json

import fsspec
import pytest

from recordmill import StorageError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets import output_lock


def snapshot(url):
    files, root = fsspec.core.url_to_fs(url, use_listings_cache=False)
    # SeaweedFS, unlike S3, goes on listing a folder that has been emptied.
    paths = [path for path in files.find(root) if path.rstrip("/") != root and path[-1] != "/"]
    return {path[len(root) + 1 :]: files.cat_file(path) for path in paths}


def restore(url, content):
    files, root = (
        fsspec.core.url_to_fs(url, auto_mkdir=True)
        if "://" not in url
        else fsspec.core.url_to_fs(url)
    )
    for name, data in content.items():
        files.pipe_file(f"{root}/{name}", data)


def dataset_in(content):
    manifest = json.loads(content["_manifest.json"])
    names = [file["path"] for shard in manifest["shards"] for file in (shard, shard["index"])]
    return {name: content.get(name) for name in ["_manifest.json", *names]}


@contextlib.contextmanager
def failing(monkeypatch, folder, first, for_good):
    """Fails the operation numbered `first` and, as a crash would, perhaps all after it."""
    reporting, numbers, failed = storage.reporting, itertools.count(), []

    @contextlib.contextmanager
    def faulty(action, path):
        with reporting(action, path):
            if path.startswith(folder) and (next(numbers) == first or (failed and for_good)):
                failed.append(action)
                raise OSError("injected")
            yield

    with monkeypatch.context() as patch:
        patch.setattr(storage, "reporting", faulty)
        patch.setattr(storage.files, "reporting", faulty)
        yield failed


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("store", "for_good"),
    [("disk", False), ("disk", True), pytest.param("s3", True, marks=pytest.mark.judged)],
)
def test_old_or_new_and_a_rerun_heals(job, request, monkeypatch, store, for_good):
    root = request.getfixturevalue("s3") if store == "s3" else str(job.folder / "outputs")
    # The failed run is known to be dead, so its lease need not be waited out.
    monkeypatch.setattr(output_lock._Lease, "_wait_out", lambda lease, seen: None)
    reader = job.csv(id=range(6))

    def run(out, shards):
        assign = {"type": "assign_shards", "num_shards": shards, "shuffle": True}
        write = {"type": "write_tfrecord", "path": out, "if_exists": "overwrite"}
        job.run(reader, assign, write, workers=1)

    out = f"{root}/undisturbed"
    restore(out, {"notes.txt": b"not ours"})
    run(out, 1)
    old = snapshot(out)
    run(out, 2)
    new = snapshot(out)
    outcomes = set()
    for first in itertools.count():
        out = f"{root}/attempt-{first}/out"
        restore(out, old)
        with (
            failing(monkeypatch, out, first, for_good) as failed,
            contextlib.suppress(StorageError),
        ):
            run(out, 2)
        if not failed:
            break
        left = snapshot(out)
        assert dataset_in(left) in (dataset_in(old), dataset_in(new)), first
        outcomes.add((dataset_in(left) == dataset_in(new), "_SUCCESS" in left))
        if "_SUCCESS" in left:
            shards = {name for name in left if name.startswith("part-")}
            assert shards <= dataset_in(left).keys(), first
        run(out, 2)
        assert snapshot(out) == new, first
        # moto takes longer to list a bucket the more it holds.
        storage.remove_tree(out)
    assert first > 50 and {is_new for is_new, _ in outcomes} == {False, True}
