"""Builds the kernels with AddressSanitizer and UBSan under build/fuzz, each only if it changed."""

import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build" / "fuzz"
FOLDERS = ["engine", "io_connectors", "transforms", "pipelines", "loaders", "serving", "cli"]
COMPILER = os.environ.get("CC", "gcc").split()[-1]
# Python builds every extension with -fwrapv, so a signed overflow is defined in ours too.
# Optimising would slow the build, and the runs spend their time in Python.
FLAGS = "-O0 -g1 -fPIC -fwrapv".split()
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
LARGEST_ALLOCATION_MB = 512


def found(pattern):
    return sorted(path for folder in FOLDERS for path in (ROOT / folder).rglob(pattern))


def kernels():
    """Each kernel's source, by its module's name."""
    return {
        ".".join(["recordmill", *source.relative_to(ROOT).with_suffix("").parts]): source
        for source in found("*.pyx")
    }


def built(module):
    return BUILD / f"{module}.so"


def _stamp(source):
    import Cython
    from Cython.Build.Dependencies import create_dependency_tree

    parts = {*map(Path, create_dependency_tree().all_dependencies(str(source))), *found("*.h")}
    tools = repr((COMPILER, FLAGS, SANITIZERS, Cython.__version__, sys.version)).encode()
    return hashlib.sha256(b"".join([tools, *map(Path.read_bytes, sorted(parts))])).hexdigest()


def build():
    BUILD.mkdir(parents=True, exist_ok=True)
    compiler = ["ccache", COMPILER] if shutil.which("ccache") else [COMPILER]
    for module, source in kernels().items():
        library, wanted = built(module), _stamp(source)
        stamp, code, compiled = (library.with_suffix(own) for own in (".stamp", ".c", ".o"))
        if library.exists() and stamp.exists() and stamp.read_text() == wanted:
            continue
        print(f"building {source.relative_to(ROOT)}", flush=True)
        stamp.unlink(missing_ok=True)
        includes = [f"-I{source.parent}", f"-I{sysconfig.get_path('include')}"]
        for command in (
            [sys.executable, "-m", "cython", "-3", "--module-name", module, source, "-o", code],
            [*compiler, *FLAGS, *SANITIZERS, *includes, "-c", code, "-o", compiled],
            [COMPILER, *SANITIZERS, "-shared", compiled, "-o", library],
        ):
            subprocess.run(command, check=True)
        stamp.write_text(wanted)


def environment():
    """For a Python that loads them."""

    def library(name):
        return subprocess.check_output([COMPILER, f"-print-file-name={name}"], text=True).strip()

    limits = f"max_allocation_size_mb={LARGEST_ALLOCATION_MB}:quarantine_size_mb=32"
    return os.environ | {
        # The sanitizer must find C++'s runtime at start-up to follow Arrow's exceptions.
        "LD_PRELOAD": f"{library('libasan.so')} {library('libstdc++.so')}",
        # Aborting lets faulthandler add Python's stack to the report.
        "ASAN_OPTIONS": f"detect_leaks=0:abort_on_error=1:malloc_context_size=2:{limits}",
        "UBSAN_OPTIONS": "print_stacktrace=1:abort_on_error=1",
        # Both would otherwise carve many objects out of one block, with no guard between them.
        "ARROW_DEFAULT_MEMORY_POOL": "system",
        "PYTHONMALLOC": "malloc",
    }
