from typing import Any

from numpy.typing import NDArray

def find(
    keys: NDArray[Any],
    key_offsets: NDArray[Any],
    edges: NDArray[Any],
    edge_offsets: NDArray[Any],
    found: NDArray[Any],
) -> None: ...
