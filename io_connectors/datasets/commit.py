"""Replacing one dataset with another so that a reader of the manifest sees the old or the new.

All of this runs under the folder's lock.
"""

from __future__ import annotations

import errno
import json
from collections.abc import Iterable, Mapping, Sequence

from recordmill.errors import StorageError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets import hub_card
from recordmill.io_connectors.datasets.hub_card import CARD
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
_NOT_OURS = (errno.EROFS, errno.EXDEV, errno.EISDIR)


class Replacement:
    """Makes `manifest` current, with the `staged` files, given by their final names."""

    def __init__(
        self, folder: str, manifest: Manifest, staged: Mapping[str, str], parts: Sequence[str] = ()
    ) -> None:
        """`parts` are the folders of a split, if this is one of them."""
        self._parts = parts
        self._folder, self._manifest, self._staged = folder, manifest, staged
        self._old = storage.read_if_present(f"{folder}/{MANIFEST}")
        self._involved = {*staged, *_names(read_manifest(folder))}

    def place(self) -> None:
        folder, staged = self._folder, self._staged
        journal = {"format_version": 1, "files": sorted(self._involved)}
        journal |= {"parts": {self._manifest.fingerprint: self._parts}} if self._parts else {}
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
        _renew_cards(self._folder, self._manifest, self._parts)
        _remove_all(self._folder, self._involved - _names(self._manifest))
        _mark_success(self._folder, self._manifest)
        storage.remove(f"{self._folder}/{_JOURNAL}")


def recover(folder: str) -> None:
    """Undoes a commit that died before it replaced the manifest, or ends one that died after."""
    journal = storage.read_if_present(f"{folder}/{_JOURNAL}")
    if journal is None:
        return
    manifest = read_manifest(folder)
    entries = json.loads(journal)
    involved = {name for name in entries["files"] if is_inside(name)}
    if manifest is not None:
        _renew_cards(folder, manifest, entries.get("parts", {}).get(manifest.fingerprint, ()))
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


def _renew_cards(folder: str, manifest: Manifest, parts: Sequence[str]) -> None:
    own = storage.read_if_present(f"{folder}/{CARD}")
    _replace_card(folder, folder, own, hub_card.card_of(manifest))
    above = storage.parent_of(folder)
    if above.endswith(":/"):
        return
    try:
        old = storage.read_if_present(f"{above}/{CARD}")
        parts = parts or hub_card.parts_in(old)
        if storage.name_of(folder) in parts:
            _replace_card(folder, above, old, hub_card.card_above(above, parts))
    except StorageError as failure:
        # The user named the folders of the parts, and may have no right to the one above.
        cause = failure.__cause__
        if not (isinstance(cause, PermissionError) or getattr(cause, "errno", 0) in _NOT_OURS):
            raise


def _replace_card(folder: str, holder: str, old: bytes | None, new: bytes | None) -> None:
    if old == new or (old is not None and not hub_card.is_ours(old)):
        return
    if new is None:
        storage.remove(f"{holder}/{CARD}")
    else:
        _place(folder, CARD, new, holder)


def _mark_success(folder: str, manifest: Manifest) -> None:
    # What waits for this file must not start on a trial's few rows.
    if not manifest.trial:
        _place(folder, SUCCESS, b"")


def _place(folder: str, name: str, content: bytes, holder: str | None = None) -> None:
    # Written in staging first, so that a crash leaves no temporary file among the shards.
    storage.write_bytes(f"{folder}/{STAGING}/{name}", content, durable=True)
    storage.move(f"{folder}/{STAGING}/{name}", f"{holder or folder}/{name}")
    storage.flush([holder or folder])


def _names(manifest: Manifest | None) -> set[str]:
    return {stored.path for stored in manifest.files} if manifest else set()


def _subfolders(names: Iterable[str], above: bool = False) -> set[str]:
    parents = {name.rpartition("/")[0] for name in names} - {""}
    return parents | _subfolders(parents, above) if above and parents else parents


def _remove_all(folder: str, names: set[str]) -> None:
    storage.in_parallel(storage.remove, [f"{folder}/{name}" for name in sorted(names)], folder)
    for subfolder in sorted(_subfolders(names, above=True), reverse=True):
        storage.remove_if_empty(f"{folder}/{subfolder}")
