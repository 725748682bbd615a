"""For each step, whether a cache spares it, and if not, why."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from recordmill.engine.cache.keys import FILES, PLAN
from recordmill.engine.cache.reuse import CachedPlan
from recordmill.engine.logical.pipeline import above
from recordmill.engine.logical.plan import LogicalNode
from recordmill.engine.physical.operators import Part, Spill
from recordmill.engine.physical.plan import PhysicalNode, walk

Aspects = Mapping[str, Mapping[str, str]]
_CHANGES = {
    "options": "options or code have",
    "code": "imports or secrets have",
    FILES: "input files have",
    "data": "files have",
    "seed": "seed has",
    "settings": "limit or sizes have",
    "libraries": "libraries have",
    PLAN: "columns or readers have",
}


@dataclass(frozen=True)
class Outlook:
    is_reused: bool
    files_reused: int = 0
    """Of a row-wise step that runs: how many of the input's files it is spared."""
    files: int = 0
    reason: str = ""

    def __str__(self) -> str:
        if self.is_reused:
            return "reused"
        some = f" on {self.files - self.files_reused:,} of {self.files:,} files"
        return f"runs{some if self.files_reused else ''}: {self.reason}"

    def for_summary(self) -> dict[str, Any]:
        files = {"files_reused": self.files_reused} if self.files_reused else {}
        return {"reused": self.is_reused, **files}


def aspects_of(cached: CachedPlan) -> Aspects:
    """What a later run compares with, in order to say why it misses."""
    keys = cached.keys
    return {name: {**own, PLAN: keys.plan_of(name)} for name, own in keys.aspects.items()}


def outlook_of(cached: CachedPlan, earlier: Aspects | None) -> dict[str, Outlook]:
    """By step. `earlier` are the aspects of the last run on these inputs."""
    outlooks: dict[str, Outlook] = {}
    nodes, now = walk(cached.original.roots), aspects_of(cached)
    for step in (step for step in cached.original.logical.nodes if not step.is_sink):
        work = _work_of(step.name, nodes, cached)
        splits = [cached.computed[node] for node in work if node in cached.computed]
        running = [numbers for numbers in splits if numbers is None or numbers]
        if not running and (work or all(outlooks[port.step].is_reused for port in step.inputs)):
            outlooks[step.name] = Outlook(True)
            continue
        counts = _file_counts(cached, step, running[0]) if running and running[0] else (0, 0)
        outlooks[step.name] = Outlook(False, *counts, _reason(cached, step, now, earlier))
    return outlooks


def _work_of(label: str, nodes: list[PhysicalNode], cached: CachedPlan) -> list[PhysicalNode]:
    """The step's operators, less those that only hand on what it keeps."""
    points = cached.points
    kept = [n for n in (*points.by_splits, *points.whole) if n.label == label]
    own = (node for node in (walk(kept) if kept else nodes) if node.label == label)
    return [node for node in own if not isinstance(node.operator, Spill | Part)]


def _file_counts(cached: CachedPlan, step: LogicalNode, numbers: set[int]) -> tuple[int, int]:
    logical = cached.original.logical
    source = next(node for node in [step, *above([step], logical.nodes)] if node.is_source)
    files = {n: split.file for n, split in enumerate(source.scan.plan.splits)}
    read = {file for number, file in files.items() if number not in source.scan.skipped}
    return len(read - {files[number] for number in numbers}), len(read)


def _reason(cached: CachedPlan, step: LogicalNode, now: Aspects, earlier: Aspects | None) -> str:
    if doubt := cached.keys.doubts.get(step.name):
        return doubt
    if earlier is None:
        return "no run on this input has used this cache"
    nodes = [*above([step], cached.original.logical.nodes), step]
    for kind, change in _CHANGES.items():
        for node in (node for node in nodes if node.name in earlier):
            if now[node.name].get(kind) != earlier[node.name].get(kind):
                return f"its {change} changed" if node is step else _above(node, change)
    if new := [node for node in nodes if node.name not in earlier]:
        return "it is new" if step in new else f"'{new[0].label}' above it is new"
    if any(point.label == step.name for point in cached.points):
        return "its result is not in the cache"
    return "its result is not kept. `cache: true` asks for that"


def _above(node: LogicalNode, change: str) -> str:
    what, _, verb = change.rpartition(" ")
    return f"the {what} of '{node.label}' {verb} changed"
