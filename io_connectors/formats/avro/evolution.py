"""What the schemas of several files say of each other's fields: aliases and defaults."""

from __future__ import annotations

import decimal
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import fastavro.read
import pyarrow as pa

Path = tuple[str, ...]
"""The names of the fields, and of the labelled branches, that lead to a record."""

BRANCH = "branch"
"""Starts the name of a record that only labels a union's branch."""
_CONSTANT = "recordmill-constant"


class Default(NamedTuple):
    value: Any
    arrow: pa.DataType


@dataclass
class Evolution:
    new_names: dict[Path, dict[str, str]] = field(default_factory=dict)
    defaults: dict[Path, dict[str, Default]] = field(default_factory=dict)

    def note_aliases(self, path: Path, fields: list[dict[str, Any]]) -> None:
        names = {entry["name"] for entry in fields}
        for entry in fields:
            for alias in sorted(set(entry.get("aliases") or ()) - names):
                known = self.new_names.setdefault(path, {})
                # A field that was renamed and renamed back keeps one name.
                if self.latest_name(path, entry["name"], set()) != alias:
                    known.setdefault(alias, entry["name"])

    def latest_name(self, path: Path, name: str, siblings: set[str]) -> str:
        renames = self.new_names.get(path, {})
        while name in renames and renames[name] not in siblings:
            name = renames[name]
        return name


def constant(value: Any) -> dict[str, Any]:
    """A type that takes no bytes, and is decoded as this value."""
    return {"type": "null", "logicalType": _CONSTANT, "value": value}


def decoded_default(default: Any, schema: Any) -> Any:
    """A default, which is JSON, as fastavro decodes a value of this self-contained schema."""
    if default is None:
        return None
    if isinstance(schema, list):
        return decoded_default(default, next(b for b in schema if _takes(b, default)))
    kind = schema if isinstance(schema, str) else schema["type"]
    if kind == "null":
        return schema["value"]
    if kind == "record" and schema["name"].startswith(BRANCH):
        (label,) = schema["fields"]
        return {label["name"]: decoded_default(default, label["type"])}
    if kind == "record":
        return {
            entry["name"]: decoded_default(
                default.get(entry["name"], entry.get("fallback")), entry["type"]
            )
            for entry in schema["fields"]
        }
    if kind == "array":
        return [decoded_default(item, schema["items"]) for item in default]
    if kind == "map":
        return {key: decoded_default(item, schema["values"]) for key, item in default.items()}
    if kind in ("bytes", "fixed"):
        raw = default.encode("latin-1")
        if isinstance(schema, str) or schema.get("logicalType") != "decimal":
            return raw
        return decimal.Decimal(f"{int.from_bytes(raw, signed=True)}e-{schema['scale']}")
    return float(default) if kind in ("float", "double") else default


def _takes(branch: Any, default: Any) -> bool:
    kind = branch if isinstance(branch, str) else branch["type"]
    if kind == "record" and branch["name"].startswith(BRANCH):
        return _takes(branch["fields"][0]["type"], default)
    by_value = {
        bool: ("boolean",),
        int: ("int", "long", "float", "double"),
        float: ("float", "double"),
        str: ("string", "bytes", "fixed", "enum", "float", "double"),
        list: ("array",),
        dict: ("record", "map", "null"),
    }
    return branch != "null" and kind in by_value[type(default)]


fastavro.read.LOGICAL_READERS[f"null-{_CONSTANT}"] = lambda _, schema, *__: schema["value"]
