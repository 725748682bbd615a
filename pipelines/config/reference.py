"""The JSON Schema of configs and the step reference, both made from the option classes."""

from __future__ import annotations

import ast
import inspect
import itertools
import json
import textwrap
from collections.abc import Iterator
from typing import Any

import pydantic

from recordmill.lazy import load
from recordmill.pipelines.config.loading import STEP_TYPES, Top, Wiring

_PARAMETER = {"type": "string", "pattern": r"\$\{"}


def _descriptions(kind: type) -> dict[str, str]:
    """The string under each field. pydantic can read them too, but would do so at every start."""
    found = {}
    for base in reversed(kind.__mro__):
        if base.__module__.startswith("recordmill"):
            (definition,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body
            for field, below in itertools.pairwise(getattr(definition, "body", [])):
                if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr):
                    found[ast.unparse(field.target)] = " ".join(
                        ast.literal_eval(below.value).split()
                    )
    return found


def _options(kind: Any) -> dict[str, Any]:
    schema = pydantic.TypeAdapter(kind).json_schema()
    descriptions = _descriptions(kind)
    for name, field in kind.__pydantic_fields__.items():
        option = schema["properties"][field.alias or name]
        option.pop("title", None)
        option["description"] = descriptions[name]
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
    wiring, top = _options(Wiring), _options(Top)
    definitions: dict[str, Any] = {}
    cases = []
    for name, reference in STEP_TYPES.items():
        options = _options(load(reference))
        for inner, own in options.get("$defs", {}).items():
            definitions[inner] = own | (
                {"properties": _or_parameter(own)} if "properties" in own else {}
            )
        definitions[name] = {
            "description": options["description"],
            "properties": wiring["properties"] | _or_parameter(options),
            "required": options.get("required", []),
            "additionalProperties": False,
        }
        condition = {"properties": {"type": {"const": name}}, "required": ["type"]}
        cases.append({"if": condition, "then": {"$ref": f"#/$defs/{name}"}})
    own_class = {"type": "string", "pattern": r"^[\w.]+:\w+$"}
    kinds = {"anyOf": [{"enum": list(STEP_TYPES)}, own_class, _PARAMETER]}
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
    lines = [
        "# Step reference",
        "",
        "Made from the code by `make docs`. In Python, each class takes the same keys as keywords.",
    ]
    for name, kind in {"Top level": Top, "Every step": Wiring}.items():
        lines += ["", f"## {name}", "", *_table(_options(kind))]
    for name, reference in STEP_TYPES.items():
        options, kind = _options(load(reference)), load(reference)
        summary = " ".join(options["description"].partition("\n\n")[0].split())
        lines += ["", f"## {name}", "", f"`{kind.__name__}`. {summary}", "", *_table(options)]
    return "\n".join(lines) + "\n"


def _table(options: dict[str, Any]) -> Iterator[str]:
    if options["properties"]:
        yield from ("| Key | Default | Meaning |", "|---|---|---|")
    for key, option in options["properties"].items():
        default = option.get("default")
        shown = "" if default is None else f"`{json.dumps(default)}`"
        cells = [f"`{key}`", "required" if key in options.get("required", []) else shown]
        escaped = [cell.replace("|", "\\|") for cell in [*cells, option["description"]]]
        yield f"| {' | '.join(escaped)} |"
