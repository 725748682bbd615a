from typing import Any

import numpy as np
from numpy.typing import NDArray

_Words = NDArray[np.int64]

def search(
    values: _Words, starts: _Words, stops: _Words, targets: _Words, past_equal: bool
) -> _Words:
    """Where each target belongs in its own rising range of the values."""

def fold(values: NDArray[Any], starts: _Words, stops: _Words, least: bool) -> NDArray[Any]:
    """Each range's sum or, of integers, its `least`. Ranges that only move up take one pass."""

def positions(starts: _Words, stops: _Words) -> _Words:
    """The numbers in each range, end to end."""
