"""What the values at each place in the records are, and the types that hold them without loss."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.errors import DataError
from recordmill.io_connectors.formats.jsonl._spans import Value, children, texts

Numbers = NDArray[np.int32]
MAX_KEYS = 10_000

# The first type whose set covers a column's values holds it. Failing all, it becomes text.
HOLDS: dict[pa.DataType, frozenset[int]] = {
    pa.null(): frozenset(),
    pa.bool_(): frozenset({Value.BOOL}),
    pa.int64(): frozenset({Value.INT, Value.WIDE_INT}),
    pa.float64(): frozenset({Value.INT, Value.FLOAT}),
    pa.string(): frozenset({Value.STRING}),
}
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


def members(data: bytes, objects: Numbers) -> Iterator[tuple[str, Numbers, Numbers]]:
    """Each key in order of appearance, with the rows that have it and its value in each."""
    owners, keys, values = children(data, objects, of_objects=True)
    if not len(owners):
        return
    coded = texts(data, keys).dictionary_encode()
    names = coded.dictionary.to_pylist()
    # NumPy sorts 16-bit numbers in linear time.
    codes = coded.indices.to_numpy().astype(np.uint16 if len(names) < 1 << 16 else np.int32)
    order = np.argsort(codes, kind="stable")
    for name, chosen in zip(names, np.split(order, np.bincount(codes).cumsum()), strict=False):
        yield name, owners[chosen], values.take(chosen, axis=0)


def kinds_in(spans: Numbers) -> set[int]:
    return set(np.bincount(spans[:, 2]).nonzero()[0].tolist()) - {Value.NONE}


@dataclass
class Shape:
    firsts: dict[int, tuple[str, int]] = field(default_factory=dict)
    """The file and line where each kind of value is first seen."""
    keys: dict[str, Shape] = field(default_factory=dict)
    items: Shape | None = None

    def observe(
        self,
        data: bytes,
        spans: Numbers,
        lines: NDArray[np.int64],
        file: str,
        ignored: frozenset[str] = frozenset(),
    ) -> None:
        """Takes note of values. What the `ignored` keys hold is not looked into."""
        kinds = kinds_in(spans)
        for row in sorted(np.argmax(spans[:, 2] == kind) for kind in kinds - self.firsts.keys()):
            self.firsts[int(spans[row, 2])] = (file, int(lines[row]))
        if Value.ARRAY in kinds:
            owners, _, values = children(data, spans, of_objects=False)
            self.items = self.items or Shape()
            self.items.observe(data, values, lines[owners], file)
        if Value.OBJECT in kinds:
            for name, owners, values in members(data, spans):
                child = self._child(name)
                if name not in ignored:
                    child.observe(data, values, lines[owners], file)

    def absorb(self, later: Shape, lines_before: int) -> None:
        for kind, (file, line) in later.firsts.items():
            self.firsts.setdefault(kind, (file, line + lines_before))
        if later.items:
            self.items = self.items or Shape()
            self.items.absorb(later.items, lines_before)
        for name, child in later.keys.items():
            self._child(name).absorb(child, lines_before)

    def _child(self, name: str) -> Shape:
        if name not in self.keys and len(self.keys) >= MAX_KEYS:
            raise DataError(
                f"the objects at one place have more than {MAX_KEYS:,} different keys, and each "
                "would be a column. Declare that column as string in `schema` to keep its JSON.",
                file=self.firsts[Value.OBJECT][0],
            )
        return self.keys.setdefault(name, Shape())

    def type(self, path: str, mixed: dict[str, str | None]) -> pa.DataType:
        """Adds each place that becomes text though it is not all strings to `mixed`."""
        kinds = self.firsts.keys()
        if kinds == {Value.OBJECT}:
            return pa.struct([(k, c.type(f"{path}.{k}", mixed)) for k, c in self.keys.items()])
        if kinds == {Value.ARRAY} and self.items:
            return pa.list_(self.items.type(f"{path}[]", mixed))
        for kind, held in HOLDS.items():
            if kinds <= held:
                return kind
        mixed[path] = self._warning(path)
        return pa.string()

    def _warning(self, path: str) -> str | None:
        kinds = list(self.firsts)
        if set(kinds) <= {Value.INT, Value.WIDE_INT, Value.HUGE}:
            return None
        odd = next(
            kind
            for count, kind in enumerate(kinds, 1)
            if count > 1 and not any(set(kinds[:count]) <= held for held in HOLDS.values())
        )
        (file, line), (first_file, first_line) = self.firsts[odd], self.firsts[kinds[0]]
        earlier = f"line {first_line}" + ("" if first_file == file else f" of {first_file}")
        return (
            f"{file}, line {line}: {DESCRIPTIONS[odd]} makes column '{path}' text, since {earlier} "
            f"has {DESCRIPTIONS[kinds[0]]}. Mend one of them, or declare the type in `schema`."
        )
