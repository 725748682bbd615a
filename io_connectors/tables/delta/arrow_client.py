"""Reaching a Delta table's files on S3 without deltalake, which a forked process cannot use."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from typing import Any

import pyarrow.fs

# Arrow's name for each of deltalake's options, which may also start with `aws_`. Later ones win.
_ARROW_NAMES = {
    "access_key_id": "access_key",
    "secret_access_key": "secret_key",
    "token": "session_token",
    "session_token": "session_token",
    "default_region": "region",
    "region": "region",
    "endpoint": "endpoint_override",
    "endpoint_url": "endpoint_override",
}
_NOT_FOR_READING = {
    "allow_http",
    "conditional_put",
    "s3_allow_unsafe_rename",
    "s3_locking_provider",
}


def on_s3(location: str, options: Mapping[str, str]) -> tuple[Any, str] | None:
    """An Arrow filesystem and the path within it, unless an option has no counterpart there."""
    scheme, _, path = location.partition("://")
    given = {name.lower().removeprefix("aws_"): value for name, value in options.items()}
    if scheme not in ("s3", "s3a") or given.keys() - _ARROW_NAMES.keys() - _NOT_FOR_READING:
        return None
    ambient = {name: os.environ.get(f"AWS_{name.upper()}") for name in _ARROW_NAMES}
    settings = {
        theirs: value
        for source in (ambient, given)
        for name, theirs in _ARROW_NAMES.items()
        if (value := source.get(name))
    }
    return _client(os.getpid(), **settings), path


@functools.lru_cache(maxsize=8)
def _client(process: int, **settings: str) -> Any:
    return pyarrow.fs.S3FileSystem(**settings)
