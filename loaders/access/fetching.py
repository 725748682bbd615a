"""Getting ranges of a shard or its index, from wherever it lies."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.inputs import InputFile
from recordmill.io_connectors.storage.retries import retrying
from recordmill.loaders.access.cache import Cache


@dataclass(frozen=True)
class Fetcher:
    cache: Cache | None = None
    afresh: bool = False
    """Whether to distrust what the cache holds."""

    def data(self, file: InputFile, start: int, end: int) -> Any:
        return self._range(file, file.path, start, end)

    def index(self, file: InputFile, start: int, end: int) -> Any:
        return self._range(file, str(file.index), start, end)

    def _range(self, file: InputFile, path: str, start: int, end: int) -> Any:
        if start >= end:
            return b""
        read = functools.partial(_exactly, path, start, end)
        if storage.is_local(path):
            return read()
        read = functools.partial(retrying, read)
        if self.cache is None:
            return read()
        return self.cache.get(
            f"{storage.display(path)} {file.version} {start} {end}", read, self.afresh
        )


def _exactly(path: str, start: int, end: int) -> bytes:
    if len(data := storage.read_bytes(path, start, end)) != end - start:
        raise cut_short(path, start + len(data))
    return data


def cut_short(path: str, offset: int) -> DataError:
    reason = "the file ends early. Restore it or write the dataset again."
    return DataError(reason, file=storage.display(path), offset=offset)
