"""Encodes each common word once, for `tokenizers` 0.23, which is slow at finding words.

Texts are cut where an ASCII letter meets a space, a line break or a stop. Most pre-tokenizers cut
there too, and then the pieces' ids are those of the whole.
"""

from __future__ import annotations

import re
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import tokenizers
from numpy.typing import NDArray

from recordmill.batches import edges_of

Encode = Callable[[Sequence[str]], list[list[int]]]

_STOPS = " \n.,?!"
_CUT = re.compile(f"(?<=[A-Za-z])(?=[{_STOPS}])")
_SAMPLE = "".join(
    f"{word}{stop}{after}"
    for word in ("of", "The", "it's", "A")
    for stop in _STOPS
    for after in ("", "the ", " ", "\n", "1")
)
# For each byte: 1 for a letter, and 2 for a stop.
_CLASSES = bytes((chr(n) in string.ascii_letters) + 2 * (chr(n) in _STOPS) for n in range(256))
_MOST_WORDS, _LONGEST_WORD = 100_000, 48


def suits(tokenizer: Any, encode: Encode) -> bool:
    if tokenizer.pre_tokenizer is None or not isinstance(
        tokenizer.normalizer, tokenizers.normalizers.NFC | None
    ):
        return False
    for token in tokenizer.get_added_tokens_decoder().values():
        if token.single_word or _CUT.search(token.content + " " * token.rstrip):
            return False
    ends = {end for _, (_, end) in tokenizer.pre_tokenizer.pre_tokenize_str(_SAMPLE)}
    whole, *pieces = encode([_SAMPLE, *_CUT.split(_SAMPLE)])
    cuts = {cut.start() for cut in _CUT.finditer(_SAMPLE)}
    return cuts <= ends and whole == [id for piece in pieces for id in piece]


class WordCache:
    def __init__(self, encode: Encode) -> None:
        self._encode = encode
        self._known: dict[str, bytes] = {}

    def encode(self, texts: Sequence[str]) -> list[NDArray[np.int64]]:
        encoded = [text.encode() for text in texts]
        data, starts = b"".join(encoded), edges_of(np.fromiter(map(len, encoded), np.int64))
        classes = np.frombuffer(data.translate(_CLASSES), np.uint8)
        is_edge = np.zeros(len(data) + 1, bool)
        is_edge[1:-1] = (classes[:-1] == 1) & (classes[1:] == 2)
        is_edge[starts] = True
        edges = np.flatnonzero(is_edge)
        buffers = [None, pa.py_buffer(edges), pa.py_buffer(data)]
        words = pa.Array.from_buffers(
            pa.large_string(), len(edges) - 1, buffers
        ).dictionary_encode()
        spelt = pa.array(self._ids(words.dictionary.to_pylist()), pa.large_binary()).take(
            words.indices
        )
        _, offsets, values = spelt.buffers()
        places = np.frombuffer(offsets, np.int64)[np.searchsorted(edges, starts)] // 8
        ids = np.frombuffer(values or b"", np.int64, places[-1]).copy()
        return np.split(ids, places[1:-1])

    def _ids(self, words: list[str]) -> list[bytes | None]:
        found = list(map(self._known.get, words))
        new = [number for number, ids in enumerate(found) if ids is None]
        for number, ids in zip(new, self._encode([words[number] for number in new]), strict=True):
            found[number] = packed = np.array(ids, np.int64).tobytes()
            if len(self._known) < _MOST_WORDS and len(words[number]) <= _LONGEST_WORD:
                self._known[words[number]] = packed
        return found
