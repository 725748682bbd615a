"""Finding, reading and removing files, local or remote, through fsspec.

Paths are absolute local paths or URLs. They are never expanded as patterns here. A failure is
a `StorageError` that names the path, and one that may pass is first retried.
"""

from __future__ import annotations

import contextlib
import contextvars
import errno
import functools
import io
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO, TypeVar

import pyarrow as pa

from recordmill import resources
from recordmill.errors import ConfigError, RecordmillError, StorageError
from recordmill.io_connectors.storage import web
from recordmill.io_connectors.storage.retries import with_retries
from recordmill.options import require_extra

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_EXTRAS = {"s3": ("s3", "s3fs"), "gs": ("gcs", "gcsfs"), "gcs": ("gcs", "gcsfs")}
_EXTRAS["hf"] = ("text", "huggingface_hub")
_REMOTE_THREADS = 16
# Stored fingerprints hold the first of these that a file has, so new ones go at the end.
_STAMPS = (
    *("ETag", "generation", "etag", "mtime", "LastModified", "created"),
    *("blob_id", "xet_hash", "Content-MD5", "Digest", "Last-Modified"),
)
_TYPES = {stat.S_IFDIR: "directory", stat.S_IFREG: "file"}


def is_local(path: str) -> bool:
    return "://" not in path


def is_on_web(path: str) -> bool:
    """Whether it is an HTTP URL, whose server need not list folders or serve ranges."""
    return path.startswith(("http://", "https://"))


def is_in_store(path: str) -> bool:
    """Whether it is remote, and any range of it can be asked for."""
    return not (is_local(path) or is_on_web(path))


def display(path: str) -> str:
    """The path without the password or signed query that a URL may carry."""
    if is_local(path):
        return path
    path = re.sub(r"(?<=://)[^/]*@", "", path)
    return path.partition("?")[0] if is_on_web(path) else path


def name_of(path: str) -> str:
    return display(path).rpartition("/")[2]


