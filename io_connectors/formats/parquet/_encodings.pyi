import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

class Values:
    """Those that are not null, of an array of texts or of numbers of 4 or 8 bytes."""

    count: int

    def __init__(self, array: pa.Array) -> None: ...
    def plain(self, before: bytes) -> pa.Buffer:
        """`before`, and then the values in the PLAIN encoding."""

class Dictionary:
    """The distinct values of one column chunk, in the order in which they came."""

    count: int
    plain: pa.Buffer

    def __init__(self, most_values: int, most_bytes: int) -> None: ...
    def encode(self, values: Values) -> pa.Buffer | None:
        """Their codes as RLE_DICTIONARY. None, from the first call that would pass a limit."""

def pack_levels(levels: NDArray[np.uint8], width: int) -> bytes:
    """Levels of `width` bits as RLE, after their size."""

def extreme_texts(plain: pa.Buffer) -> tuple[bytes, bytes]:
    """The least and the greatest of one or more PLAIN texts."""
