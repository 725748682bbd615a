"""A reader's `require_partitions`: no folder of a rolling window may be missing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import pydantic

from recordmill.errors import ConfigError, DataError, suggestion
from recordmill.io_connectors.datasets.inputs import InputFile

_SHOWN = 10


def _as_texts(given: Any) -> Any:
    values = given if isinstance(given, list | tuple) else [given]
    if not values or any(value is None or isinstance(value, dict | list) for value in values):
        raise ValueError("should be a folder's value, or a list of them")
    return [str(value) for value in values]


PartitionValues = Annotated[
    list[str],
    pydantic.BeforeValidator(_as_texts, json_schema_input_type=str | int | list[str | int]),
]


def _sort_key(text: str) -> tuple[int, str]:
    """Numbers go by their value, however they are padded. Dates sort as texts."""
    return (int(text), "") if text.isdecimal() else (-1, text)


def require_partitions(
    required: Mapping[str, Sequence[str]], files: Sequence[InputFile], root: str
) -> None:
    """Raises for a value that has no file, unless the input only begins after it."""
    pairs = {pair for file in files for pair in file.partition}
    for key, values in required.items():
        present = {_sort_key(text) for name, text in pairs if name == key and text is not None}
        if not present:
            hint = suggestion(key, sorted({name for name, _ in pairs}))
            reason = f"{root} has no folders named {key}=VALUE. {hint}"
            raise ConfigError(reason, key=("require_partitions", key))
        first = min(present)
        # A window that lies wholly before the input is no first day.
        due = [text for text in values if _sort_key(text) >= first] or values
        if missing := [f"{key}={text}" for text in due if _sort_key(text) not in present]:
            more = f" and {len(missing) - _SHOWN:,} more" if len(missing) > _SHOWN else ""
            raise DataError(
                f"there is no file in {', '.join(missing[:_SHOWN])}{more}, which "
                "`require_partitions` asks for. Restore the data, or add a file with no rows "
                "where there were none.",
                file=root,
            )
