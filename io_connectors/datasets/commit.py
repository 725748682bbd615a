"""Replacing one dataset with another so that a reader of the manifest sees the old or the new.

All of this runs under the folder's lock.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping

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


class Replacement:
    """Makes `manifest` current, with the `staged` files, given by their final names."""

    def __init__(self, folder: str, manifest: Manifest, staged: Mapping[str, str]) -> None:
        self._folder, self._manifest, self._staged = folder, manifest, staged
        self._old = storage.read_if_present(f"{folder}/{MANIFEST}")
        self._involved = {*staged, *_names(read_manifest(folder))}

    def place(self) -> None:
        folder, staged = self._folder, self._staged
        journal = {"format_version": 1, "files": sorted(self._involved)}
        storage.write_bytes(f"{folder}/{_JOURNAL}", json.dumps(journal).encode(), durable=True)
        storage.remove(f"{folder}/{SUCCESS}")
        storage.flush([f"{folder}/{STAGING}", folder])
        subfolders = [f"{folder}/{name}" for name in sorted(_subfolders(staged, above=True))]
        for subfolder in subfolders:
            storage.make_folder(subfolder)
        storage.in_parallel(
            lambda name: storage.move(staged[name], f"{folder}/{name}"), list(staged), folder
        )
        storage.flush(subfolders)
        storage.flush_way_to(folder)

    def switch(self) -> None:
        _place(self._folder, MANIFEST, self._manifest.to_json())

    def undo(self) -> None:
        """Puts the previous manifest back. `recover` then removes the new files."""
        if self._old is None:
            storage.remove(f"{self._folder}/{MANIFEST}")
        else:
            _place(self._folder, MANIFEST, self._old)

    def finish(self) -> None:
        _remove_all(self._folder, self._involved - _names(self._manifest))
        _mark_success(self._folder, self._manifest)
        storage.remove(f"{self._folder}/{_JOURNAL}")


def recover(folder: str) -> None:
    """Undoes a commit that died before it replaced the manifest, or ends one that died after."""
    journal = storage.read_if_present(f"{folder}/{_JOURNAL}")
    if journal is None:
        return
    manifest = read_manifest(folder)
    involved = {name for name in json.loads(journal)["files"] if is_inside(name)}
    _remove_all(folder, involved - _names(manifest))
    if manifest is not None and is_whole(folder, manifest):
        _mark_success(folder, manifest)
    storage.remove(f"{folder}/{_JOURNAL}")


def is_whole(folder: str, manifest: Manifest) -> bool:
    """Whether every listed file is there, with its listed size."""
    sizes = {
        f"{subfolder}/{name}".lstrip("/"): facts["size"]
        for subfolder in {"", *_subfolders(_names(manifest))}
        for name, facts in storage.children(f"{folder}/{subfolder}".rstrip("/")).items()
    }
    return all(sizes.get(stored.path) == stored.bytes for stored in manifest.files)


def _mark_success(folder: str, manifest: Manifest) -> None:
    # What waits for this file must not start on a trial's few rows.
    if not manifest.trial:
        _place(folder, SUCCESS, b"")


def _place(folder: str, name: str, content: bytes) -> None:
    # Written in staging first, so that a crash leaves no temporary file among the shards.
    storage.write_bytes(f"{folder}/{STAGING}/{name}", content, durable=True)
    storage.move(f"{folder}/{STAGING}/{name}", f"{folder}/{name}")
    storage.flush([folder])


def _names(manifest: Manifest | None) -> set[str]:
    return {stored.path for stored in manifest.files} if manifest else set()


def _subfolders(names: Iterable[str], above: bool = False) -> set[str]:
    parents = {name.rpartition("/")[0] for name in names} - {""}
    return parents | _subfolders(parents, above) if above and parents else parents


def _remove_all(folder: str, names: set[str]) -> None:
    storage.in_parallel(storage.remove, [f"{folder}/{name}" for name in sorted(names)], folder)
    for subfolder in sorted(_subfolders(names, above=True), reverse=True):
        storage.remove_if_empty(f"{folder}/{subfolder}")
