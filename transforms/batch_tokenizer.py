"""A Hugging Face tokenizer that takes Arrow columns."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tokenizers


class BatchTokenizer:
    """Threads may share it. Raises `ValueError` if `content` is not a tokenizer.json."""

    def __init__(self, content: bytes) -> None:
        # The job's workers already fill the cores.
        tokenizers.set_max_threads(1)
        loaded = tokenizers.Tokenizer.from_str(content.decode())
        self.pad_id = loaded.padding and loaded.padding.pad_id
        self.compiled = loaded.compile()
        self._for_ascii = self._compile_for_ascii(loaded)

    def _compile_for_ascii(self, loaded: Any) -> Any:
        """BERT's normaliser takes half the time, though all it does to plain ASCII is lower it."""
        added = (token.content for token in self.compiled.added_tokens.values())
        # Added tokens go through the normaliser too.
        plain = all(token.isascii() and token.isprintable() for token in added)
        if not (plain and isinstance(loaded.normalizer, tokenizers.normalizers.BertNormalizer)):
            return None
        lowers = loaded.normalizer.lowercase
        loaded.normalizer = tokenizers.normalizers.Lowercase() if lowers else None
        return loaded.compile()

    def encode(self, columns: Sequence[pa.Array], limit: int | None) -> list[Any]:
        """The library's unpadded encoding of each text, or of each pair of texts."""
        if self._for_ascii is None:
            return _encode(self.compiled, columns, limit)
        plain = functools.reduce(pc.and_, map(pc.ascii_is_printable, columns))
        encodings = np.empty(len(plain), object)
        for compiled, chosen in (self._for_ascii, plain), (self.compiled, pc.invert(plain)):
            own = _encode(compiled, [column.filter(chosen) for column in columns], limit)
            encodings[chosen.to_numpy(zero_copy_only=False)] = np.fromiter(own, object, len(own))
        return encodings.tolist()


def _encode(compiled: Any, columns: Sequence[pa.Array], limit: int | None) -> list[Any]:
    texts = [column.to_pylist() for column in columns]
    return compiled.encode_batch(
        texts[0] if len(texts) == 1 else list(zip(*texts, strict=True)),
        padding=None,
        truncation=tokenizers.Truncation(limit) if limit else None,
    )
