"""What the values at each path in the records are. The order in which they come does not count."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recordmill import resources
from recordmill.io_connectors.codecs._cells import Kind, classify
from recordmill.io_connectors.codecs.cell_inference import MAX_STRAYS
from recordmill.io_connectors.codecs.json_values._spans import Value, children, texts
from recordmill.io_connectors.codecs.json_values.spelling import ABSENT, INTEGER, NULL, POINT

Numbers = NDArray[np.int32]
MAX_FIELDS = 10_000
"""Objects that would make more fields than this are taken to be maps."""
_MAX_MARKERS = 8

DESCRIPTIONS: dict[int, str] = {
    Value.NONE: "null",
    Value.BOOL: "true or false",
    Value.INT: "a number",
    Value.WIDE_INT: "an integer that a float64 would round",
    Value.HUGE: "an integer beyond int64",
    Value.FLOAT: "a number",
    Value.STRING: "a string",
    Value.ARRAY: "an array",
    Value.OBJECT: "an object",
}


class Members:
    """The members of objects. Gives each key in order of appearance, with its rows and values."""

    def __init__(self, data: bytes | memoryview, objects: Numbers) -> None:
        self._owners, keys, self._values = children(data, objects, of_objects=True)
        self._coded = texts(data, keys).dictionary_encode()

    def __len__(self) -> int:
        return len(self._coded.dictionary)

    def __iter__(self) -> Iterator[tuple[str, Numbers, Numbers]]:
        names = self._coded.dictionary.to_pylist()
        # NumPy sorts 16-bit numbers in linear time.
        codes = self._coded.indices.to_numpy().astype(np.uint16 if len(names) < 1 << 16 else int)
        order = np.argsort(codes, kind="stable")
        for name, chosen in zip(names, np.split(order, np.bincount(codes).cumsum()), strict=False):
            yield name, self._owners[chosen], self._values.take(chosen, axis=0)


def kinds_in(spans: Numbers) -> set[int]:
    return set(np.bincount(spans[:, 2]).nonzero()[0].tolist()) - {Value.NONE}


def markers_in(data: bytes | memoryview, spans: Numbers) -> tuple[set[str], int]:
    """As JSON, the strings that mean a missing value, such as `"n/a"`, and how many others."""
    strings = texts(data, spans[spans[:, 2] == Value.STRING])
    is_marker = classify(strings) == Kind.MARKER
    markers = pc.unique(strings.filter(is_marker))[:_MAX_MARKERS].to_pylist()
    return {json.dumps(marker, ensure_ascii=False) for marker in markers}, int((~is_marker).sum())


def has_whole(floats: NDArray[np.float64]) -> bool:
    return bool((np.isfinite(floats) & (floats == np.floor(floats))).any())


@dataclass
class Shape:
    firsts: dict[int, tuple[str, int]] = field(default_factory=dict)
    """The file and line where each kind of value is first seen."""
    counts: NDArray[np.int64] = field(default_factory=lambda: np.zeros(len(Value), np.int64))
    keys: dict[str, Shape] = field(default_factory=dict)
    items: Shape | None = None
    markers: set[str] = field(default_factory=set)
    words: int = 0
    """The strings that are no markers. Counting stops once they are too many to be strays."""
    has_points: bool = False
    """Whether a whole number is spelt as a float."""
    is_map: bool = False
    fields: int = 0
    """How many keys there are at and below this path."""

    def observe(
        self,
        data: bytes | memoryview,
        spans: Numbers,
        lines: NDArray[np.int64],
        file: str,
        declared: Collection[str] = (),
        path: str | None = None,
    ) -> None:
        """Takes note of values. What stands at the `declared` places is only counted."""
        counts = np.bincount(spans[:, 2], minlength=len(Value))
        self.counts += counts
        if path in declared:
            return
        kinds = set(counts.nonzero()[0].tolist()) - {Value.NONE}
        for row in sorted(np.argmax(spans[:, 2] == kind) for kind in kinds - self.firsts.keys()):
            self.firsts[int(spans[row, 2])] = (file, int(lines[row]))
        if Value.STRING in kinds and self.words <= MAX_STRAYS:
            self._note_strings(*markers_in(data, spans))
        if Value.FLOAT in kinds and not self.has_points:
            floats = texts(data, spans[spans[:, 2] == Value.FLOAT]).cast(pa.float64())
            self.has_points = has_whole(floats.to_numpy())
        if Value.ARRAY in kinds:
            owners, _, values = children(data, spans, of_objects=False)
            with self._child(None, is_top=False) as items:
                # One row may hold millions, and looking at each takes several times its room.
                step = resources.sizes().json_items_at_once
                for start in range(0, len(values), step):
                    run = slice(start, start + step)
                    items.observe(
                        data, values[run], lines[owners[run]], file, declared, f"{path}[]"
                    )
        if Value.OBJECT in kinds and not self.is_map:
            members = Members(data, spans)
            self.is_map = len(members) > MAX_FIELDS
            for name, owners, values in () if self.is_map else members:
                with self._child(name, is_top=path is None) as child:
                    child_path = name if path is None else f"{path}.{name}"
                    child.observe(data, values, lines[owners], file, declared, child_path)
                if self.is_map:
                    break
        self._forget_if_map()

    def absorb(self, later: Shape, lines_before: int, is_top: bool = True) -> None:
        for kind, (file, line) in later.firsts.items():
            self.firsts.setdefault(kind, (file, line + lines_before))
        self.counts += later.counts
        self._note_strings(later.markers, later.words)
        self.has_points |= later.has_points
        self.is_map |= later.is_map
        if later.items:
            with self._child(None, is_top) as items:
                items.absorb(later.items, lines_before, False)
        for name, later_child in later.keys.items():
            if not self.is_map:
                with self._child(name, is_top) as child:
                    child.absorb(later_child, lines_before, False)
        self._forget_if_map()

    def _note_strings(self, markers: set[str], words: int) -> None:
        self.markers = set(sorted(self.markers | markers)[:_MAX_MARKERS])
        self.words += words

    @contextlib.contextmanager
    def _child(self, name: str | None, is_top: bool) -> Iterator[Shape]:
        """The shape of a key or, for None, of the items. What is added to it counts here too."""
        if name is None:
            child = self.items = self.items or Shape()
        else:
            self.fields += name not in self.keys
            child = self.keys[name] = self.keys.get(name) or Shape()
        before = child.fields
        yield child
        self.fields += child.fields - before
        # A few columns that each stay below the limit do not make the whole record a map.
        limit = MAX_FIELDS * (10 if is_top else 1)
        self.is_map |= len(self.keys) > MAX_FIELDS or self.fields > limit

    def _forget_if_map(self) -> None:
        if self.is_map:
            self.keys, self.items, self.fields = {}, None, 0

    @property
    def has_keys(self) -> bool:
        return bool(self.keys) or self.is_map

    def missing(self, slots: int) -> set[str]:
        """Which of null and an absent key there are, given how many values there could be."""
        occurrences = {NULL: self.counts[Value.NONE], ABSENT: self.counts.sum() < slots}
        return {form for form, seen in occurrences.items() if seen}

    @property
    def whole(self) -> set[str]:
        """The forms of whole numbers among floats, if one of them is the integer."""
        if not (self.counts[Value.INT] and self.counts[Value.FLOAT]):
            return set()
        return {INTEGER, POINT} if self.has_points else {INTEGER}
