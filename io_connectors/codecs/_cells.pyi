import enum

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

class Kind(enum.IntEnum):
    EMPTY = 0
    MARKER = 1  # NA, null, spaces only
    WORD = 2  # anything else
    DIGITS = 3  # 007, or an integer beyond int64
    BOOL = 4
    INT = 5
    WIDE_INT = 6  # beyond what a float64 holds exactly
    FLOAT = 7
    NOT_FINITE = 8
    POINT_THREE = 9  # 1.234
    COMMA_THREE = 10  # 1,234
    COMMA_GROUPS = 11  # 1,234,567
    COMMA_GROUPS_FLOAT = 12  # 1,234.5
    POINT_GROUPS = 13  # 1.234.567
    COMMA_FLOAT = 14  # 12,5 or 1.234,5
    SPACE_GROUPS = 15  # 1'234, or the same with a no-break space
    DATE = 16  # 2024-01-31, 31 Jan 2024
    DAY_FIRST = 17  # 31/01/2024
    MONTH_FIRST = 18  # 1/31/2024
    EITHER_FIRST = 19  # 01/02/2024
    TIME = 20  # the four above, with a time of day
    DAY_FIRST_TIME = 21
    MONTH_FIRST_TIME = 22
    EITHER_FIRST_TIME = 23

def classify(array: pa.Array) -> NDArray[np.uint8]:
    """Each cell's `Kind`. Spaces around a cell do not count."""

def parse_moments(array: pa.Array, month_first: bool) -> NDArray[np.int64]:
    """Microseconds since 1970 in UTC, and 0 for a cell that is no date."""

def parse_plain_integers(array: pa.Array) -> pa.Array | None:
    """The cells as int64, or None unless each is null or an integer in its shortest form."""

def parse_plain_floats(array: pa.Array) -> tuple[pa.Array, frozenset[int]] | None:
    """The cells as float64 and their kinds, or None unless each is null or such as -12.5."""
