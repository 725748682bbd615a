"""A function that is given as a value, such as a lambda, and not by its name."""

from __future__ import annotations

import functools
import pickle
import re
import sys
from collections.abc import Callable
from typing import Any

from recordmill.engine.user_code.fingerprint import code_by_value
from recordmill.errors import ConfigError

CODE_REFERENCE = re.compile(r"[\w.]+:\w+")


class CapturedFunction:
    """A copy of a function with the values that it uses, as they were when it was given.

    So the fingerprint and the workers agree, and lambdas made in a loop each keep their own value.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        import cloudpickle

        self._name = getattr(function, "__name__", type(function).__name__)
        try:
            self._pickled = cloudpickle.dumps(function)
        except Exception as failure:
            raise ConfigError(
                f"{self} uses something that cannot be sent to a worker ({failure}). Make that "
                "inside the function, or move both to a module.",
                key="function",
            ) from None
        self.hashes = code_by_value(function)
        """By module."""

    def __str__(self) -> str:
        return str(self._name)

    def load(self) -> Any:
        return _loaded(self._pickled)


@functools.lru_cache(maxsize=8)
def _loaded(pickled: bytes) -> Any:
    """Once in each process, since each task has its own copy of the bytes."""
    return pickle.loads(pickled)


def as_function(given: Any) -> str | CapturedFunction:
    """The `module:name` by which a worker finds it, if there is one."""
    if isinstance(given, CapturedFunction):
        return given
    if not callable(given):
        if not (isinstance(given, str) and CODE_REFERENCE.fullmatch(given)):
            raise ConfigError("should be `module:function`.", key="function")
        return given
    module, name = getattr(given, "__module__", None), getattr(given, "__qualname__", "")
    home = sys.modules.get(module or "")
    is_importable = module != "__main__" and getattr(home, "__spec__", None) is not None
    if is_importable and getattr(home, name, None) is given:
        return f"{module}:{name}"
    return CapturedFunction(given)
