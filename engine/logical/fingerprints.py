"""The hashes of a pipeline that published datasets hold. None may change between releases."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from recordmill.contracts import Sink, Source
from recordmill.engine.compute.hashing import digest
from recordmill.engine.logical.pipeline import Node, Pipeline
from recordmill.engine.logical.step import Fingerprint
from recordmill.engine.user_code.fingerprint import defining_file, other_code
from recordmill.wire_names import wire_name

_OPTIONS_THAT_SHAPE_NO_ROW = {"path", "if_exists", "unfilled_partitions", "repeated_inputs"}


def source_options(source: Source) -> Any:
    return [wire_name(source), source.model_dump(exclude_defaults=True)]


def sink_options(sink: Sink) -> Any:
    """The options that shape the output. Where it goes, and what it replaces, do not."""
    options = sink.model_dump(exclude_defaults=True, exclude=_OPTIONS_THAT_SHAPE_NO_ROW)
    return [wire_name(sink), options]


def data_versions(fingerprint: Fingerprint) -> list[str]:
    return [data.version for data in fingerprint.data if data.version is not None]


def recipe_of(pipeline: Pipeline) -> str:
    """A hash of the whole pipeline, apart from its input."""
    return digest(list(map(_as_written, pipeline.nodes)), pipeline.seed, pipeline.trial_rows)


def _as_written(node: Node) -> Any:
    if node.is_step:
        options = node.fingerprint.options
    else:
        options = node.spec and (source_options if node.is_source else sink_options)(node.spec)
    if ":" in node.type:
        options = [options, defining_file(type(node.spec))]
    return [node.name, [str(port) for port in node.inputs], options]


def code_of(nodes: Sequence[Node]) -> str:
    """A hash of the user's code that the nodes run, beyond the files that define it."""
    hashes: dict[str, str] = {}
    for node in nodes:
        hashes |= node.fingerprint.code if node.is_step else {}
        kind = type(node.spec)
        if not kind.__module__.startswith("recordmill."):
            with node.locating():
                hashes |= other_code(node.type if ":" in node.type else kind.__module__, kind)
    return digest(sorted(hashes.items())) if hashes else ""
