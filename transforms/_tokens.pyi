from typing import Any

import numpy as np
from numpy.typing import NDArray

def gather(
    encodings: list[Any], field: str, offsets: NDArray[np.int32], tokens: NDArray[np.int32]
) -> None:
    """Copies each encoding's DLPack `field` to its offset in `tokens`."""
