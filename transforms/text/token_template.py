"""Where a tokenizer puts its special tokens around a row's texts, and how long those may be."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tokenizers
from numpy.typing import NDArray

from recordmill.errors import DataError
from recordmill.transforms.text.library import runnable


class Slot(NamedTuple):
    text: int | None
    """Which of the row's texts goes here, if `token` does not."""
    token: int
    segment: int


class Template:
    """Learnt from what the post-processor makes of texts that are one known token each."""

    def __init__(self, post_processor: Any, texts: int, eos_id: int | None) -> None:
        special = _probe(post_processor, [0, 1], ["", ""][:texts]).ids
        markers = sorted(set(range(len(special) + 2)) - set(special))[:2]
        probed = _probe(post_processor, markers, ["a", "b"][:texts])
        self.added = len(special)
        self.slots = [
            Slot(markers.index(token) if token in markers else None, token, segment)
            for token, segment in zip(probed.ids, probed.type_ids, strict=True)
        ]
        last = self.slots[-1]
        if eos_id is not None and (last.text, last.token) != (None, eos_id):
            self.slots.append(Slot(None, eos_id, last.segment))
            self.added += 1

    def truncated(
        self, lengths: Sequence[NDArray[np.int32]], limit: int, strategy: str
    ) -> list[NDArray[np.int32]]:
        """How many tokens each text keeps, by the library's rules."""
        room = limit - self.added
        if len(lengths) == 1:
            return [np.minimum(lengths[0], room)]
        first, second = lengths
        if strategy != "longest_first":
            cut, whole = lengths if strategy == "only_first" else lengths[::-1]
            if ((cut + whole > room) & (whole >= room)).any():
                raise DataError(
                    f"this tokenizer cuts {strategy} of a pair, and a row's other text leaves no "
                    "room. Raise `max_length`, or filter such rows out."
                )
            both = [np.minimum(cut, room - whole), whole]
            return both if strategy == "only_first" else both[::-1]
        # Where both are cut, an odd token goes to the longer, or else to the second.
        half = (room + (first > second).astype(np.int32)) // 2
        kept = np.minimum(first, np.maximum(room - second, half))
        return [kept, np.minimum(second, room - kept)]


def _probe(post_processor: Any, markers: Sequence[int], texts: Sequence[str]) -> Any:
    words = tokenizers.models.WordLevel(dict(zip("ab", markers, strict=True)), unk_token="a")
    probe = tokenizers.Tokenizer(words)
    if post_processor is not None:
        probe.post_processor = post_processor
    return runnable(probe).encode_batch([texts[0] if len(texts) == 1 else (texts[0], texts[1])])[0]
