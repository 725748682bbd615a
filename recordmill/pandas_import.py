"""Arrow and Beam import pandas if they find it, which takes a third of a short command's time."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Collection, Iterator

import pyarrow as pa

_is_hidden = False


class _Missing:
    def __init__(self, names: Collection[str]) -> None:
        self._names = names

    def find_spec(self, name: str, *_: object) -> None:
        if name in self._names:
            raise ModuleNotFoundError(name)


@contextlib.contextmanager
def left_out(*others: str) -> Iterator[None]:
    """Once pandas is hidden from Arrow, imports in this block find neither it nor the `others`."""
    finders = [_Missing({"pandas", *others})] * _is_hidden
    sys.meta_path[:0] = finders
    try:
        yield
    finally:
        for finder in finders:
            sys.meta_path.remove(finder)


def is_hidden() -> bool:
    return _is_hidden


def hide_from_arrow() -> None:
    """From now on Arrow goes on as if pandas were not installed. Others can still import it."""
    global _is_hidden
    _is_hidden = "pandas" not in sys.modules
    with left_out():
        pa.array([0])


def show_to_arrow() -> None:
    """A user's code may hand Arrow a data frame."""
    global _is_hidden
    if _is_hidden:
        _is_hidden = False
        with contextlib.suppress(ImportError):
            pa.array([0]).to_pandas()
