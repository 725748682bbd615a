"""Each step's arguments and docstring as a function, made from its options."""

from __future__ import annotations

import inspect
import keyword
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

from recordmill.engine.logical.step import Step
from recordmill.options import LOCATION, STEP_NAME, options_holding
from recordmill.pipelines.config.includes import INCLUDE, Include
from recordmill.pipelines.config.part_options import keys_by_part
from recordmill.pipelines.config.reference import NUM_SHARDS, option_schema
from recordmill.pipelines.config.step_graph import StepKeys, step_class

FRAME = "frame"
_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
# What Python may give besides the values of a config.
_ALSO = {"function": ["Callable[..., Any]"], "schema": ["pa.Schema", "Mapping[str, Any]"]}


class Argument(NamedTuple):
    name: str
    annotation: str
    default: Any
    """`inspect.Parameter.empty` if it is required."""
    description: str


def kind_of(step_type: str) -> Any:
    return Include if step_type == INCLUDE else step_class(step_type)


def argument_name(key: str) -> str:
    return f"{key}_" if keyword.iskeyword(key) else key


def main_option(step_type: str) -> str | None:
    """The one that may be given with no name: the first that is required, or else the first."""
    if step_type == "read_frame":
        return FRAME
    fields = sorted(kind_of(step_type).__pydantic_fields__.items(), key=_is_optional)
    return next((option.alias or name for name, option in fields), None)


def _is_optional(pair: tuple[str, Any]) -> bool:
    return not pair[1].is_required()


def arguments_of(step_type: str) -> list[Argument]:
    """The main option first."""
    kind = kind_of(step_type)
    schema, wiring = option_schema(kind), option_schema(StepKeys)
    options: dict[str, Any] = dict(schema["properties"]) | (
        NUM_SHARDS if step_type.startswith("write_") else {}
    )
    shared = ["name"] if step_type.startswith("read_") else ["name", "only", "allow_leak"]
    shared += ["cache"] * issubclass(kind, Step)
    options |= {key: wiring["properties"][key] for key in shared}
    named, located = options_holding(kind, STEP_NAME), options_holding(kind, LOCATION)
    by_part = () if step_type.startswith("read_") else keys_by_part(kind)
    arguments = []
    for key, option in options.items():
        forms = list(_forms(option, schema.get("$defs", {})))
        forms += ["Rows"] * (key in named)
        if key in located:
            is_list = "Sequence[str]" in forms
            forms += ["os.PathLike[str]", *["Sequence[os.PathLike[str]]"] * is_list]
        forms += ["Mapping[str, Any]"] * (key in by_part) + _ALSO.get(key, [])
        is_required = key in schema.get("required", ())
        default = inspect.Parameter.empty if is_required else option.get("default")
        forms += ["None"] * (default is None)
        arguments.append(
            Argument(argument_name(key), _union(forms), default, option["description"])
        )
    if step_type == "read_frame":
        description = "A pandas or Polars frame, an Arrow table, or any other Arrow stream."
        arguments.append(Argument(FRAME, "Any", inspect.Parameter.empty, description))
    main = argument_name(main_option(step_type) or "")
    return sorted(arguments, key=lambda argument: argument.name != main)


def _union(forms: list[str]) -> str:
    return " | ".join(sorted(dict.fromkeys(forms), key=lambda form: form == "None"))


def _forms(option: Any, definitions: dict[str, Any]) -> Iterator[str]:
    """Python's types for a JSON Schema."""
    if not isinstance(option, dict) or "$ref" in option:
        is_model = isinstance(option, dict)
        yield "Mapping[str, Any]" if is_model else "Any"
    elif "anyOf" in option:
        for form in option["anyOf"]:
            yield from _forms(form, definitions)
    elif "enum" in option or "const" in option:
        yield f"Literal[{', '.join(map(repr, option.get('enum') or [option['const']]))}]"
    elif option.get("type") == "array":
        yield f"Sequence[{_union(list(_forms(option.get('items'), definitions)))}]"
    elif option.get("type") == "object":
        values = option.get("additionalProperties")
        yield f"Mapping[str, {_union(list(_forms(values, definitions)))}]"
    else:
        yield _SCALARS.get(option.get("type", ""), "Any")


def _takes_inputs(step_type: str) -> str:
    """With `several`, a method takes the others first. With `any`, they follow its main option."""
    return getattr(kind_of(step_type), "takes_inputs", "one")


def docstring_of(step_type: str, width: int = 92) -> str:
    summary = option_schema(kind_of(step_type))["description"].partition("\n\n")[0]
    lines = [*textwrap.wrap(" ".join(summary.split()), width), "", "Args:"]
    if _takes_inputs(step_type) != "one":
        lines.append("    others: The inputs after this one.")
    for argument in arguments_of(step_type):
        lines += textwrap.wrap(
            f"{argument.name}: {argument.description}",
            width,
            initial_indent=" " * 4,
            subsequent_indent=" " * 8,
        )
    return "\n".join(lines)


def signature_of(step_type: str) -> inspect.Signature:
    kinds, main = inspect.Parameter, main_option(step_type)
    is_reader = step_type.startswith("read_")
    parameters = [] if is_reader else [kinds("self", kinds.POSITIONAL_OR_KEYWORD)]
    others = kinds("others", kinds.VAR_POSITIONAL, annotation=_Source("Rows | Sequence[Rows]"))
    if is_several := _takes_inputs(step_type) == "several":
        parameters.append(others)
    for number, (name, annotation, default, _) in enumerate(arguments_of(step_type)):
        is_main = main and not number and not is_several
        how = kinds.POSITIONAL_OR_KEYWORD if is_main else kinds.KEYWORD_ONLY
        parameters.append(kinds(name, how, default=default, annotation=_Source(annotation)))
    if _takes_inputs(step_type) == "any":
        parameters.insert(2, others)
    result = "Job" if step_type.startswith("write_") else "Rows"
    return inspect.Signature(parameters, return_annotation=_Source(result))


class _Source(str):
    """An annotation that is shown as it would be written."""

    def __repr__(self) -> str:
        return str(self)
