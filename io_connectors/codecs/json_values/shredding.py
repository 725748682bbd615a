"""The quick way from lines of JSON to a batch, for blocks in which every record is as planned.

`Decoder` gives the same rows. It takes the other blocks, since it can say what is wrong with them.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from recordmill.casts import KeyPath
from recordmill.io_connectors.codecs.json_values._shredding import Parser, Role
from recordmill.io_connectors.codecs.json_values.decoding import (
    Decoder,
    Guess,
    require_sampled_forms,
)
from recordmill.io_connectors.codecs.json_values.spelling import (
    ABSENT,
    CANONICAL,
    NULL,
    Spelling,
    spelling_of,
)

if TYPE_CHECKING:
    from recordmill.io_connectors.codecs.json_values._shredding import Found, Plan

_ROLES = {pa.int64(): Role.INTEGERS, pa.string(): Role.TEXTS, pa.bool_(): Role.BOOLS}
_MOST_KEPT_BYTES = 8 << 20


@dataclass(frozen=True)
class Shredded:
    batch: pa.RecordBatch
    size: int
    lines: int


@dataclass(frozen=True)
class _Node:
    role: Role
    kind: pa.DataType
    key_path: KeyPath
    spelling: Spelling
    guessed: bool
    children: list[_Node]

    @property
    def plan(self) -> Plan:
        key = json.dumps(self.key_path[-1], ensure_ascii=False).encode()
        return self.role, key + b":", tuple(child.plan for child in self.children)


class Shredder:
    def __init__(
        self, schema: pa.Schema, guess: Guess | None, max_line: int, max_depth: int, max_rows: int
    ) -> None:
        self._schema, self._guess = schema, guess
        self._limits = max_line, max_depth, max_rows
        self._columns = [
            self._node(field.type, (field.name,), spelling_of(field), guess is not None)
            for field in schema
        ]
        unwanted = set(guess.keys).difference(schema.names) if guess else ()
        skipped = [self._node(pa.null(), (key,), CANONICAL, False) for key in unwanted]
        self._plans = tuple(node.plan for node in self._columns + skipped)
        self._parser = Parser(self._plans, guess is None)
        is_record = any(node.spelling.is_record for node in self._columns)
        self._applies = bool(schema.names) and not (is_record or (guess and guess.needs_all))

    def _node(
        self, kind: pa.DataType, key_path: KeyPath, spelling: Spelling, guessed: bool
    ) -> _Node:
        also_holds = self._guess.also_holds if self._guess else {}
        inside = guessed and key_path not in also_holds
        role, children = _ROLES.get(kind, Role.SPANS), []
        if also_holds.get(key_path):
            role = Role.SPANS
        elif pa.types.is_list(kind):
            role = Role.LISTS
            children = [self._node(kind.value_type, (*key_path, None), spelling.of_items, inside)]
        elif pa.types.is_struct(kind):
            role = Role.STRUCTS
            children = [
                self._node(field.type, (*key_path, field.name), spelling.of_key(field.name), inside)
                for field in kind
            ]
        return _Node(role, kind, key_path, spelling, guessed, children)

    def read(self, window: memoryview, size: int, stop: int, final: bool) -> Shredded | None:
        """The lines that start before `stop`, unless one of them needs the `Decoder`."""
        parsed = self._applies and self._parser.parse(window, size, stop, final, *self._limits)
        if size > _MOST_KEPT_BYTES:
            # A parser keeps the room that its longest block took.
            self._parser = Parser(self._plans, self._guess is None)
        if not parsed:
            return None
        used, lines, (rows, *_, members) = parsed
        decoder, columns = Decoder(window[:used], self._guess), []
        for node, shredded in zip(self._columns, members, strict=False):
            if self._guess and node.key_path[0] not in self._guess.keys and shredded[3] < rows:
                return None
            columns.append(_array(node, shredded, rows, decoder))
        if decoder.problems:
            return None
        return Shredded(pa.RecordBatch.from_arrays(columns, schema=self._schema), used, lines)


def _array(node: _Node, shredded: Found, objects: int, decoder: Decoder) -> pa.Array:
    """`objects` is how many could have had the node's key."""
    count, missing, nulls, absent, buffers, inner = shredded
    if node.role == Role.SPANS:
        spans = np.frombuffer(buffers[1] or b"", np.int32).reshape(count, 3)
        return decoder.part(spans, node.kind, node.key_path, node.spelling, node.guessed, objects)
    if node.guessed and (nulls or absent):
        forms = ({NULL} if nulls else set()) | ({ABSENT} if absent else set())
        require_sampled_forms(forms, node.spelling, node.key_path)
    if node.role == Role.BOOLS:
        flags = np.frombuffer(buffers[1] or b"", np.uint8)
        buffers = [buffers[0], pa.py_buffer(np.packbits(flags, bitorder="little"))]
    objects = count - missing if node.role == Role.STRUCTS else 0
    children = [
        _array(*child, objects, decoder) for child in zip(node.children, inner, strict=True)
    ]
    return pa.Array.from_buffers(node.kind, count, buffers, missing, children=children or None)
