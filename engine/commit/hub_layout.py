"""What a sink is told so that it can lay its dataset out for Hugging Face `datasets`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from recordmill.contracts import Sink, Ticket
from recordmill.engine.logical.features import Fitted, features_at
from recordmill.engine.logical.pipeline import above
from recordmill.engine.logical.plan import LogicalNode, LogicalPlan
from recordmill.engine.runtime.staging_area import StagingArea
from recordmill.io_connectors import storage
from recordmill.sink_protocols import WritesCard, folder_of


@dataclass(frozen=True)
class HubLayout:
    features: Mapping[str, Any] = field(default_factory=dict)
    fitted: Mapping[str, tuple[Callable[[str], Any], str]] = field(default_factory=dict)
    """By column, what gives its feature from a file of the staging area, and that file's name."""
    parts: Sequence[str] = ()

    @classmethod
    def of(cls, plan: LogicalPlan, node: LogicalNode, files: Mapping[str, str]) -> HubLayout:
        """`files` has the fitted file of each step above the sink."""
        if not isinstance(node.spec, WritesCard):
            return cls()
        found = features_at(plan, node.inputs[0])
        fitted = {name: one for name, one in found.items() if isinstance(one, Fitted)}
        return cls(
            {name: one for name, one in found.items() if name not in fitted},
            {name: (load, files[step]) for name, (step, load) in fitted.items() if step in files},
            _parts_beside(plan, node),
        )

    def told(self, sink: Sink, ticket: Ticket, staging_area: StagingArea) -> Ticket:
        """The ticket to write and commit with. All fits must have ended."""
        if not isinstance(sink, WritesCard):
            return ticket
        loaded = {name: load(staging_area.file(file)) for name, (load, file) in self.fitted.items()}
        return sink.with_card(ticket, {**self.features, **loaded}, self.parts)


def _parts_beside(plan: LogicalPlan, node: LogicalNode) -> list[str]:
    """If the sink's folder is named for its part of a split: all such in the folder above."""

    def place(sink: LogicalNode) -> tuple[str | None, str]:
        folder = folder_of(sink.spec)
        parts = {port.part for one in [sink, *above([sink], plan.nodes)] for port in one.inputs}
        name = storage.name_of(folder or "")
        return storage.parent_of(folder) if folder and name in parts and isinstance(
            sink.spec, WritesCard
        ) else None, name

    parent, _ = place(node)
    names = [name for own, name in map(place, plan.sinks) if own == parent] if parent else []
    return names if len(names) > 1 else []
