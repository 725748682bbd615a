"""Reaching the files of an Iceberg or Delta table."""

from __future__ import annotations

import abc
import contextlib
import re
from collections.abc import Mapping
from typing import Any

import pyarrow.fs

from recordmill.errors import ConfigError
from recordmill.io_connectors.tables import secrets


def local_path(location: str) -> str | None:
    path = re.sub(r"^file:(//)?", "", location)
    return None if "://" in path else path


def require_table_location(table: str, place_for_secrets: str) -> None:
    if secrets.holds_secret(table):
        reason = f"the URL holds a secret. Give that in `{place_for_secrets}`, as env:VARIABLE."
        raise ConfigError(reason, key="table")
    if table.startswith("odps://"):
        raise ConfigError("this is a MaxCompute table. Its format is odps.", key="table")


class Store(abc.ABC):
    @property
    @abc.abstractmethod
    def label(self) -> str:
        """Names the table in messages."""

    @property
    @abc.abstractmethod
    def properties(self) -> Mapping[str, str]:
        """The options that the client is given, with secrets still as `env:NAME`."""

    @abc.abstractmethod
    def locate_remote(self, location: str) -> tuple[Any, str]: ...

    def locate(self, location: str) -> tuple[Any, str]:
        """An Arrow filesystem, and the path within it."""
        path = local_path(location)
        return (pyarrow.fs.LocalFileSystem(), path) if path else self.locate_remote(location)

    def create(self, path: str, buffer_size: int | None = None) -> Any:
        files, inner = self.locate(path)
        if files.type_name in ("local", "hdfs"):
            files.create_dir(inner.rpartition("/")[0])
        return files.open_output_stream(inner, compression=None, buffer_size=buffer_size)

    def reporting(self, action: str) -> contextlib.AbstractContextManager[None]:
        return secrets.reporting(action, self.label, self.properties.values())
