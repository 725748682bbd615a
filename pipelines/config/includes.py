"""A config's steps with their parameters filled in, and with each `include` replaced by its own."""

from __future__ import annotations

import functools
import os
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from recordmill.engine.user_code.arguments import is_secret_name
from recordmill.errors import ConfigError
from recordmill.io_connectors import storage
from recordmill.options import LOCATION, PATTERN, SQL, STEP_NAME, Options, absolute, options_holding
from recordmill.pipelines.config import params as parameters
from recordmill.pipelines.config.document import Document, read_document
from recordmill.pipelines.config.step_graph import (
    StepKeys,
    WrittenStep,
    default_name,
    step_class,
    step_keys,
)

INCLUDE = "include"
_MOST_STEPS = 2_000


class Include(Options):
    """Stands for the steps of another file, whose first reads what this step does."""

    path: str
    """A YAML file with `steps`, and perhaps `params`. A relative path starts at this config."""
    set: dict[str, Any] | None = None
    """Values for its parameters."""


@dataclass(frozen=True)
class Scope:
    """One file's parameters."""

    document: Document
    values: Mapping[str, Any]
    origins: Mapping[str, frozenset[str]]
    """For each, the parameters of the including files that its value comes from."""
    files: tuple[str, ...] = ()
    """Those that include it, and itself."""

    def names_in(self, value: Any) -> frozenset[str]:
        own = parameters.names_in(value)
        return frozenset(own).union(*(self.origins.get(name, ()) for name in own))


def written_steps(given: Sequence[Any], scope: Scope) -> list[WrittenStep]:
    """Each has the name that it would have if the included steps were pasted in."""
    steps: list[WrittenStep] = []
    _add(steps, given, scope, {})
    return steps


def add_written(steps: list[WrittenStep], given: Mapping[str, Any], scope: Scope) -> None:
    """Appends what one entry of `steps` stands for."""
    _add(steps, [given], scope, {})


def _add(
    steps: list[WrittenStep], given: Sequence[Any], scope: Scope, include: Mapping[str, Any]
) -> None:
    """`include` has the keys of the step that includes these, less its own options."""
    names: dict[str, str] = {}
    numbers = [number for number, raw in enumerate(given) if _is_wanted(raw, number, scope)]
    if not numbers:
        with scope.document.locating("steps"):
            raise ConfigError("`when` leaves out every step.")
    for number in numbers:
        raw = {key: value for key, value in given[number].items() if key != "when"}
        locating = functools.partial(scope.document.locating, "steps", number)
        with locating():
            options = _with_params(raw, scope.values)
            keys = step_keys(options)
            local = keys.name or default_name(keys.type, number, names)
            if local in names:
                raise ConfigError(f"another step is already called '{local}'.", key="name")
            options = _renamed(options, names) if include else options
            inherited = {key: include[key] for key in ("only", "allow_leak") if key in include}
            if number == numbers[0] and "input" in include:
                inherited["input"] = include["input"]
            options = inherited | options
            if include and number == numbers[-1] and "name" in include:
                options["name"] = include["name"]
            elif include and keys.name and keys.name in _names(steps):
                del options["name"]
            if keys.type == INCLUDE:
                _include(steps, raw, options, scope)
            else:
                steps.append(_written(steps, raw, options, scope, locating))
            names[local] = steps[-1].name


def _is_wanted(raw: Mapping[str, Any], number: int, scope: Scope) -> bool:
    with scope.document.locating("steps", number):
        return bool(parameters.substitute(raw.get("when", True), scope.values, ("when",)))


def _names(steps: Sequence[WrittenStep]) -> set[str]:
    return {step.name for step in steps}


