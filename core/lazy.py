"""Imports by name, on first use, so that a command pays only for what it runs."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable
from typing import Any


def load(reference: str) -> Any:
    """The object named by `module:attribute`."""
    module, _, attribute = reference.partition(":")
    return getattr(importlib.import_module(module), attribute)


def lazy_exports(package: str, references: Iterable[str]) -> tuple[list[str], Callable[[str], Any]]:
    """A package's `__all__` and `__getattr__`, from `module:attribute` references."""
    by_name = {reference.partition(":")[2]: reference for reference in references}

    def find(name: str) -> Any:
        if name not in by_name:
            raise AttributeError(f"module '{package}' has no attribute '{name}'")
        return load(by_name[name])

    return sorted(by_name), find
