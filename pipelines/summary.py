"""What a run did."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from recordmill.contracts import Output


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
    """Each step's `name`, its `seconds` summed over all workers, and its row counts."""

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return dataclasses.asdict(self)


@dataclass(frozen=True, kw_only=True)
class Progress:
    bytes_to_read: int
    bytes_read: int = 0
    rows_read: int = 0
    rows_written: int = 0


OnProgress = Callable[[Progress], None]
