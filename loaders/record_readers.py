"""Readers of raw records, with the options of TensorFlow's classes of the same names."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

import numpy as np

from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.file_source import open_input
from recordmill.io_connectors.fixed_length import records
from recordmill.io_connectors.listing import InputFile, list_inputs
from recordmill.io_connectors.tfrecord.framing import read_payloads
from recordmill.options import absolute

_BLOCK_BYTES = 1 << 20


def _at_least(least: int, **options: int) -> None:
    for key, value in options.items():
        if not isinstance(value, int) or value < least:
            raise ConfigError(f"must be a whole number of at least {least}", key=key)


def _codec(name: Any, key: str) -> Any:
    codec = str(getattr(name, "value", name) or "none").lower()
    if codec not in ("none", "gzip", "zlib"):
        raise ConfigError("must be '', 'GZIP' or 'ZLIB'", key=key)
    return codec


class RecordInput:
    """Endless shuffled batches of TFRecord payloads, with every record once in each epoch."""

    def __init__(
        self,
        file_pattern: str,
        batch_size: int = 32,
        *,
        file_random_seed: int = 301,
        file_shuffle_shift_ratio: float = 0.0,
        file_buffer_size: int = 10_000,
        file_parallelism: int = 16,
        compression_type: Any = "",
    ) -> None:
        _at_least(1, batch_size=batch_size, file_buffer_size=file_buffer_size)
        _at_least(1, file_parallelism=file_parallelism)
        if not file_pattern:
            raise ConfigError("must not be empty", key="file_pattern")
        self._codec = _codec(compression_type, "compression_type")
        self._pattern = str(file_pattern)
        files = list_inputs([absolute(part) for part in self._pattern.split(",")]).files
        self._files = sorted(files, key=lambda file: file.path)
        self._batch_size, self._seed = batch_size, file_random_seed % 2**64
        self._shift = file_shuffle_shift_ratio if 0 <= file_shuffle_shift_ratio < 1 else 0
        self._buffer_size, self._parallelism = file_buffer_size, file_parallelism

    def __iter__(self) -> Iterator[list[bytes]]:
        ready: list[bytes] = []
        for epoch in count():
            found = 0
            for block in self._epoch(epoch):
                found += len(block)
                ready += block.tolist()
                whole = len(ready) - len(ready) % self._batch_size
                for start in range(0, whole, self._batch_size):
                    yield ready[start : start + self._batch_size]
                del ready[:whole]
            if not found:
                raise DataError("these files hold no records", file=self._pattern)

    def _epoch(self, epoch: int) -> Iterator[Any]:
        random = np.random.default_rng([self._seed, epoch])
        order = np.roll(random.permutation(len(self._files)), -int(self._shift * len(self._files)))
        waiting = deque(self._read(self._files[index]) for index in order)
        reading: deque[Iterator[Any]] = deque()
        held = [np.empty(0, object)]
        while waiting or reading:
            while waiting and len(reading) < self._parallelism:
                reading.append(waiting.popleft())
            if (block := next(reading[0], None)) is None:
                reading.popleft()
                continue
            reading.rotate(-1)
            held.append(block)
            if sum(map(len, held)) > self._buffer_size:
                mixed = random.permutation(np.concatenate(held))
                held = [mixed[: self._buffer_size // 2].copy()]
                yield mixed[self._buffer_size // 2 :]
        yield random.permutation(np.concatenate(held))

    def _read(self, file: InputFile) -> Iterator[Any]:
        with open_input(file, self._codec) as stream:
            for payloads in read_payloads(stream, file=file.name, block_bytes=_BLOCK_BYTES):
                yield payloads.to_numpy(zero_copy_only=False)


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
        _at_least(1, record_bytes=record_bytes)
        _at_least(0, **sizes)
        if record_bytes > records.MAX_RECORD_BYTES:
            raise ConfigError(f"must be at most {records.MAX_RECORD_BYTES:,}", key="record_bytes")
        if partial_record not in ("error", "drop"):
            raise ConfigError("must be 'error' or 'drop'", key="partial_record")
        drop = partial_record == "drop"
        self._layout = records.Layout(record_bytes=record_bytes, drop_partial=drop, **sizes)
        self._codec = _codec(encoding, "encoding")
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
