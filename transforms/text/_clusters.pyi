import numpy as np
from numpy.typing import NDArray

def link(
    table: NDArray[np.uint64], ones: NDArray[np.uint64], others: NDArray[np.uint64]
) -> None: ...
