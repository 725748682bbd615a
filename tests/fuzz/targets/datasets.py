"""Rows by number from our own datasets, after damage to a shard or to its index."""

import functools
import tempfile
from pathlib import Path

import recordmill
from tests.fuzz.inputs import mutated, overwritten, size
from tests.loaders.formats import FORMATS, numbers, written
from tests.support.workbench import contents

_ROWS = 60


@functools.cache
def _files(format):
    with tempfile.TemporaryDirectory() as folder:
        # Wide enough for a shard to be mapped into memory.
        written(Path(folder, "out"), _ROWS, format, shards=2, width=700, batch=10)
        return contents(Path(folder, "out"))


def fuzz_datasets(rng, folder):
    files = dict(_files(rng.choice([name for name in FORMATS if name != "parquet"])))
    name = rng.choice([name for name in files if "part-" in name])
    files[name] = rng.choice([overwritten(rng, files[name]), mutated(rng, files[name], [b""])])
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    rows = rng.choice([list(range(_ROWS)), rng.choices(range(_ROWS), k=1 + size(rng, 9))])
    assert numbers(recordmill.open_dataset(folder).take(rows)) == rows
