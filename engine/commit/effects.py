"""What a plan asks of a job besides moving rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from recordmill.engine.runtime.metrics import Metrics

Check = Callable[[Metrics], None]
"""Runs when all is staged and nothing is published. It raises, or amends the metrics."""


@dataclass(frozen=True)
class Artifact:
    """A file of the staging area that is published at a path of the user's."""

    file: str
    recognise: Callable[[str], Any]
    """Raises for a path that holds a file of another kind, which must not be replaced."""


@dataclass(frozen=True, kw_only=True)
class Effects:
    """Each is under a name, so that the plans of one Beam pipeline may repeat one."""

    checks: Mapping[str, Check] = field(default_factory=dict)
    artifacts: Mapping[str, Artifact] = field(default_factory=dict)
    """By path."""
    shipped: Mapping[str, str | bytes] = field(default_factory=dict)
    """By its name in the staging area, each file to copy there from the driver, or its content."""

    def __or__(self, other: Effects) -> Effects:
        return Effects(
            checks={**self.checks, **other.checks},
            artifacts={**self.artifacts, **other.artifacts},
            shipped={**self.shipped, **other.shipped},
        )
