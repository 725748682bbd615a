"""What a run did."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from recordmill.contracts import Output
from recordmill.engine.logical.pipeline import Node
from recordmill.engine.runtime.metrics import FILTERED, READ, REJECTED, SKIPPED, Metrics

if TYPE_CHECKING:
    from recordmill.engine.cache.outlook import Outlook


@dataclass(frozen=True, kw_only=True)
class Summary:
    status: Literal["written", "up_to_date"]
    rows_read: int = 0
    rows_filtered: int = 0
    rows_rejected: int = 0
    outputs: list[Output]
    warnings: list[str] = field(default_factory=list)
    seconds: float = 0.0
    """Wall time."""
    steps: list[dict[str, Any]] = field(default_factory=list)
    """Each step's `name`, its `seconds` summed over all workers, and its row counts. With a
    cache, also whether it was `reused`."""

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return dataclasses.asdict(self)


def summarise(
    nodes: Sequence[Node],
    outputs: list[Output],
    metrics: Metrics,
    seconds: float,
    outlooks: Mapping[str, Outlook] = {},
) -> Summary:
    steps = [
        {"name": name, "seconds": round(metrics.seconds[name], 3)}
        | {kind: count for (label, kind), count in metrics.counts.items() if label == name}
        | {kind: fact for (label, kind), fact in metrics.facts.items() if label == name}
        | (outlooks[name].for_summary() if name in outlooks else {})
        for name in (node.name for node in nodes)
    ]
    return Summary(
        status="written",
        rows_read=metrics.total(READ) - metrics.total(SKIPPED),
        rows_filtered=metrics.total(FILTERED),
        rows_rejected=metrics.total(REJECTED),
        outputs=outputs,
        warnings=list(dict.fromkeys(metrics.messages())),
        seconds=seconds,
        steps=steps,
    )


@dataclass(frozen=True, kw_only=True)
class Progress:
    bytes_to_read: int
    bytes_read: int = 0
    rows_read: int = 0
    rows_written: int = 0


OnProgress = Callable[[Progress], None]
