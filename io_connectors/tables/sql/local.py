"""Values that must not leave this process: a password, or an open transaction."""

from __future__ import annotations

import uuid
import weakref
from typing import Any, Generic, TypeVar

_Value = TypeVar("_Value")
_ALIVE: weakref.WeakValueDictionary[str, Local[Any]] = weakref.WeakValueDictionary()


class Local(Generic[_Value]):
    """Pickles as a token. A worker thread finds the value again, and another process gets None."""

    def __init__(self, value: _Value | None) -> None:
        self.value = value
        self._token = uuid.uuid4().hex
        _ALIVE[self._token] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _found, (self._token,)


def _found(token: str) -> Local[Any]:
    return _ALIVE.get(token) or Local(None)
