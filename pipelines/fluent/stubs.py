"""The `.pyi` files through which editors see the steps. `make docs` writes them."""

from __future__ import annotations

import inspect
import textwrap
from pathlib import Path

from recordmill.pipelines.fluent.methods import METHODS, READERS
from recordmill.pipelines.fluent.signatures import docstring_of, signature_of

_IMPORTS = [
    "import os\nfrom collections.abc import {}Mapping, Sequence\nfrom typing import Any, Literal\n",
    "import pyarrow as pa\n",
    "from recordmill.pipelines.fluent.values import {}Rows\n",
]
_HEAD = "\n".join(["# Made from the steps' options by `make docs`.", *_IMPORTS, ""])


def stubs() -> dict[Path, str]:
    readers = "\n".join(map(_definition, READERS))
    methods = textwrap.indent("\n".join(map(_definition, METHODS)), "    ")
    return {
        Path(__file__).with_name("readers.pyi"): _HEAD.format("", "") + readers,
        Path(__file__).with_name("step_methods.pyi"): _HEAD.format("Callable, ", "Job, ")
        + f"class StepMethods:\n{methods}",
    }


def _definition(step_type: str) -> str:
    signature, lines = signature_of(step_type), [f"def {step_type}("]
    for parameter in signature.parameters.values():
        is_starred = any(line.startswith("    *") for line in lines)
        if parameter.kind is inspect.Parameter.KEYWORD_ONLY and not is_starred:
            lines.append("    *,")
        lines.append(f"    {parameter},")
    text = docstring_of(step_type).replace("\\", "\\\\")
    docstring = textwrap.indent(f'"""{text}\n"""', "    ")
    return "\n".join([*lines, f") -> {signature.return_annotation}:", docstring, ""])
