"""Field metadata that lets JSON round-trip: the lexical forms that an Arrow type cannot show.

A null may have been `null`, an absent key or a marker such as `"n/a"`, and the float 3.0 may have
been `3`. Parquet and Arrow files store the metadata under `recordmill.json_spelling.v1`, so the
keys in `Spelling._entries` are a stored format.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from recordmill.io_connectors.codecs.json_values._spans import Value, scan_lines
from recordmill.schema import SPELLING

ABSENT, NULL = "", "null"
INTEGER, POINT = "3", "3.0"


@dataclass(frozen=True)
class Spelling:
    """The lexical forms of one value, and of the struct fields and list items below it."""

    null_forms: frozenset[str] = frozenset()
    """The JSON text of each form that a null had. `ABSENT` stands for a key that was left out."""
    integer_forms: frozenset[str] = frozenset()
    """How whole numbers in a float column were written: `INTEGER`, `POINT` or both."""
    keys: Mapping[str, Spelling] = field(default_factory=dict)
    items: Spelling | None = None
    is_record: bool = False
    """Whether the column holds each record whole."""

    def __bool__(self) -> bool:
        return bool(
            self.null_forms or self.integer_forms or self.keys or self.items or self.is_record
        )

    @property
    def null(self) -> str:
        """What to write for a null."""
        return next(iter(self.null_forms)) if len(self.null_forms) == 1 else NULL

    def of_key(self, name: str) -> Spelling:
        return self.keys.get(name, CANONICAL)

    @property
    def of_items(self) -> Spelling:
        return self.items or CANONICAL

    def on(self, column: pa.Field) -> pa.Field:
        """The field with this as its metadata."""
        if not self:
            return column.remove_metadata()
        return column.with_metadata({SPELLING: json.dumps(self._entries())})

    def _entries(self) -> dict[str, Any]:
        entries = {
            "missing": sorted(self.null_forms),
            "whole": sorted(self.integer_forms),
            "keys": {name: child._entries() for name, child in self.keys.items()},
            "items": self.items and self.items._entries(),
            "is_record": self.is_record,
        }
        return {key: value for key, value in entries.items() if value}


CANONICAL = Spelling()


def spelling_of(column: pa.Field) -> Spelling:
    stored = (column.metadata or {}).get(SPELLING)
    try:
        return _from_entries(json.loads(stored)) if stored else CANONICAL
    except (ValueError, TypeError, AttributeError, RecursionError):
        return CANONICAL


def _from_entries(entries: Mapping[str, Any]) -> Spelling:
    return Spelling(
        frozenset(filter(_is_null_form, entries.get("missing", ()))),
        frozenset(entries.get("whole", ())),
        {name: _from_entries(child) for name, child in entries.get("keys", {}).items()},
        _from_entries(entries["items"]) if "items" in entries else None,
        bool(entries.get("is_record")),
    )


def _is_null_form(text: str) -> bool:
    # It comes from a file and goes into the output as it stands.
    data = text.encode()
    spans = scan_lines(data, len(data), True, len(data), 0)[2]
    return text in (ABSENT, NULL) or spans.tolist() == [[0, len(data), Value.STRING]]


def with_common_spelling(column: pa.Field, others: Sequence[pa.Field]) -> tuple[pa.Field, str]:
    """The column for the rows of all `others`, and a warning if a spelling is lost."""
    spellings = [spelling_of(other) for other in others]
    if all(spelling == spellings[0] for spelling in spellings):
        return (spellings[0].on(column) if spellings[0] else column), ""
    warning = (
        f"the inputs differ in which keys of column '{column.name}' are absent or how its numbers "
        "are spelt. In JSON, its absent keys become null and its floats all get a point."
    )
    return CANONICAL.on(column), warning


def has_unlike_items(spelling: Spelling, in_list: bool = False) -> bool:
    """Whether a key is absent from some of the objects in a list, as among tool calls."""
    if in_list and ABSENT in spelling.null_forms:
        return True
    if spelling.items and has_unlike_items(spelling.items, True):
        return True
    return any(has_unlike_items(child, in_list) for child in spelling.keys.values())


def has_several_forms(spelling: Spelling) -> bool:
    """Whether a missing value or a whole number was spelt in more than one way, at any depth."""
    inner = [*spelling.keys.values(), *filter(None, [spelling.items])]
    forms = max(len(spelling.null_forms), len(spelling.integer_forms))
    return forms > 1 or any(map(has_several_forms, inner))
