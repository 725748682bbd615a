"""Maps the top-level folders into the one `recordmill` package and builds the Cython kernels."""

import multiprocessing
import os
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

# `recordmill/` has a link to each, so that tools find them in a checkout.
SUBPACKAGES = [
    "engine",
    "io_connectors",
    "transforms",
    "pipelines",
    "loaders",
    "serving",
    "cli",
    "configs",
]


def module_name(path: Path) -> str:
    return ".".join(["recordmill", *path.with_suffix("").parts])


def found(pattern: str) -> list[Path]:
    return sorted(path for folder in SUBPACKAGES for path in Path(folder).rglob(pattern))


kernels = [
    Extension(
        module_name(source),
        [str(source)],
        include_dirs=[str(source.parent)],
        depends=[str(header) for header in source.parent.glob("*.h")],
        # Pairing struct fields into vector moves stalls on the stores just before them.
        extra_compile_args=["-O3", "-g0", "-fno-tree-slp-vectorize"],
    )
    for source in found("*.pyx")
]
# Cython's support for memoryviews is most of a kernel's C. Sharing it shortens the build.
shared = Extension("recordmill._cython_shared", [], extra_compile_args=["-O1", "-g0"])
loopback = Extension(
    "recordmill.pipelines.beam.runners._loopback", ["pipelines/beam/runners/_loopback.c"]
)
# A worker that is not forked would run this file again.
workers = os.cpu_count() if multiprocessing.get_start_method() == "fork" else 0

setup(
    packages=["recordmill", *(module_name(init.parent) for init in found("__init__.py"))],
    package_dir={"recordmill": "recordmill"} | {f"recordmill.{name}": name for name in SUBPACKAGES},
    package_data={"": ["py.typed", "*.pyi", "*.yaml", "*.csv", "*.html"]},
    include_package_data=False,
    options={"build_ext": {"parallel": os.cpu_count()}},
    ext_modules=cythonize(
        [shared, *kernels],
        build_dir="build/cython",
        language_level=3,
        nthreads=workers,
        shared_utility_qualified_name=shared.name,
    )
    + ([loopback] if sys.platform == "linux" else []),
)
