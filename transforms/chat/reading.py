"""Rows as conversations, one at a time, under the policy for bad rows."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa

from recordmill.engine.compute.batch import Batch, Stream
from recordmill.engine.compute.streams import in_slices
from recordmill.engine.runtime.row_names import RowNames
from recordmill.engine.runtime.task import RejectingContext, TaskContext
from recordmill.transforms.chat.messages import BadChatError
from recordmill.transforms.chat.shapes import Record, Shape

ROWS_AT_ONCE = 512
_Made = TypeVar("_Made")
_CAUSES = {
    UnicodeEncodeError: "it holds half of a surrogate pair",
    RecursionError: "it is nested too deeply",
}


@dataclass(frozen=True)
class ChatReader:
    shape: Shape
    schema: pa.Schema
    budget: int
    keeps_content: bool
    names: RowNames

    def batches(
        self, stream: Stream, context: TaskContext, make: Callable[[Record], _Made]
    ) -> Iterator[tuple[Batch, list[_Made]]]:
        """The good rows, with what `make` gave for each. It raises `BadChatError` for the rest."""
        for rows in in_slices(stream, ROWS_AT_ONCE):
            made, is_good = [], np.ones(rows.size, bool)
            with RejectingContext(
                context.task, context.label, self.budget, int(rows.ids[0]), self.keeps_content
            ) as rejecting:
                for number, record in enumerate(self.shape.records(rows.data, self.schema)):
                    try:
                        made.append(make(record))
                    except (BadChatError, UnicodeEncodeError, RecursionError) as bad:
                        is_good[number] = False
                        self._reject(record, rows.ids[number], bad, rejecting)
            context.task.staging_area.heartbeat()
            if made:
                yield rows.keep(is_good), made

    def _reject(self, record: Record, id: int, bad: Exception, context: TaskContext) -> None:
        (key, path), *_ = self.shape.paths.items()
        content = json.dumps(record[key], ensure_ascii=False).encode(errors="backslashreplace")
        reason = f"{_CAUSES.get(type(bad), bad)}. Correct it, or raise max_bad_rows."
        context.reject(self.names.error(reason, id, context, str(path)), content)
