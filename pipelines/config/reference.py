"""The JSON Schema of configs and the step reference, both made from the option classes."""

from __future__ import annotations

import ast
import functools
import inspect
import itertools
import json
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pydantic

from recordmill.lazy import load
from recordmill.pipelines.config.includes import INCLUDE, Include
from recordmill.pipelines.config.loading import Top
from recordmill.pipelines.config.part_options import keys_by_part
from recordmill.pipelines.config.step_graph import STEP_TYPES, StepKeys

_PARAMETER = {"type": "string", "pattern": r"\$\{"}
NUM_SHARDS = {
    "num_shards": {
        "description": "Stands for an `assign_shards` above the writer.",
        "type": "integer",
        "minimum": 1,
    }
}


def _kinds() -> dict[str, Any]:
    return {name: load(reference) for name, reference in STEP_TYPES.items()} | {INCLUDE: Include}


def _descriptions(kind: type) -> dict[str, str]:
    """The string under each field. pydantic can read them too, but would do so at every start."""
    bases = (base for base in reversed(kind.__mro__) if base.__module__.startswith("recordmill"))
    return {name: text for base in bases for name, text in _own_descriptions(base).items()}


@functools.cache
def _own_descriptions(kind: type) -> dict[str, str]:
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(kind))).body
    return {
        ast.unparse(field.target): " ".join(ast.literal_eval(below.value).split())
        for field, below in itertools.pairwise(getattr(definition, "body", []))
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr)
    }


@functools.cache
def option_schema(kind: Any) -> dict[str, Any]:
    schema = pydantic.TypeAdapter(kind).json_schema()
    descriptions = _descriptions(kind)
    for name, field in kind.__pydantic_fields__.items():
        option = schema["properties"][field.alias or name]
        option.pop("title", None)
        option["description"] = descriptions.get(name) or field.description
    schema["description"] = inspect.getdoc(kind)
    return schema


def _or_parameter(schema: dict[str, Any]) -> dict[str, Any]:
    def with_values(option: dict[str, Any]) -> dict[str, Any]:
        values = option.get("additionalProperties")
        is_typed = isinstance(values, dict)
        return (
            option | {"additionalProperties": {"anyOf": [values, _PARAMETER]}}
            if is_typed
            else option
        )

    return {
        name: {
            "description": option.get("description", ""),
            "anyOf": [with_values(option), _PARAMETER],
        }
        for name, option in schema["properties"].items()
    }


def json_schema() -> dict[str, Any]:
    wiring, top = option_schema(StepKeys), option_schema(Top)
    definitions: dict[str, Any] = {}
    cases = []
    for name, kind in _kinds().items():
        options = option_schema(kind)
        for inner, own in options.get("$defs", {}).items():
            definitions[inner] = own | (
                {"properties": _or_parameter(own)} if "properties" in own else {}
            )
        shards = NUM_SHARDS if name.startswith("write_") else {}
        own = _or_parameter({"properties": options["properties"] | shards})
        for key in own.keys() & keys_by_part(kind):
            one = {"anyOf": own[key]["anyOf"]}
            own[key] = own[key] | {"anyOf": [one, {"type": "object", "additionalProperties": one}]}
        definitions[name] = {
            "description": options["description"],
            "properties": wiring["properties"] | own,
            "required": options.get("required", []),
            "additionalProperties": False,
        }
        condition = {"properties": {"type": {"const": name}}, "required": ["type"]}
        cases.append({"if": condition, "then": {"$ref": f"#/$defs/{name}"}})
    own_class = {"type": "string", "pattern": r"^[\w.]+:\w+$"}
    kinds = {"anyOf": [{"enum": list(_kinds())}, own_class, _PARAMETER]}
    step = {"type": "object", "required": ["type"], "properties": {"type": kinds}, "allOf": cases}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "recordmill config",
        "type": "object",
        "properties": _or_parameter(top) | {"steps": top["properties"]["steps"] | {"items": step}},
        "required": ["steps"],
        "additionalProperties": False,
        "$defs": definitions,
    }


def step_reference() -> str:
    """The text of docs/steps.md."""
    groups: dict[str, list[str]] = {"Readers": [], "Steps": [], "Writers": []}
    for name in sorted(_kinds()):
        by_prefix = {"read": "Readers", "write": "Writers"}
        groups[by_prefix.get(name.partition("_")[0], "Steps")].append(name)
    links = {
        title: ", ".join(f"[`{name}`](#{name})" for name in names)
        for title, names in groups.items()
    }
    lines = [
        "# Steps",
        "",
        "Made from the code by `make docs`. In Python, the method of the same name and the Beam "
        "class take the same keys as keywords.",
        "",
        *markdown_table(["Kind", "Types"], links.items()),
    ]
    for title, kind in {"Top level": Top, "Every step": StepKeys}.items():
        lines += ["", f"## {title}", "", *_keys(option_schema(kind))]
    for title, names in groups.items():
        lines += ["", f"## {title}"]
        for name in names:
            options = option_schema(kind := _kinds()[name])
            summary = " ".join(options["description"].partition("\n\n")[0].split())
            in_beam = "" if kind is Include else f" In Beam: `{kind.__name__}`."
            lines += ["", f"### {name}", "", summary + in_beam]
            lines += ["", *_keys(options)] if options["properties"] else []
    return "\n".join(lines) + "\n"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    yield from (f"| {' | '.join(header)} |", "|---" * len(header) + "|")
    for row in rows:
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |"


def _keys(options: dict[str, Any]) -> Iterator[str]:
    def row(key: str, option: dict[str, Any]) -> list[str]:
        default = option.get("default")
        shown = "" if default is None else f"`{json.dumps(default)}`"
        is_required = key in options.get("required", [])
        return [f"`{key}`", "required" if is_required else shown, _meaning(option)]

    rows = itertools.starmap(row, options["properties"].items())
    return markdown_table(["Key", "Default", "Meaning"], rows)


def _meaning(option: dict[str, Any]) -> str:
    """Its description, and its choices if that does not name them all."""
    forms = [option, *option.get("anyOf", [])]
    choices = [f"`{choice}`" for form in forms for choice in form.get("enum", [])]
    text: str = option["description"]
    is_named = all(choice in text for choice in choices)
    return text if is_named else f"{text} One of {', '.join(choices)}."
