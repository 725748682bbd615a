"""Typed options, shared by the YAML config and the Python API."""

from __future__ import annotations

import importlib.util
import os
import typing
from collections.abc import Iterable
from typing import Annotated, Any

import pydantic

from recordmill.errors import ConfigError, suggestion

OPTION_RULES = pydantic.ConfigDict(
    extra="forbid",
    defer_build=True,
    hide_input_in_errors=True,
    coerce_numbers_to_str=True,
    arbitrary_types_allowed=True,
)


class Options(pydantic.BaseModel):
    """Frozen keyword options. A wrong or unknown one raises `ConfigError`.

    The string under each field is its entry in the step reference.
    """

    model_config = OPTION_RULES | pydantic.ConfigDict(frozen=True)

    def __init__(self, **options: Any) -> None:
        try:
            super().__init__(**options)
        except pydantic.ValidationError as invalid:
            fields = type(self).model_fields
            keys = [field.alias or name for name, field in fields.items()]
            raise as_config_error(invalid, keys, options) from None


def as_config_error(
    invalid: pydantic.ValidationError, keys: Iterable[str], given: Any
) -> ConfigError:
    """The most telling of pydantic's complaints, as one message."""
    unknown_kinds = ("extra_forbidden", "unexpected_keyword_argument")
    # A misspelt key also shows as a missing one; the misspelling is the cause.
    problem = min(invalid.errors(), key=lambda found: found["type"] not in unknown_kinds)
    if problem["type"] in unknown_kinds:
        hint = suggestion(str(problem["loc"][-1]), keys) if len(problem["loc"]) == 1 else ""
        return ConfigError(f"unknown key. {hint}".strip(), key=problem["loc"])
    if problem["type"] == "missing":
        return ConfigError("this key is required.", key=problem["loc"])
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
    return ConfigError(reason, key=_given_keys(problem["loc"], given))


def _given_keys(location: tuple[str | int, ...], given: Any) -> tuple[str | int, ...]:
    """Drops the names of union members that pydantic puts between the user's own keys."""
    keys = []
    for part in location:
        in_list = isinstance(given, list) and isinstance(part, int)
        if in_list or (isinstance(given, dict) and part in given):
            keys.append(part)
            given = given[part]
    return tuple(keys)


def _absolute(path: Any) -> Any:
    # Workers have another working directory, so paths are fixed where they are given.
    if isinstance(path, os.PathLike):
        path = os.fspath(path)
    if not isinstance(path, str):
        return path
    if not path:
        raise ValueError("should not be empty")
    path = path.removeprefix("file://")
    return path.rstrip("/") if "://" in path else os.path.abspath(os.path.expanduser(path))


def _as_list(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple) else [value]


def absolute(path: str | os.PathLike[str]) -> str:
    """A URL as it is, or a local path made absolute."""
    return str(_absolute(path))


# An option's type says what its text means, so that no one needs to know options by name.
SQL, PATTERN, STEP_NAME = "SQL", "path pattern", "step name"
LOCATION, INPUT_NAMES = "path or URL", "a map whose keys name the inputs"
APPLIED_FILE, LABEL = "the file that a served step applies", "label column"


def options_holding(kind: Any, meaning: str) -> list[str]:
    """The options of a class whose type is marked with `meaning`, however deep."""

    def is_marked(annotation: Any) -> bool:
        return annotation is meaning or any(map(is_marked, typing.get_args(annotation)))

    return [
        field.alias or name
        for name, field in kind.__pydantic_fields__.items()
        if any(map(is_marked, [field.annotation, *field.metadata]))
    ]


def _as_sql(value: Any) -> Any:
    # YAML has already turned a bare 1 or true into a value.
    return str(value) if isinstance(value, int | float) else value


Sql = Annotated[
    str, pydantic.BeforeValidator(_as_sql, json_schema_input_type=str | float | bool), SQL
]
StepName = Annotated[str, STEP_NAME]
Location = Annotated[str, pydantic.BeforeValidator(_absolute), LOCATION]
ONE_OR_MORE = pydantic.BeforeValidator(_as_list, json_schema_input_type=str | list[str])
Pattern = Annotated[Location, PATTERN]
Locations = Annotated[list[Pattern], pydantic.Field(min_length=1), ONE_OR_MORE]
Names = Annotated[list[str], pydantic.Field(min_length=1), ONE_OR_MORE]


def column_named(option: bool | str | None, usual: str) -> str | None:
    """For an option that names a new column, or is just true."""
    return usual if option is True else option or None


def require_at_least(least: int, **arguments: int) -> None:
    """For the classes that take plain arguments, as those that they stand in for did."""
    for key, value in arguments.items():
        if not isinstance(value, int) or value < least:
            raise ConfigError(f"must be a whole number of at least {least}", key=key)


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def require_extra(extra: str, *modules: str) -> None:
    """Fails with the install command unless the modules of an optional extra are installed."""
    for module in modules:
        if not _is_installed(module):
            from recordmill.extras import install_command

            raise ConfigError(
                f"this needs the '{extra}' extra ({module} is not installed). "
                f"Run: {install_command(extra)}"
            )
