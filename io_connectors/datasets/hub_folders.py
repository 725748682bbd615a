"""Folders as the Hugging Face Hub lays them out: side files, and a split in each file's name."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from recordmill.errors import ConfigError, DataError, suggestion
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.inputs import InputFile

_NOTES = r"dataset_infos?\.json|dataset_dict\.json"
_MARK = re.compile(rf"{_NOTES}|[a-z]\w*-\d{{5}}-of-\d{{5}}.*\.parquet")
_SIDE_FILE = re.compile(rf"{_NOTES}|licen[cs]e(\.txt)?|.*\.(md|py|cff)", re.IGNORECASE)
_NAMED = r"(?<![^-._ /0-9])({})(?=[-._ /0-9])"
_SPLIT = re.compile(_NAMED.format("train|test|validation|valid|val|dev|eval"))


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
    splits = _splits(files, paths)
    if "train" in splits and len(splits) > 1:
        raise DataError(
            f"this holds the splits {', '.join(splits)}, and held-out rows would be joined with "
            "training rows. Choose one, as with `split: train` or `-O split=train`. To join them, "
            "list each in `path`.",
            file=storage.display(paths[0]),
        )


def of_split(files: list[InputFile], paths: Sequence[str], split: str) -> list[InputFile]:
    named = re.compile(_NAMED.format(re.escape(split)))
    if chosen := [file for file in files if named.search(_below(paths, file))]:
        return chosen
    hint = suggestion(split, _splits(files, paths))
    raise ConfigError(f"no file or folder there is named for '{split}'. {hint}", key="split")


def _splits(files: Sequence[InputFile], paths: Sequence[str]) -> list[str]:
    matches = (_SPLIT.search(_below(paths, file)) for file in files)
    return sorted({match[1] for match in matches if match})


def _below(paths: Sequence[str], file: InputFile) -> str:
    tops = (re.split(r"[*?\[]", f"{path}/")[0].rpartition("/")[0] for path in paths)
    top = next((top for top in tops if file.path.startswith(f"{top}/")), None)
    return file.path[len(top) :] if top is not None else storage.name_of(file.path)
