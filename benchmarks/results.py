"""One line of the benchmark's table."""

from dataclasses import dataclass, replace

MOST_MEGABYTES = 500


@dataclass(frozen=True)
class Result:
    what: str
    figures: str
    ratio: float | None = None
    target: str = ""
    chart: str = ""
    """Its label in the chart of speed-ups, if it belongs there."""
    megabytes: float | None = None
    """Our peak memory, where it should stay under `MOST_MEGABYTES`."""


def versus(what, ours, theirs, peer, target="", chart="", unit="CPU s per million rows"):
    """How many times as fast ours is."""
    figures = f"{ours:.3g} against {theirs:.3g} {unit} ({peer})"
    return Result(what, figures, theirs / ours, target and f"at least {target}", chart)


def costs(what, more, less, unit, limit):
    """How many times as much one of our jobs takes as something smaller."""
    return Result(what, f"{more:.3g} against {less:.3g} {unit}", more / less, f"at most {limit}")


def within_memory(result, *own):
    return replace(result, megabytes=max(cost.megabytes for cost in own))
