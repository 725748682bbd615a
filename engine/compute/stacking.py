"""Like columns handled in one call. For a few rows, the time goes by the number of calls."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from recordmill.engine.compute.batch import Batch

StackFunction = Callable[[pa.Array], pa.Array]
"""From a stack, which is columns of one type and length end to end, to that of their results."""


@dataclass(frozen=True)
class Stackable:
    """A step's function for requests, if all it does is to replace values, each by itself.

    Serving keeps like columns stacked from one such step to the next. If a stack fails, it calls
    `function`, whose message names the column.
    """

    function: Callable[[Batch, Any], Batch]
    treatments: Mapping[str, Hashable]
    """For each column that it replaces, something that is equal for those that may be stacked."""
    for_stack: Callable[[Sequence[str]], StackFunction]
    """Given the names of a stack's columns. It must use the code that `function` does."""

    def __call__(self, rows: Batch, context: Any) -> Batch:
        return self.function(rows, context)
