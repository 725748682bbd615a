"""One line of the benchmark's table."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Result:
    what: str
    figures: str
    ratio: float | None = None
    """Our speed as a multiple of the peer's."""
    megabytes: float | None = None
    """Our peak memory."""

    def as_row(self):
        ratio = "" if self.ratio is None else f"{self.ratio:.2f}"
        memory = "" if self.megabytes is None else f"{self.megabytes:.0f}"
        return f"| {self.what} | {self.figures} | {ratio} | {memory} |"


def versus(what, ours, theirs, peer, unit="CPU s per million rows"):
    return Result(what, f"{ours:.3g} against {theirs:.3g} {unit} ({peer})", theirs / ours)


def costs(what, one, other, unit):
    """Two figures of our own."""
    return Result(what, f"{one:.3g} against {other:.3g} {unit}: {one / other:.2f} times as much")


def within_memory(result, *own):
    return replace(result, megabytes=max(cost.megabytes for cost in own))
