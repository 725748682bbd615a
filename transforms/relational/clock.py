"""A column that says when, and lengths of time on it."""

from __future__ import annotations

import datetime
import math
import re
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic
from numpy.typing import NDArray

from recordmill.casts import cast
from recordmill.engine.compute.fields import FieldPath, require_field
from recordmill.engine.compute.int64_keys import (
    HIGHEST,
    LOWEST,
    Int64s,
    from_int64_keys,
    to_int64_keys,
)
from recordmill.engine.compute.keys import Key, shown_value
from recordmill.engine.logical.bound_step import Span
from recordmill.engine.sql import duck
from recordmill.errors import ConfigError, DataError
from recordmill.schema import TIMESTAMP, type_name

_MILLISECONDS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}
DAY = 86_400_000_000
_TERM = r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d|w) ?"


def as_duration(given: Any) -> Any:
    text = str(given).strip()
    if re.fullmatch(f"(?:{_TERM})+", text):
        return text
    if not re.fullmatch(r"\d+(\.\d*)?(e[-+]?\d+)?", text) or math.isinf(float(text)):
        raise ValueError(
            f"should be a length of time such as 30m or 7d, in {', '.join(_MILLISECONDS)}; or, "
            "for a column of numbers, a number that is not negative"
        )
    return int(text) if text.isdecimal() else float(text)


def _as_time(given: Any) -> Any:
    return given.isoformat() if isinstance(given, datetime.date) else given


Time = Annotated[int | float | str, pydantic.BeforeValidator(_as_time)]
Duration = Annotated[int | float | str, pydantic.BeforeValidator(as_duration)]


@dataclass(frozen=True)
class Clock:
    path: FieldPath
    kind: pa.DataType
    """What the values are compared as: int64, float64, a timestamp, or null if none was seen."""
    shift: int = 0
    """Added to each time, as a day is to a date that counts by its end."""

    @classmethod
    def parse(cls, name: str, schema: pa.Schema) -> Clock:
        path, types = require_field(schema, name, "time"), pa.types
        kind = path.field(schema).type
        if types.is_date(kind) or types.is_timestamp(kind):
            return cls(path, TIMESTAMP)
        if types.is_integer(kind) or types.is_floating(kind):
            return cls(path, pa.int64() if types.is_integer(kind) else pa.float64())
        if not types.is_null(kind):
            reason = f"column '{name}' is {type_name(kind)}. Cast it to a timestamp or a number."
            raise ConfigError(reason, key="time")
        return cls(path, kind)

    @property
    def in_sql(self) -> str:
        return ".".join(map(duck.quoted, self.path.names))

    def alike(self, other: Clock) -> tuple[Clock, Clock]:
        kinds = {self.kind, other.kind} - {pa.null()}
        if len(kinds) > 1 and TIMESTAMP in kinds:
            raise ConfigError(
                f"column '{self.path}' is {type_name(self.kind)}, but '{other.path}' of the other "
                f"input is {type_name(other.kind)}. Derive a timestamp, as in `to_timestamp(x)`.",
                key="time",
            )
        kind = pa.float64() if len(kinds) > 1 else next(iter(kinds), pa.null())
        return replace(self, kind=kind), replace(other, kind=kind)

    def length(self, duration: Duration | None, option: tuple[str, ...]) -> float | None:
        """A duration in this clock's own units."""
        if duration is None or self.kind == pa.null():
            return None
        if isinstance(duration, str) != (self.kind == TIMESTAMP):
            raise ConfigError(
                f"column '{self.path}' holds times, so give a unit, as in 30m or 7d."
                if self.kind == TIMESTAMP
                else f"column '{self.path}' holds numbers, whose unit is not known. Give a plain "
                "number in that unit, or derive a timestamp, as in `to_timestamp(x)`.",
                key=option,
            )
        if isinstance(duration, str):
            terms = re.findall(_TERM, duration)
            duration = sum(int(Decimal(n) * _MILLISECONDS[unit] * 1000) for n, unit in terms)
        return duration if self.kind == pa.float64() else min(math.floor(duration), HIGHEST)

    def time_of(self, given: str | float, option: tuple[str, ...]) -> int:
        try:
            value = pa.array([given if self.kind != TIMESTAMP else str(given)])
            return int(to_int64_keys(cast(value, self.kind))[0])
        except (pa.ArrowException, OverflowError):
            form = "a time such as 2026-03-31 12:00:00" if self.kind == TIMESTAMP else "a number"
            raise ConfigError(
                f"should be {form}, as column '{self.path}' is.", key=option
            ) from None

    def shown(self, time: int) -> str:
        value = from_int64_keys(np.array([time], np.int64), self.kind).cast(pa.string())
        return str(value[0]).removesuffix(".000000")

    def span(self, length: float) -> Span:
        return Span(length, self.kind == TIMESTAMP)

    def read(self, batch: pa.RecordBatch, key: Key, label: str) -> Int64s:
        values = self.path.values(batch)
        require_known(values, self.path, batch, key, label)
        try:
            times = to_int64_keys(values.cast(self.kind)) if len(values) else np.empty(0, np.int64)
        except pa.ArrowInvalid as failure:
            reason = f"step '{label}' cannot compare times as {type_name(self.kind)}: {failure}."
            raise DataError(f"{reason} Cast the column.", column=str(self.path)) from None
        return self.moved(times, self.shift) if self.shift else times

    def between(self, earlier: Int64s, later: Int64s) -> NDArray[Any]:
        """Distances that can be compared."""
        if self.kind != pa.float64():
            return (later - earlier).view(np.uint64)
        ends = (from_int64_keys(times, self.kind) for times in (later, earlier))
        return np.asarray(pc.subtract(*ends))

    def moved(self, times: Int64s, by: float) -> Int64s:
        """The times plus a `length`, or minus one. They stop at the ends of their range."""
        if self.kind == pa.float64():
            return to_int64_keys(pc.add(from_int64_keys(times, self.kind), float(by)))
        by = int(by)
        return (np.minimum(times, HIGHEST - by) if by > 0 else np.maximum(times, LOWEST - by)) + by


def require_known(
    times: pa.Array, path: FieldPath, batch: pa.RecordBatch, key: Key, label: str
) -> None:
    if times.null_count or pa.types.is_floating(times.type):
        row = pc.index(times.is_null(nan_is_null=True), True).as_py()
        if row >= 0:
            which = f" with {key.describe(batch, row)}" if key.paths else ""
            raise DataError(
                f"step '{label}': in a row{which}, the time is "
                f"{shown_value(times[row])}. Filter such rows out first, or fill in their time.",
                column=str(path),
            )
