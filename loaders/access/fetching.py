"""Getting ranges of a shard or its index, from wherever it lies."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.inputs import InputFile
from recordmill.io_connectors.storage.retries import retrying
from recordmill.loaders.access.cache import Cache
from recordmill.loaders.access.local_files import local_range


@dataclass(frozen=True)
class Fetcher:
    cache: Cache | None = None
    afresh: bool = False
    """Whether to distrust what the cache holds."""
    trusts: bool = False
    """Whether the caller checks the bytes, so that the cache need not."""

    def each(self, work: Callable[[Any], Any], items: Sequence[Any], path: str) -> list[Any]:
        """As `storage.in_parallel`, but with no threads for as long as the cache has it all."""
        done = []
        for item in items:
            done.append(work(item))
            if not storage.is_local(path) and not (self.cache and self.cache.hit_last):
                break
        return done + storage.in_parallel(work, items[len(done) :], path)

    def data(self, file: InputFile, start: int, end: int) -> Any:
        return self._range(file, file.path, start, end)

    def index(self, file: InputFile, start: int, end: int) -> Any:
        return self._range(file, str(file.index), start, end)

    def _range(self, file: InputFile, path: str, start: int, end: int) -> Any:
        if start >= end:
            return b""
        if storage.is_local(path):
            return _local(path, start, end)
        read = functools.partial(retrying, functools.partial(_exactly, path, start, end))
        if self.cache is None:
            return memoryview(read())
        key = f"{storage.display(path)} {file.version} {start} {end}"
        return self.cache.get(key, end - start, read, self.afresh, self.trusts)


def _local(path: str, start: int, end: int) -> Any:
    try:
        file = os.open(path, os.O_RDONLY)
        try:
            return local_range(file, start, end)
        finally:
            os.close(file)
    except EOFError:
        raise _cut_short(path, os.path.getsize(path)) from None
    except OSError:
        with storage.reporting("read", path):
            raise


def _exactly(path: str, start: int, end: int) -> bytes:
    if len(data := storage.read_bytes(path, start, end)) != end - start:
        raise _cut_short(path, start + len(data))
    return data


def _cut_short(path: str, offset: int) -> DataError:
    reason = "the file ends early. Restore it or write the dataset again."
    return DataError(reason, file=storage.display(path), offset=offset)
