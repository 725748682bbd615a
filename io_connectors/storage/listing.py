"""Matching patterns, and telling data files from those that other tools leave beside them."""

from __future__ import annotations

import glob
import re
from collections.abc import Callable, Iterator
from typing import Any

from recordmill.errors import DataError
from recordmill.io_connectors import storage

# Hidden files, and the markers, checksums, locks, backups and unfinished downloads of tools.
_LEFTOVER = re.compile(
    r"^(\.|~\$|thumbs\.db$|desktop\.ini$|beam-temp-|__MACOSX$|_(committed|started)_)"
    r"|^_(SUCCESS|(common_|spark_)?metadata|temporary|delta_log|manifest\.json|staging|lock)$"
    r"|^_(index|rejects|fitted|serving|steps|statistics|recordmill)$"
    r"|(\.(crc|tmp|crdownload|inprogress)|_\$folder\$|~)$",
    re.IGNORECASE,
)
_README = re.compile(r"readme(\.(md|txt))?", re.IGNORECASE)
# A Hive folder, or a picture as cameras name them (_DSC0001.JPG).
_DATA_DESPITE_UNDERSCORE = re.compile(r"_(\w+=|.*\.(jpe?g|png|tiff?|webp|heic)$)", re.IGNORECASE)
_MAX_DEPTH = 64


Skips = Callable[[str], bool]
"""Whether a file or folder of this name is passed over."""


def is_leftover(name: str) -> bool:
    """Whether a file is skipped even when its extension is asked for."""
    return bool(_LEFTOVER.search(name))


def is_leftover_or_readme(name: str) -> bool:
    return is_leftover(name) or bool(_README.fullmatch(name))


def is_side_file(name: str) -> bool:
    """Whether a file is skipped when its folder is listed with no pattern."""
    is_private = name.startswith("_") and not _DATA_DESPITE_UNDERSCORE.match(name)
    return is_private or is_leftover_or_readme(name)


def within_depth(folder: str) -> str:
    if folder.count("/") > _MAX_DEPTH:
        reason = f"folders nest more than {_MAX_DEPTH} deep. Look for a link that loops."
        raise DataError(reason, file=storage.display(folder))
    return folder


def matching_paths(
    pattern: str, skips: Skips = is_side_file
) -> tuple[str, dict[str, dict[str, Any]]]:
    """The folder at which a pattern's wildcards begin, and the facts about each match, sorted."""
    parts = pattern.split("/")
    fixed = next(number for number, part in enumerate(parts) if glob.has_magic(part))
    root = "/".join(parts[:fixed])
    return root, dict(sorted(dict(_walk_pattern(root, parts[fixed:], skips)).items()))


def _walk_pattern(
    folder: str, parts: list[str], skips: Skips
) -> Iterator[tuple[str, dict[str, Any]]]:
    from fsspec.utils import glob_translate

    part, rest = parts[0], parts[1:]
    if "**" in part and part != "**":
        part, rest = "**", [re.sub(r"\*+", "*", part), *rest]
    if part == "**":
        yield from _walk_pattern(folder, rest or ["*"], skips)
        if not rest:
            return
    matcher = re.compile(glob_translate("*" if part == "**" else part.replace("[^", "[!")))
    wants_side_files = is_side_file(part)
    # As in a shell, `*.py` means `__init__.py` too.
    passes_over = is_leftover if not rest and re.search(r"\.\w+$", part) else skips
    for name, facts in storage.children(folder or "/").items():
        if not matcher.match(name) or (passes_over(name) and not wants_side_files):
            continue
        path = f"{folder}/{name}"
        if not rest:
            yield path, facts
        elif facts["type"] == "directory":
            yield from _walk_pattern(
                within_depth(path), ["**", *rest] if part == "**" else rest, skips
            )
