"""Builds the kernels with AddressSanitizer under build/fuzz, then runs the fuzzer on them."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

SOURCES = Path("io_connectors/formats/tfrecord")
BUILD = Path("build/fuzz")
PACKAGE = "recordmill.io_connectors.formats.tfrecord"
COMPILER = os.environ.get("CC", "gcc")
FLAGS = "-O1 -g -shared -fPIC -fwrapv -fsanitize=address -fno-omit-frame-pointer"


def build(source):
    generated = BUILD / f"{source.stem}.c"
    cython = [sys.executable, "-m", "cython", "-3", "--module-name", f"{PACKAGE}.{source.stem}"]
    subprocess.run([*cython, source, "-o", generated], check=True)
    includes = [f"-I{SOURCES}", f"-I{sysconfig.get_path('include')}"]
    output = generated.with_suffix(".so")
    subprocess.run([COMPILER, *FLAGS.split(), *includes, generated, "-o", output], check=True)


def library(name):
    return subprocess.check_output([COMPILER, f"-print-file-name={name}"], text=True).strip()


if __name__ == "__main__":
    BUILD.mkdir(parents=True, exist_ok=True)
    for source in sorted(SOURCES.glob("*.pyx")):
        build(source)
    environment = os.environ | {
        # The sanitizer must find C++'s runtime at start-up to follow Arrow's exceptions.
        "LD_PRELOAD": f"{library('libasan.so')} {library('libstdc++.so')}",
        "ASAN_OPTIONS": "detect_leaks=0",
        "ARROW_DEFAULT_MEMORY_POOL": "system",
        "PYTHONMALLOC": "malloc",
    }
    command = [sys.executable, "-m", "tests.fuzz.fuzz_kernels", "--kernels", BUILD, *sys.argv[1:]]
    os.execve(sys.executable, command, environment)
