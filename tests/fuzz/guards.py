"""Stands between the kernels and their callers, so that each buffer ends where its content does.

Arrow pads what it allocates, and a slice has its neighbours around it. Either would hide an overrun
from the sanitizer. Only a buffer that a kernel resizes keeps Arrow's padding, of up to 63 bytes.
"""

import ast
import importlib.machinery
import sys

import numpy as np
import pyarrow as pa

from tests.fuzz import build

reached = set()
"""The `entries` that this process has called."""


def _declared(source):
    """Each function in the kernel's stub with None, and each class with its methods."""
    for node in ast.parse(source.with_suffix(".pyi").read_text()).body:
        if isinstance(node, ast.FunctionDef):
            yield node.name, None
        elif isinstance(node, ast.ClassDef) and not node.bases:
            yield node.name, [own.name for own in node.body if isinstance(own, ast.FunctionDef)]


def entries():
    found = set()
    for module, source in build.kernels().items():
        declared = dict(_declared(source))
        found |= {f"{module}.{name}" for name in declared} or {module}
        for name, methods in declared.items():
            found |= {f"{module}.{name}.{own}" for own in methods or () if own[0] != "_"}
    return found


def exact_buffer(content, size=None):
    return pa.py_buffer(np.frombuffer(content, np.uint8)[:size].copy())


def exact_array(array):
    kind, types, stop = array.type, pa.types, array.offset + len(array)
    is_wide = kind in (pa.large_string(), pa.large_binary()) or types.is_large_list(kind)
    own, width, children = array.buffers()[: kind.num_buffers], 8 if is_wide else 4, None
    sizes = [-(-stop // 8), None, None]
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        sizes[1], children = width * (stop + 1), [exact_array(array.values)]
    elif is_wide or kind in (pa.string(), pa.binary()):
        ends = np.frombuffer(own[1] or b"", f"<i{width}", stop + 1 if own[1] else 0)
        sizes[1:] = ends.nbytes, max(int(ends[-1]), 0) if len(ends) else 0
    elif types.is_primitive(kind) and not types.is_null(kind):
        sizes[1] = -(-stop * kind.bit_width // 8)
    else:
        return array
    pairs = zip(own, sizes, strict=False)
    buffers = [None if one is None else exact_buffer(one, size) for one, size in pairs]
    # A false count must reach the kernel. With a count of 0, Arrow would drop the bitmap.
    nulls = array.null_count or -1
    try:
        return pa.Array.from_buffers(kind, len(array), buffers, nulls, array.offset, children)
    except pa.ArrowInvalid:
        # A damaged array is the kernel's to judge.
        return array


class _Guard:
    """Stands for an object of a kernel's class."""


def _exact(value, outputs):
    """A copy. `outputs` gets each pair of a writable original and its copy."""
    if type(value) in (list, tuple):
        return type(value)(_exact(own, outputs) for own in value)
    if isinstance(value, _Guard):
        return value._own
    if isinstance(value, pa.Array):
        return exact_array(value)
    if isinstance(value, pa.Buffer | memoryview) and memoryview(value).itemsize == 1:
        copy = _exact(np.frombuffer(value, np.uint8), outputs)
        return pa.py_buffer(copy) if isinstance(value, pa.Buffer) else memoryview(copy)
    if isinstance(value, np.ndarray) and value.flags.c_contiguous and not value.flags.owndata:
        copy = np.array(value)
        copy.flags.writeable = value.flags.writeable
        if value.flags.writeable:
            outputs.append((value, copy))
        return copy
    return value


def _guarded(entry, function):
    def call(*arguments, **options):
        reached.add(entry)
        outputs = []
        options = {name: _exact(own, outputs) for name, own in options.items()}
        result = function(*_exact(arguments, outputs), **options)
        for original, copy in outputs:
            original[...] = copy
        return result

    return call


def _guarded_class(entry, kind, methods):
    make = _guarded(entry, kind)
    if "__buffer__" in methods:
        return make

    class Guarded(_Guard):
        def __init__(self, *arguments, **options):
            self._own = make(*arguments, **options)

        def __getattr__(self, name):
            found = getattr(self._own, name)
            return _guarded(f"{entry}.{name}", found) if callable(found) else found

    if "__len__" in methods:
        Guarded.__len__ = lambda self: len(self._own)
    return Guarded


class _Loader(importlib.machinery.ExtensionFileLoader):
    def exec_module(self, module):
        super().exec_module(module)
        for name, methods in _declared(build.kernels()[self.name]):
            entry, own = f"{self.name}.{name}", getattr(module, name)
            guarded = _guarded_class(entry, own, methods) if methods else _guarded(entry, own)
            setattr(module, name, guarded)


class _Finder:
    def __init__(self, sanitized):
        self._sanitized, self._kernels = sanitized, build.kernels()

    def find_spec(self, name, path, target=None):
        if name not in self._kernels:
            return None
        usual = importlib.machinery.PathFinder.find_spec(name, path)
        file = str(build.built(name)) if self._sanitized else usual.origin
        return importlib.machinery.ModuleSpec(name, _Loader(name, file), origin=file)


def install(sanitized):
    early = build.kernels().keys() & sys.modules.keys()
    assert not early, f"{early} were imported before they could be guarded"
    sys.meta_path.insert(0, _Finder(sanitized))
    padded = pa.allocate_buffer

    def allocate_buffer(size, memory_pool=None, resizable=False):
        if resizable:
            return padded(size, memory_pool, resizable)
        return pa.py_buffer(np.empty(size, np.uint8))

    pa.allocate_buffer = allocate_buffer
