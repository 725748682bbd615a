"""Pickling work for a worker process, including what a script or a notebook has defined.

A worker never runs the driver's `__main__`. Calls name its classes and functions as pickle always
does, and their definitions travel apart, by value and once, into the worker's own `__main__`.
"""

from __future__ import annotations

import io
import sys
import threading
import types
from dataclasses import dataclass
from typing import Any

import cloudpickle

from recordmill.engine.runtime.staging_area import StagingArea
from recordmill.io_connectors import storage


class CodeReference(str):
    """The `module:name` of a user's code, which a worker loads by that name."""


@dataclass(frozen=True)
class Shipment:
    """A pickled value, and the files of the definitions that it may name."""

    pickled: bytes
    definitions: tuple[str, ...]

    def install_definitions(self) -> None:
        for path in self.definitions:
            if path not in _installed:
                vars(sys.modules["__main__"]).update(cloudpickle.loads(storage.read_bytes(path)))
                _installed.add(path)


_installed: set[str] = set()


class Shipper:
    """Packs values for the workers of one run."""

    def __init__(self, staging_area: StagingArea) -> None:
        self._staging_area = staging_area
        self._defined: set[str] = set()
        self._files: tuple[str, ...] = ()
        self._lock = threading.Lock()

    def pack(self, value: Any) -> Shipment:
        pickled, names = _dump(value, main_by_name=True)
        with self._lock:
            if missing := names - self._defined:
                # What these use in turn gets its name too, so that a result can refer to it.
                missing |= _dump(_from_main(missing), main_by_name=False)[1]
                path = self._staging_area.new_note()
                storage.write_bytes(path, cloudpickle.dumps(_from_main(missing)))
                self._defined |= missing
                self._files += (path,)
            return Shipment(pickled, self._files)


def copy_of(value: Any) -> Any:
    """A deep copy, so that tasks on threads share as little as those in processes do."""
    return cloudpickle.loads(_dump(value, main_by_name=True)[0])


def _from_main(names: set[str]) -> dict[str, Any]:
    return {name: getattr(sys.modules["__main__"], name) for name in sorted(names)}


def _dump(value: Any, main_by_name: bool) -> tuple[bytes, set[str]]:
    """The pickle, and the names in `__main__` that it uses."""
    file = io.BytesIO()
    pickler = _Pickler(file, main_by_name)
    pickler.dump(value)
    return file.getvalue(), pickler.names


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, main_by_name: bool) -> None:
        super().__init__(file)
        self._main_by_name = main_by_name
        self.names: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeReference) and value.startswith("__main__:"):
            self.names.add(value.partition(":")[2])
        elif isinstance(value, type | types.FunctionType) and value.__module__ == "__main__":
            name = value.__qualname__
            if getattr(sys.modules["__main__"], name, None) is value:
                self.names.add(name)
                if self._main_by_name:
                    return NotImplemented
        return super().reducer_override(value)
