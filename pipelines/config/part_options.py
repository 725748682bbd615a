"""The options that say what a step does for each part of a split."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from typing import Annotated, Any

from recordmill.contracts import Sink
from recordmill.engine.logical.pipeline import LeakRule
from recordmill.errors import ConfigError, suggestion
from recordmill.options import ONE_OR_MORE, Names, Options

_SHARD_SIZES = ("num_shards", "rows_per_shard", "bytes_per_shard")


class PartKeys(Options):
    only: Names | None = None
    """If it reads a whole split: the parts that it applies to. The others pass by."""
    allow_leak: Annotated[list[LeakRule], ONE_OR_MORE] | None = None
    """The rules against leaks that it is meant to break. The manifest records them."""


def keys_by_part(kind: type) -> set[str]:
    """The options that may be maps by part."""
    return {*(("path", "table") if issubclass(kind, Sink) else ("dropped",)), *_SHARD_SIZES}


def options_for_part(
    kind: type, options: Mapping[str, Any], part: str, parts: Collection[str]
) -> dict[str, Any] | None:
    """None if the part passes by."""
    own = dict(options)
    for key in sorted(own.keys() & keys_by_part(kind)):
        if isinstance(by_part := own[key], dict):
            for name in by_part.keys() - set(parts):
                hint = suggestion(name, parts)
                raise ConfigError(f"there is no part '{name}'. {hint}", key=(key, name))
            if part not in by_part and key in _SHARD_SIZES:
                del own[key]
                if not own.keys() & _SHARD_SIZES:
                    return None
            elif part not in by_part:
                reason = f"has none for the part '{part}'. Add it, or choose parts with `only`."
                raise ConfigError(reason, key=key)
            else:
                own[key] = by_part[part]
        elif key == "table":
            example = ", ".join(f"{name}: ..." for name in parts)
            raise ConfigError(f"needs one for each part, as in `{{{example}}}`.", key=key)
        elif key not in _SHARD_SIZES and isinstance(by_part, str | os.PathLike):
            own[key] = f"{os.fspath(by_part).rstrip('/')}/{part}"
    return own
