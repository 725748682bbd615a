"""The bad rows of a whole job."""

from __future__ import annotations

import json
from dataclasses import dataclass

from recordmill.engine.runtime.metrics import REJECTED, Metrics
from recordmill.errors import DataError
from recordmill.io_connectors import storage


@dataclass(frozen=True)
class RejectBudget:
    """A check that a step's bad rows, summed over all tasks, are within `max_bad_rows`."""

    label: str
    budget: int

    def __call__(self, metrics: Metrics) -> None:
        if (rejected := metrics.counts[self.label, REJECTED]) > self.budget:
            raise DataError(
                f"step '{self.label}' found {rejected:,} bad rows, more than max_bad_rows "
                f"({self.budget:,}). One of them: {first_reject(metrics, self.label)}"
            )


def first_reject(metrics: Metrics, label: str) -> str:
    path = metrics.rejects[min(key for key in metrics.rejects if key[0] == label)]
    with storage.open_read(path) as stream:
        facts = json.loads(stream.readline())
    facts.pop("content", None)
    return str(DataError(**facts))
