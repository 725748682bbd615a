"""What a dataset keeps of the steps above it, so that a request can go through the same ones."""

from __future__ import annotations

import base64
import datetime
import json
from collections.abc import Mapping
from typing import Any

from pydantic.alias_generators import to_snake

from recordmill.engine.compute.hashing import digest
from recordmill.engine.logical.plan import Duties, Node, Plan, Port
from recordmill.engine.physical.lineage import Lineage
from recordmill.errors import ConfigError, suggestion
from recordmill.schema import match_columns
from recordmill.sink_protocols import Serving
from recordmill.wire_names import wire_name

FORMAT_VERSION = 1
DESCRIPTION = "_serving/transform.json"


def with_serving(
    plan: Plan, sink: Node, lineage: Lineage, files: Mapping[str, str], duties: Duties
) -> Lineage:
    """The lineage with what serving needs attached. `files` has the one that each step applies."""
    serving: Serving = sink.spec.serving
    with sink.locating():
        start, nodes = _steps_after(plan, sink, serving.after)
        label = match_columns(plan.schemas[start], serving.label or (), "label")
    applied = [node for node in nodes if node.spec._in_serving == "applied"]
    kept = {file for _, file in lineage.attachments}
    more = [
        (f"_serving/{node.spec._file_option}.json", files[node.name])
        for node in applied
        if node.name in files and files[node.name] not in kept
    ]
    lineage = lineage.but(attachments=(*lineage.attachments, *more))
    names = {file: name for name, file in lineage.attachments_by_name().items()}
    description = {
        "format_version": FORMAT_VERSION,
        "input": base64.b64encode(plan.schemas[start].serialize()).decode(),
        "label": label or _usual_label(plan.schemas[start].names, applied),
        "steps": [_described(plan, node, names.get(files.get(node.name, ""))) for node in applied],
    }
    with sink.locating():
        content = json.dumps(description, indent=1, default=_as_json).encode() + b"\n"
    file = f"serving-{digest(content.hex())[:32]}"
    duties.shipped[file] = content
    return lineage.but(attachments=(*lineage.attachments, (DESCRIPTION, file)))


def _usual_label(columns: list[str], steps: list[Node]) -> list[str]:
    named = {"label", "labels", *(getattr(node.spec, "target", None) for node in steps)}
    # Beside a label, a column `target` is a feature.
    return [name for name in columns if name in named] or [n for n in columns if n == "target"]


def _steps_after(plan: Plan, sink: Node, name: str) -> tuple[Port, list[Node]]:
    nodes, (port,) = [], sink.inputs
    while name not in (port.step, str(port)):
        nodes.append(plan.node(port.step))
        if not nodes[-1].inputs:
            hint = suggestion(name, [node.name for node in nodes])
            reason = f"the rows do not come from a step called '{name}'. {hint}"
            raise ConfigError(reason, key="serve_from")
        port = nodes[-1].inputs[0]
    for node in nodes:
        if node.spec._in_serving == "refused":
            raise ConfigError(
                f"step '{node.name}' ({node.type}) relates rows, and a request has only its own. "
                f"Serve from '{node.name}' or a later step, and send its columns in the request.",
                key="serve_from",
            )
    return port, nodes[::-1]


def _described(plan: Plan, node: Node, file: str | None) -> dict[str, Any]:
    kind = type(node.spec)
    is_ours = kind.__module__.startswith("recordmill.")
    return {
        "name": node.name,
        "type": to_snake(wire_name(node.spec))
        if is_ours
        else f"{kind.__module__}:{kind.__qualname__}",
        "options": node.spec._served_options(plan.schemas[node.inputs[0]]),
        "file": file,
    }


def _as_json(value: Any) -> str:
    if isinstance(value, datetime.date):
        return value.isoformat()
    reason = f"an option of a step holds a {type(value).__name__}, which cannot be stored as JSON."
    raise ConfigError(reason, key="serve_from")
