import enum

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_Numbers = NDArray[np.int32]

class Value(enum.IntEnum):
    NONE = 0
    BOOL = 1
    INT = 2
    WIDE_INT = 3  # beyond what a float64 holds exactly
    HUGE = 4  # an integer beyond int64
    FLOAT = 5
    STRING = 6
    ARRAY = 7
    OBJECT = 8
    INVALID = 9
    TOO_DEEP = 10
    TOO_LONG = 11

def scan_lines(
    block: bytes, stop: int, final: bool, max_line: int, depth: int
) -> tuple[int, int, _Numbers, _Numbers]:
    """Checks the lines that start before `stop`.

    Returns the bytes and lines consumed, then the span and the line (from 0) of each line that
    is not blank. A span is a start, an end and a `Value`.
    """

def children(data: bytes, rows: _Numbers, of_objects: bool) -> tuple[_Numbers, _Numbers, _Numbers]:
    """For each member of the objects or item of the arrays: its owner's row, key and value."""

def texts(data: bytes, rows: _Numbers) -> pa.Array:
    """The content of strings, null for null, and any other value as it is written."""
