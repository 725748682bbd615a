import enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

class Fault(enum.IntEnum):
    NONE = 0
    WRONG_WIDTH = 1
    STRAY_QUOTE = 2
    OPEN_QUOTE = 3
    LONG_CELL = 4
    LONG_LINE = 5
    MAYBE_MERGED = 6
    UNFINISHED = 7
    HOLDS_CELL_END = 8

def scan(
    block: Any,
    output: Any,
    *,
    stop: int,
    final: bool,
    separator: bytes,
    cell_end: int,
    quoting: bool,
    skip_space: bool,
    keep_blank: bool,
    width: int,
    spare: int,
    max_line: int,
    max_cell: int,
) -> tuple[int, NDArray[np.int64], list[tuple[Fault, int, int, int, int]], int, bool]:
    """Copies the sound records that start before `stop` to `output`, each ended by LF.

    There, `cell_end` stands for each `separator`.

    Returns the bytes consumed; each kept record's line (from 0) and place in `output`, then the
    totals of both; each fault with its line, start, end and cell count; how many rows with no
    value were left out; and whether the output is all ASCII. Unless the block is `final`, a
    record that may go on in the next one is not consumed.
    """
