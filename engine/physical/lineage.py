"""What rows carry with them from the steps above."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Lineage:
    identity: str = ""
    """A fingerprint of the inputs and steps so far."""
    inputs: Mapping[str, str] = field(default_factory=dict)
    draws: int = 0
    """How many random choices lie above, so that the next is independent of them."""
    parts: tuple[tuple[str, str], ...] = ()
    """The steps above that divide the rows, and the part taken from each."""
    allow_empty: bool = False
    token_ids: int = 0
    """How many ids the largest tokenizer above has."""
    attachments: tuple[tuple[str, str], ...] = ()
    """To publish beside the rows: a name such as `_fitted/scale.json`, and a staging area file."""

    def but(self, **changes: Any) -> Lineage:
        return dataclasses.replace(self, **changes)

    def attachments_by_name(self) -> dict[str, str]:
        """Each file once. A name that is taken gets a number."""
        named: dict[str, str] = {}
        for name, file in dict.fromkeys(self.attachments):
            stem, _, extension = name.rpartition(".")
            choices = (f"{stem}_{n}.{extension}" if n > 1 else name for n in itertools.count(1))
            named[next(choice for choice in choices if choice not in named)] = file
        return named


def merged(lineages: Sequence[Lineage]) -> Lineage:
    return lineages[0].but(
        inputs={name: version for one in lineages for name, version in one.inputs.items()},
        draws=max(one.draws for one in lineages),
        token_ids=max(one.token_ids for one in lineages),
        parts=tuple(part for one in lineages for part in one.parts),
        attachments=tuple(dict.fromkeys(own for one in lineages for own in one.attachments)),
    )
