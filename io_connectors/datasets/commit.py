"""Replacing one dataset with another so that a reader of the manifest sees the old or the new.

All of this runs under the folder's lock.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping

from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.manifest import (
    MANIFEST,
    SUCCESS,
    Manifest,
    is_inside,
    read_manifest,
)

STAGING = "_staging"
# Names every file that a commit may add or drop, so that the next run can tell our leftovers
# from files that are not ours.
_JOURNAL = f"{STAGING}/journal.json"


def publish(
    folder: str, manifest: Manifest, staged: Mapping[str, str], confirm_lock: Callable[[], None]
) -> None:
    """Moves the `staged` files, given by final name, into place and makes `manifest` current."""
    old = read_manifest(folder)
    involved = {*staged, *_names(old)}
    journal = {"format_version": 1, "files": sorted(involved)}
    storage.write_bytes(f"{folder}/{_JOURNAL}", json.dumps(journal).encode())
    storage.remove(f"{folder}/{SUCCESS}")
    for subfolder in _subfolders(staged):
        storage.make_folder(f"{folder}/{subfolder}")
    storage.in_parallel(
        lambda name: storage.move(staged[name], f"{folder}/{name}"), list(staged), folder
    )
    confirm_lock()
    # Written in staging first, so that a crash leaves no temporary file among the shards.
    _place(folder, MANIFEST, manifest.to_json())
    _remove_all(folder, involved - _names(manifest))
    _place(folder, SUCCESS, b"")
    storage.remove(f"{folder}/{_JOURNAL}")


def recover(folder: str) -> None:
    """Undoes a commit that died before it replaced the manifest, or ends one that died after."""
    journal = storage.read_if_present(f"{folder}/{_JOURNAL}")
    if journal is None:
        return
    manifest = read_manifest(folder)
    involved = {name for name in json.loads(journal)["files"] if is_inside(name)}
    _remove_all(folder, involved - _names(manifest))
    if manifest is not None and is_whole(folder, manifest):
        _place(folder, SUCCESS, b"")
    storage.remove(f"{folder}/{_JOURNAL}")


def is_whole(folder: str, manifest: Manifest) -> bool:
    """Whether every listed file is there, with its listed size."""
    sizes = {
        f"{subfolder}/{name}".lstrip("/"): facts["size"]
        for subfolder in {"", *_subfolders(_names(manifest))}
        for name, facts in storage.children(f"{folder}/{subfolder}".rstrip("/")).items()
    }
    return all(sizes.get(stored.path) == stored.bytes for stored in manifest.files)


def _place(folder: str, name: str, content: bytes) -> None:
    storage.write_bytes(f"{folder}/{STAGING}/{name}", content)
    storage.move(f"{folder}/{STAGING}/{name}", f"{folder}/{name}")


def _names(manifest: Manifest | None) -> set[str]:
    return {stored.path for stored in manifest.files} if manifest else set()


def _subfolders(names: Iterable[str]) -> set[str]:
    return {name.rpartition("/")[0] for name in names} - {""}


def _remove_all(folder: str, names: set[str]) -> None:
    storage.in_parallel(storage.remove, [f"{folder}/{name}" for name in sorted(names)], folder)
    for subfolder in _subfolders(names):
        while subfolder:
            storage.remove_if_empty(f"{folder}/{subfolder}")
            subfolder = subfolder.rpartition("/")[0]
