"""Fingerprints of the user's code."""

from __future__ import annotations

import functools
import hashlib
import inspect
import io
import pickle
import sys
import types
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from recordmill.engine.compute.hashing import digest
from recordmill.engine.user_code.imports import is_users, user_modules

UNHASHED = "unhashed "
# What Python and pydantic add to a class, which follows from the rest.
_DERIVED = ("__dict__", "__weakref__", "_abc_impl", "__pydantic", "__signature__", "__dataclass")


def defining_file(code: Any) -> str:
    """A fingerprint of the file that defines a function or class. It is part of the config's."""
    file = _file_of(inspect.getmodule(code))
    return digest(Path(file).read_bytes().hex() if file else None)


def other_code(reference: str, code: Any) -> dict[str, str]:
    """By module, a hash of each further piece of the user's code that `code` may run."""
    name = reference.partition(":")[0]
    # A notebook has no file, and a script's values may come from its command line.
    has_file = name != "__main__" and _file_of(sys.modules[name])
    hashes, modules = ({}, {name}) if has_file else _by_value(name, code)
    return hashes | _file_hashes(modules, but=_file_of(inspect.getmodule(code)))


def code_by_value(value: Any) -> dict[str, str]:
    """By module, a hash of a value with the functions in it and the user's files that those use."""
    hashes, modules = _by_value(
        getattr(value, "__globals__", {}).get("__name__", "__main__"), value
    )
    return hashes | _file_hashes(modules)


def _by_value(module: str, value: Any) -> tuple[dict[str, str], set[str]]:
    pickler = _ByValue(module)
    return {module: pickler.hash(value)}, pickler.modules


def _file_hashes(modules: set[str], but: str | None = None) -> dict[str, str]:
    files = (pair for module in sorted(modules) for pair in user_modules(module).items())
    return {name: file.sha256 for name, file in files if file.path != but}


def _file_of(module: Any) -> str | None:
    file = getattr(module, "__file__", None)
    return file if file and Path(file).is_file() else None


class _ByValue(pickle._Pickler):
    """Pickles what one module defines by its content, and in the same way in every process."""

    def __init__(self, module: str) -> None:
        self._stream = io.BytesIO()
        super().__init__(self._stream, protocol=5)
        self._module = module
        self._numbers: dict[int, tuple[int, Any]] = {}
        self.modules: set[str] = set()
        """The user's other modules that it came upon."""

    def hash(self, value: Any) -> str:
        try:
            self.dump(value)
        except Exception:
            # Such as an open connection. Code that cannot be hashed always counts as changed.
            return UNHASHED + uuid.uuid4().hex
        return hashlib.sha256(self._stream.getbuffer()).hexdigest()

    def memoize(self, value: Any) -> None:
        # Whether two equal texts are one object is chance.
        if not isinstance(value, str | bytes | tuple):
            super().memoize(value)  # type: ignore[misc]

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            self._note(value.__name__)
            return "module", value.__name__
        if isinstance(value, set | frozenset):
            return "set", sorted(value, key=repr)
        if isinstance(value, types.CodeType):
            for name in value.co_names:
                self._note(name)
            return value.co_code, value.co_consts, value.co_names, value.co_varnames
        if isinstance(value, property):
            return "property", value.fget
        if isinstance(value, staticmethod | classmethod | functools._lru_cache_wrapper):
            return "wrapped", value.__wrapped__
        if not isinstance(value, types.FunctionType | type):
            return None
        if id(value) in self._numbers:
            return "again", self._numbers[id(value)][0]
        self._numbers[id(value)] = len(self._numbers), value
        return list(self._parts(value))

    def _parts(self, value: Any) -> Iterator[Any]:
        is_class = isinstance(value, type)
        module = value.__module__ if is_class else value.__globals__.get("__name__", "")
        yield module, value.__qualname__
        self._note(module)
        if not is_class:
            # A decorator from elsewhere holds the function that it wraps.
            yield [cell.cell_contents for cell in value.__closure__ or ()]
        # No name tells one lambda of a file from another.
        is_nameless = "<" in value.__qualname__ and is_users(module)
        if module not in (self._module, "__main__") and not is_nameless:
            return
        if is_class:
            yield value.__bases__
            yield [pair for pair in vars(value).items() if not pair[0].startswith(_DERIVED)]
        else:
            yield value.__code__, value.__defaults__, value.__kwdefaults__
            names = sorted(set(_names_in(value.__code__)) & value.__globals__.keys())
            yield [(name, value.__globals__[name]) for name in names]

    def _note(self, module: str) -> None:
        if module != self._module and is_users(module):
            self.modules.add(module)


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
