"""Ranges of local files."""

from __future__ import annotations

import os
from typing import Any

from recordmill.loaders.access._memory import Mapped

_MAPPED_BYTES = 64 << 10


def local_range(file: int, start: int, end: int) -> Any:
    """Raises `EOFError` if the file is too short. Mapping spares a copy, but costs more calls."""
    if end - start >= _MAPPED_BYTES:
        return memoryview(Mapped(file, start, end))
    if len(data := os.pread(file, end - start, start)) < end - start:
        raise EOFError
    return data
