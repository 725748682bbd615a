"""A dataset under audit, of which each check reads only the columns that it needs."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill import resources
from recordmill.batches import coalesce
from recordmill.engine.compute.fields import FieldPath, columns_of, require_field
from recordmill.engine.compute.keys import shown_value
from recordmill.errors import ConfigError
from recordmill.io_connectors import storage
from recordmill.io_connectors.detect import open_source
from recordmill.io_connectors.in_process import settle
from recordmill.io_connectors.inspection import Notes
from recordmill.io_connectors.tables.secrets import without

_SHOWN_COLUMNS = 6
# Checks make hundreds of bytes of each row, however narrow it is.
_WORKING_BYTES_PER_ROW = 256


class Dataset:
    def __init__(
        self, path: str, format: str | None = None, options: Mapping[str, Any] | None = None
    ) -> None:
        self.name = without(storage.display(path), ()).rstrip("/")
        _, self._source = open_source(path, format, options)
        if table := (options or {}).get("table"):
            self.name += f" ({table})"
        self._plan = settle(self._source)
        self.schema: pa.Schema = self._plan.schema
        self.warnings = list(self._plan.warnings)
        self._rows: int | None = None

    @property
    def rows(self) -> int:
        """Known for free once any check has read it through."""
        if self._rows is None:
            first = [FieldPath((name,)) for name in self.schema.names[:1]]
            self._rows = sum(len(numbers) for numbers, _ in self.read(first))
        return self._rows

    @property
    def is_empty(self) -> bool:
        first = [FieldPath((name,)) for name in self.schema.names[:1]]
        return not first or next(self.read(first), None) is None

    def field(self, name: str, flag: str) -> FieldPath:
        try:
            return require_field(self.schema, name, flag)
        except ConfigError as missing:
            raise ConfigError(f"{flag}: {missing.reason}", file=self.name) from None

    def type_of(self, path: FieldPath) -> pa.DataType:
        return path.field(self.schema).type

    def read(
        self, paths: Sequence[FieldPath]
    ) -> Iterator[tuple[NDArray[np.int64], list[pa.Array]]]:
        """Batches of row numbers, which count from 1, each with these fields' values."""
        # Which rows a tolerant reader leaves out depends on the columns that it parses.
        wanted = set(self.schema.names if self._source.reject_budget else columns_of(paths))
        schema = pa.schema([f for f in self.schema if f.name in wanted], self.schema.metadata)
        notes, size, rows = Notes(self._source), resources.sizes().batch, 0
        step = max(size // _WORKING_BYTES_PER_ROW, 1)
        for batch in coalesce(self._batches(schema, notes), resources.sizes().small_batch):
            for piece in (batch.slice(start, step) for start in range(0, batch.num_rows, step)):
                numbers = np.arange(rows + 1, rows + 1 + piece.num_rows)
                yield numbers, [path.values(piece) for path in paths]
                rows += piece.num_rows
        self._rows = rows
        self.warnings = list(dict.fromkeys([*self.warnings, *notes.messages]))

    def _batches(self, schema: pa.Schema, notes: Notes) -> Iterator[pa.RecordBatch]:
        for split in self._plan.splits:
            yield from self._source.read(split, schema, notes)
            # Each split leaves a Parquet footer in a reference cycle, which may hold megabytes.
            gc.collect(1)

    def shown(self, rows: Sequence[int], paths: Sequence[FieldPath]) -> list[dict[str, str]]:
        """The first few of these fields in a few rows, for examples."""
        paths, by_row = paths[:_SHOWN_COLUMNS], {}
        for numbers, columns in self.read(paths):
            for row in (row for row in rows if numbers[0] <= row <= numbers[-1]):
                values = (_shown(column, row - int(numbers[0])) for column in columns)
                by_row[row] = dict(zip(map(str, paths), values, strict=True))
            if numbers[-1] >= max(rows, default=0):
                break
        return [by_row[row] for row in rows]


def _shown(column: pa.Array, index: int) -> str:
    try:
        return shown_value(column[index])
    except (ValueError, OverflowError):
        # Python has no nanoseconds, and no year 10000.
        return f"({column.type})"
