"""How to run a config: the flags of `run`."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pydantic

from recordmill import resources
from recordmill.errors import ConfigError
from recordmill.pipelines.summary import OnProgress
from recordmill.resources import Resources

if TYPE_CHECKING:
    from recordmill.pipelines.caching import Caching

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
    memory: int | float | str | None = None
    """The budget of the whole run, in bytes or as in `4GB`."""
    cache: str | os.PathLike[str] | None = None
    cache_bytes: int | float | str | None = None

    def resources(self) -> Resources:
        """The current resources, with the workers and the memory that were asked for."""
        if self.workers is not None and self.workers < 1:
            raise ConfigError("should be at least 1.", key="workers")
        current = resources.current()
        memory = current.memory if self.memory is None else byte_count(self.memory, "memory")
        return dataclasses.replace(current, workers=self.workers or current.workers, memory=memory)

    def caching(self) -> Caching | None:
        if not self.cache:
            if self.cache_bytes is not None:
                raise ConfigError("needs `cache`, the folder.", key="cache_bytes")
            return None
        from recordmill.pipelines.caching import Caching

        return Caching(self)


def byte_count(size: int | float | str, key: str) -> int:
    try:
        return int(pydantic.TypeAdapter(pydantic.ByteSize).validate_python(size))
    except pydantic.ValidationError:
        reason = f"should be a size such as 4GB or 512MiB, not {size!r}."
        raise ConfigError(reason, key=key) from None


def names(given: _Name | Sequence[_Name]) -> list[str]:
    """One name or path, or several."""
    several = [given] if isinstance(given, str | os.PathLike) else given
    return [os.fspath(name) for name in several]
