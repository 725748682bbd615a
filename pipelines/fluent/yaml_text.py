"""A job that was made in Python, as the text of a config."""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import Any

from recordmill.engine.user_code.captured import CapturedFunction
from recordmill.errors import ConfigError
from recordmill.pipelines.config.document import parse_document
from recordmill.pipelines.fluent.calls import Listed


def as_yaml(listed: Listed, top: Mapping[str, Any]) -> str:
    listed.config(**top)
    named = {
        reference.call
        for call, entry in listed.entries.items()
        for reference in (
            call.references if "input" in entry else call.references[len(call.inputs) :]
        )
    }
    steps = []
    for call, entry in listed.entries.items():
        has_name = call in named or call.frame is not None or "name" in entry
        name = {"name": listed.names[call]} if has_name else {}
        steps.append({"type": entry["type"], **name, **entry})
        with call.locating():
            for key, value in entry.items():
                _require_spelling(key, value)
    return _dumped({**top, "steps": steps})


def _require_spelling(key: str, value: Any) -> None:
    from ruamel.yaml.error import YAMLError

    if isinstance(value, CapturedFunction):
        raise ConfigError(
            f"a config cannot hold {value}, which no module has under that name. Move it to one.",
            key=key,
        )
    try:
        is_kept = parse_document(_dumped({key: value}).encode()).content == {key: value}
    except (YAMLError, ConfigError, ValueError):
        is_kept = False
    if not is_kept:
        raise ConfigError(
            "a config cannot hold this value. Use texts, numbers, lists and dicts.", key=key
        )


def _dumped(content: Any) -> str:
    from ruamel.yaml import YAML

    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    writer.representer.ignore_aliases = lambda _: True
    writer.width = 100
    writer.indent(mapping=2, sequence=4, offset=2)
    writer.dump(content, text)
    return text.getvalue()
