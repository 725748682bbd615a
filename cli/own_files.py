"""Reports and summaries, which replace only a file of their own kind."""

from __future__ import annotations

import re

from recordmill.errors import OutputConflictError
from recordmill.io_connectors import storage
from recordmill.options import absolute

_REPORT = re.compile(rb"<!doctype html>.*recordmill report</title>", re.DOTALL)
_SUMMARY = re.compile(rb'\{\n "status": "(written|up_to_date|failed)",\n "(rows_read|runs|error)":')
_HEAD_BYTES = 64 << 10


def require_report_or_nothing(path: str) -> None:
    _require(path, _REPORT, "a report")


def require_summary_or_nothing(path: str | None) -> None:
    if path:
        _require(path, _SUMMARY, "the summary of a run")


def save(path: str, content: bytes) -> None:
    storage.make_folder(storage.parent_of(absolute(path)))
    storage.write_bytes(absolute(path), content)


def _require(path: str, beginning: re.Pattern[bytes], kind: str) -> None:
    facts = storage.info(absolute(path))
    if facts is None or (facts["type"] != "directory" and not facts["size"]):
        return
    if facts["type"] != "file" or not beginning.match(
        storage.read_bytes(absolute(path), 0, _HEAD_BYTES)
    ):
        raise OutputConflictError(
            f"{storage.display(path)} is there already, and is not {kind}. Choose another path."
        )
