"""Importing the user's code as its files are now, also in a process that has run it before."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import os
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from recordmill.engine.user_code.imports import ModuleFile, user_modules
from recordmill.errors import ConfigError
from recordmill.lazy import load
from recordmill.pandas_import import show_to_arrow

_lock = threading.RLock()
# A fork may come while another thread holds it.
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)
_imported: dict[str, tuple[ModuleType, ModuleFile]] = {}
"""By name, each module that was seen here, and its file as it was then."""


def load_user_code(reference: str, folder: str, key: str) -> Any:
    """The user's `module:name`, from the installed packages or from `folder`."""
    show_to_arrow()
    with _lock:
        if folder not in sys.path:
            sys.path.append(folder)
        try:
            importlib.invalidate_caches()
            files = user_modules(reference.partition(":")[0])
            _forget_edited(files)
            code = load(reference)
        except Exception as failure:
            reason = f"cannot load {reference}: {type(failure).__name__}: {failure}"
            raise ConfigError(reason, key=key) from failure
        for name in files.keys() & sys.modules.keys():
            _imported[name] = sys.modules[name], files[name]
    return code


def _forget_edited(files: Mapping[str, ModuleFile]) -> None:
    """Drops edited modules, and those that import them, from `sys.modules`."""
    for file in files.values():
        _drop_stale_bytecode(file.path)
    edited = {name for name, file in files.items() if _is_edited(name, file)}
    known = {name: file for name, (_, file) in _imported.items()} | dict(files)
    while edited:
        for name in edited:
            module = sys.modules.pop(name, None)
            # Or `from package import module` would find it there.
            parent, _, child = name.rpartition(".")
            if module and getattr(sys.modules.get(parent), child, None) is module:
                delattr(sys.modules[parent], child)
        prefixes = tuple(f"{name}." for name in edited)
        prefixes += tuple(f"{name.rpartition('.')[0]}.*." for name in edited)
        edited = {
            name
            for name, file in known.items()
            if name in sys.modules and any(f"{to}.".startswith(prefixes) for to in file.imports)
        }


def _is_edited(name: str, file: ModuleFile) -> bool:
    if name not in sys.modules:
        return False
    module, as_imported = _imported.get(name, (None, None))
    if module is sys.modules[name]:
        return as_imported != file
    # The user imported it, at some time since the process began.
    return os.stat(file.path).st_ctime >= _process_start()


def _drop_stale_bytecode(path: str) -> None:
    """Python misses an edit that keeps the size, within the second of the one before."""
    with contextlib.suppress(OSError, NotImplementedError):
        compiled = importlib.util.cache_from_source(path)
        if os.stat(compiled).st_mtime_ns < os.stat(path).st_ctime_ns:
            os.remove(compiled)


@functools.cache
def _process_start() -> float:
    """As a time of day. Where the system does not say, every file may be newer."""
    if sys.platform != "linux":
        return 0.0
    ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
    return time.time() - age
