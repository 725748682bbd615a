from typing import Any

from numpy.typing import NDArray

def gather(addresses: NDArray[Any], offsets: NDArray[Any], target: int) -> None: ...
