"""Numbers that may have been something else before a data frame or a spreadsheet saved them."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.io_connectors.codecs import cell_kinds as kinds
from recordmill.io_connectors.codecs._cells import Kind, parse_plain_floats

_PLAIN = kinds.PLAIN_FLOATS - {Kind.NOT_FINITE}
# A spreadsheet counts days from 1899-12-30.
_FROM_1927_TO_2064, _FROM_2000_TO_2036 = (10_000, 60_000), (36_526, 50_000)
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_OF_DATES = {"date", "datetime", "day", "time", "timestamp", "ts", "dt", "dob", "at", "on", "when"}
_OF_EVENTS = {"start", "started", "end", "ended", "created", "updated", "born", "birthday", "due"}
_OF_OTHERS = {"id", "key", "zip", "code", "no", "number", "count", "ms", "seconds", "index"}
_ENOUGH_TO_GO_BY_RANGE = 20


@dataclass
class Extent:
    """Of a column's plainly spelt numbers."""

    least: float = math.inf
    most: float = -math.inf
    count: int = 0
    has_fraction: bool = False

    def observe(self, cells: pa.Array, cell_kinds: NDArray[np.uint8]) -> None:
        plain = kinds.among(cell_kinds, _PLAIN)
        if plain.any():
            values = _values(cells, plain)
            self.absorb(Extent(values.min(), values.max(), len(values), bool((values % 1).any())))

    def absorb(self, other: Extent) -> None:
        self.least, self.most = min(self.least, other.least), max(self.most, other.most)
        self.count += other.count
        self.has_fraction |= other.has_fraction

    def _is_within(self, ends: tuple[int, int]) -> bool:
        return ends[0] <= self.least <= self.most < ends[1]

    def may_be_days(self, name: str) -> bool:
        words = {word.lower() for word in _WORDS.findall(name)}
        if words & _OF_OTHERS:
            return False
        if words & (_OF_DATES | _OF_EVENTS):
            return self._is_within(_FROM_1927_TO_2064)
        return self.count >= _ENOUGH_TO_GO_BY_RANGE and self._is_within(_FROM_2000_TO_2036)


def _values(cells: pa.Array, plain: NDArray[np.bool_]) -> NDArray[np.float64]:
    # The kernel spares a job of plain numbers the import of Arrow's compute functions.
    if parsed := parse_plain_floats(cells):
        return np.frombuffer(parsed[0].buffers()[1], np.float64, len(cells))[plain]
    from recordmill.io_connectors.codecs.cell_conversion import plain_numbers

    texts = plain_numbers(cells.filter(plain), _PLAIN, ".")
    values: NDArray[np.float64] = np.nan_to_num(texts.cast(pa.float64()).to_numpy())
    return values
