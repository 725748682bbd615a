import numpy as np
from numpy.typing import NDArray

_Hashes = NDArray[np.uint64]

class Grams:
    def __init__(
        self,
        data: NDArray[np.uint8],
        offsets: NDArray[np.int32],
        n: int,
        folds: NDArray[np.uint32],
        classes: NDArray[np.uint16],
    ) -> None: ...
    def hashes(self) -> tuple[_Hashes, NDArray[np.int64]]: ...
    def first_matches(
        self, known: _Hashes, index: NDArray[np.int64], shift: int
    ) -> NDArray[np.int32]: ...
    def bands(self, bands: int, rows: int) -> tuple[NDArray[np.int64], _Hashes]: ...
