"""One interface to `tokenizers` 1.x and to 0.23, which `transformers` needs."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray

from recordmill.transforms.text import word_cache
from recordmill.transforms.text.token_layout import Layout

_COMPILES = hasattr(tokenizers.Tokenizer, "compile")
_FEW_CHARACTERS = 4096


def parse(content: bytes) -> Any:
    """The library's tokenizer, which can still be changed. Raises `ValueError`."""
    # The job's workers already fill the cores.
    if _COMPILES:
        tokenizers.set_max_threads(1)
    else:
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    try:
        return tokenizers.Tokenizer.from_str(content.decode())
    except Exception as invalid:  # 0.23 raises no narrower class.
        raise ValueError(str(invalid)) from None


def stored_layout(parsed: Any) -> tuple[Layout, int | None]:
    """What the file says of padding and truncation, and its padding token."""

    def said(settings: Any, key: str, default: Any) -> Any:
        return settings.get(key) if isinstance(settings, dict) else getattr(settings, key, default)

    padding, truncation = parsed.padding, parsed.truncation
    layout = Layout(
        said(padding, "direction", "right"),
        said(truncation, "direction", "right"),
        said(truncation, "strategy", "longest_first"),
        said(padding, "pad_type_id", 0),
    )
    return layout, said(padding, "pad_id", None)


def runnable(parsed: Any) -> Any:
    return parsed.compile() if _COMPILES else parsed


class _Encoding:
    """What 1.x gives for a text."""

    __slots__ = ("ids_dlpack",)

    def __init__(self, ids: NDArray[np.int64]) -> None:
        self.ids_dlpack = ids

    def __len__(self) -> int:
        return len(self.ids_dlpack)


class Encoder:
    """Texts to ids, with no token added, padded or cut. Threads may share it.

    It takes `parsed` over, since 0.23 keeps its settings there.
    """

    def __init__(self, parsed: Any, specials_as_text: bool = False) -> None:
        self._library = library = runnable(parsed)
        self.added_tokens: dict[int, Any] = (
            library.added_tokens if _COMPILES else library.get_added_tokens_decoder()
        )
        self.size: int = max(library.get_vocab_size(), max(self.added_tokens, default=0) + 1)
        self.token_to_id, self.id_to_token = library.token_to_id, library.id_to_token
        self.encode: Callable[[Sequence[str]], list[Any]]
        """Each result has a length, and its ids as `ids_dlpack`."""
        if _COMPILES:
            self.encode = functools.partial(
                library.encode_batch,
                add_special_tokens=False,
                encode_special_tokens=specials_as_text,
                padding=None,
                truncation=None,
            )
        else:
            library.no_padding()
            library.no_truncation()
            library.encode_special_tokens = specials_as_text
            suits = word_cache.suits(library, self._lists)
            self._words = word_cache.WordCache(self._lists) if suits else None
            self.encode = self._encode_by_old

    def _lists(self, texts: Sequence[str]) -> list[list[int]]:
        return [one.ids for one in self._library.encode_batch_fast(texts, add_special_tokens=False)]

    def _encode_by_old(self, texts: Sequence[str]) -> list[Any]:
        if self._words and sum(map(len, texts)) > _FEW_CHARACTERS:
            return list(map(_Encoding, self._words.encode(texts)))
        return [_Encoding(np.array(ids, np.int64)) for ids in self._lists(texts)]

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._library.decode(ids, skip_special_tokens=False))
