"""Retries of storage requests after transient failures."""

from __future__ import annotations

import contextlib
import contextvars
import errno
import functools
import random
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

from recordmill.errors import StorageError

_Result = TypeVar("_Result")
_Arguments = ParamSpec("_Arguments")
WAITS = (0.1, 0.4, 1.5, 3.0, 5.0, 5.0, 10.0, 10.0, 10.0)
_PERMANENT = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)
# What s3fs makes of SlowDown and of a server's own errors, and what a network disk gives.
_BUSY = (errno.EBUSY, errno.EIO, errno.ESTALE, getattr(errno, "EREMOTEIO", errno.EIO))
_CUT_OFF = re.compile("Connection|Timeout|Payload|Disconnected|ResponseStreaming|IncompleteRead")
# Arrow's client has one class for everything.
_ARROW_TRANSIENT = re.compile(
    "AWS Error (SLOW_DOWN|NETWORK_CONNECTION|INTERNAL_FAILURE|SERVICE_UNAVAILABLE|REQUEST_TIMEOUT)"
)
_may_retry = contextvars.ContextVar("may_retry", default=True)


def may_be_transient(failure: BaseException) -> bool:
    return not any(isinstance(cause, _PERMANENT) for cause in _causes(failure))


def is_transient(failure: BaseException) -> bool:
    """Whether the store is known to be busy or out of reach. Each client has classes of its own."""
    return may_be_transient(failure) and any(map(_says_busy, _causes(failure)))


def _says_busy(failure: BaseException) -> bool:
    kinds = " ".join(kind.__name__ for kind in type(failure).__mro__)
    status = getattr(failure, "code", None) or getattr(failure, "status", None)
    return (
        getattr(failure, "errno", None) in _BUSY
        or status in (429, 500, 502, 503, 504)
        or bool(_CUT_OFF.search(kinds) and "SSL" not in kinds)
        or bool(_ARROW_TRANSIENT.search(str(failure)))
    )


def _causes(failure: BaseException | None) -> Iterator[BaseException]:
    while failure is not None:
        yield failure
        failure = failure.__cause__


def retrying(
    work: Callable[[], _Result],
    should_retry: Callable[[Any], bool] = may_be_transient,
    kind: type[Exception] = StorageError,
) -> _Result:
    """A failure that has been retried is not retried again by a call around this one."""
    for wait in WAITS if _may_retry.get() else ():
        try:
            return work()
        except kind as failure:
            if not should_retry(failure) or any("was_retried" in vars(f) for f in _causes(failure)):
                raise
        # Workers that were refused together should not come back together.
        time.sleep(wait * random.uniform(0.8, 1.2))
    try:
        return work()
    except kind as failure:
        vars(failure)["was_retried"] = True
        raise


def with_retries(request: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Retries an idempotent request after transient failures, with backoff."""

    @functools.wraps(request)
    def repeated(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        return retrying(functools.partial(request, *arguments, **options), is_transient, Exception)

    return repeated


@contextlib.contextmanager
def no_retries() -> Iterator[None]:
    """In this block nothing is tried twice."""
    token = _may_retry.set(False)
    try:
        yield
    finally:
        _may_retry.reset(token)
