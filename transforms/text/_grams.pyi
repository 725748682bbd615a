import numpy as np
from numpy.typing import NDArray

_Hashes = NDArray[np.uint64]
_HashSet = tuple[_Hashes, NDArray[np.int64], int]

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
        self, known: _HashSet, short_texts: _HashSet | None = None, min_words: int = 0
    ) -> NDArray[np.int32]: ...
    def bands(self, bands: int, rows: int) -> tuple[NDArray[np.int64], _Hashes]: ...
