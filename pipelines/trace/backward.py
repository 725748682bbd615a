"""From rows of a job up to the source rows that they were made of."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from recordmill.engine.logical.pipeline import Port
from recordmill.pipelines.trace.link_records import (
    NO_TRACKS,
    Wanted,
    distinct,
    first_of_each,
    tracks_of,
)
from recordmill.pipelines.trace.links import links_of
from recordmill.pipelines.trace.probes import Probes
from recordmill.pipelines.trace.source_rows import SourceRows

MOST_ROWS = 10_000


@dataclass
class Traced:
    rows: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def sources_of(
    probes: Probes, rows: Sequence[tuple[Port, int]], most: int = MOST_ROWS
) -> list[list[dict[str, Any]]]:
    """For each row, given by its port and id. Past `most` for one row and source, one more is kept.

    The rows of a step's first input come first, so a joined row begins with its own source row.
    """
    tracks = tracks_of([id for _, id in rows])
    at = {
        port: tracks[[one == port for one, _ in rows]]
        for port, _ in dict.fromkeys((p, 0) for p, _ in rows)
    }
    for node in reversed(probes.logical.steps):
        for output in (port for port in node.outputs if len(at.get(port, NO_TRACKS))):
            wanted = Wanted.of(at[output], are_children=True)
            for number, port in enumerate(node.own_inputs):
                if (links := links_of(probes, node, number, output.part, wanted)) is not None:
                    moved = [at.get(port, NO_TRACKS), wanted.followed(at[output], links)]
                    at[port] = first_of_each(distinct(np.concatenate(moved)), "origin", most + 1)
    found: list[list[dict[str, Any]]] = [[] for _ in rows]
    for source in _first_inputs_first(probes, [port for port, _ in rows]):
        tracks = at.get(source.outputs[0], NO_TRACKS)
        places = SourceRows(probes, source).places(np.unique(tracks["id"])) if len(tracks) else {}
        for origin, id, is_exact, start, stop in tracks.tolist():
            span = {"tokens": [start, stop]} if stop else {}
            doubt = {} if is_exact else {"certain": False}
            found[origin].append({"source": source.label, **places[id], **span, **doubt})
    return [sorted(own, key=lambda row: row.get("tokens", ())) for own in found]


def _first_inputs_first(probes: Probes, ports: Sequence[Port]) -> list[Any]:
    seen: dict[str, Any] = {}
    pending = list(dict.fromkeys(ports))[::-1]
    while pending:
        if (name := pending.pop().step) not in seen:
            seen[name] = node = probes.logical.node(name)
            pending += node.own_inputs[::-1]
    return [node for node in seen.values() if node.is_source]
