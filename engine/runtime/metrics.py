"""What tasks counted, warned of and rejected, and how that adds up over a job."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

READ, REJECTED, FILTERED, WRITTEN = "rows_read", "rows_rejected", "rows_filtered", "rows_written"
ADDED = "rows_added"
# Rows that a source gave but that are not this job's: another worker's, or past a trial's limit.
SKIPPED = "rows_skipped"


def part_count(name: str) -> str:
    return f"rows_to_{name}"


@dataclass
class Metrics:
    """The counters, warnings, times and rejected rows of a task, or of a whole job.

    Each key starts with the label of the step that it is about.
    """

    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    warnings: Counter[tuple[str, str]] = field(default_factory=Counter)
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    rejects: dict[tuple[str, int], str] = field(default_factory=dict)
    """The file of rejected rows for each split that has some."""
    facts: dict[tuple[str, str], Any] = field(default_factory=dict)
    """Those that are left once the checks have run go into the summary."""

    def total(self, kind: str) -> int:
        return sum(count for (_, counted), count in self.counts.items() if counted == kind)

    def absorb(self, other: Metrics) -> None:
        self.counts.update(other.counts)
        self.warnings.update(other.warnings)
        self.rejects.update(other.rejects)
        self.facts.update(other.facts)
        for label, seconds in other.seconds.items():
            self.seconds[label] += seconds

    def messages(self) -> list[str]:
        warnings = sorted(self.warnings.items())
        return [message.replace("{count}", f"{count:,}") for (_, message), count in warnings]


def add_up(tasks: Iterable[tuple[str, Metrics]]) -> Metrics:
    """The job's metrics, from each task's stage and metrics.

    Two stages may run the same step over the same rows, so counts add up within a stage only.
    """
    job = Metrics()
    stages: defaultdict[str, Metrics] = defaultdict(Metrics)
    for stage, metrics in tasks:
        stages[stage].counts.update(metrics.counts)
        stages[stage].warnings.update(metrics.warnings)
        job.rejects.update(metrics.rejects)
        job.facts.update(metrics.facts)
        for label, seconds in metrics.seconds.items():
            job.seconds[label] += seconds
    for metrics in stages.values():
        job.counts |= metrics.counts
        job.warnings |= metrics.warnings
    return job


@dataclass(frozen=True)
class WarningCheck:
    """A check that only warns."""

    message: str

    def __call__(self, metrics: Metrics) -> None:
        metrics.warnings["", self.message] = 1
