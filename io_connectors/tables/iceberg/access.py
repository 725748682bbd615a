"""Reaching a table's files as its catalog says. Import this module only when they are needed."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlparse

import pyarrow.fs
from pyiceberg.io.fsspec import FsspecFileIO
from pyiceberg.io.pyarrow import PyArrowFileIO

from recordmill.io_connectors.tables.iceberg.grants import note_secrets
from recordmill.options import require_extra

_MAKING = threading.Lock()
# A fork may come while another thread holds it.
os.register_at_fork(
    before=_MAKING.acquire, after_in_parent=_MAKING.release, after_in_child=_MAKING.release
)


class _OwnClients(FsspecFileIO):
    """fsspec shares clients that have equal settings, so one table would get another's signer."""

    def __init__(self, properties: dict[str, Any]) -> None:
        super().__init__(properties)
        self._clients: dict[tuple[str, str | None], Any] = {}

    def get_fs(self, scheme: str, hostname: str | None = None) -> Any:
        with _MAKING:
            if (scheme, hostname) not in self._clients:
                client = self._clients[scheme, hostname] = self._get_fs(scheme, hostname)
                type(client)._cache.pop(client._fs_token, None)
                client.dircache.use_listings_cache = False
                # Parquet hops between columns, so what s3fs reads ahead is thrown away.
                client.default_cache_type = "none"
            return self._clients[scheme, hostname]


def with_region(properties: Mapping[str, Any]) -> dict[str, Any]:
    """Without a region pyiceberg would ask AWS for the bucket's, whatever the endpoint."""
    if "s3.endpoint" not in properties:
        return dict(properties)
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    return {"s3.region": properties.get("client.region", region), **properties}


def usable(io: Any) -> Any:
    """The FileIO that pyiceberg chose for a table, or one that does what the catalog asked."""
    properties = with_region(io.properties)
    note_secrets(properties)
    if str(properties.get("s3.remote-signing-enabled")).lower() == "true":
        properties.setdefault("s3.signer", "S3V4RestSigner")
    # pyiceberg prefers Arrow's client even here, and that never asks a signer.
    if properties.get("s3.signer"):
        require_extra("s3", "s3fs")
        return _OwnClients(properties)
    if type(io) is FsspecFileIO:
        return _OwnClients(properties)
    return PyArrowFileIO(properties) if type(io) is PyArrowFileIO else io


def arrow_files(io: Any, location: str) -> tuple[Any, str]:
    """An Arrow filesystem that goes through `io`, and the path within it."""
    if isinstance(io, FsspecFileIO):
        client = io._get_fs_from_uri(urlparse(location), location)
        files = pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(client))
        return files, client._strip_protocol(location)
    # Any other FileIO cannot list, which clearing up needs.
    io = io if isinstance(io, PyArrowFileIO) else PyArrowFileIO(io.properties)
    scheme, host, path = io.parse_location(location, io.properties)
    return io.fs_by_scheme(scheme, host), path
