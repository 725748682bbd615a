"""The cache's folder: whose it is, what it holds, and keeping it within its size."""

from __future__ import annotations

import contextlib
import datetime
import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from recordmill.errors import ConfigError, StorageError
from recordmill.io_connectors import storage

# Readers pass over a name that starts so, should the cache lie among their files.
_ENTRIES = ".recordmill-cache"


@dataclass(frozen=True)
class CacheFolder:
    """Flat files, named by hashes. `KEY.N` belongs to `KEY`, and goes when that does.

    Each file appears whole or not at all, and all runs write the same bytes under one name. So
    several runs share a folder with no lock. One that loses a file under its hands starts again.
    """

    root: str
    most_bytes: int | None = None
    """By default half of the room on its disk, and no limit on an object store."""

    @property
    def _folder(self) -> str:
        return f"{self.root}/{_ENTRIES}"

    def path(self, name: str) -> str:
        return f"{self._folder}/{name}"

    def make(self) -> None:
        if storage.is_local(self.root):
            with storage.reporting("create the cache", self.root):
                os.makedirs(self.root, 0o700, exist_ok=True)
                os.makedirs(self._folder, 0o700, exist_ok=True)

    def names(self) -> set[str]:
        self._require_private()
        return set(storage.children(self._folder))

    def _require_private(self) -> None:
        facts = storage.info(self._folder) if storage.is_local(self.root) else None
        if facts and facts["uid"] != os.getuid():
            reason = f"{self._folder} belongs to another user, and holds rows. Choose your own."
            raise ConfigError(reason, key="cache")
        if facts and facts["mode"] & 0o077:
            with storage.reporting("restrict", self._folder):
                os.chmod(self._folder, 0o700)

    def touch(self, names: Iterable[str]) -> None:
        """Marks them as just used. An object store has no way to."""
        for name in names if storage.is_local(self.root) else ():
            with contextlib.suppress(OSError):
                os.utime(self.path(name))

    def trim(self) -> None:
        """Removes what was used longest ago."""
        with contextlib.suppress(StorageError, OSError):
            groups: dict[str, dict[str, Any]] = {}
            for name, facts in storage.children(self._folder).items():
                groups.setdefault(name.partition(".")[0] or name, {})[name] = facts
            held = sum(facts["size"] for files in groups.values() for facts in files.values())
            most = self._limit(held)
            for files in sorted(groups.values(), key=lambda own: max(map(_time, own.values()))):
                if held <= most:
                    break
                storage.in_parallel(storage.remove, list(map(self.path, files)), self.root)
                held -= sum(facts["size"] for facts in files.values())

    def _limit(self, held: int) -> float:
        if self.most_bytes is not None:
            return self.most_bytes
        is_local = storage.is_local(self.root)
        return (held + shutil.disk_usage(self.root).free) / 2 if is_local else float("inf")


def _time(facts: dict[str, Any]) -> float:
    stamps = (facts.get(key) for key in ("mtime", "LastModified", "last_modified", "created"))
    stamp = next(filter(None, stamps), 0)
    return stamp.timestamp() if isinstance(stamp, datetime.datetime) else float(stamp)
