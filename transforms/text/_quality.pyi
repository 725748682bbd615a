import numpy as np
from numpy.typing import NDArray

_Measures = NDArray[np.float64]

class Documents:
    def __init__(
        self,
        data: NDArray[np.uint8],
        offsets: NDArray[np.int32],
        wanted: NDArray[np.uint8],
        classes: NDArray[np.uint16],
    ) -> None: ...
    def survey(self) -> NDArray[np.bool_]: ...
    def word_hashes(self) -> NDArray[np.uint64]: ...
    def gopher(self, stop_words: NDArray[np.uint64]) -> _Measures: ...
    def gopher_repetition(self) -> _Measures: ...
    def fineweb(self, short_line: float) -> _Measures: ...
    def c4(
        self,
        fewest_words: float,
        longest_word: float,
        removes_citations: bool,
        needs_end_punctuation: bool,
        removes_javascript: bool,
        removes_policy: bool,
    ) -> tuple[_Measures, NDArray[np.uint8], NDArray[np.int32]]: ...
