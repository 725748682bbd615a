from typing import Any

from numpy.typing import NDArray

def update(
    hashes: NDArray[Any], data: NDArray[Any], offsets: NDArray[Any], null: NDArray[Any]
) -> None: ...
