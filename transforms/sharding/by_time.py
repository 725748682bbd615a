"""A split in which each held-out part starts at a time."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.engine.compute.batch import Batch
from recordmill.engine.compute.keys import Key
from recordmill.engine.logical.plan_nodes import Division
from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import ConfigError
from recordmill.schema import TIMESTAMP
from recordmill.transforms.relational.clock import Clock, Duration


@dataclass(frozen=True)
class ByTime:
    """Part 0 is before all `starts`. A row in an embargo gets the number after the last part's."""

    clock: Clock
    starts: Sequence[int]
    embargo: float | None

    @classmethod
    def of(
        cls, time: str, at: Mapping[str, Any], embargo: Duration | None, schema: pa.Schema
    ) -> ByTime:
        clock = Clock.parse(time, schema)
        if clock.kind == pa.null():
            raise ConfigError(f"column '{time}' has no values. Declare its type.", key="time")
        starts = [clock.time_of(given, ("at", name)) for name, given in at.items()]
        for (one, start), (other, later) in itertools.pairwise(zip(at, starts, strict=True)):
            if later <= start:
                raise ConfigError(f"should be later than the start of '{one}'.", key=("at", other))
        return cls(clock, starts, 0 if embargo == 0 else clock.length(embargo, ("embargo",)))

    @property
    def _ends(self) -> NDArray[np.int64]:
        """Of each part but the last."""
        return self.clock.moved(np.array(self.starts, np.int64), -(self.embargo or 0))

    def choose(self, rows: Batch, context: TaskContext) -> NDArray[Any]:
        times = self.clock.read(rows.data, Key(), context.label)
        parts = np.searchsorted(self.starts, times, "right")
        if self.embargo:
            parts[np.searchsorted(self._ends, times, "right") > parts] = len(self.starts) + 1
        return parts

    def division(self, parts: Sequence[str]) -> Division:
        def limits(sign: str, times: Sequence[int]) -> list[str]:
            quote = "'" * (self.clock.kind == TIMESTAMP)
            return [
                f"{self.clock.in_sql} {sign} {quote}{self.clock.shown(time)}{quote}"
                for time in times
            ]

        lows, highs = ["", *limits(">=", self.starts)], [*limits("<", self._ends.tolist()), ""]
        ranges = (" AND ".join(filter(None, pair)) for pair in zip(lows, highs, strict=True))
        return Division(
            conditions=dict(zip(parts, ranges, strict=True)),
            embargo=self.clock.span(self.embargo or 0),
            wants_embargo=self.embargo is None,
        )
