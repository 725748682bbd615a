"""How JSON spelt what a column's type cannot show, so that it is written as it came.

A null may have been `null`, an absent key or a word such as `"n/a"`, and the float 3.0 may have
been `3`. A column keeps this in its field's metadata, which Parquet stores too.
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
    missing: frozenset[str] = frozenset()
    """The JSON text of each form that a missing value had. A key that is absent has none."""
    whole: frozenset[str] = frozenset()
    """The forms that whole numbers had among floats."""
    keys: Mapping[str, Spelling] = field(default_factory=dict)
    items: Spelling | None = None
    is_record: bool = False
    """Whether the column holds each record whole."""

    def __bool__(self) -> bool:
        return bool(self.missing or self.whole or self.keys or self.items or self.is_record)

    @property
    def null(self) -> str:
        """What to write for a null."""
        return next(iter(self.missing)) if len(self.missing) == 1 else NULL

    def of_key(self, name: str) -> Spelling:
        return self.keys.get(name, USUAL)

    @property
    def of_items(self) -> Spelling:
        return self.items or USUAL

    def on(self, column: pa.Field) -> pa.Field:
        if not self:
            return column.remove_metadata()
        return column.with_metadata({SPELLING: json.dumps(self._entries())})

    def _entries(self) -> dict[str, Any]:
        entries = {
            "missing": sorted(self.missing),
            "whole": sorted(self.whole),
            "keys": {name: own._entries() for name, own in self.keys.items()},
            "items": self.items and self.items._entries(),
            "is_record": self.is_record,
        }
        return {key: value for key, value in entries.items() if value}


USUAL = Spelling()


def spelling_of(column: pa.Field) -> Spelling:
    stored = (column.metadata or {}).get(SPELLING)
    try:
        return _from_entries(json.loads(stored)) if stored else USUAL
    except (ValueError, TypeError, AttributeError, RecursionError):
        return USUAL


def _from_entries(entries: Mapping[str, Any]) -> Spelling:
    return Spelling(
        frozenset(filter(_is_form, entries.get("missing", ()))),
        frozenset(entries.get("whole", ())),
        {name: _from_entries(own) for name, own in entries.get("keys", {}).items()},
        _from_entries(entries["items"]) if "items" in entries else None,
        bool(entries.get("is_record")),
    )


def _is_form(text: str) -> bool:
    # It comes from a file and goes into the output as it stands.
    data = text.encode()
    spans = scan_lines(data, len(data), True, len(data), 0)[2]
    return text in (ABSENT, NULL) or spans.tolist() == [[0, len(data), Value.STRING]]


def with_common_spelling(column: pa.Field, others: Sequence[pa.Field]) -> tuple[pa.Field, str]:
    """The column for the rows of all `others`, and a warning if a spelling is lost."""
    spellings = [spelling_of(other) for other in others]
    if all(own == spellings[0] for own in spellings):
        return (spellings[0].on(column) if spellings[0] else column), ""
    warning = (
        f"the inputs differ in which keys of column '{column.name}' are absent or how its numbers "
        "are spelt. In JSON, its absent keys become null and its floats all get a point."
    )
    return USUAL.on(column), warning


def has_unlike_items(spelling: Spelling, in_list: bool = False) -> bool:
    """Whether a key is absent from some of the objects in a list, as among tool calls."""
    if in_list and ABSENT in spelling.missing:
        return True
    if spelling.items and has_unlike_items(spelling.items, True):
        return True
    return any(has_unlike_items(own, in_list) for own in spelling.keys.values())


def has_several_forms(spelling: Spelling) -> bool:
    """Whether a missing value or a whole number was spelt in more than one way, at any depth."""
    inner = [*spelling.keys.values(), *filter(None, [spelling.items])]
    forms = max(len(spelling.missing), len(spelling.whole))
    return forms > 1 or any(map(has_several_forms, inner))
