import enum
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

class Stored(enum.IntEnum):
    OTHER = 0  # a number, a date or a flag, whose text tells its type
    TEXT = 1
    DURATION = 2
    TIME = 3
    ERROR = 4

def column_texts(rows: list[list[Any]], place: int, decimal: str) -> pa.Array: ...
def stored_types(rows: list[list[Any]], width: int) -> NDArray[np.uint8]: ...
