"""Files that shape a job's result without being its input."""

from __future__ import annotations

import functools
import glob
import os
from collections.abc import Iterable, Iterator
from typing import Any

from recordmill.errors import ConfigError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.checksums import checksum_of
from recordmill.io_connectors.datasets.commit import STAGING
from recordmill.io_connectors.datasets.locating import locate
from recordmill.io_connectors.datasets.manifest import MANIFEST
from recordmill.io_connectors.storage.listing import is_leftover, matching_paths, within_depth


def checksums_below(path: str, option: str) -> dict[str, tuple[int, str]]:
    """Of a file, folder or glob. By content, since a checkout gives every file a new date."""
    facts = storage.info(path)
    matches = {path: facts} if facts else matching_paths(path)[1] if glob.has_magic(path) else {}
    if not matches:
        raise ConfigError(f"there is no file at {storage.display(path)}.", key=option)
    files = sorted(
        file for match, match_facts in matches.items() for file in _files(match, match_facts)
    )
    return {storage.display(file): checksum_of(file) for file in files}


def _files(path: str, facts: dict[str, Any]) -> Iterator[str]:
    if facts["type"] == "file":
        yield path
    elif facts["type"] == "directory":
        for name, child_facts in storage.children(within_depth(path)).items():
            # Running a module adds to its folder.
            if name != "__pycache__" and not name.startswith("."):
                yield from _files(f"{path}/{name}", child_facts)


def versions_below(folder: str) -> Iterator[tuple[str, str]]:
    """Each file's path and version. Datasets are left out, since a job may be writing one there."""
    entries = storage.children(within_depth(folder))
    for name, facts in () if entries.keys() & {MANIFEST, STAGING} else sorted(entries.items()):
        if facts["type"] == "directory" and not name.startswith("."):
            yield from versions_below(f"{folder}/{name}")
        elif facts["type"] == "file" and not is_leftover(name):
            yield storage.display(f"{folder}/{name}"), storage.version_of(facts)


def version_of_data(path: str) -> Any:
    """JSON values that change when the dataset, folder or file at a path does."""
    facts = storage.info(path)
    if facts is None or facts["type"] == "file":
        return facts and storage.version_of(facts)
    located = locate(path)
    return [file.path for file in located.manifest.files] if located else [*versions_below(path)]


def real_names(paths: Iterable[str]) -> list[str]:
    """With links followed. A text that is no local path stays as it is."""
    real_folder = functools.cache(os.path.realpath)

    def real(path: str) -> str:
        if not path.startswith("/"):
            return path
        if os.path.islink(path):
            return os.path.realpath(path)
        folder, _, name = path.rpartition("/")
        moved = real_folder(folder or "/").rstrip("/")
        return path if moved == folder else f"{moved}/{name}"

    return [real(path) for path in paths]
