"""The types for a shape, in four versions.

Plain types are those to compute with: a struct for any objects, and a float64 for 3 and 3.0. Exact
types give every value back as it was, and are `json` wherever the plain ones would not. Stored
types are exact ones for a format with types of its own, where a number has to stay a number: its
scalars are plain even if they were spelt in several ways. Queried types are exact ones in which
a chat's messages are structs of plain scalars, so that SQL can look at them on their way.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Set
from typing import Literal

import pyarrow as pa

from recordmill.casts import KeyPath
from recordmill.io_connectors.codecs.cell_inference import MAX_STRAYS, are_strays
from recordmill.io_connectors.codecs.json_values._spans import Value
from recordmill.io_connectors.codecs.json_values.shape import DESCRIPTIONS, Shape
from recordmill.io_connectors.codecs.json_values.spelling import ABSENT, CANONICAL, NULL, Spelling
from recordmill.schema import JSON

# The first type whose set covers the values at a path holds them.
HOLDS: dict[pa.DataType, frozenset[int]] = {
    pa.null(): frozenset(),
    pa.bool_(): frozenset({Value.BOOL}),
    pa.int64(): frozenset({Value.INT, Value.WIDE_INT}),
    pa.float64(): frozenset({Value.INT, Value.FLOAT}),
    pa.string(): frozenset({Value.STRING}),
}
_INTEGERS = frozenset({Value.INT, Value.WIDE_INT, Value.HUGE})
_SCALARS = _INTEGERS | {Value.BOOL, Value.FLOAT, Value.STRING}
Fidelity = Literal["plain", "stored", "queried", "exact"]
_Typed = tuple[pa.DataType, Spelling]


def path_of(key_path: KeyPath) -> str:
    """As `schema` names it: `messages[].role`."""
    return "".join("[]" if key is None else f".{key}" for key in key_path)[1:]


def notes_null(key_path: KeyPath) -> bool:
    """Whether a plain null is part of the spelling there. In a list, not every format has one."""
    return None in key_path


def _holder(kinds: Set[int]) -> pa.DataType | None:
    return next((kind for kind, held in HOLDS.items() if kinds <= held), None)


class Typist:
    def __init__(self, declared: Mapping[str, pa.DataType], fidelity: Fidelity) -> None:
        self._declared = declared
        self._exact = fidelity != "plain"
        self._keeps_spellings = fidelity in ("queried", "exact")
        self._opens_messages = fidelity == "queried"
        self._messages: set[KeyPath] = set()
        self.seen_paths: set[str] = set()
        """The declared paths that occur in the data."""
        self.also_holds: dict[KeyPath, frozenset[int] | None] = {}
        """The kinds of value that a path takes, where its type does not tell. None for any."""
        self.warnings: dict[str, list[str]] = {}
        self.losses: dict[str, list[str]] = {}
        """By column, how its values would differ when written as JSON again."""
        self.needs_all = False
        """Whether more records could change a type without showing a new kind of value."""

    def schema(self, records: Shape) -> pa.Schema:
        members = self._members(records, ())
        return pa.schema(
            spelling.on(pa.field(name, kind)) for name, (kind, spelling) in members.items()
        )

    def _members(self, shape: Shape, key_path: KeyPath) -> dict[str, _Typed]:
        objects = int(shape.counts[Value.OBJECT])
        unseen = {name: Shape() for name in self._declared_keys(shape, key_path)}
        return {
            name: self._typed(child, (*key_path, name), objects)
            for name, child in (shape.keys | unseen).items()
        }

    def _declared_keys(self, shape: Shape, key_path: KeyPath) -> list[str]:
        """The keys that are declared for these objects, though none of them has one."""
        prefix = f"{path_of(key_path)}." if key_path else ""
        names = (path.removeprefix(prefix) for path in self._declared if path.startswith(prefix))
        nested = (key for key, child in shape.keys.items() if child.keys or child.items)
        inside = tuple(key + mark for key in nested for mark in (".", "[]"))
        return [name for name in names if name not in shape.keys and not name.startswith(inside)]

    def _typed(self, shape: Shape, key_path: KeyPath, slots: int) -> _Typed:
        missing, path = shape.missing(slots), path_of(key_path)
        if is_declared := path in self._declared:
            kind, spelling = self._declared[path], CANONICAL
            self.also_holds[key_path] = None
            self.seen_paths |= {path} if shape.counts.any() else set()
        else:
            kind, spelling = self._inferred(shape, key_path)
        forms = missing | spelling.null_forms
        if not is_declared and kind != JSON and (len(forms) > 1 or len(spelling.integer_forms) > 1):
            keeps_spellings = self._keeps_spellings and key_path[:-1] not in self._messages
            if keeps_spellings or (self._exact and kind.num_fields):
                kind, spelling, forms = JSON, CANONICAL, missing
            elif len(forms) > 1:
                named = " and ".join(form or "an absent key" for form in sorted(forms))
                self._lose(key_path, f"{named} all become null")
            else:
                self._lose(key_path, "whole numbers such as 3 become 3.0")
        if forms == {NULL} and not notes_null(key_path):
            forms = set()
        return kind, dataclasses.replace(spelling, null_forms=frozenset(forms))

    def _inferred(self, shape: Shape, key_path: KeyPath) -> _Typed:
        kinds = shape.firsts.keys()
        if kinds == {Value.OBJECT} and self._is_struct(shape, key_path):
            members = self._members(shape, key_path)
            keys = {name: spelling for name, (_, spelling) in members.items() if spelling}
            return pa.struct(
                [(name, member_type) for name, (member_type, _) in members.items()]
            ), Spelling(keys=keys)
        if kinds == {Value.ARRAY} and shape.items:
            kind, items = self._typed(shape.items, (*key_path, None), 0)
            return pa.list_(kind), Spelling(items=items or None)
        if (kind := _holder(kinds)) is not None:
            return kind, Spelling(integer_forms=frozenset(shape.whole))
        if kinds <= _INTEGERS:
            return self._as_text(key_path, _INTEGERS)
        if None in key_path or not kinds <= _SCALARS:
            return JSON, CANONICAL
        return self._mixed(shape, key_path)

    def _is_struct(self, shape: Shape, key_path: KeyPath) -> bool:
        if shape.is_map or not self._exact:
            return not shape.is_map
        if (
            self._opens_messages
            and key_path[1:] == (None,)
            and shape.keys.keys() & {"role", "from"}
        ):
            self._messages.add(key_path)
            return True
        prefix, objects = f"{path_of(key_path)}.", int(shape.counts[Value.OBJECT])
        steady = all(ABSENT not in child.missing(objects) for child in shape.keys.values())
        return bool(shape.keys and steady) or any(p.startswith(prefix) for p in self._declared)

    def _mixed(self, shape: Shape, key_path: KeyPath) -> _Typed:
        """Strings among numbers are judged as the cells of a CSV file are."""
        kind = _holder(shape.firsts.keys() - {Value.STRING})
        spelling = Spelling(frozenset(shape.markers), frozenset(shape.whole))
        if kind is not None and not shape.words:
            return kind, spelling
        self.needs_all |= kind is not None and shape.words <= MAX_STRAYS
        values = int(shape.counts[Value.BOOL : Value.STRING].sum()) + shape.words
        strays = kind is not None and are_strays(shape.words, values)
        if strays and not self._exact:
            self._lose(key_path, "numbers in quotes lose them")
            return kind, spelling
        if strays or not self._exact:
            self.warnings.setdefault(str(key_path[0]), []).append(self._warning(shape, key_path))
        return self._as_text(key_path, _SCALARS)

    def _as_text(self, key_path: KeyPath, holds: frozenset[int]) -> _Typed:
        if self._exact:
            return JSON, CANONICAL
        self.also_holds[key_path] = holds
        self._lose(key_path, "numbers become strings")
        return pa.string(), CANONICAL

    def _lose(self, key_path: KeyPath, what: str) -> None:
        self.losses.setdefault(str(key_path[0]), []).append(
            f"in '{path_of(key_path)}', {what}. To keep them as they are, declare it as json in "
            "`schema`."
        )

    def _warning(self, shape: Shape, key_path: KeyPath) -> str:
        kinds = list(shape.firsts)
        odd = next(kinds[n] for n in range(1, len(kinds)) if _holder(set(kinds[: n + 1])) is None)
        (file, line), (first_file, first_line) = shape.firsts[odd], shape.firsts[kinds[0]]
        earlier = f"line {first_line}" + ("" if first_file == file else f" of {first_file}")
        return (
            f"{file}, line {line}: {DESCRIPTIONS[odd]} makes column '{path_of(key_path)}' "
            f"{'json' if self._exact else 'text'}, since {earlier} has {DESCRIPTIONS[kinds[0]]}. "
            "Mend one of them, or declare the type in `schema`."
        )
