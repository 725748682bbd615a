"""An order by the values of columns, as DuckDB compares them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recordmill.engine.compute._text_table import TextTable
from recordmill.engine.compute.batch import Batch, numbered
from recordmill.engine.compute.fields import FieldPath, match_fields
from recordmill.engine.compute.int64_keys import Int64s, fits_int64_key, sorted_order, to_int64_keys
from recordmill.engine.shuffle.ranges import KEYS, as_keys, joined_keys
from recordmill.engine.shuffle.row_buffer import RowBuffer
from recordmill.engine.sql import duck
from recordmill.randomness import Hashes

_SIGN = np.uint64(1 << 63)
_LONGEST_RANKED = 64
_DIRECTION = re.compile(r"(?is)(.*\S)\s+(asc|desc)")


def split_direction(text: str, schema: pa.Schema) -> tuple[str, str | None]:
    """A name, and the `asc` or `desc` after it, unless that is part of a column's name."""
    match = None if text in schema.names else _DIRECTION.fullmatch(text)
    return (match[1], match[2].lower()) if match else (text, None)


@dataclass(frozen=True)
class ByColumns:
    """Nulls come last in either direction, and NaN is the largest number."""

    terms: tuple[tuple[FieldPath, bool], ...]
    """Each column, and whether it falls."""
    ids_first: bool = False

    @classmethod
    def parse(cls, texts: Sequence[str], schema: pa.Schema, key: str) -> ByColumns:
        """From names, each with an optional ` desc`."""
        terms = []
        for text in texts:
            name, direction = split_direction(text, schema)
            falls = direction == "desc"
            terms += [(path, falls) for path in match_fields(schema, [name], key)]
        return cls(tuple(terms))

    def __str__(self) -> str:
        return ", ".join(f"{path} desc" if falls else str(path) for path, falls in self.terms)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(path.column for path, _ in self.terms))

    @property
    def further_terms(self) -> tuple[str, ...]:
        """Those that break the ties of the first, as a config has them."""
        return tuple(str(ByColumns((term,))) for term in self.terms[1:])

    def _compared(
        self, rows: Batch, positions: Hashes
    ) -> tuple[pa.RecordBatch, list[tuple[str, str]]]:
        """A batch of what is compared, and each column's name and direction."""
        terms = [(path.values(rows.data), falls) for path, falls in self.terms]
        terms = [*([(rows.ids, False)] if self.ids_first else []), *terms, (positions, False)]
        batch = pa.record_batch({f"c{n}": values for n, (values, _) in enumerate(terms)})
        ways = (f"{'DESC' if falls else 'ASC'} NULLS LAST" for _, falls in terms)
        return batch, list(zip(batch.schema.names, ways, strict=True))

    def arrange(self, buffer: RowBuffer) -> NDArray[np.intp]:
        rows = buffer.rows
        columns = [_ranked(path.values(rows.data)) for path, _ in self.terms]
        if all(fits_int64_key(column.type) for column in columns):
            return sorted_order(self._words(columns, rows.ids))
        batch, terms = self._compared(rows, numbered(0, rows.size))
        ordered = duck.relation(batch).order(", ".join(map(" ".join, terms)))
        return np.asarray(ordered.project(terms[-1][0]).to_arrow_table().column(0)).view(np.intp)

    def keys(self, rows: Batch, positions: Hashes) -> pa.Array:
        columns = [path.values(rows.data) for path, _ in self.terms]
        if not all(fits_int64_key(one.type) or one.type == pa.string() for one in columns):
            return duck.sort_keys(*self._compared(rows, positions))
        parts: list[pa.Array | bytes] = []
        words = [rows.ids] if self.ids_first else []
        for column, (_, falls) in zip(columns, self.terms, strict=True):
            words.append(to_int64_keys(column.is_null()).view(np.uint64))
            if column.type == pa.string():
                parts, words = [*parts, as_keys(words), *_text_key(column, falls)], []
            else:
                words.append((to_int64_keys(column) ^ -falls).view(np.uint64) ^ _SIGN)
        parts.append(as_keys([*words, positions]))
        return joined_keys(parts)

    def _words(self, columns: list[pa.Array], ids: Hashes) -> list[Int64s]:
        words = [to_int64_keys(pa.array(ids))] if self.ids_first else []
        for column, (_, falls) in zip(columns, self.terms, strict=True):
            words += [to_int64_keys(column.is_null())] if column.null_count else []
            words.append(~to_int64_keys(column) if falls else to_int64_keys(column))
        return words


def _text_key(texts: pa.Array, falls: bool) -> tuple[pa.Array, bytes]:
    """UTF-8 has no byte 255, so adding one to each leaves zero to end a text."""
    valid, offsets, data = pa.concat_arrays([texts]).cast(KEYS).buffers()
    raised = np.frombuffer(data or b"", np.uint8) + np.uint8(1)
    buffers = [valid, offsets, pa.py_buffer(~raised if falls else raised)]
    return pa.Array.from_buffers(KEYS, len(texts), buffers), b"\xff" if falls else b"\0"


def _ranked(column: pa.Array) -> pa.Array:
    """Short texts that repeat, as numbers in the same order. Any other column as it is."""
    if column.type != pa.string() or column.nbytes > _LONGEST_RANKED * len(column):
        return column
    table = TextTable(0)
    numbers = table.add(column)
    if not 0 < 2 * len(table) <= len(column):
        return column
    texts, own_numbers, _ = table.entries()
    ranks = np.zeros(len(table) + 1, np.int64)
    ranks[own_numbers[pc.sort_indices(texts)]] = np.arange(len(table))
    return pa.array(ranks.take(numbers), mask=numbers == 0 if column.null_count else None)
