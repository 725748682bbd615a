"""What the operators above have settled for those below."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


class Attachment(NamedTuple):
    """A file to publish beside the rows."""

    name: str
    """Such as `_fitted/scale.json`."""
    file: str
    """Its name in the staging area."""


@dataclass(frozen=True, kw_only=True)
class Lineage:
    draws: int = 0
    """How many random choices lie above, so that the next is independent of them."""
    attachments: tuple[Attachment, ...] = ()
    applied_files: tuple[tuple[str, str], ...] = ()
    """Each step above that applies a file, and that file, in the order of its options."""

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
    attachments = itertools.chain.from_iterable(lineage.attachments for lineage in lineages)
    return lineages[0].but(
        draws=max(lineage.draws for lineage in lineages),
        attachments=tuple(dict.fromkeys(attachments)),
    )
