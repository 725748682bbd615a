"""From spans of characters to labels for tokens.

The tokenizer gives no offsets. But it never merges across an added token, so an edge is found by
tokenising only the text from the last such token up to that edge.
"""

from __future__ import annotations

import bisect
import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recordmill.transforms.chat.template import Span
from recordmill.transforms.text.batch_tokenizer import BatchTokenizer, bare_encodings
from recordmill.transforms.text.token_layout import IGNORED_LABEL

Ids = NDArray[np.int32]
_SHORT_TEXT = 64


def _any_of(texts: Sequence[str]) -> re.Pattern[str]:
    longest_first = sorted(texts, key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")


class Labeller:
    def __init__(self, tokenizer: BatchTokenizer) -> None:
        self._compiled = tokenizer.compiled
        added = {id: own for id, own in self._compiled.added_tokens.items() if own.content.strip()}
        self.added_tokens = [own.content for own in added.values()]
        self.special = _any_of([own.content for own in added.values() if own.special])
        self._added = _any_of(self.added_tokens)
        self._is_added = np.zeros(tokenizer.ids, bool)
        self._is_added[list(added)] = True
        self._header_ids = functools.lru_cache(maxsize=64)(self._ids_of)

    def ids(self, texts: Sequence[str]) -> list[Ids]:
        return [_as_array(own) for own in bare_encodings(self._compiled, texts)]

    def _ids_of(self, text: str) -> Ids:
        return self.ids([text])[0]

    def labels(self, text: str, ids: Ids, spans: Sequence[Span]) -> Ids:
        """A token that reaches into a span is trained on."""
        anchors = [match.span() for match in self._added.finditer(text)]
        places = np.flatnonzero(self._is_added[ids]).tolist()
        if len(anchors) != len(places):
            anchors = []

        def tokens_before(edge: int, is_end: bool) -> int:
            last = bisect.bisect_left(anchors, (edge, 0)) - 1
            if last >= 0 and anchors[last][1] >= edge:
                return int(places[last]) + (is_end or anchors[last][1] == edge)
            start, first = (anchors[last][0], places[last]) if last >= 0 else (0, 0)
            own = (self._header_ids if edge - start < _SHORT_TEXT else self._ids_of)(
                text[start:edge]
            )
            return int(first) + self._covering(own, ids[first:], is_end)

        labels = np.full_like(ids, IGNORED_LABEL)
        for start, end in (span for span in spans if span[0] < span[1]):
            trained = slice(tokens_before(start, False), tokens_before(end, True))
            labels[trained] = ids[trained]
        return labels

    def _covering(self, start: Ids, whole: Ids, rounds_up: bool) -> int:
        """How many tokens of the whole text spell what `start` does."""
        differing = np.flatnonzero(start[: len(whole)] != whole[: len(start)])
        if not len(differing):
            return len(start)

        def spelt(ids: Ids) -> str:
            return str(self._compiled.decode(ids.tolist(), skip_special_tokens=False))

        # What follows a text can change how its last characters are cut into tokens.
        count, wanted = int(differing[0]), spelt(start)
        while count < len(whole) and wanted.startswith(spelt(whole[: count + 1])):
            count += 1
        return count + (rounds_up and spelt(whole[:count]) != wanted)


def _as_array(encoding: Any) -> Ids:
    return (
        np.from_dlpack(encoding.ids_dlpack).astype(np.int32)
        if len(encoding)
        else np.empty(0, np.int32)
    )
