"""Any other rows, by reading each split from its start: Parquet's row groups, tables, other
files."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from recordmill.batches import concat, edges_of
from recordmill.contracts import Context, Source, Split
from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.file_source import FileSplit
from recordmill.io_connectors.storage.retries import retrying
from recordmill.loaders.access.base import (
    Numbers,
    Recent,
    RowAccess,
    Spans,
    Taker,
    Visit,
    picked,
    runs_of,
)

_FEW_LANES, _LANES = 8, 16
_KEPT_WHOLE_BYTES = 64 << 20


@dataclass(eq=False)
class _Cursor:
    """A split that is being read, and the batch that it has reached."""

    batches: Iterator[pa.RecordBatch]
    batch: pa.RecordBatch | None = None
    start: int = 0
    end: int = 0


class BySplits(RowAccess):
    def __init__(
        self,
        source: Source,
        splits: Sequence[Split],
        counts: Sequence[int],
        schema: pa.Schema,
        all_columns: pa.Schema,
    ) -> None:
        self._source, self._schema, self._recent = source, schema, Recent()
        self._splits = [split for split, count in zip(splits, counts, strict=True) if count]
        self.edges = edges_of([count for count in counts if count])
        self._all_columns = all_columns
        self.lanes = _LANES if len(self._splits) >= 2 * _LANES else _FEW_LANES
        self._path = next(
            (split.file for split in splits if split.file and not storage.is_local(split.file)), "/"
        )
        self.is_remote = not storage.is_local(self._path)

    @functools.cached_property
    def row_bytes(self) -> float:  # type: ignore[override]
        """Stored sizes say little where values repeat, so one batch is measured too."""
        stored = sum(split.size for split in self._splits) / max(int(self.edges[-1]), 1)
        batches = (
            batch
            for split in self._splits
            for batch in self._source.read(split, self._all_columns, Context())
        )
        first = next(filter(len, batches), None)
        return max(stored, first.nbytes / len(first) if first else 0)

    def _read(self, block: int, visit: Visit) -> Iterator[pa.RecordBatch]:
        split = self._splits[block]
        if isinstance(split, FileSplit) and self.is_remote and visit.fetcher.cache:
            fetch = functools.partial(visit.fetcher.data, split.input)
            split = dataclasses.replace(split, input=dataclasses.replace(split.input, fetch=fetch))
        return self._source.read(split, self._schema, Context())

    def _load(self, spans: Spans, visit: Visit) -> Taker:
        rows, inverse = np.unique(spans.rows(), return_inverse=True)
        runs = runs_of(np.searchsorted(self.edges, rows, "right") - 1)

        def part(run: tuple[int, slice]) -> list[pa.RecordBatch]:
            block, in_block = run[0], rows[run[1]] - self.edges[run[0]]
            if not visit.in_order and (picked_rows := self._picked(block, in_block, visit)):
                return picked_rows
            cursors = last.pop(block, [])
            try:
                return list(self._scan(block, in_block, cursors, visit))
            except BaseException:
                cursors.clear()
                raise
            finally:
                visit.kept[block] = cursors

        last = visit.kept.copy()
        visit.kept.clear()
        with_retries = (
            (lambda run: retrying(functools.partial(part, run))) if self.is_remote else part
        )
        held = concat(
            [
                loaded
                for results in storage.in_parallel(with_retries, runs, self._path)
                for loaded in results
            ]
        )
        return lambda picks: held.take(inverse[picks])

    def _picked(self, block: int, rows: Numbers, visit: Visit) -> list[pa.RecordBatch] | None:
        """Rows that are asked for out of order, if there is a better way than scanning."""
        if self._splits[block].size > _KEPT_WHOLE_BYTES:
            return None
        return [self._recent.get(block, lambda: self._whole(block, visit)).take(rows)]

    def _whole(self, block: int, visit: Visit) -> pa.RecordBatch:
        batches = list(self._read(block, visit))
        if sum(map(len, batches)) != self.edges[block + 1] - self.edges[block]:
            raise self._changed(block)
        return concat(batches)

    def _scan(
        self, block: int, rows: Numbers, cursors: list[_Cursor], visit: Visit
    ) -> Iterator[Any]:
        """Each row comes from the nearest cursor before it. Only those that were used are left."""
        used: list[_Cursor] = []
        while len(rows):
            before = (cursor for cursor in cursors if cursor.start <= rows[0])
            cursor = max(before, key=lambda split: split.start, default=None)
            if cursor is None:
                cursors.append(cursor := _Cursor(self._read(block, visit)))
            while cursor.end <= rows[0]:
                if (batch := next(cursor.batches, None)) is None:
                    raise self._changed(block)
                cursor.batch, cursor.start, cursor.end = batch, cursor.end, cursor.end + len(batch)
            count = int(np.searchsorted(rows, cursor.end))
            yield picked(cursor.batch, rows[:count] - cursor.start)
            rows = rows[count:]
            used.append(cursor)
            # A reader makes its last checks at its end.
            is_at_end = cursor.end == self.edges[block + 1] - self.edges[block]
            if is_at_end and any(map(len, cursor.batches)):
                raise self._changed(block)
        cursors[:] = [cursor for cursor in cursors if cursor in used]

    def _changed(self, block: int) -> DataError:
        reason = "it no longer has the rows that it had when it was opened. Open it again."
        return DataError(reason, file=self._splits[block].file)
