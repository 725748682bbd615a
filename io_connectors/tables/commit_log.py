"""The provenance of our commits to a table, in files that the table's latest such commit names.

A table's own log has no room for a list of inputs, and its notes expire. Each file here holds some
commits and names the file before it. They are merged like the digits of a binary counter, so a
run reads few files, and no file ever changes.
"""

from __future__ import annotations

import dataclasses
import functools
import json
from dataclasses import dataclass

import pydantic

from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.tables.store import Store, local_path
from recordmill.provenance import Provenance

FORMAT_VERSION = 1
# The engines' vacuum and orphan removal leave such names alone.
FOLDER = "_recordmill"


@dataclass(frozen=True, kw_only=True)
class Entry:
    fingerprint: str
    folder: str
    """The name of the folder that has its data files."""
    mode: str
    """As the writer's, and `overwrite` also where it made the table."""
    partitions: dict[str, int]
    """The rows that it gave each. An unpartitioned table has one, with no name."""
    shards: int
    provenance: Provenance | None


@dataclass(frozen=True, kw_only=True)
class _Segment:
    format_version: int = FORMAT_VERSION
    previous: int | None
    commits: list[Entry]


class CommitLog:
    def __init__(self, store: Store, data_folder: str = "", latest: int | None = None) -> None:
        self._store = store
        self._segments: dict[int, _Segment] = {}
        while latest is not None and latest not in self._segments:
            self._segments[latest] = self._read(_path(data_folder, latest))
            latest = self._segments[latest].previous

    @property
    def entries(self) -> list[Entry]:
        """The oldest first."""
        return [entry for segment in reversed(self._segments.values()) for entry in segment.commits]

    def stage(self, data_folder: str, number: int, entry: Entry) -> None:
        """Writes the log with one more entry. It counts once a commit names this number."""
        commits, previous = [entry], None
        for name, segment in self._segments.items():
            if len(segment.commits) > len(commits):
                previous = name
                break
            commits = [*segment.commits, *commits]
        content = json.dumps(dataclasses.asdict(_Segment(previous=previous, commits=commits)))
        # Unbuffered, Arrow would give deltalake's client a type that it does not take.
        with self._store.create(_path(data_folder, number), len(content) + 2) as stream:
            stream.write(content.encode() + b"\n")
        if path := local_path(_path(data_folder, number)):
            storage.flush([path])
            storage.flush_way_to(storage.parent_of(path))

    def _read(self, path: str) -> _Segment:
        (files, inner), name = self._store.locate(path), storage.display(path)
        try:
            with files.open_input_stream(inner, compression=None) as stream:
                content = json.loads(stream.read())
            if content["format_version"] > FORMAT_VERSION:
                raise DataError("a newer recordmill wrote this. Upgrade recordmill.", file=name)
            return _validator().validate_python(content)
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            raise DataError(
                "this file says which inputs the table has taken, and it cannot be read. "
                "Restore it or its access, or write the table anew with `mode: overwrite`.",
                file=name,
            ) from None


def _path(data_folder: str, number: int) -> str:
    return f"{data_folder}/{FOLDER}/{number:015x}.json"


@functools.cache
def _validator() -> pydantic.TypeAdapter[_Segment]:
    return pydantic.TypeAdapter(_Segment)
