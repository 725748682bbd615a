"""The folders of `datasets.save_to_disk`, whose JSON files say which of the others hold rows."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.inputs import InputFile

_STATE, _SPLITS = "state.json", "dataset_dict.json"


def is_saved_folder(files: Sequence[InputFile]) -> bool:
    names = {storage.name_of(file.path) for file in files}
    return _STATE in names and any(name.endswith(".arrow") for name in names)


def data_files(files: list[InputFile]) -> list[InputFile]:
    """The files less those that a saved folder does not list, such as the caches of `map`."""
    by_path = {file.path: file for file in files}
    for file in files:
        if storage.name_of(file.path) == _SPLITS:
            _require_one_split(file)
    states = {storage.parent_of(f.path): f for f in files if storage.name_of(f.path) == _STATE}
    saved, kept = set(states), []
    for file in files:
        folder = storage.parent_of(file.path)
        if state := states.pop(folder, None):
            for entry in _listed(state, "_data_files"):
                name = entry.get("filename") if isinstance(entry, dict) else None
                if f"{folder}/{name}" not in by_path:
                    reason = f"it lists {name}, which is missing. Save the dataset again."
                    raise DataError(reason, file=state.name)
                kept.append(by_path[f"{folder}/{name}"])
        elif folder not in saved and storage.name_of(file.path) != _SPLITS:
            kept.append(file)
    return kept


def _require_one_split(file: InputFile) -> None:
    splits, folder = _listed(file, "splits"), storage.parent_of(file.name)
    if len(splits) > 1:
        raise DataError(
            f"this dataset has the splits {', '.join(map(str, splits))}. Give the folder of one, "
            f"such as {folder}/{splits[0]}, or a list of those to join.",
            file=folder,
        )


def _listed(file: InputFile, key: str) -> list[Any]:
    try:
        return list(json.loads(storage.read_bytes(file.path))[key])
    except (ValueError, KeyError, TypeError, RecursionError):
        reason = f"`datasets` writes a list called {key} here, and there is none. Save it again."
        raise DataError(reason, file=file.name) from None
