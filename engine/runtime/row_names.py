"""Saying which row of its input a bad row was, from its id."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from recordmill.contracts import SourcePlan
from recordmill.engine.compute.hashing import digest
from recordmill.engine.logical.plan import Duties, Plan, Port
from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.randomness import salt

_MOST_ROWS_PER_SPLIT = 1 << 40


@dataclass(frozen=True)
class RowNames:
    listing: str | None = None
    """The staging area file that lists the source's splits. It is read only if a row is bad."""

    def error(
        self, reason: str, id: int, context: TaskContext, column: str | None = None
    ) -> DataError:
        for first_id, file, before, start in self._splits(context):
            if (number := (int(id) - first_id) % 2**64) < _MOST_ROWS_PER_SPLIT:
                if before is not None:
                    return DataError(reason, file=file, record=before + number + 1, column=column)
                where = f"record {number + 1:,} after byte offset {start:,}: " if start else ""
                return DataError(where + reason, file=file, column=column)
        return DataError(reason, column=column)

    def _splits(self, context: TaskContext) -> list[Any]:
        if self.listing is None:
            return []
        staging_area = context.task.staging_area
        return staging_area.once(
            self.listing, functools.partial(_load, staging_area.file(self.listing))
        )


def _load(path: str) -> Any:
    return json.loads(storage.read_bytes(path))


def row_names(plan: Plan, port: Port, duties: Duties) -> RowNames:
    node = plan.node(port.step)
    while node.is_step and node.inputs and node.spec._keeps_ids:
        node = plan.node(node.inputs[0].step)
    if not node.is_source:
        return RowNames()
    # Rows that a source rejects have no id, so the others' numbers would be too low.
    splits = _listed(plan.sources[node.name], plan.first_split, not node.spec.reject_budget)
    content = json.dumps(list(splits))
    name = f"splits-{digest(content)[:32]}"
    duties.shipped[name] = content.encode()
    return RowNames(name)


def _listed(source: SourcePlan, first: int, countable: bool) -> Iterator[list[Any]]:
    before: dict[str | None, int | None] = {}
    for ordinal, split in enumerate(source.splits, first):
        rows = before.get(split.file, 0)
        before[split.file] = None if rows is None or split.rows is None else rows + split.rows
        if split.is_within_file:
            place = [rows, getattr(split, "start", 0)] if countable else [None, 0]
            yield [salt("position", ordinal), split.file, *place]
