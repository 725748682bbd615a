"""The values of `run --each`."""

from __future__ import annotations

import datetime
import re
from typing import Any

from recordmill.errors import ConfigError

_MOST_RUNS = 10_000
_DATES = {r"\d{4}-\d\d-\d\d": "%Y-%m-%d", r"(19|20)\d{6}": "%Y%m%d"}


def values_of(given: Any) -> list[Any]:
    """A list as it is, words between commas, or all from A to B in `A..B`, spelt as those are."""
    if isinstance(given, list) and given:
        return given
    if not isinstance(given, str) or not given:
        raise ConfigError("--each takes a range such as day=2026-03-07..2026-03-11, or a list.")
    first, dots, last = given.partition("..")
    if not dots or "," in given or "/" in given:
        return [word.strip() for word in given.split(",")]
    for pattern, spelling in _DATES.items():
        if re.fullmatch(pattern, first) and re.fullmatch(pattern, last):
            days = _between(given, _day(first), _day(last))
            return [datetime.date.fromordinal(day).strftime(spelling) for day in days]
    if not all(re.fullmatch(r"-?\d{1,18}", end) for end in (first, last)):
        raise ConfigError(f"--each: '{given}' should run between two dates or two whole numbers.")
    width = len(first) if first.startswith("0") else 0
    return [str(number).zfill(width) for number in _between(given, int(first), int(last))]


def _day(text: str) -> int:
    try:
        return datetime.date.fromisoformat(text).toordinal()
    except ValueError:
        raise ConfigError(f"--each: there is no day {text}.") from None


def _between(given: str, first: int, last: int) -> range:
    if not 0 <= last - first < _MOST_RUNS:
        raise ConfigError(
            f"--each: '{given}' must run forward, over at most {_MOST_RUNS:,} values."
        )
    return range(first, last + 1)
