import numpy as np
from numpy.typing import NDArray

def row_sums(data: memoryview | bytes, offsets: NDArray[np.int64]) -> NDArray[np.uint64]: ...
