"""Which of the user's own files a module may run, told from its source without running it."""

from __future__ import annotations

import ast
import functools
import hashlib
import importlib.util
import os
import pkgutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_IMPORTING_CALLS = {"import_module", "__import__"}


@dataclass(frozen=True)
class ModuleFile:
    path: str
    sha256: str
    imports: frozenset[str]
    """Also those within functions, and names that may turn out to be no module."""


def user_modules(name: str) -> dict[str, ModuleFile]:
    """The module and all that it imports, however indirectly, less the installed libraries.

    The module's own package counts as the user's wherever it is installed.
    """
    modules: dict[str, ModuleFile] = {}
    package = name.partition(".")[0]
    pending, seen = [name], set[str]()
    while pending:
        for module in set(_with_parents(pending.pop())) - seen:
            seen.add(module)
            if module.endswith(".*") and _is_users(module.partition(".")[0], package):
                # A package's `__all__` may name any of its modules.
                submodules = pkgutil.iter_modules(_search_path(_spec_of(module[:-2])), module[:-1])
                pending += [info.name for info in submodules]
            if _is_users(module.partition(".")[0], package) and (file := _file_of(module)):
                modules[module] = file
                pending += file.imports
    return dict(sorted(modules.items()))


def is_users(module: str) -> bool:
    return _is_users(module.partition(".")[0], "")


def _is_users(package: str, named: str) -> bool:
    if package in ("recordmill", "__main__") or package in sys.stdlib_module_names:
        return False
    spec = _spec_of(package)
    locations = [spec.origin] if spec and spec.has_location else _search_path(spec)
    return package == named or any(_LIBRARY_FOLDERS.isdisjoint(Path(p).parts) for p in locations)


def _with_parents(module: str) -> Iterator[str]:
    while module:
        yield module
        module = module.rpartition(".")[0]


def _search_path(spec: Any) -> list[str]:
    try:
        return list(spec.submodule_search_locations or ()) if spec else []
    except KeyError:
        # A namespace package asks its parent, which has not been imported.
        return list(spec.submodule_search_locations._path)


def _spec_of(module: str) -> Any:
    """As `importlib.util.find_spec`, but without importing the parents."""
    parent = module.rpartition(".")[0]
    path = _search_path(_spec_of(parent)) if parent else None
    if spec := getattr(sys.modules.get(module), "__spec__", None):
        return spec
    if path == []:
        return None
    for finder in sys.meta_path:
        try:
            if spec := finder.find_spec(module, path):
                return spec
        except KeyError:
            return _namespace(module, path or [])
    return None


def _namespace(module: str, path: list[str]) -> Any:
    spec: Any = importlib.util.spec_from_loader(module, None, is_package=True)
    spec.submodule_search_locations += [f"{p}/{module.rpartition('.')[2]}" for p in path]
    return spec


def _file_of(module: str) -> ModuleFile | None:
    spec = _spec_of(module)
    if not (spec and spec.has_location and os.path.isfile(spec.origin)):
        return None
    return _parsed(spec.origin, spec.parent, Path(spec.origin).read_bytes())


@functools.lru_cache(maxsize=4096)
def _parsed(path: str, package: str, content: bytes) -> ModuleFile:
    try:
        nodes = list(ast.walk(ast.parse(content))) if path.endswith(".py") else []
    except (SyntaxError, ValueError):
        # Importing it will say what is wrong.
        nodes = []
    imports = frozenset(name for node in nodes for name in _imported(node, package))
    return ModuleFile(path, hashlib.sha256(content).hexdigest(), imports)


def _imported(node: ast.AST, package: str) -> list[str]:
    match node:
        case ast.Import(names=aliases):
            return [alias.name for alias in aliases]
        case ast.ImportFrom(module=module, names=aliases, level=level):
            base = package.rsplit(".", level - 1)[0] if level else ""
            origin = ".".join(filter(None, [base, module]))
            return [f"{origin}.{alias.name}" for alias in aliases] if origin else []
        case ast.Call(
            func=ast.Name(id=call) | ast.Attribute(attr=call), args=[ast.Constant(str(name)), *_]
        ) if call in _IMPORTING_CALLS and name:
            return [package + name if name.startswith(".") else name]
    return []
