"""`FixedLengthRecordReader`, with the options of TensorFlow's class of that name."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from recordmill.errors import ConfigError
from recordmill.io_connectors.datasets.file_source import open_input
from recordmill.io_connectors.datasets.inputs import InputFile, list_inputs
from recordmill.io_connectors.formats.fixed_length import records
from recordmill.io_connectors.storage.compression import codec_named
from recordmill.options import absolute, require_at_least


class _Cursor:
    """A place in some files that threads take turns to advance. A failure reaches them all."""

    def __init__(self, entries: Iterator[tuple[str, bytes]]) -> None:
        self._entries = entries
        self._lock = threading.Lock()
        self._failure: Exception | None = None

    def __iter__(self) -> _Cursor:
        return self

    def __next__(self) -> tuple[str, bytes]:
        with self._lock:
            if self._failure:
                raise self._failure
            try:
                return next(self._entries)
            except Exception as failure:
                self._failure = failure
                raise


_shared: dict[tuple[str, str], tuple[Any, _Cursor]] = {}


class FixedLengthRecordReader:
    """Readers with one `container` and `shared_name` share a cursor while the process lives."""

    def __init__(
        self,
        record_bytes: int,
        header_bytes: int = 0,
        footer_bytes: int = 0,
        hop_bytes: int = 0,
        encoding: Any = "",
        container: str = "",
        shared_name: str = "",
        *,
        partial_record: str = "error",
    ) -> None:
        sizes = {"header_bytes": header_bytes, "footer_bytes": footer_bytes, "hop_bytes": hop_bytes}
        require_at_least(1, record_bytes=record_bytes)
        require_at_least(0, **sizes)
        if record_bytes > records.MAX_RECORD_BYTES:
            raise ConfigError(f"must be at most {records.MAX_RECORD_BYTES:,}", key="record_bytes")
        if partial_record not in ("error", "drop"):
            raise ConfigError("must be 'error' or 'drop'", key="partial_record")
        drop = partial_record == "drop"
        self._layout = records.Layout(record_bytes=record_bytes, drop_partial=drop, **sizes)
        self._codec = codec_named(encoding or "", "encoding")
        self._name = (container, shared_name)

    def read(self, paths: Any) -> Iterator[tuple[str, bytes]]:
        """Each record with its key, `file:number`. Threads may share the iterator."""
        paths = [paths] if isinstance(paths, str | os.PathLike) else paths
        files = list_inputs([absolute(str(path)) for path in paths]).files
        cursor = _Cursor(self._entries(files))
        if not self._name[1]:
            return cursor
        work = (self._layout, self._codec, [file.path for file in files])
        shared_work, cursor = _shared.setdefault(self._name, (work, cursor))
        if shared_work != work:
            raise ConfigError("is in use with other files or options", key="shared_name")
        return cursor

    def _entries(self, files: Iterable[InputFile]) -> Iterator[tuple[str, bytes]]:
        for file in files:
            keys = map(f"{file.name}:".__add__, map(str, count()))
            with open_input(file, self._codec) as stream:
                for block in records.read_records(stream, self._layout, file=file.name):
                    for value in records.as_binary(block).to_pylist():
                        yield next(keys), value
