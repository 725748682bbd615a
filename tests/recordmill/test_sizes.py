import queue
import re
from pathlib import Path

import pytest

from recordmill import resources
from recordmill.io_connectors import storage
from recordmill.loaders.arrays import one_ahead
from recordmill.loaders.compat.easytransfer.stages import END, Stage

ROOT = Path(__file__).parents[2]
_CONSTANT = r"_?[A-Z][A-Z0-9_]+"
_PATCH = re.compile(
    rf"""(?:setattr|setitem|patch(?:\.object|\.dict)?)\(\s*(?:[\w.]+,\s*)?f?"(?:[^"]*\.)?({_CONSTANT})"
    | (?:setitem|patch\.dict)\(\s*\w+\.({_CONSTANT}),
    | ^\s*[a-z_][\w.]*\.({_CONSTANT})(?:\[.*\])?\s=\s""",
    re.MULTILINE | re.VERBOSE,
)
_NOT_A_SIZE = re.compile(r"SECONDS$|WAITS?$|^VERSION$")


def patched_sizes(code):
    names = ("".join(groups) for groups in _PATCH.findall(code))
    return [name for name in names if not _NOT_A_SIZE.search(name)]


def test_no_test_patches_a_size_constant():
    """A patch does not reach a worker process. Add a field to `Sizes`, and use `resize`."""
    files = {*(ROOT / "tests").rglob("*.py"), *(ROOT / "benchmarks").rglob("*.py")}
    patched = {file: patched_sizes(file.read_text()) for file in files - {Path(__file__)}}
    assert {file: names for file, names in patched.items() if names} == {}


@pytest.mark.parametrize(
    "code",
    [
        'monkeypatch.setattr(records, "_ROWS", 5)',
        'patch.setattr(\n    "recordmill.records._ROWS", 5\n)',
        'monkeypatch.setattr(f"{package}.{module}._ROWS", 5)',
        'mock.patch.object(records, "_ROWS", 5)',
        'mock.patch("recordmill.records._ROWS", 5)',
        'monkeypatch.setitem(records._ROWS, "gzip", 5)',
        "    records._ROWS = 5",
    ],
)
def test_each_way_of_patching_is_noticed(code):
    assert patched_sizes(code) == ["_ROWS"]


def batch_size(_):
    return resources.sizes().batch


def test_the_threads_of_storage_and_of_a_prefetcher_have_the_callers_sizes(resize):
    resize(batch=7)
    assert storage.in_parallel(batch_size, range(2), "memory://folder") == [7, 7]
    assert list(one_ahead(map(batch_size, range(2)))) == [7, 7]


def test_the_threads_of_a_stage_have_the_callers_sizes(resize):
    class Sizing(Stage):
        process = staticmethod(batch_size)

    resize(batch=7)
    inputs = queue.Queue()
    for item in (1, 2, END):
        inputs.put(item)
    assert list(Sizing("sizes", 2, inputs, queue.Queue()).results()) == [7, 7]
