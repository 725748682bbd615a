"""How to run a config: the flags of `run`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

from recordmill.pipelines.summary import OnProgress

_Name = str | os.PathLike[str]


@dataclass(frozen=True)
class Settings:
    workers: int | None = None
    overwrite: bool = False
    staging: str | os.PathLike[str] | None = None
    limit: int | None = None
    beam_options: Sequence[str] = ()
    force: bool = False
    discard: Sequence[str] = ()
    on_progress: OnProgress | None = None


def names(given: _Name | Sequence[_Name]) -> list[str]:
    """One name or path, or several."""
    several = [given] if isinstance(given, str | os.PathLike) else given
    return [os.fspath(name) for name in several]
