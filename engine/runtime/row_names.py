"""Saying which row of its input a bad row was, from its id."""

from __future__ import annotations

import functools
import json
import pickle
from dataclasses import dataclass
from typing import Any

from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.source_protocols import LocatesRows

MOST_ROWS_PER_SPLIT = 1 << 40


@dataclass(frozen=True)
class RowNames:
    listing: str | None = None
    """The staging area file that lists the source's splits. It is read only if a row is bad."""
    source: LocatesRows | None = None
    pickled_splits: str = ""
    """With a `source`, the file that has the listed splits themselves."""

    def error(
        self, reason: str, id: int, context: TaskContext, column: str | None = None
    ) -> DataError:
        for index, (first_id, file, before, start) in enumerate(self._splits(context)):
            if (number := (int(id) - first_id) % 2**64) < MOST_ROWS_PER_SPLIT:
                if (offset := self._offset(index, number, context)) is not None:
                    return DataError(reason, file=file, offset=offset, column=column)
                if before is not None:
                    return DataError(reason, file=file, record=before + number + 1, column=column)
                where = f"record {number + 1:,} after byte offset {start:,}: " if start else ""
                return DataError(where + reason, file=file, column=column)
        return DataError(reason, column=column)

    def _offset(self, split: int, row: int, context: TaskContext) -> int | None:
        # It takes a second read, which only a row that stops the job is worth.
        if self.source is None or context.task.reject_budgets.get(context.label):
            return None
        pickled = storage.read_bytes(context.task.staging_area.file(self.pickled_splits))
        return self.source.offset_of(pickle.loads(pickled)[split], row)

    def _splits(self, context: TaskContext) -> list[Any]:
        if self.listing is None:
            return []
        staging_area = context.task.staging_area
        return staging_area.once(
            self.listing, functools.partial(_load, staging_area.file(self.listing))
        )


def _load(path: str) -> Any:
    return json.loads(storage.read_bytes(path))
