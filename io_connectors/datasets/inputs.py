"""From the paths that a user gives to a sorted list of input files."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets import hive
from recordmill.io_connectors.datasets.commit import STAGING
from recordmill.io_connectors.datasets.features import Features, agreed
from recordmill.io_connectors.datasets.locating import Located, Locator, being_written
from recordmill.io_connectors.datasets.manifest import MANIFEST, Manifest, read_manifest
from recordmill.io_connectors.datasets.own_outputs import NO_OUTPUTS, OwnOutputs
from recordmill.io_connectors.storage.compression import HEAD_BYTES
from recordmill.io_connectors.storage.listing import (
    Skips,
    is_side_file,
    matching_paths,
    within_depth,
)
from recordmill.io_connectors.storage.ranges import Fetch
from recordmill.options import absolute
from recordmill.schema import parse_type

_LIST_FILE = re.compile(r"\.list_(csv|tfrecord)")


@dataclass(frozen=True, kw_only=True)
class InputFile:
    path: str
    size: int
    """As stored."""
    version: str
    rows: int | None = None
    """As the manifest promises, if there is one."""
    partition: hive.Partition = ()
    """The `key=value` folders at the end of the path that was given, and below it."""
    index: str | None = None
    """The path of its index, if the manifest lists one."""
    fetch: Fetch | None = field(default=None, compare=False)
    """Where a loader has its bytes from, in place of `path`."""

    @property
    def name(self) -> str:
        """The path for messages."""
        return storage.display(self.path)

    def head(self) -> bytes:
        """The first stored bytes, from which the format and the compression are told."""
        return storage.read_bytes(self.path, 0, HEAD_BYTES) if self.size else b""


@dataclass(frozen=True)
class Listing:
    files: list[InputFile]
    manifest: Manifest | None
    """If all files are shards of datasets with one format and schema, the first one's manifest."""
    partition_types: dict[str, pa.DataType] = field(default_factory=dict)
    features: Features = field(default_factory=dict)
    """With a `manifest`, those of all the datasets together."""


_Found = tuple[InputFile, Manifest | None]


def list_inputs(
    paths: Sequence[str], outputs: OwnOutputs = NO_OUTPUTS, skips: Skips = is_side_file
) -> Listing:
    """Expands files, folders, globs and list files. Each must give at least one file.

    What one path matches is sorted; the paths keep their order; no file comes twice. The job's
    `own` outputs are left out of folders and globs, unless a path names exactly one of them.
    """
    by_path: dict[str, _Found] = {}
    locator = Locator()
    for path in paths:
        for file, manifest in _expand(
            absolute(path), outputs, locator, skips, alone=len(paths) == 1
        ):
            by_path.setdefault(file.path, (file, manifest))
    manifests = [manifest for _, manifest in by_path.values()]
    first = manifests[0] if manifests else None
    alike = all(manifest is first or _same_layout(manifest, first) for manifest in manifests)
    files = [file for file, _ in by_path.values()]
    types = hive.guess_types(file.partition for file in files)
    if alike and first:
        types |= {name: parse_type(kind) for name, kind in first.partition_by.items()}
    distinct = {id(manifest): manifest.features for manifest in manifests if manifest}
    return Listing(files, first if alike else None, types, agreed(distinct.values()))


def _same_layout(first: Manifest | None, other: Manifest | None) -> bool:
    if first is None or other is None:
        return False
    keys = ("format", "options", "schema", "partition_by")
    return all(getattr(first, key) == getattr(other, key) for key in keys)


def _expand(
    path: str,
    outputs: OwnOutputs,
    locator: Locator,
    skips: Skips,
    alone: bool,
    follow_lists: bool = True,
) -> list[_Found]:
    """A file or a whole dataset that is named `alone` takes no column from where it lies."""
    facts = storage.info(path)
    if facts is None:
        files = list(_matches(path, outputs, locator, skips)) if glob.has_magic(path) else []
        problem = "no file matches this pattern" if glob.has_magic(path) else "no such file"
    elif facts["type"] == "directory":
        if outputs.is_dataset(path) or outputs.holds(path, below=path):
            _require_dataset(path)
            outputs = NO_OUTPUTS
        root = hive.above_partitions(path)
        if root != path and alone and storage.exists(f"{path}/{MANIFEST}"):
            root = path
        files, problem = (
            list(_in(path, root, outputs, locator, skips)),
            "this folder holds no data file",
        )
    elif facts["type"] != "file":
        files, problem = [], "this is a pipe or a device, and only files can be split and reread"
    elif follow_lists and _LIST_FILE.search(storage.name_of(path)):
        files, problem = _listed(path, outputs, locator, skips), "this list file names no file"
    else:
        root = path if alone else hive.above_partitions(storage.parent_of(path))
        return [(_input_file(path, facts, root), None)]
    if not files:
        # The Hub answers alike for what is missing and for what is private.
        token = ", and HF_TOKEN if the dataset is private" if path.startswith("hf://") else ""
        raise DataError(f"{problem}. Check the path{token}.", file=storage.display(path))
    return files


