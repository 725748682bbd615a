"""Gives each `read_frame` step of a config its frame."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from recordmill.engine.logical.pipeline import Node, Pipeline
from recordmill.errors import ConfigError, suggestion
from recordmill.io_connectors import storage
from recordmill.pipelines.staging import Folder, scratch_folder


@contextlib.contextmanager
def with_frames(
    pipeline: Pipeline, frames: Mapping[str, Any], staging: Folder
) -> Iterator[Pipeline]:
    """The frames are spilled, so that any worker can read any part, and more than once."""
    wanted = [node.name for node in pipeline.nodes if node.type == "read_frame"]
    for name in frames.keys() - wanted:
        reason = f"no read_frame step is called '{name}'. {suggestion(name, wanted)}"
        raise ConfigError(reason, key="inputs")
    if not wanted:
        yield pipeline
        return
    folder = scratch_folder(staging)

    def holding(node: Node) -> Node:
        with node.locating():
            if node.name not in frames:
                raise ConfigError(f"`inputs` has no frame called '{node.name}'.", key="name")
            frame, file = frames[node.name], f"{folder}/{node.name}"
            return node.but(spec=node.spec.with_frame(frame, f"frame '{node.name}'", file))

    storage.make_folder(folder)
    try:
        nodes = [holding(node) if node.name in wanted else node for node in pipeline.nodes]
        yield pipeline.but(nodes=nodes)
    finally:
        storage.remove_tree(folder)
