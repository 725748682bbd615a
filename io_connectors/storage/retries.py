"""Trying again after a failure of remote storage that may pass."""

from __future__ import annotations

import errno
import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

from recordmill.errors import StorageError

_Result = TypeVar("_Result")
WAITS = (0.1, 0.4, 1.6, 6.4, 15.0)
_LASTING = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)
# What s3fs makes of SlowDown and of a server's own error. It has the second number on any system.
_BUSY = (errno.EBUSY, getattr(errno, "EREMOTEIO", errno.EIO))
_CUT_OFF = re.compile("Connection|Timeout|Payload|Disconnected|ResponseStreaming|IncompleteRead")


def may_pass(cause: BaseException | None) -> bool:
    return not isinstance(cause, _LASTING)


def is_passing(cause: BaseException | None) -> bool:
    """Whether the store is known to be busy or out of reach. Each client has classes of its own."""
    status = getattr(cause, "code", None)
    is_busy = getattr(cause, "errno", None) in _BUSY or status in (429, 500, 502, 503, 504)
    return is_busy or any(_CUT_OFF.search(kind.__name__) for kind in type(cause).__mro__)


def retrying(work: Callable[[], _Result], worth_it: Callable[[Any], bool] = may_pass) -> _Result:
    """A failure that has been retried is not retried again by a call around this one."""
    for wait in WAITS:
        try:
            return work()
        except StorageError as failure:
            if not worth_it(failure.__cause__) or getattr(failure, "was_retried", False):
                raise
        time.sleep(wait)
    try:
        return work()
    except StorageError as failure:
        vars(failure)["was_retried"] = True
        raise
