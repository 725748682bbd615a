"""From the paths that a user gives to a sorted list of input files."""

from __future__ import annotations

import glob
import re
import urllib.parse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.manifest import MANIFEST, Manifest, read_manifest
from recordmill.io_connectors.datasets.own_outputs import NO_OUTPUTS, OwnOutputs
from recordmill.io_connectors.storage.listing import is_side_file, matching_paths, within_depth
from recordmill.options import absolute

_LIST_FILE = re.compile(r"\.list_(csv|tfrecord)")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True, kw_only=True)
class InputFile:
    path: str
    size: int
    """As stored."""
    version: str
    rows: int | None = None
    """As the manifest promises, if there is one."""
    partition: tuple[tuple[str, str | None], ...] = ()
    """The `key=value` folders between the path that was given and the file."""

    @property
    def name(self) -> str:
        """The path for messages."""
        return storage.display(self.path)


@dataclass(frozen=True)
class Listing:
    files: list[InputFile]
    manifest: Manifest | None
    """If all files are shards of datasets with one format and schema, the first one's manifest."""


_Found = tuple[InputFile, Manifest | None]


def list_inputs(paths: Sequence[str], own: OwnOutputs = NO_OUTPUTS) -> Listing:
    """Expands files, folders, globs and list files. Each must give at least one file.

    What one path matches is sorted; the paths keep their order; no file comes twice. The job's
    `own` outputs are left out of folders and globs, unless a path names exactly one of them.
    """
    found: dict[str, _Found] = {}
    for path in paths:
        for file, manifest in _expand(absolute(path), own):
            found.setdefault(file.path, (file, manifest))
    manifests = [manifest for _, manifest in found.values()]
    first = manifests[0] if manifests else None
    alike = all(manifest is first or _same_layout(manifest, first) for manifest in manifests)
    return Listing([file for file, _ in found.values()], first if alike else None)


def _same_layout(one: Manifest | None, other: Manifest | None) -> bool:
    if one is None or other is None:
        return False
    return (one.format, one.options, one.schema) == (other.format, other.options, other.schema)


def _expand(path: str, own: OwnOutputs, *, follow_lists: bool = True) -> list[_Found]:
    facts = storage.info(path)
    if facts is None:
        found = list(_matches(path, own)) if glob.has_magic(path) else []
        problem = "no file matches this pattern" if glob.has_magic(path) else "no such file"
    elif facts["type"] == "directory":
        if own.is_dataset(path) or own.holds(path, below=path):
            _require_dataset(path)
            own = NO_OUTPUTS
        found, problem = list(_below(path, path, own)), "this folder holds no data file"
    elif facts["type"] != "file":
        found, problem = [], "this is a pipe or a device, and only files can be split and reread"
    elif follow_lists and _LIST_FILE.search(storage.name_of(path)):
        found, problem = _listed(path, own), "this list file names no file"
    else:
        return [(_input_file(path, facts, path), None)]
    if not found:
        raise DataError(f"{problem}. Check the path.", file=storage.display(path))
    return found


def _require_dataset(folder: str) -> None:
    """A dataset can be rewritten in place. Among other files, the output would hide the input."""
    if read_manifest(folder) is None:
        raise ConfigError(
            f"{storage.display(folder)} is both the input and the output of this job. "
            "Write to another folder.",
            key="path",
        )


def _listed(list_file: str, own: OwnOutputs) -> list[_Found]:
    text = storage.read_bytes(list_file).decode("utf-8-sig", "surrogateescape")
    lines = (line.strip() for line in text.splitlines())
    # A line of digits is a record count, which is not needed.
    paths = [absolute(line) for line in lines if line and not line.isdigit()]
    return [found for path in paths for found in _expand(path, own, follow_lists=False)]


def _input_file(path: str, facts: dict[str, Any], root: str, rows: int | None = None) -> InputFile:
    pairs = (folder.partition("=") for folder in path[len(root) :].split("/")[:-1])
    partition = tuple(
        (urllib.parse.unquote(key), None if value == _HIVE_NULL else urllib.parse.unquote(value))
        for key, equals, value in pairs
        if key and equals
    )
    version = storage.version_of(facts)
    return InputFile(path=path, size=facts["size"], version=version, rows=rows, partition=partition)


def _below(folder: str, root: str, own: OwnOutputs) -> Iterator[_Found]:
    entries = storage.children(folder)
    if own.is_dataset(folder):
        entries = {name: facts for name, facts in entries.items() if not is_side_file(name)}
    if MANIFEST in entries and (manifest := read_manifest(folder)):
        yield from _shards(folder, root, manifest, entries)
        return
    if "_staging" in entries:
        raise DataError(
            "a run is writing this dataset, or died before it was published. Run that job again.",
            file=storage.display(folder),
        )
    for name, facts in sorted(entries.items()):
        path = f"{folder}/{name}"
        if is_side_file(name) or own.holds(path, below=root):
            continue
        if facts["type"] == "directory":
            yield from _below(within_depth(path), root, own)
        else:
            yield _input_file(path, facts, root), None


def _shards(
    folder: str, root: str, manifest: Manifest, entries: dict[str, dict[str, Any]]
) -> Iterator[_Found]:
    for shard in manifest.shards:
        path = f"{folder}/{shard.path}"
        facts = entries.get(shard.path)
        if facts is None or facts["size"] != shard.bytes:
            state = "is missing" if facts is None else f"has {facts['size']:,} bytes"
            raise DataError(
                f"the manifest lists this shard with {shard.bytes:,} bytes, but it {state}. "
                "Restore it or write the dataset again.",
                file=storage.display(path),
            )
        yield _input_file(path, facts, root, shard.rows), manifest


def _matches(pattern: str, own: OwnOutputs) -> Iterator[_Found]:
    root, matches = matching_paths(pattern)
    for path, facts in matches.items():
        if own.holds(path, below=root):
            continue
        if facts["type"] == "directory":
            yield from _below(path, root, own)
        else:
            yield _input_file(path, facts, root), None