def _written(
    above: Sequence[WrittenStep],
    raw: Mapping[str, Any],
    options: dict[str, Any],
    scope: Scope,
    locating: Any,
) -> WrittenStep:
    if scope.files and len(above) >= _MOST_STEPS:
        raise ConfigError(f"with its includes, the config has over {_MOST_STEPS:,} steps.")
    params = {key: scope.names_in(value) for key, value in raw.items()}
    secrets = {
        key: sorted(name for name in names if name != "key" and is_secret_name(name))
        for key, names in params.items()
    }
    return WrittenStep(
        name=options.get("name") or default_name(options["type"], len(above), _names(above)),
        options=options,
        locating=locating,
        params=params,
        secret_options={key: names for key, names in secrets.items() if names},
    )


def _include(
    steps: list[WrittenStep], raw: Mapping[str, Any], options: Mapping[str, Any], outer: Scope
) -> None:
    include = Include(**{k: v for k, v in options.items() if k not in StepKeys.model_fields})
    path = _beside(outer.document.file, include.path)
    if not storage.is_file(absolute(path)):
        raise ConfigError(f"there is no file at {storage.display(path)}.", key="path")
    real = os.path.realpath(path) if storage.is_local(path) else path
    if real in outer.files:
        raise ConfigError(f"{storage.display(path)} includes itself.", key="path")
    document = read_document(path)
    with document.locating():
        content = document.content
        if not (isinstance(content, dict) and isinstance(content.get("steps"), list)):
            raise ConfigError("an included file is a mapping with a list of `steps`.")
        for key in content.keys() - {"params", "steps"}:
            raise ConfigError("only the config that is run may set this.", key=key)
        if not (content["steps"] and all(isinstance(step, dict) for step in content["steps"])):
            raise ConfigError("should list one step or more, each a mapping.", key="steps")
        declared = parameters.declared_in(content)
    try:
        values = parameters.resolve(declared, include.set or {}, "Give it in `set`.")
    except ConfigError as error:
        error.key = ("set", *error.key)
        raise
    given = raw.get("set") or {}
    origins = {
        name: outer.names_in(given.get(name) if isinstance(given, dict) else given)
        for name in declared
    }
    for name in declared.keys() - (include.set or {}).keys():
        origins[name] = Scope(document, values, origins).names_in(declared[name])
    wiring = {key: options[key] for key in StepKeys.model_fields if options.get(key)}
    _add(steps, content["steps"], Scope(document, values, origins, (*outer.files, real)), wiring)


def _beside(including: str | None, path: str) -> str:
    if not including or not storage.is_local(path) or path.startswith(("/", "~")):
        return path
    return posixpath.join(posixpath.dirname(including), path)


def _renamed(options: dict[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    """An included step's references to those of its own file, as they are called in the whole."""

    def renamed(reference: Any) -> Any:
        step, dot, part = str(reference).partition(".")
        return f"{names[step]}{dot}{part}" if step in names else reference

    kind = Include if options["type"] == INCLUDE else step_class(options["type"])
    changed = {
        key: renamed(options[key]) for key in options_holding(kind, STEP_NAME) if options.get(key)
    }
    if inputs := step_keys(options).inputs:
        references = {alias: renamed(reference) for alias, reference in inputs}
        if any(references[alias] != reference for alias, reference in inputs):
            is_twice = len(references) < len(inputs)
            changed["input"] = [renamed(one) for _, one in inputs] if is_twice else references
    return options | changed


def _with_params(options: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    name = parameters.substitute(options.get("type"), values, ("type",))
    kind = step_class(name) if isinstance(name, str) and name != INCLUDE else StepKeys
    sql, patterns = options_holding(kind, SQL), options_holding(kind, PATTERN)

    def escape(key: str) -> parameters.Escape:
        if key in sql:
            return parameters.as_sql
        return parameters.as_path if key in patterns else parameters.as_text

    filled = {k: parameters.substitute(v, values, (k,), escape(k)) for k, v in options.items()}
    # A null parameter is a required one, so an optional path is an empty one.
    unset = {k for k in options_holding(kind, LOCATION) if options.get(k) and filled[k] == ""}
    return {key: value for key, value in filled.items() if key not in unset}
