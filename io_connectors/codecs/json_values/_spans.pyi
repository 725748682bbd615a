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

def scan_items(
    block: bytes, first: bool, final: bool, max_item: int, depth: int
) -> tuple[int, bool, _Numbers, _Numbers]:
    """Checks the whole items at the start of a block, which is inside an array.

    Returns the bytes consumed and whether the array has ended, then each item's span and line.
    It stops at a faulty item, whose span ends where the fault is.
    """

def skip_nested(block: memoryview, depth: int, quoting: int) -> tuple[int, int, int]:
    """Passes over the rest of a value by its brackets and quotes alone.

    `quoting` is 1 in a string and 2 after a backslash there. Returns the bytes consumed and the
    new depth and quoting, which are both 0 at the value's end.
    """

def check_values(data: bytes | memoryview, rows: _Numbers) -> _Numbers:
    """The span of the one value in each of the ranges, which is `INVALID` if there is none."""

def compact(data: bytes | memoryview, rows: _Numbers) -> pa.Array:
    """Each value's JSON with no space between its parts, and null for an empty span."""

def children(
    data: bytes | memoryview, rows: _Numbers, of_objects: bool
) -> tuple[_Numbers, _Numbers, _Numbers]:
    """For each member of the objects or item of the arrays: its owner's row, key and value."""

def texts(data: bytes | memoryview, rows: _Numbers) -> pa.Array:
    """The content of strings, null for null, and any other value as it is written."""

def quoted(data: NDArray[np.uint8], starts: NDArray[np.int64]) -> tuple[pa.Buffer, pa.Buffer]: ...
