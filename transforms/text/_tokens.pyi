from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Numbers: TypeAlias = NDArray[np.int32]

def copy_ids(
    encodings: list[Any], starts: _Numbers, counts: _Numbers, tokens: _Numbers, from_end: bool = ...
) -> None:
    """Copies the first or last `counts[row]` ids of each encoding to `starts[row]` in `tokens`."""

def fill(value: int, starts: _Numbers, counts: _Numbers, tokens: _Numbers) -> None:
    """Sets `counts[row]` of the `tokens` from each of the `starts` on."""
