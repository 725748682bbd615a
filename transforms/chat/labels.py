"""From spans of characters to the tokens that they cover.

The tokenizer gives no offsets. But it never merges across an added token, so an edge is found by
tokenising only the text from the last such token up to that edge.
"""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recordmill.transforms.chat.marks import Span
from recordmill.transforms.chat.turns import any_of
from recordmill.transforms.text import _tokens
from recordmill.transforms.text.batch_tokenizer import BatchTokenizer

Ids = NDArray[np.int32]
_SHORT_TEXT = 64


class Example(NamedTuple):
    text: str
    spans: Sequence[Span]
    encode: Callable[[str], Ids] | None = None
    """What gives the ids of this text and its parts, if the usual tokenizer must not."""


class Tokens(NamedTuple):
    """Those of several examples, end to end."""

    ids: Ids
    is_trained: NDArray[np.bool_]
    edges: NDArray[np.int64]


class Labeller:
    def __init__(self, tokenizer: BatchTokenizer) -> None:
        self._encoder = tokenizer.encoder
        added = {id: t.content for id, t in self._encoder.added_tokens.items() if t.content.strip()}
        self.added_tokens = any_of(added.values())
        self._is_added = np.zeros(tokenizer.ids, bool)
        self._is_added[list(added)] = True
        self._header_ids = functools.lru_cache(maxsize=256)(self._ids_of)

    def tokens(self, examples: Sequence[Example]) -> Tokens:
        """A token that reaches into a span is trained on."""
        ids, edges = self._ids(examples)
        added = np.flatnonzero(self._is_added[ids])
        places, firsts = added.tolist(), np.searchsorted(added, edges).tolist()
        is_trained, starts = np.zeros(len(ids), bool), edges.tolist()
        for n, example in enumerate(examples):
            row = starts[n], starts[n + 1]
            for start, end in self._covered(example, ids, row, places[firsts[n] : firsts[n + 1]]):
                is_trained[start:end] = True
        return Tokens(ids, is_trained, edges)

    def _ids(self, examples: Sequence[Example]) -> tuple[Ids, NDArray[np.int64]]:
        encodings = self._encoder.encode(["" if one.encode else one.text for one in examples])
        apart = {n: one.encode(one.text) for n, one in enumerate(examples) if one.encode}
        counts = np.fromiter(map(len, encodings), np.int32, len(encodings))
        lengths = counts.copy()
        lengths[list(apart)] = [len(ids) for ids in apart.values()]
        edges = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
        ids = np.empty(edges[-1], np.int32)
        _tokens.copy_ids(encodings, edges[:-1].astype(np.int32), counts, ids)
        for number, row in apart.items():
            ids[edges[number] : edges[number + 1]] = row
        return ids, edges

    def _ids_of(self, text: str) -> Ids:
        return self._ids([Example(text, ())])[0]

    def _covered(self, example: Example, ids: Ids, row: Span, places: list[int]) -> list[Span]:
        """`row` is where the example lies in `ids`, and `places` where its added tokens do."""
        text, spans, encode = example
        anchors = [match.span() for match in self.added_tokens.finditer(text)] if spans else []
        if len(anchors) != len(places):
            anchors = []

        def token_at(edge: int, is_end: bool) -> int:
            last = bisect.bisect_left(anchors, (edge, 0)) - 1
            if last >= 0 and anchors[last][1] >= edge:
                return places[last] + (is_end or anchors[last][1] == edge)
            start, first = (anchors[last][0], places[last]) if last >= 0 else (0, row[0])
            usual = self._header_ids if edge - start < _SHORT_TEXT else self._ids_of
            before = (encode or usual)(text[start:edge])
            after = first + len(before)
            if after <= row[1] and ids[first:after].tobytes() == before.tobytes():
                return after
            return first + self._covering(before, ids[first : row[1]], is_end)

        return [(token_at(start, False), token_at(end, True)) for start, end in spans]

    def _covering(self, start: Ids, whole: Ids, rounds_up: bool) -> int:
        """How many tokens of the whole text spell what `start` does.

        What follows a text can change how its last characters are cut into tokens.
        """

        def spelt(ids: Ids) -> str:
            return self._encoder.decode(ids.tolist())

        differing = np.flatnonzero(start[: len(whole)] != whole[: len(start)])
        if not len(differing):
            return len(whole)
        count, wanted = int(differing[0]), spelt(start)
        while count < len(whole) and wanted.startswith(spelt(whole[: count + 1])):
            count += 1
        return count + (rounds_up and spelt(whole[:count]) != wanted)