def _require_dataset(folder: str) -> None:
    """A dataset can be rewritten in place. Among other files, the output would hide the input."""
    if read_manifest(folder) is None:
        raise ConfigError(
            f"{storage.display(folder)} is both the input and the output of this job. "
            "Write to another folder.",
            key="path",
        )


def _listed(list_file: str, outputs: OwnOutputs, locator: Locator, skips: Skips) -> list[_Found]:
    text = storage.read_bytes(list_file).decode("utf-8-sig", "surrogateescape")
    lines = (line.strip() for line in text.splitlines())
    # A line of digits is a record count, which is not needed.
    paths = [absolute(line) for line in lines if line and not line.isdigit()]
    return [file for path in paths for file in _expand(path, outputs, locator, skips, True, False)]


def _input_file(path: str, facts: dict[str, Any], root: str) -> InputFile:
    # Its size is that of the stored bytes, and its content is served decompressed.
    if facts.get("contentEncoding") == "gzip":
        reason = "it has `Content-Encoding: gzip`, and would be cut short. Remove that setting."
        raise DataError(reason, file=storage.display(path))
    version, partition = storage.version_of(facts), hive.partition_in(path[len(root) :])
    size = storage.counted_size(path) if facts["size"] is None else facts["size"]
    return InputFile(path=path, size=size, version=version, partition=partition)


def _in(
    folder: str, root: str, outputs: OwnOutputs, locator: Locator, skips: Skips
) -> Iterator[_Found]:
    """As `_below`, for a folder that may be a partition of a dataset above it."""
    if locator.partitioned_above(folder) is None:
        yield from _below(folder, root, outputs, skips)
    elif dataset := locator.find(folder):
        yield from _shards(dataset, min(root, dataset.root, key=len))


def _below(folder: str, root: str, outputs: OwnOutputs, skips: Skips) -> Iterator[_Found]:
    entries = storage.children(folder)
    if outputs.is_dataset(folder):
        entries = {name: facts for name, facts in entries.items() if not is_side_file(name)}
    if MANIFEST in entries and (manifest := read_manifest(folder)):
        yield from _shards(Located(folder, manifest), root)
        return
    if STAGING in entries:
        raise being_written(folder)
    for name, facts in sorted(entries.items()):
        path = f"{folder}/{name}"
        if skips(name) or outputs.holds(path, below=root):
            continue
        if facts["type"] == "directory":
            yield from _below(within_depth(path), root, outputs, skips)
        else:
            yield _input_file(path, facts, root), None


def _shards(dataset: Located, root: str) -> Iterator[_Found]:
    folder, manifest = dataset
    folders = [
        *dict.fromkeys(f"{folder}/{shard.partition}".rstrip("/") for shard in manifest.shards)
    ]
    entries = dict(
        zip(folders, storage.in_parallel(storage.children, folders, folder), strict=True)
    )
    for shard in manifest.shards:
        path = f"{folder}/{shard.path}"
        facts = entries[path.rpartition("/")[0]].get(path.rpartition("/")[2])
        if facts is None or facts["size"] != shard.bytes:
            state = "is missing" if facts is None else f"has {facts['size']:,} bytes"
            raise DataError(
                f"the manifest lists this shard with {shard.bytes:,} bytes, but it {state}. "
                "Restore it or write the dataset again.",
                file=storage.display(path),
            )
        index = f"{folder}/{shard.index.path}" if shard.index else None
        yield replace(_input_file(path, facts, root), rows=shard.rows, index=index), manifest


def _matches(pattern: str, outputs: OwnOutputs, locator: Locator, skips: Skips) -> Iterator[_Found]:
    fixed, matches = matching_paths(pattern, skips)
    root = hive.above_partitions(fixed)
    for path, facts in matches.items():
        if outputs.holds(path, below=root):
            continue
        if facts["type"] == "directory":
            yield from _in(path, root, outputs, locator, skips)
        else:
            yield _input_file(path, facts, root), None
