import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

def gather(spans: NDArray[np.int64]) -> pa.LargeBinaryArray:
    """Each row of `spans` is a record's address and size. The caller keeps the records alive."""
