from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

class TextTable:
    """A map from texts to positive 32-bit numbers. Threads may `find` together; no more."""

    def __init__(self, expected: int, in_hash_order: bool = False) -> None:
        """Makes room for `expected` texts. It grows past that.

        `entries` come about in the order of their hashes only if that is asked for.
        """
    def count(self, arrays: Sequence[pa.Array]) -> None:
        """Adds one to a text's number each time that it occurs. Nulls are passed over."""
    def number(self, texts: pa.Array, first: int) -> None:
        """Gives each new text its row's number, counted from `first`."""
    def find(self, texts: pa.Array) -> NDArray[np.int64]:
        """Each text's number, or 0."""
    def add(self, texts: pa.Array) -> NDArray[np.int64]:
        """Each text's number. A new one gets the next, from 1, and a null gives 0."""
    def __len__(self) -> int: ...
    def entries(self) -> tuple[pa.Array, NDArray[np.int64], NDArray[np.uint32]]:
        """The texts, their numbers and their hashes, which are the same in every process."""

class TextIndex:
    """A compact map from texts to their places, from 1. Threads may `find` together."""

    def __init__(self, room: int) -> None: ...
    def number(self, texts: pa.Array, first: int) -> None:
        """Appends the texts. `first` must be the next place."""
    def find(self, texts: pa.Array) -> NDArray[np.int64]:
        """Each text's first place, or 0."""

def find_each(tables: list[TextTable | TextIndex], texts: pa.Array) -> NDArray[np.int64]:
    """As `find`, of the texts cut into an equal part for each table."""
