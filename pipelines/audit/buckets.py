"""Dividing hashed rows on disk, so that no query has to group more than a few million."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recordmill import resources
from recordmill.batches import groups

Records = NDArray[Any]
"""A structured array with a field `hash`."""


def by_hash(blocks: Iterable[Records], dtype: np.dtype[Any]) -> Iterator[Iterator[Records]]:
    """Partitions, each of which has all the records of its hashes and lasts until the next."""
    sizes = resources.sizes()
    runs = map(np.concatenate, groups(blocks, lambda block: block.nbytes, sizes.partition))
    first = next(runs, np.empty(0, dtype))
    if first.nbytes < sizes.partition:
        yield iter([first, *runs])
        return
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, str(number)) for number in range(sizes.buckets)]
        for run in itertools.chain([first], runs):
            _scatter(run, files)
        written = (file for file in files if file.exists())
        for group in groups(written, lambda file: file.stat().st_size, sizes.partition):
            yield _read(group, dtype)


def _scatter(run: Records, files: Sequence[Path]) -> None:
    buckets = (run["hash"] % np.uint64(len(files))).astype(np.uint16)
    ends = np.bincount(buckets, minlength=len(files)).cumsum()
    pieces = np.split(run.take(np.argsort(buckets, kind="stable")), ends[:-1])
    for file, piece in zip(files, pieces, strict=True):
        if len(piece):
            with file.open("ab") as output:
                output.write(piece.tobytes())


def _read(files: Sequence[Path], dtype: np.dtype[Any]) -> Iterator[Records]:
    block_bytes = max(resources.sizes().batch // dtype.itemsize, 1) * dtype.itemsize
    for file in files:
        with file.open("rb") as stored:
            while block := stored.read(block_bytes):
                yield np.frombuffer(block, dtype)
