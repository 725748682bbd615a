"""Following files while they are written."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from recordmill.errors import DataError, StorageError
from recordmill.io_connectors import storage
from recordmill.io_connectors.formats.tfrecord import _frames, framing
from recordmill.options import absolute


class Loader(Protocol):
    """Reads one growing file. It may also have `finish()`, called when the file is left."""

    def load(self) -> Iterator[Any]:
        """The entries not yet given. Never waits."""


class TFRecordLoader:
    """The payloads of an uncompressed TFRecord file. A half-written one is left for later."""

    def __init__(self, path: Any) -> None:
        self._path = absolute(str(path))
        self._offset = 0

    def load(self) -> Iterator[bytes]:
        with storage.reporting("read", self._path), storage.open_read(self._path) as stream:
            stream.seek(self._offset)
            while len(header := stream.read(framing.HEADER_BYTES)) == framing.HEADER_BYTES:
                size = _frames.payload_size(header)
                if size is None or size > framing.MAX_RECORD_BYTES:
                    raise self._error("the record's length is damaged or too large")
                rest = stream.read(size + 4)
                if len(rest) < size + 4:
                    return
                if _frames.scan(header + rest, size, 1, True)[1]:
                    raise self._error("the record fails its checksum")
                self._offset += size + framing.FRAME_BYTES
                yield rest[:-4]

    def finish(self) -> None:
        if (facts := storage.info(self._path)) and facts["size"] > self._offset:
            raise self._error("the file ends inside a record, but a later file has begun")

    def _error(self, reason: str) -> DataError:
        file = storage.display(self._path)
        return DataError(f"{reason}. Restore or remove the file.", file=file, offset=self._offset)


class DirectoryLoader:
    """Follows a directory whose files are written one at a time, with ever greater names."""

    def __init__(
        self,
        directory: Any,
        loader_factory: Callable[[str], Loader] = TFRecordLoader,
        path_filter: Callable[[str], bool] | None = None,
    ) -> None:
        self.out_of_order_writes_detected = False
        self._directory = absolute(str(directory))
        self._factory, self._filter = loader_factory, path_filter
        self._path = ""
        self._loader: Loader | None = None
        self._final_sizes: dict[str, int] = {}

    def load(self) -> Iterator[Any]:
        """The entries not yet given, in name order. Never waits."""
        while True:
            # Listed first: a file that has a successor is complete, so one drain gets all of it.
            sizes = self._list()
            successor = min((path for path in sizes if path > self._path), default=None)
            if self._loader and self._path in sizes:
                yield from self._loader.load()
            if successor is None:
                return
            # A listing can miss files made while it ran, but none older than one it has shown.
            sizes = self._list()
            successor = min((path for path in sizes if path > self._path), default=None)
            if successor is None:
                return
            if self._path in sizes:
                if finish := getattr(self._loader, "finish", None):
                    finish()
                self._final_sizes[self._path] = sizes[self._path]
            self._path, self._loader = successor, self._factory(successor)

    def _list(self) -> dict[str, int]:
        entries = storage.children(self._directory)
        if (
            not entries
            and storage.is_local(self._directory)
            and not storage.exists(self._directory)
        ):
            raise StorageError(f"the directory {self._directory} is missing or was deleted")
        sizes = {f"{self._directory}/{name}": facts["size"] for name, facts in entries.items()}
        sizes = {path: sizes[path] for path in filter(self._filter, sizes)}
        for path, size in sizes.items():
            if path < self._path and self._final_sizes.get(path) != size:
                self.out_of_order_writes_detected = True
                self._final_sizes[path] = size
                logging.getLogger(__name__).warning(
                    "%s was written out of order. The late data is not read.", storage.display(path)
                )
        return sizes
