"""Sets of cell kinds: which spellings belong to which type."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from recordmill.io_connectors.codecs._cells import Kind

Kinds = frozenset[int]

ALL: Kinds = frozenset(range(len(Kind)))
NULLS: Kinds = frozenset({Kind.EMPTY, Kind.MARKER})
INTEGERS: Kinds = frozenset({Kind.INT, Kind.WIDE_INT})
PLAIN_FLOATS: Kinds = frozenset({Kind.INT, Kind.FLOAT, Kind.POINT_THREE, Kind.NOT_FINITE})
NUMBERS: Kinds = frozenset(range(Kind.INT, Kind.DATE))
BOOLS: Kinds = frozenset({Kind.BOOL})
_DATES: Kinds = frozenset(range(Kind.DATE, Kind.TIME))
TIMES: Kinds = frozenset(range(Kind.TIME, len(Kind)))
MOMENTS = _DATES | TIMES
DAY_FIRST: Kinds = frozenset({Kind.DAY_FIRST, Kind.DAY_FIRST_TIME})
MONTH_FIRST: Kinds = frozenset({Kind.MONTH_FIRST, Kind.MONTH_FIRST_TIME})
EITHER_FIRST: Kinds = frozenset({Kind.EITHER_FIRST, Kind.EITHER_FIRST_TIME})

# By decimal mark: the spellings that only it explains, those that it reads, and the whole ones.
PROVES: dict[str, Kinds] = {
    ".": frozenset({Kind.FLOAT, Kind.COMMA_GROUPS, Kind.COMMA_GROUPS_FLOAT}),
    ",": frozenset({Kind.COMMA_FLOAT, Kind.POINT_GROUPS}),
}
READS: dict[str, Kinds] = {".": NUMBERS - PROVES[","], ",": NUMBERS - PROVES["."]}
WHOLE: dict[str, Kinds] = {
    ".": INTEGERS | {Kind.SPACE_GROUPS, Kind.COMMA_THREE, Kind.COMMA_GROUPS},
    ",": INTEGERS | {Kind.SPACE_GROUPS, Kind.POINT_THREE, Kind.POINT_GROUPS},
}


def histogram(cell_kinds: NDArray[np.uint8]) -> NDArray[np.int64]:
    return np.bincount(cell_kinds, minlength=len(ALL))


def present(counts: NDArray[np.int64]) -> Kinds:
    return frozenset(counts.nonzero()[0].tolist())


def total(counts: NDArray[np.int64], kinds: Kinds) -> int:
    listed = counts.tolist()
    return int(sum(listed[kind] for kind in kinds))


def among(cell_kinds: NDArray[np.uint8], kinds: Kinds) -> NDArray[np.bool_]:
    table = np.zeros(len(ALL), bool)
    table[list(kinds)] = True
    return table[cell_kinds]
