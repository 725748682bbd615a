"""Files on a web server that serves no ranges, or does not tell their length."""

from __future__ import annotations

import contextlib
import io
import shutil
import tempfile
from http import HTTPStatus
from typing import IO, Any

_BLOCK_BYTES = 1 << 20
_SILENT_SECONDS = 300


def _download(files: Any, url: str, headers: dict[str, str]) -> Any:
    import aiohttp

    # The usual limit is on the whole reply, which a large file would pass.
    timeout = aiohttp.ClientTimeout(sock_connect=_SILENT_SECONDS, sock_read=_SILENT_SECONDS)
    headers = files.kwargs.get("headers", {}) | headers
    # Given a size, fsspec does not ask for one first. A stream does not use it.
    return files.open(url, "rb", block_size=0, size=1, headers=headers, timeout=timeout)


def answers_ranges(files: Any, url: str) -> bool:
    """Servers need not announce it, so this asks for one."""
    import aiohttp

    try:
        reply = _download(files, url, {"Range": "bytes=0-0", "Accept-Encoding": "identity"})
    except aiohttp.ClientResponseError as refusal:
        # An empty file has no first byte.
        if refusal.status != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            raise
        return False
    with reply:
        told = reply.r.headers.get("Content-Range", "").rpartition("/")[2]
        return bool(reply.r.status == HTTPStatus.PARTIAL_CONTENT and told.isdecimal())


class Download(io.RawIOBase):
    """Streams the file. A reader that seeks back or to the end gets a temporary copy."""

    def __init__(self, files: Any, url: str) -> None:
        self._files, self._url = files, url
        self._copy: IO[bytes] | None = None
        self._opened = contextlib.ExitStack()
        self._reply = self._opened.enter_context(_download(files, url, {}))
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = (self._copy or self._reply).read(len(view))
        view[: len(data)] = data
        self._position += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_CUR:
            offset, whence = self._position + offset, io.SEEK_SET
        if self._copy is None and whence == io.SEEK_SET and offset >= self._position:
            while self._position < offset and self.read(min(offset - self._position, _BLOCK_BYTES)):
                pass
            return self._position
        if self._copy is None:
            self._opened.close()
            self._copy = self._opened.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            with _download(self._files, self._url, {}) as reply:
                shutil.copyfileobj(reply, self._copy, _BLOCK_BYTES)
        self._position = self._copy.seek(offset, whence)
        return self._position

    def close(self) -> None:
        self._opened.close()
        super().close()
