"""An order by the values of columns, as DuckDB compares them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.engine.compute.batch import Batch, numbered
from recordmill.engine.compute.fields import FieldPath, match_fields
from recordmill.engine.compute.int64_keys import Int64s, fits_int64_key, sorted_order, to_int64_keys
from recordmill.engine.shuffle.ranges import as_keys
from recordmill.engine.shuffle.row_buffer import RowBuffer
from recordmill.engine.sql import duck
from recordmill.randomness import Hashes

_SIGN = np.uint64(1 << 63)
_DIRECTION = re.compile(r"(?is)(.*\S)\s+(asc|desc)")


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
            match = None if text in schema.names else _DIRECTION.fullmatch(text)
            name, falls = (match[1], match[2].lower() == "desc") if match else (text, False)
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
        columns = [path.values(rows.data) for path, _ in self.terms]
        if all(fits_int64_key(column.type) for column in columns):
            return sorted_order(self._words(columns, rows.ids, every_null_flag=False))
        batch, terms = self._compared(rows, numbered(0, rows.size))
        ordered = duck.relation(batch).order(", ".join(map(" ".join, terms)))
        return np.asarray(ordered.project(terms[-1][0]).to_arrow_table().column(0)).view(np.intp)

    def keys(self, rows: Batch, positions: Hashes) -> pa.Array:
        columns = [path.values(rows.data) for path, _ in self.terms]
        if not all(fits_int64_key(column.type) for column in columns):
            return duck.sort_keys(*self._compared(rows, positions))
        words = self._words(columns, rows.ids, every_null_flag=True)
        return as_keys([*(word.view(np.uint64) ^ _SIGN for word in words), positions])

    def _words(self, columns: list[pa.Array], ids: Hashes, every_null_flag: bool) -> list[Int64s]:
        words = [to_int64_keys(pa.array(ids))] if self.ids_first else []
        for column, (_, falls) in zip(columns, self.terms, strict=True):
            words += (
                [to_int64_keys(column.is_null())] if every_null_flag or column.null_count else []
            )
            words.append(~to_int64_keys(column) if falls else to_int64_keys(column))
        return words
