"""The keys and the times by which a step matches the rows of two inputs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, TypeVar

import pyarrow as pa
import pydantic

from recordmill.engine.compute.keys import Key
from recordmill.errors import ConfigError
from recordmill.transforms.relational.clock import DAY, Clock

NamePairs = Annotated[dict[str, str], pydantic.Field(min_length=1)]
NamePair = Annotated[NamePairs, pydantic.Field(max_length=1)]
Dates = Literal["start", "end"]
_Parsed = TypeVar("_Parsed")


@dataclass(frozen=True)
class TwoSides:
    """An option has names that both inputs share, or maps the first's to the second's."""

    schemas: Sequence[pa.Schema]
    called: tuple[str, str] = ("the left input", "the right input")

    @classmethod
    def with_from(cls, inputs: Sequence[pa.Schema]) -> TwoSides:
        """For a step that takes its own input unless it has `from`."""
        return cls((inputs[0], inputs[-1]), ("", "`from`" if inputs[1:] else ""))

    def keys(self, names: Sequence[str] | dict[str, str] | None, option: str) -> tuple[Key, Key]:
        one, other = self._parsed(functools.partial(Key.parse, option=option), names)
        return one.alike(other, option)

    def clocks(self, time: str | dict[str, str], dates: Dates | None) -> tuple[Clock, Clock]:
        names = time if isinstance(time, dict) else [time]
        one, other = self._parsed(lambda own, schema: Clock.parse(own[0], schema), names)
        clocks = one.alike(other)
        pairs = zip(clocks, self.schemas, strict=True)
        kinds = [clock.path.field(schema).type for clock, schema in pairs]
        is_date = list(map(pa.types.is_date, kinds))
        if not (any(is_date) and any(map(pa.types.is_timestamp, kinds))):
            return clocks
        if not dates:
            raise ConfigError(
                f"'{clocks[is_date[1]].path}' is a date and '{clocks[is_date[0]].path}' a "
                "timestamp. Set `dates: end` if a row tells of its whole day, as a daily total "
                "does, or `dates: start` if it holds from that day's midnight.",
                key="time",
            )
        shift = DAY - 1 if dates == "end" else 0
        return (
            replace(clocks[0], shift=shift * is_date[0]),
            replace(clocks[1], shift=shift * is_date[1]),
        )

    def _parsed(self, parse: Callable[[Any, pa.Schema], _Parsed], names: Any) -> list[_Parsed]:
        pairs = (list(names), list(names.values())) if isinstance(names, dict) else (names, names)
        found = []
        for side, own, schema in zip(self.called, pairs, self.schemas, strict=True):
            try:
                found.append(parse(own, schema))
            except ConfigError as error:
                error.reason = f"in {side}, {error.reason}" if side else error.reason
                raise
        return found


def paired(one: Key, other: Key) -> list[tuple[str, str]]:
    """The columns of a `Match`."""
    return [(a.column, b.column) for a, b in zip(one.paths, other.paths, strict=True)]
