"""Matching patterns, and telling data files from those that other tools leave beside them."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterator
from typing import Any

from recordmill.errors import DataError
from recordmill.io_connectors import storage

# Markers, checksums, locks, backups and unfinished downloads of other tools.
_SIDE_FILE = re.compile(
    r"^([._]|~\$|thumbs\.db$|desktop\.ini$|readme(\.(md|txt))?$|beam-temp-)"
    r"|(\.(crc|tmp|crdownload|inprogress)|_\$folder\$|~)$",
    re.IGNORECASE,
)
# A Hive folder, or a picture as cameras name them (_DSC0001.JPG).
_DATA_DESPITE_UNDERSCORE = re.compile(r"_(\w+=|.*\.(jpe?g|png|tiff?|webp|heic)$)", re.IGNORECASE)
_MAX_DEPTH = 64


def is_side_file(name: str) -> bool:
    return bool(_SIDE_FILE.search(name)) and not _DATA_DESPITE_UNDERSCORE.match(name)


def within_depth(folder: str) -> str:
    if folder.count("/") > _MAX_DEPTH:
        reason = f"folders nest more than {_MAX_DEPTH} deep. Look for a link that loops."
        raise DataError(reason, file=storage.display(folder))
    return folder


def matching_paths(pattern: str) -> tuple[str, dict[str, dict[str, Any]]]:
    """The folder at which a pattern's wildcards begin, and the facts about each match, sorted."""
    parts = pattern.split("/")
    fixed = next(number for number, part in enumerate(parts) if glob.has_magic(part))
    root = "/".join(parts[:fixed])
    return root, dict(sorted(dict(_walk_pattern(root, parts[fixed:])).items()))


def _walk_pattern(folder: str, parts: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    from fsspec.utils import glob_translate

    part, rest = parts[0], parts[1:]
    if "**" in part and part != "**":
        part, rest = "**", [re.sub(r"\*+", "*", part), *rest]
    if part == "**":
        yield from _walk_pattern(folder, rest or ["*"])
        if not rest:
            return
    matcher = re.compile(glob_translate("*" if part == "**" else part.replace("[^", "[!")))
    wants_side_files = is_side_file(part)
    for name, facts in storage.children(folder or "/").items():
        if not matcher.match(name) or (is_side_file(name) and not wants_side_files):
            continue
        path = f"{folder}/{name}"
        if not rest:
            yield path, facts
        elif facts["type"] == "directory":
            yield from _walk_pattern(within_depth(path), ["**", *rest] if part == "**" else rest)
