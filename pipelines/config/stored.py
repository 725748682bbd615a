"""The copy of a config that its outputs keep, so that `trace` can run it again.

It names no output, since a dataset has the same bytes wherever it is written, and no secret.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from recordmill.contracts import Sink
from recordmill.engine.user_code.arguments import is_secret_name
from recordmill.engine.user_code.captured import CODE_REFERENCE
from recordmill.engine.user_code.imports import is_users
from recordmill.io_connectors import storage
from recordmill.io_connectors.tables.secrets import FROM_ENVIRONMENT, holds_secret
from recordmill.options import LOCATION, SQL, absolute, options_holding
from recordmill.pipelines.config.step_graph import (
    STEP_TYPES,
    StepKeys,
    WrittenStep,
)
from recordmill.sink_protocols import KeepsManifest

HIDDEN, _OUTPUT = "(not stored)", "(output)"
# A text beside a hash function may well be a salt.
_MAY_BE_SALTED = re.compile(r"(?=.*\b(md5|sha\d+|hash)\w*\s*\()(?=.*')", re.IGNORECASE | re.DOTALL)
# Their keys are the user's column names or parts, and say nothing about the values.
_NAMED_VALUES = ("arguments",)


def stored_step(step: WrittenStep, kind: Any) -> dict[str, Any]:
    options = {k: v for k, v in step.options.items() if v is not None and k != "cache"}
    if issubclass(kind, Sink):
        if not issubclass(kind, KeepsManifest) or options["type"] not in STEP_TYPES:
            # It matters only as a reader of the rows above it.
            wiring = {
                key: options[key]
                for key in (*StepKeys.model_fields, "num_shards")
                if key in options
            }
            options = wiring | {"type": "write_parquet", "name": step.name}
        options = {k: v for k, v in options.items() if k != "if_exists"} | {"path": _OUTPUT}
    elif options.get("dropped"):
        options["dropped"] = _OUTPUT
    sql, locations = options_holding(kind, SQL), options_holding(kind, LOCATION)

    def stored(key: str, value: Any) -> Any:
        texts = list(_texts(value, key))
        is_secret = key in step.secret_options or any(
            holds_secret(text)
            or (key in sql and _MAY_BE_SALTED.match(text))
            or (key in locations and storage.display(text) != text)
            or (key in _NAMED_VALUES and is_secret_name(name) and not _is_variable(text))
            for name, text in texts
        )
        if is_secret:
            return HIDDEN
        return _absolute(value) if key in locations and value != _OUTPUT else _as_json(value)

    return {key: stored(key, value) for key, value in options.items()}


def restored_steps(steps: list[dict[str, Any]], folder: str) -> list[dict[str, Any]]:
    """With outputs below `folder`, to which nothing must be written."""
    return [
        {key: f"{folder}/{n}" if value == _OUTPUT else value for key, value in options.items()}
        for n, options in enumerate(steps)
    ]


def objection_to(steps: list[dict[str, Any]]) -> str | None:
    """Why a stored config cannot be run, or must not be on the word of a file from anywhere."""
    for options in steps:
        step, kind = options.get("name", options["type"]), options["type"]
        for key, value in options.items():
            if value == HIDDEN:
                return f"`{key}` of step '{step}' was not stored, as a secret or a Python value"
            if kind.startswith("read_") and any(_is_variable(t) for _, t in _texts(value, key)):
                return f"step '{step}' would send a secret of yours to the server that it names"
            is_code = key in ("type", "function") and CODE_REFERENCE.fullmatch(str(value))
            if is_code and not is_users(value.partition(":")[0]):
                return f"step '{step}' calls {value}, which is not in the working directory"
    return None


def _is_variable(text: str) -> bool:
    return text.startswith(FROM_ENVIRONMENT)


def _texts(value: Any, name: str) -> Iterator[tuple[str, str]]:
    """Each plain value within, with the key that it stands under."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _texts(item, str(key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item, name)
    elif isinstance(value, str | bytes | int | float) and not isinstance(value, bool):
        yield name, str(value)


def _absolute(value: Any) -> Any:
    return list(map(absolute, value)) if isinstance(value, list | tuple) else absolute(value)


def _as_json(value: Any) -> Any:
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        return HIDDEN
