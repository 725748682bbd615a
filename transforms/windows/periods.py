"""Times cut into periods, which are numbered."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pydantic

from recordmill.engine.compute.int64_keys import Int64s, from_int64_keys
from recordmill.engine.logical.bound_step import Span
from recordmill.errors import ConfigError
from recordmill.schema import TIMESTAMP
from recordmill.transforms.relational.clock import DAY, Clock, as_duration

_MONTHS = re.compile(r"([1-9]\d{0,3}) ?(mo|y)")
# 2000-01-03, from which DuckDB's `time_bucket` counts too.
_A_MONDAY = 10_959 * DAY


def _period(given: Any) -> Any:
    try:
        return given if _MONTHS.fullmatch(str(given)) else as_duration(given)
    except ValueError as invalid:
        raise ValueError(f"{invalid}; or months or years, as in 3mo or 1y") from None


Period = Annotated[int | float | str, pydantic.BeforeValidator(_period)]


@dataclass(frozen=True)
class Periods:
    clock: Clock
    kind: pa.DataType
    """Of the column."""
    length: float
    """In the clock's units, or in months."""
    in_months: bool = False

    @classmethod
    def of(cls, every: int | float | str, clock: Clock, schema: pa.Schema) -> Periods:
        kind = clock.path.field(schema).type
        if months := _MONTHS.fullmatch(str(every)):
            clock.length("1d", ("every",))
            return cls(clock, kind, int(months[1]) * (12 if months[2] == "y" else 1), True)
        length = clock.length(every, ("every",))
        if length is None:
            return cls(clock, kind, 1)
        is_cut = pa.types.is_integer(kind) and length != every
        if is_cut or (pa.types.is_date(kind) and length % DAY):
            whole = "a whole number" if is_cut else "whole days"
            reason = f"should be {whole}, as column '{clock.path}' has no finer values."
            raise ConfigError(reason, key="every")
        if not length:
            raise ConfigError("should be longer than 0.", key="every")
        # A period may start below the least value of a narrow integer.
        return cls(clock, kind if pa.types.is_date(kind) else clock.kind, length)

    @property
    def longest(self) -> Span:
        return self.clock.span(self.length * 31 * DAY if self.in_months else self.length)

    def numbers(self, times: Int64s) -> Int64s:
        if self.in_months:
            return times.view("M8[us]").astype("M8[M]").view(np.int64) // int(self.length)
        if self.clock.kind != pa.float64():
            return (times - self._origin) // int(self.length)
        numbers = np.floor(from_int64_keys(times, pa.float64()).to_numpy() / self.length)
        # Beyond this, the gaps are past any limit.
        return np.asarray(numbers.clip(-(2**61), 2**61).astype(np.int64))

    def starts(self, numbers: Int64s) -> pa.Array:
        if self.clock.kind == pa.float64():
            return pa.array(numbers * float(self.length))
        starts = numbers * int(self.length)
        if self.in_months:
            starts = starts.view("M8[M]").astype("M8[us]").view(np.int64)
        else:
            starts += self._origin
        return from_int64_keys(starts, self.clock.kind).cast(self.kind)

    @property
    def _origin(self) -> int:
        return _A_MONDAY if self.clock.kind == TIMESTAMP else 0
