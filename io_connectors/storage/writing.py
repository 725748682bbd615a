"""Writing files that appear whole or not at all, and making them outlast a loss of power."""

from __future__ import annotations

import contextlib
import os
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

from recordmill import resources
from recordmill.io_connectors.storage import files
from recordmill.io_connectors.storage.files import filesystem, is_local, parent_of
from recordmill.io_connectors.storage.retries import with_retries

_WRITE_BEHIND_BYTES = 4 << 20
# Their client returns from a copy before the server has made it.
_COPIES_LATER = ("az", "abfs", "abfss", "adl")


class _LocalFile:
    def __init__(self, path: str, cached: bool, durable: bool) -> None:
        self._path, self._temporary = path, f"{parent_of(path)}/.{uuid.uuid4().hex}.tmp"
        self._stream = open(self._temporary, "wb")  # noqa: SIM115
        self._write_behind = not cached and hasattr(os, "posix_fadvise")
        self._durable = durable
        self._advised = 0

    def write(self, data: memoryview, size: int) -> None:
        self._stream.write(data)
        if self._write_behind and size - self._advised >= _WRITE_BEHIND_BYTES:
            # Starts writing to the disk without waiting, and frees the pages that are there.
            self._advised = size - size % _WRITE_BEHIND_BYTES
            os.posix_fadvise(self._stream.fileno(), 0, self._advised, os.POSIX_FADV_DONTNEED)

    def commit(self) -> None:
        if self._durable:
            self._stream.flush()
            os.fsync(self._stream.fileno())
        self._stream.close()
        os.replace(self._temporary, self._path)

    def discard(self) -> None:
        os.unlink(self._temporary)
        self._stream.close()


class _Upload:
    """A small object is sent in one request, and a large one in parts."""

    def __init__(self, path: str) -> None:
        self._path, self._files = path, filesystem(path)
        self._held = bytearray()
        self._stream: Any = None

    def write(self, data: memoryview, size: int) -> None:
        sizes = resources.sizes()
        if size < sizes.upload_part:
            self._held += data
            return
        if self._stream is None:
            self._stream = self._open()
            self._stream.write(self._held)
            self._held = bytearray()
        growth = 1 + size // (sizes.upload_part * sizes.parts_per_growth)
        self._stream.blocksize = sizes.upload_part * growth
        self._stream.write(data)

    def _open(self) -> Any:
        part_bytes = resources.sizes().upload_part
        stream = self._files.open(self._path, "wb", block_size=part_bytes, autocommit=False)
        if hasattr(stream, "_call_s3"):
            # One refused part would otherwise cost all the parts before it.
            stream._call_s3 = with_retries(stream._call_s3)
        return stream

    def commit(self) -> None:
        if self._stream is None:
            with_retries(self._files.pipe_file)(self._path, bytes(self._held))
        else:
            self._stream.close()
            self._stream.commit()

    def discard(self) -> None:
        if self._stream is not None:
            try:
                self._stream.discard()
            finally:
                self._stream.closed = True


class Writer:
    """The writing end of `create`."""

    def __init__(self, path: str, target: _LocalFile | _Upload) -> None:
        self._path = path
        self._target = target
        self.size = 0

    def write(self, data: Any) -> int:
        """Appends bytes, or any contiguous buffer."""
        view = memoryview(data).cast("B") if len(data) else memoryview(b"")
        self.size += len(view)
        with files.reporting("write", self._path):
            self._target.write(view, self.size)
        return len(view)


@contextlib.contextmanager
def create(path: str, *, cached: bool = True, durable: bool = False) -> Iterator[Writer]:
    """Writes a file whose folder exists. A `durable` one is on the disk before it has its name.

    Unless it is to stay `cached`, a large local file goes through the same few pages of the
    system's cache, which costs less than filling fresh ones and evicts nothing.
    """
    with files.reporting("write", path):
        target = _LocalFile(path, cached, durable) if is_local(path) else _Upload(path)
    try:
        yield Writer(path, target)
        with files.reporting("write", path):
            target.commit()
    except BaseException:
        # The first failure is the one to report.
        with contextlib.suppress(Exception):
            target.discard()
        raise


@with_retries
def write_bytes(path: str, data: bytes, durable: bool = False) -> None:
    """Replaces a small file in one step."""
    if is_local(path):
        with create(path, durable=durable) as writer:
            writer.write(data)
    else:
        with files.reporting("write", path):
            filesystem(path).pipe_file(path, data)


def copy(source: str, target: str, durable: bool = False) -> None:
    with create(target, durable=durable) as writer:
        files.copy_into(source, writer)


@with_retries
def move(source: str, target: str) -> None:
    """Puts a file in place in one step. On an object store the source stays, to be removed."""
    with files.reporting("move a file to", target):
        if is_local(target):
            os.replace(source, target)
        elif target.partition("://")[0] in _COPIES_LATER:
            copy(source, target)
        else:
            filesystem(target).cp_file(source, target)


def flush(paths: Iterable[str]) -> None:
    """Puts local files, or the names in local folders, on the disk."""
    for path in filter(is_local, paths):
        with files.reporting("flush", path):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def flush_way_to(folder: str) -> None:
    """Flushes a folder and those above it on its disk, any of which may be new."""
    while is_local(folder) and os.access(folder, os.R_OK | os.W_OK):
        flush([folder])
        if os.path.ismount(folder):
            return
        folder = parent_of(folder)
