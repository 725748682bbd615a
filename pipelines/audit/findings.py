"""What an audit says."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

EXAMPLES = 3


@dataclass(frozen=True, kw_only=True)
class Example:
    """Rows count from 1, in the order of `recordmill cat`."""

    row: int
    train_row: int | None = None
    values: dict[str, str]
    """By column, cut short and spelt for people."""
    train_values: dict[str, str] = field(default_factory=dict)
    """Only where they differ from `values`."""

    def __str__(self) -> str:
        text = f"row {self.row:,}"
        if self.train_row and not self.train_values:
            text += f" and training row {self.train_row:,}"
        text += f": {_spelt(self.values)}"
        if self.train_values:
            text += f"; training row {self.train_row:,}: {_spelt(self.train_values)}"
        return text


def _spelt(values: dict[str, str]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in values.items())


@dataclass(frozen=True, kw_only=True)
class Finding:
    check: Literal["equal_rows", "shared_keys", "overlapping_times", "near_duplicates", "label"]
    dataset: str
    columns: list[str]
    rows: int
    """How many of the dataset's rows it concerns."""
    of_rows: int
    message: str
    examples: list[Example]


@dataclass(frozen=True)
class Note:
    """What was not judged, or was judged to be harmless."""

    dataset: str
    message: str


def share(rows: int, of_rows: int) -> str:
    percent = f"{rows / of_rows:.1%}" if rows * 1000 >= of_rows else "under 0.1%"
    return f"{rows:,} of {of_rows:,} rows ({percent})"
