"""Imports by name, on first use, so that a command pays only for what it runs."""

from __future__ import annotations

import ast
import importlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any


def load(reference: str) -> Any:
    """The object named by `module:attribute`."""
    module, _, attribute = reference.partition(":")
    return getattr(importlib.import_module(module), attribute)


def stub_exports(beside: str) -> dict[str, str]:
    """The `module:attribute` of each name that a package's `__init__.pyi` imports.

    Type checkers and editors read the same file, so they see exactly what can be imported.
    """
    statements = ast.parse(Path(beside).with_name("__init__.pyi").read_bytes()).body
    imports = (one for one in statements if isinstance(one, ast.ImportFrom))
    return {alias.name: f"{one.module}:{alias.name}" for one in imports for alias in one.names}


def lazy_exports(
    package: str, references: Mapping[str, str], find: Callable[[str], Any] = load
) -> tuple[list[str], Callable[[str], Any]]:
    """A package's `__all__` and `__getattr__`."""

    def attribute(name: str) -> Any:
        if name not in references:
            raise AttributeError(f"module '{package}' has no attribute '{name}'")
        return find(references[name])

    return sorted(references), attribute
