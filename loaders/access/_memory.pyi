from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

class Mapped:
    """Raises `EOFError` if the file is too short."""

    def __init__(self, file: int, start: int, end: int) -> None: ...
    def __buffer__(self, flags: int) -> memoryview: ...

class Scattered:
    def __init__(
        self, buffers: list[Any], counts: NDArray[np.int64], sizes: NDArray[np.int64]
    ) -> None: ...
    def take(self, picks: NDArray[np.int64]) -> pa.Array: ...
