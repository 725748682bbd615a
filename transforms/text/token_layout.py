"""How tokens are laid out in a row, beyond what the post-processor says."""

from __future__ import annotations

from typing import Literal, NamedTuple

Side = Literal["left", "right"]
IGNORED_LABEL = -100
"""The label of a token that is not trained on."""


class Layout(NamedTuple):
    padding_side: Side = "right"
    truncation_side: Side = "right"
    strategy: str = "longest_first"
    pad_type_id: int = 0
    eos_id: int | None = None
    """Ends every row, unless the post-processor already does so with it."""
    specials_as_text: bool = False
    only_ids: bool = False


USUAL_LAYOUT = Layout()
