"""Trying again after a failure of remote storage that may pass."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

from recordmill.errors import StorageError

_Result = TypeVar("_Result")
WAITS = (0.1, 0.4, 1.6, 6.4, 15.0)
_LASTING = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)


def retrying(work: Callable[[], _Result]) -> _Result:
    """A failure that has been retried is not retried again by a call around this one."""
    for wait in WAITS:
        try:
            return work()
        except StorageError as failure:
            if isinstance(failure.__cause__, _LASTING) or getattr(failure, "was_retried", False):
                raise
        time.sleep(wait)
    try:
        return work()
    except StorageError as failure:
        vars(failure)["was_retried"] = True
        raise