def parent_of(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def filesystem(path: str) -> Any:
    # Local files mostly do without it: it is slow to import, and slow for each file.
    import fsspec

    if is_local(path):
        return fsspec.filesystem("file")
    protocol = path.partition("://")[0]
    if protocol in _EXTRAS:
        require_extra(*_EXTRAS[protocol])
    try:
        # A cached listing would hide what other workers wrote.
        return fsspec.core.url_to_fs(path, use_listings_cache=False)[0]
    except (ImportError, ValueError) as unknown:
        raise ConfigError(f"cannot open {display(path)}: {unknown}") from None


@contextlib.contextmanager
def reporting(action: str, path: str) -> Iterator[None]:
    """Turns a failure of the storage into a `StorageError`."""
    # Remote clients raise their own exception types for refused connections and the like.
    failures = OSError if is_local(path) else Exception
    try:
        yield
    except RecordmillError:
        raise
    except failures as failure:
        # In a variable here, it would make a cycle that keeps every caller's rows alive.
        raise _as_ours(failure, action, path) from failure


def _as_ours(failure: Exception, action: str, path: str) -> StorageError:
    error = StorageError(f"cannot {action} {display(path)}: {_cause(failure, path)}")
    error.is_resumable = not (isinstance(failure, FileNotFoundError) or _is_full(failure))
    return error


def is_the_stores(failure: Exception) -> bool:
    """Whether a library's error is about reaching a file, and not about its content."""
    # s3fs gives these no number.
    kinds = PermissionError, FileNotFoundError, TimeoutError, ConnectionError
    return isinstance(failure, kinds) or bool(getattr(failure, "errno", None))


def _is_full(failure: Exception) -> bool:
    return getattr(failure, "errno", None) in (errno.ENOSPC, errno.EDQUOT)


def _cause(failure: Exception, path: str) -> str:
    if _is_full(failure):
        return "the disk is full. Free some space, or put spills elsewhere with --staging."
    if isinstance(failure, FileNotFoundError):
        return "it does not exist"
    text = getattr(failure, "strerror", None) or str(failure) or type(failure).__name__
    return text.replace(path, display(path))


def in_parallel(
    work: Callable[[_Item], _Result], items: Sequence[_Item], path: str
) -> list[_Result]:
    """Maps `work` over `items`, on threads if `path` is remote, where each call mostly waits."""
    if is_local(path) or len(items) < 2:
        return [work(item) for item in items]
    with ThreadPoolExecutor(_REMOTE_THREADS) as pool:
        context = contextvars.copy_context()
        return list(pool.map(lambda item: context.copy().run(work, item), items))


@with_retries
def info(path: str) -> dict[str, Any] | None:
    """The facts about a file or folder as fsspec names them, or None if there is none."""
    with reporting("look at", path):
        try:
            return _local_facts(path) if is_local(path) else filesystem(path).info(path)
        except (FileNotFoundError, NotADirectoryError):
            return None


def _local_facts(path: str) -> dict[str, Any]:
    """A local file's details, as fsspec gives them. Follows links."""
    status = os.lstat(path)
    if stat.S_ISLNK(status.st_mode):
        path, status = os.path.realpath(path), os.stat(path)
    return {
        "name": path,
        "size": status.st_size,
        "type": _TYPES.get(stat.S_IFMT(status.st_mode), "other"),
        "created": getattr(status, "st_birthtime", status.st_ctime),
        "islink": False,
        "mode": status.st_mode,
        "uid": status.st_uid,
        "gid": status.st_gid,
        "mtime": status.st_mtime,
        "ino": status.st_ino,
        "nlink": status.st_nlink,
    }


def _local_children(folder: str) -> dict[str, dict[str, Any]]:
    children = {}
    try:
        names = os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    for name in names:
        try:
            children[name] = _local_facts(f"{folder}/{name}")
        except FileNotFoundError:
            # A file may go at any time, but a link to nothing stands for one that is missing.
            if os.path.islink(f"{folder}/{name}"):
                raise
    return children


def exists(path: str) -> bool:
    return info(path) is not None


def is_file(path: str) -> bool:
    return (info(path) or {}).get("type") == "file"


def is_folder(path: str) -> bool:
    return (info(path) or {}).get("type") == "directory"


def version_of(facts: dict[str, Any]) -> str:
    """A text that changes when the file that `facts` describe does, unless it ends in a colon."""
    return f"{facts['size']}:{next((facts[key] for key in _STAMPS if facts.get(key)), '')}"


@functools.lru_cache(maxsize=1024)
@with_retries
def lacks_ranges(path: str) -> bool:
    """Whether it can only be read from its start."""
    with reporting("read", path):
        return is_on_web(path) and not web.answers_ranges(filesystem(path), path)


@with_retries
def counted_size(path: str) -> int:
    """The size of a file whose server does not tell it, by reading it."""
    with reporting("read", path), open_read(path) as stream:
        return sum(map(len, iter(lambda: stream.read(resources.sizes().remote_block), b"")))


@with_retries
def children(folder: str) -> dict[str, dict[str, Any]]:
    """The facts about each entry of a folder, by name. Empty if there is no such folder."""
    with reporting("list", folder):
        if is_local(folder):
            return _local_children(folder)
        files = filesystem(folder)
        try:
            entries = files.ls(folder, detail=True)
        except (FileNotFoundError, NotADirectoryError):
            return {}
        itself = files._strip_protocol(folder).rstrip("/")
        return {
            name.rpartition("/")[2]: facts
            for facts in entries
            if (name := facts["name"].rstrip("/")) != itself
        }


@with_retries
def open_read(path: str) -> BinaryIO:
    """The stored bytes, as a seekable stream. Read it inside `reporting`."""
    with reporting("read", path):
        if is_local(path):
            return open(path, "rb")
        if is_on_web(path) and lacks_ranges(path):
            return io.BufferedReader(web.Download(filesystem(path), path))
        from fsspec.spec import AbstractBufferedFile

        stream = filesystem(path).open(path, "rb", block_size=resources.sizes().remote_block)
        if isinstance(stream, AbstractBufferedFile):
            stream.cache.fetcher = with_retries(stream.cache.fetcher)
            # fsspec's own lacks part of a file's methods, such as `readline` with a limit.
            return io.BufferedReader(stream)
        return stream


@with_retries
def read_bytes(path: str, start: int = 0, end: int | None = None) -> bytes:
    """The whole file or a range of it, in one request."""
    with reporting("read", path):
        whole = start == 0 and end is None
        if not is_local(path) and (whole or not is_on_web(path) or not lacks_ranges(path)):
            # The Hub's client would read 5 MiB past each range.
            exact = {"cache_type": "none"} if path.startswith("hf://") else {}
            return filesystem(path).cat_file(path, start=None if whole else start, end=end, **exact)
        with open(path, "rb") if is_local(path) else open_read(path) as stream:
            stream.seek(start)
            return stream.read(-1 if end is None else end - start)


def read_buffer(path: str, start: int, size: int) -> pa.Buffer:
    """A range of a file. A local one lands in Arrow's pool, which spares the page faults."""
    if not is_local(path):
        return pa.py_buffer(read_bytes(path, start, start + size))
    with reporting("read", path), pa.OSFile(path) as stream:
        stream.seek(start)
        return stream.read_buffer(size)


def copy_into(path: str, target: Any) -> None:
    """Passes a file's bytes to `target.write`, a block at a time."""
    with reporting("read", path), open_read(path) as stream:
        shutil.copyfileobj(stream, target, 1 << 20)


def read_if_present(path: str) -> bytes | None:
    try:
        return read_bytes(path)
    except StorageError as failure:
        if isinstance(failure.__cause__, FileNotFoundError | NotADirectoryError):
            return None
        raise


def make_folder(path: str) -> None:
    # Object stores have no folders, and fsspec would try to create the bucket.
    if is_local(path):
        with reporting("create the folder", path):
            os.makedirs(path, exist_ok=True)


@with_retries
def remove(path: str) -> None:
    """Removes one file, if it is there."""
    with reporting("remove", path), contextlib.suppress(FileNotFoundError):
        (os.remove if is_local(path) else filesystem(path).rm_file)(path)


def remove_tree(folder: str) -> None:
    """Removes a folder and all in it, if it is there."""
    if is_local(folder):
        with reporting("remove", folder), contextlib.suppress(FileNotFoundError):
            shutil.rmtree(folder)
        return
    # Folder by folder, since a large job's spills are too many to list at once.
    entries = children(folder)
    inner = {name for name, facts in entries.items() if facts["type"] == "directory"}
    in_parallel(remove, [f"{folder}/{name}" for name in entries.keys() - inner], folder)
    for name in sorted(inner):
        remove_tree(f"{folder}/{name}")


def remove_if_empty(folder: str) -> None:
    if is_local(folder):
        with contextlib.suppress(OSError):
            os.rmdir(folder)
