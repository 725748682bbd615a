"""The stored index: a folder with `_index.json`, and two sorted tables for each run.

A commit first records what it is about to make true, and the outputs that will show that it has.
So whenever a run dies, a reader finds the index in step with those outputs.
"""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass
from typing import Any

import pydantic

from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.manifest import is_inside, read_manifest

STATE = "_index.json"
_FORMAT_VERSION = 1


@dataclass(frozen=True)
class IndexFile:
    path: str
    bytes: int


@dataclass(frozen=True, kw_only=True)
class IndexedRun:
    name: str
    inputs: dict[str, str]
    """The version of each input that its rows came from."""
    steps: str
    """A hash of what chose and changed them."""
    outputs: list[str]
    fingerprint: str
    """A hash of all that decides its files, the earlier runs included."""
    files: dict[str, IndexFile] = dataclasses.field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Pending:
    name: str
    """Of the run that is committing."""
    runs: list[IndexedRun]
    datasets: dict[str, str]
    """By folder, the fingerprint that each of its datasets is about to get."""
    has_tables: bool
    """Whether it has other outputs, which only their own job can look at."""

    def is_published(self) -> bool:
        manifests = ((read_manifest(path), wanted) for path, wanted in self.datasets.items())
        return any(manifest and manifest.written_by(wanted) for manifest, wanted in manifests)


@dataclass(frozen=True, kw_only=True)
class IndexState:
    hashing: dict[str, Any]
    """The settings under which hashes are comparable."""
    runs: list[IndexedRun]
    """The earliest first."""
    pending: Pending | None = None

    def settled(self) -> IndexState:
        """A commit stays `pending` only if it may have reached a table."""
        if self.pending and self.pending.is_published():
            return IndexState(hashing=self.hashing, runs=self.pending.runs)
        if self.pending and not self.pending.has_tables:
            return IndexState(hashing=self.hashing, runs=self.runs)
        return self


def read_state(folder: str) -> IndexState | None:
    path = f"{folder}/{STATE}"
    if (content := storage.read_if_present(path)) is None:
        return None
    try:
        entries = json.loads(content)
        if (version := entries["format_version"]) > _FORMAT_VERSION:
            reason = f"format version {version} is newer than this recordmill. Upgrade it."
            raise DataError(reason, file=storage.display(path))
        state = pydantic.TypeAdapter(IndexState).validate_python(entries)
        runs = [*state.runs, *(state.pending.runs if state.pending else ())]
        if not all(is_inside(run.files[kind].path) for run in runs for kind in ("hashes", "ids")):
            raise ValueError("it lists a file outside its folder")
    except (ValueError, LookupError, TypeError, RecursionError) as damage:
        raise damaged(path) from damage
    return state.settled()


def write_state(folder: str, state: IndexState) -> None:
    entries = {"format_version": _FORMAT_VERSION} | dataclasses.asdict(state)
    storage.write_bytes(f"{folder}/{STATE}", json.dumps(entries, indent=1).encode(), durable=True)
    storage.flush_way_to(folder)


def damaged(path: str) -> DataError:
    return DataError(
        "this file of the index is missing or damaged. Restore it, or remove the index and run "
        "its jobs again, the earliest first.",
        file=storage.display(path),
    )
