import numpy as np
from numpy.typing import NDArray

_Words = NDArray[np.int64]

def draw(
    edges: _Words,
    excluded: _Words,
    excluded_before: NDArray[np.uint64],
    starts: _Words,
    stops: _Words,
    firsts: _Words,
    ends: _Words,
    seeds: NDArray[np.uint64],
    count: int,
) -> tuple[_Words, NDArray[np.float64], _Words]:
    """Up to `count` candidates for each seed, end to end; their chances; and how many each got.

    `edges` are the running totals of the weights, from 0. A row draws from its `firsts` to its
    `ends`. It may not get the rising candidates in its range of `excluded`, which lie between
    those, and `excluded_before` are the running totals of their weights.
    """
