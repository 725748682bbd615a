"""Arrays whose items take no bytes. The file does not bound their length, so they are counted."""

from __future__ import annotations

import threading
from typing import Any

import fastavro.read

from recordmill import resources

_COUNTED = "recordmill-counted"
_seen = threading.local()


def counted(items: Any) -> Any:
    """The items' schema, marked if they take no bytes."""
    if not _is_empty(items):
        return items
    return (items if isinstance(items, dict) else {"type": items}) | {"logicalType": _COUNTED}


def start_block() -> None:
    _seen.count = 0


def _is_empty(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return bool(schema == "null")
    if schema["type"] == "record":
        return all(_is_empty(field["type"]) for field in schema["fields"])
    return schema["type"] == "null" or (schema["type"] == "fixed" and not schema["size"])


def _count(value: Any, *_: Any) -> Any:
    _seen.count = getattr(_seen, "count", 0) + 1
    if _seen.count > (limit := resources.sizes().most_empty_items):
        raise ValueError(f"its arrays claim more than {limit:,} items that hold nothing")
    return value


for _kind in ("null", "record", "fixed"):
    fastavro.read.LOGICAL_READERS[f"{_kind}-{_COUNTED}"] = _count
