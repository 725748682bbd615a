"""Folders as the Hugging Face Hub lays them out: side files, and a split in each file's name."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.inputs import InputFile

_NOTES = r"dataset_infos?\.json|dataset_dict\.json"
_MARK = re.compile(rf"{_NOTES}|[a-z]\w*-\d{{5}}-of-\d{{5}}.*\.parquet")
_SIDE_FILE = re.compile(rf"{_NOTES}|licen[cs]e(\.txt)?|.*\.(md|py|cff)", re.IGNORECASE)
_SPLIT = re.compile(r"(?<![^-._ /0-9])(train|test|validation|valid|val|dev|eval)(?=[-._ /0-9])")


def without_side_files(files: list[InputFile], named: Collection[str]) -> list[InputFile]:
    """In such a folder, all but its notes, licence and scripts. A `named` file always stays."""
    names = [storage.name_of(file.path) for file in files]
    if not any(_MARK.fullmatch(name) for name in names):
        return files
    pairs = zip(files, names, strict=True)
    return [f for f, name in pairs if f.path in named or not _SIDE_FILE.fullmatch(name)] or files


def require_one_split(files: Sequence[InputFile], paths: Sequence[str]) -> None:
    """Raises if one path gives both training and held-out files, with nothing to part them."""
    if len(paths) > 1 or len(files) < 2 or any(file.rows is not None for file in files):
        return
    top = len(re.split(r"[*?\[]", f"{paths[0]}/")[0].rpartition("/")[0])
    matches = (_SPLIT.search(file.path[top:]) for file in files)
    splits = sorted({match[1] for match in matches if match})
    if "train" in splits and len(splits) > 1:
        raise DataError(
            f"this holds the splits {', '.join(splits)}, and held-out rows would be joined with "
            "training rows. Give one's folder, or a pattern such as train-*. To join them, list "
            "each in `path`.",
            file=storage.display(paths[0]),
        )
