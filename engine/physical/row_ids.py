"""A row's id comes from its file's name below the source's root, and from its place in that file.

So it does not depend on the other files, and a row draws the same in every window that holds it.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from recordmill.contracts import Source, Split
from recordmill.io_connectors.datasets import hive
from recordmill.io_connectors.datasets.file_source import FileSource, FileSplit
from recordmill.randomness import Hashes, salt


def row_ids(source: Source, splits: Sequence[Split]) -> list[int | Hashes]:
    """For each split, the id of its first row or, where each row is a file, those of all."""
    files = [split.input.path if isinstance(split, FileSplit) else split.file for split in splits]
    given = source.path if isinstance(source, FileSource) else []
    may_gain_files = [*given] != files[:1] if given else hasattr(source, "table")
    if None in files or not (may_gain_files or len(set(files)) > 1):
        return [salt("position", number) for number in range(len(splits))]
    of_rows = [split.row_files() if isinstance(split, FileSplit) else () for split in splits]
    names = _names({*filter(None, files), *(path for own in of_rows for path in own)}, given)
    earlier: Counter[str | None] = Counter()
    ids: list[int | Hashes] = []
    for file, rows in zip(files, of_rows, strict=True):
        if rows:
            ids.append(np.array([salt(f"file {names[path]}", 0) for path in rows], np.uint64))
        else:
            ids.append(salt(f"file {names[file or '']}", earlier[file]))
        earlier[file] += 1
    return ids


def _names(files: Iterable[str], given: Sequence[str]) -> dict[str, str]:
    """Files that would have one name are told apart by the folders above."""
    roots = {_root(path, len(given) > 1) for path in given}
    paths = {file: file.split("/") for file in files}
    depths = {file: _depth(parts, roots) for file, parts in paths.items()}
    while True:
        names = {file: "/".join(paths[file][-depth:]) for file, depth in depths.items()}
        counts = Counter(names.values())
        if len(counts) == len(names):
            return names
        depths = {file: depth + (counts[names[file]] > 1) for file, depth in depths.items()}


def _root(path: str, is_listed: bool) -> str:
    """One of several paths is a part of its files' names, as the days of a window are."""
    fixed, *pattern = re.split(r"[*?\[]", path.rstrip("/"), maxsplit=1)
    return hive.above_partitions(fixed.rpartition("/")[0] if pattern or is_listed else fixed)


def _depth(parts: Sequence[str], roots: set[str]) -> int:
    return next((n for n in range(1, len(parts)) if "/".join(parts[:-n]) in roots), 1)
