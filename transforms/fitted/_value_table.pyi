from typing import Any

from numpy.typing import NDArray

def insert(slots: NDArray[Any], hashes: NDArray[Any], first: int) -> None: ...
def find(
    slots: NDArray[Any],
    known: NDArray[Any],
    known_offsets: NDArray[Any],
    hashes: NDArray[Any],
    data: NDArray[Any],
    offsets: NDArray[Any],
    found: NDArray[Any],
) -> None: ...
