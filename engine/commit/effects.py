"""What a plan asks of a job besides moving rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from recordmill.engine.runtime.metrics import Metrics

if TYPE_CHECKING:
    from recordmill.engine.commit.pending_write import PendingWrite
    from recordmill.engine.runtime.staging_area import StagingArea

Check = Callable[[Metrics], None]
"""Runs when all is staged and nothing is published. It raises, or amends the metrics."""


@dataclass(frozen=True)
class Artifact:
    """A file of the staging area that is published at a path of the user's."""

    file: str
    recognise: Callable[[str], Any]
    """Raises for a path that holds a file of another kind, which must not be replaced."""
    is_note: bool = False
    """It only tells of another artifact, and needs no note of its own."""


class StoreUpdate(Protocol):
    """A change to data that a step keeps between runs, and consults: an index of duplicates."""

    @property
    def step(self) -> str: ...

    @property
    def version(self) -> str:
        """A hash of what the step consults. The run's own change leaves it as it is."""

    @property
    def staged(self) -> Mapping[str, str]:
        """The files of the staging area that the commit needs."""

    def is_made(self) -> bool: ...

    def committing(
        self, staging_area: StagingArea, writes: Sequence[PendingWrite], metrics: Metrics
    ) -> AbstractContextManager[None]:
        """The outputs are published inside it. The change must count once they show."""


@dataclass(frozen=True, kw_only=True)
class Effects:
    """Each is under a name, so that the plans of one Beam pipeline may repeat one."""

    checks: Mapping[str, Check] = field(default_factory=dict)
    artifacts: Mapping[str, Artifact] = field(default_factory=dict)
    """By path."""
    stores: Mapping[str, StoreUpdate] = field(default_factory=dict)
    """By path."""
    shipped: Mapping[str, str | bytes] = field(default_factory=dict)
    """By its name in the staging area, each file to copy there from the driver, or its content."""

    def __or__(self, other: Effects) -> Effects:
        return Effects(
            checks={**self.checks, **other.checks},
            artifacts={**self.artifacts, **other.artifacts},
            stores={**self.stores, **other.stores},
            shipped={**self.shipped, **other.shipped},
        )

    def consulted_by(self, steps: Iterable[str]) -> list[str]:
        """The versions of the stores of these steps."""
        names = set(steps)
        return [store.version for store in self.stores.values() if store.step in names]
