"""Ranges of remote files, kept in a local folder of bounded size that processes share."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import crc32c

from recordmill.errors import ConfigError
from recordmill.loaders.access.local_files import local_range

_USAGE_FILE, _SUFFIX = "ledger", ".range"
# What a small file takes on disk. The checksum follows the content.
_PAGE_BYTES, _CHECKSUM_BYTES = 4096, 4


def usual_folder() -> str:
    if given := os.environ.get("RECORDMILL_CACHE"):
        return given
    folder = Path(tempfile.gettempdir(), f"recordmill-cache-{os.getuid()}")
    folder.mkdir(0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise ConfigError(f"{folder} belongs to another user. Give another.", key="cache_dir")
    return str(folder)


@contextlib.contextmanager
def _locked(path: str) -> Iterator[int]:
    file = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file
    finally:
        # A forked child shares the lock, so closing would not free it.
        fcntl.flock(file, fcntl.LOCK_UN)
        os.close(file)


def _on_disk(size: int) -> int:
    return -(-size // _PAGE_BYTES) * _PAGE_BYTES


@dataclass
class Cache:
    """Downloaded ranges on the local disk. A full disk or a damaged entry costs a download."""

    folder: str
    limit: int
    hit_last: bool = False

    def __post_init__(self) -> None:
        try:
            os.makedirs(self.folder, exist_ok=True)
        except OSError as failure:
            raise ConfigError(f"cannot make it: {failure.strerror}.", key="cache_dir") from None

    def get(
        self, key: str, size: int, fetch: Callable[[], bytes], afresh: bool, trusts: bool
    ) -> Any:
        path = f"{self.folder}/{hashlib.sha256(key.encode()).hexdigest()[:40]}{_SUFFIX}"
        data: Any = None if afresh else _read(path, size, trusts)
        self.hit_last = data is not None
        if self.hit_last:
            return data
        # Whoever else wants these bytes waits, and then finds them.
        with contextlib.suppress(OSError), _locked(partial := f"{path}.part") as file:
            try:
                if afresh or (data := _read(path, size, trusts)) is None:
                    data = fetch()
                    self._store(file, partial, path, data)
            finally:
                Path(partial).unlink(missing_ok=True)
        return memoryview(fetch() if data is None else data)

    def _store(self, file: int, partial: str, path: str, data: bytes) -> None:
        if (size := _on_disk(len(data) + _CHECKSUM_BYTES)) > self.limit:
            return
        with _locked(f"{self.folder}/{_USAGE_FILE}") as usage:
            used = int.from_bytes(os.pread(usage, 8, 0), "little")
            if used + size > self.limit:
                used = self._shrink_to(min(self.limit - size, self.limit * 9 // 10))
            os.pwrite(usage, (used + size).to_bytes(8, "little"), 0)
            # Others map an entry into memory, so one that has been published is never written to.
            if os.path.samestat(os.fstat(file), os.stat(partial)):
                os.pwritev(file, [data, _checksum(data)], 0)
                os.replace(partial, path)

    def _shrink_to(self, size: int) -> int:
        """Removes the oldest entries, and gives the size of those that stay."""
        entries = [
            (entry.stat(), entry.path)
            for entry in os.scandir(self.folder)
            if entry.name.endswith(_SUFFIX)
        ]
        used = sum(_on_disk(facts.st_size) for facts, _ in entries)
        for facts, path in sorted(entries, key=lambda entry: entry[0].st_mtime_ns):
            if used <= size:
                break
            os.unlink(path)
            used -= _on_disk(facts.st_size)
        return used


def _read(path: str, size: int, trusts: bool) -> Any:
    try:
        with open(path, "rb", buffering=0) as file:
            stored = memoryview(local_range(file.fileno(), 0, size + _CHECKSUM_BYTES))
    except (OSError, EOFError):
        return None
    return stored[:size] if trusts or stored[size:] == _checksum(stored[:size]) else None


def _checksum(data: Any) -> bytes:
    return crc32c.crc32c(data).to_bytes(_CHECKSUM_BYTES, "little")
