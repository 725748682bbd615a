"""What a fitted file says of itself: all of it but a list of values."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import pyarrow as pa

from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors import storage

# A file has the lowest version that can hold it, so that older releases read all they can.
FORMAT_VERSION = 3
# A file of values is too large to parse whole, so its first line ends where its values begin.
VALUES_FOLLOW = ', "values": ['
FOOTER_KEY = b"recordmill"
_MAX_HEADER_BYTES = 256 << 20


def file_header(
    kind: str, columns: Mapping[str, Any], version: int = 1, **settings: Any
) -> dict[str, Any]:
    return {"format_version": version, "step": kind, **settings, "columns": columns}


def is_columnar(stream: BinaryIO) -> bool:
    start = stream.read(4)
    stream.seek(0)
    return start == b"PAR1"


def read_header(path: str, kind: str) -> dict[str, Any]:
    name = storage.display(path)
    with storage.reporting("read", path), storage.open_read(path) as stream:
        text = _from_footer(stream) if is_columnar(stream) else _from_first_line(stream)
    try:
        header: dict[str, Any] = json.loads(text)
        version, found = header["format_version"] + 0, header["step"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise _damaged(path) from None
    if version > FORMAT_VERSION:
        raise DataError(f"format version {version} needs a newer recordmill.", file=name)
    if found != kind:
        raise ConfigError(f"{name} was fitted by {found}, not {kind}.", key="path")
    columns = header.get("columns")
    if not (isinstance(columns, dict) and all(isinstance(own, dict) for own in columns.values())):
        raise _damaged(path)
    return header


@contextlib.contextmanager
def reporting_damage(kind: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, OverflowError, AttributeError) as damage:
        reason = f"the fitted {kind} is damaged ({str(damage)[:200]}). Fit it again."
        raise DataError(reason) from damage


def _damaged(path: str) -> DataError:
    reason = "this is not a fitted file, or it is damaged. Fit again."
    return DataError(reason, file=storage.display(path))


def _from_first_line(stream: BinaryIO) -> bytes:
    text = stream.readline(_MAX_HEADER_BYTES).rstrip()
    goes_on = text.endswith(VALUES_FOLLOW.encode())
    return text + (b"]}" if goes_on else stream.read(_MAX_HEADER_BYTES))


def _from_footer(stream: BinaryIO) -> bytes:
    import pyarrow.parquet as pq

    try:
        return bytes((pq.read_schema(stream).metadata or {}).get(FOOTER_KEY, b""))
    except (pa.ArrowException, OSError):
        return b""
