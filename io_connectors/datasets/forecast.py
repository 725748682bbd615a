"""Messages about what a run would remove, or has removed."""

from __future__ import annotations

from collections.abc import Collection

from recordmill.io_connectors.datasets.replacing import Replacing, Unfilled, listed


def of_everything(rule: Replacing) -> list[str]:
    return of_rows(sum(holding.rows() for holding in rule.holdings))


def of_rows(rows: int) -> list[str]:
    return [f"would remove all {rows:,} row(s) that are there"] if rows else []


def of_partitions(rule: Replacing, unfilled: Unfilled | None) -> list[str]:
    """What a partitioned write would replace. Which partitions it fills is not yet known."""
    names = {name for holding in rule.holdings for name in holding.files}
    if not names:
        return []
    verb = "would remove the rows of" if rule.may_overwrite else "would stop at"
    lines = [f"{verb} each partition that it fills, of the {len(names):,} that are there"]
    if (rebuilt := rule.rebuilt()) and unfilled != "keep":
        verb = "would remove" if unfilled else "would remove, or if in doubt stop at,"
        lines.append(f"{verb} any that it no longer fills of {_with_rows(rule, rebuilt)}")
    return lines


def of_removal(rule: Replacing, removed: Collection[str]) -> list[str]:
    if not removed:
        return []
    what = _with_rows(rule, removed)
    return [f"removed from {rule.destination}, which this run no longer fills: {what}."]


def _with_rows(rule: Replacing, partitions: Collection[str]) -> str:
    rows = sum(holding.rows(holding.files.keys() & partitions) for holding in rule.holdings)
    return f"{listed(partitions)} ({rows:,} row{'' if rows == 1 else 's'})"
