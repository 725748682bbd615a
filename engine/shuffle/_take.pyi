import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

def take(array: pa.Array, picked: NDArray[np.int64]) -> pa.Array | None:
    """As `array.take`, or None for an array that is left to Arrow."""
