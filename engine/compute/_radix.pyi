import numpy as np
from numpy.typing import NDArray

def sort(numbers: NDArray[np.uint64], low_bit: int, high_bit: int) -> NDArray[np.uint64]:
    """The numbers by those bits alone, with ties as they came. It overwrites what it is given."""
