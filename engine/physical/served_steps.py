"""What a dataset keeps of the steps above it, so that a request can go through the same ones."""

from __future__ import annotations

import base64
import datetime
import json
from collections import defaultdict
from typing import Any

from pydantic.alias_generators import to_snake

from recordmill.engine.logical.pipeline import Port
from recordmill.engine.logical.plan import LogicalNode, LogicalPlan
from recordmill.engine.logical.step import given_options, options_meaning
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.errors import ConfigError, suggestion
from recordmill.options import APPLIED_FILE, LABEL, options_holding
from recordmill.schema import match_columns
from recordmill.sink_protocols import Serving
from recordmill.wire_names import wire_name

FORMAT_VERSION = 1
DESCRIPTION = "_serving/transform.json"
_ENDINGS = {"model": "onnx", "weights": "data"}


def with_served_steps(builder: PlanBuilder, serving: Serving) -> PlanBuilder:
    """The rows for a sink, with the steps' description and their files attached."""
    context, files = builder.context, defaultdict[str, list[str]](list)
    for step, file in dict.fromkeys(builder.lineage.applied_files):
        files[step].append(file)
    with context.node.locating():
        start, steps = _steps_after(context.plan, context.node, serving.after)
        schema = context.plan.schema(start)
        label = match_columns(schema, serving.label or (), "label")
    for node in steps:
        _require_no_secret(node)
    attached = {file for _, file in builder.lineage.attachments}
    for node in steps:
        options = options_holding(type(node.spec), APPLIED_FILE)
        for option, file in zip(options, files[node.name], strict=False):
            if file not in attached:
                builder = builder.attaching(
                    f"_serving/{option}.{_ENDINGS.get(option, 'json')}", file
                )
    names = {file: name for name, file in builder.lineage.attachments_by_name().items()}
    with context.node.locating():
        description = {
            "format_version": FORMAT_VERSION,
            "input": base64.b64encode(schema.serialize()).decode(),
            "label": label or _usual_label(schema.names, steps),
            "steps": [
                _described(node, [names[f] for f in files[node.name] if f in names])
                for node in steps
            ],
        }
        content = json.dumps(description, indent=1, default=_as_json).encode() + b"\n"
    return builder.attaching(DESCRIPTION, context.ship_bytes(content))


def _usual_label(columns: list[str], steps: list[LogicalNode]) -> list[str]:
    targets = (name for node in steps for name in options_meaning(node.spec, LABEL).values())
    named = {"label", "labels", *targets}
    # Beside a label, a column `target` is a feature.
    return [name for name in columns if name in named] or [n for n in columns if n == "target"]


def _steps_after(plan: LogicalPlan, sink: LogicalNode, name: str) -> tuple[Port, list[LogicalNode]]:
    """Where serving starts, and the steps to apply. Those that change no value are left out."""
    nodes, (port,) = [], sink.inputs
    while name not in (port.step, str(port), plan.node(port.step).label):
        nodes.append(plan.node(port.step))
        if not nodes[-1].inputs:
            hint = suggestion(name, [node.label for node in nodes])
            reason = f"the rows do not come from a step called '{name}'. {hint}"
            raise ConfigError(reason, key="serve_from")
        port = nodes[-1].inputs[0]
    for node in nodes:
        if node.changes_values and not node.bound.serving:
            raise ConfigError(
                f"step '{node.label}' ({node.type}) relates rows, and a request has only its own. "
                f"Serve from '{node.label}' or a later step, and send its columns in the request.",
                key="serve_from",
            )
    return port, [node for node in reversed(nodes) if node.bound.serving]


def _require_no_secret(node: LogicalNode) -> None:
    """A dataset stores the options of its served steps, with the parameters filled in."""
    for name in node.secret_params:
        with node.locating():
            raise ConfigError(
                f"the parameter '{name}' looks like a secret, and `serve_from` would "
                "store it. Use it in a `python` step, as env:THE_VARIABLE, or serve "
                "from this step or a later one. If it is no secret, rename it."
            )


def _described(node: LogicalNode, files: list[str]) -> dict[str, Any]:
    kind, servable = type(node.spec), node.bound.serving
    assert servable is not None
    is_ours = kind.__module__.startswith("recordmill.")
    reference = f"{kind.__module__}:{kind.__qualname__}"
    return {
        "name": node.label,
        "type": to_snake(wire_name(node.spec)) if is_ours else reference,
        "options": servable.stored_options()
        if servable.stored_options
        else given_options(node.spec),
        "file": files[0] if files else None,
        **({"more_files": files[1:]} if files[1:] else {}),
    }


def _as_json(value: Any) -> str:
    if isinstance(value, datetime.date):
        return value.isoformat()
    reason = f"an option of a step holds a {type(value).__name__}, which cannot be stored as JSON."
    raise ConfigError(reason, key="serve_from")
