"""A Hugging Face tokenizer that takes and gives Arrow columns.

The library gets each text by itself, and pairs are put together here. Given pairs, it raises an
exception inside for every one and lets go of the GIL twice, which stalls the other workers.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tokenizers
from numpy.typing import NDArray

from recordmill.transforms.text import _tokens
from recordmill.transforms.text.token_template import Template

_Numbers = NDArray[np.int32]


class Tokens(NamedTuple):
    lists: list[pa.Array]
    """The ids, the mask and the segment ids."""
    truncated: int


class _Column:
    """The library's encodings of one column's texts, in groups that know their rows."""

    def __init__(self, groups: Sequence[tuple[NDArray[np.intp], list[Any]]]) -> None:
        self._groups = groups
        self.lengths = np.empty(sum(len(rows) for rows, _ in groups), np.int32)
        for rows, encodings in groups:
            self.lengths[rows] = np.fromiter(map(len, encodings), np.int32, len(rows))

    def copy(self, starts: _Numbers, counts: _Numbers, ids: _Numbers) -> None:
        for rows, encodings in self._groups:
            _tokens.copy_ids(encodings, starts[rows], counts[rows], ids)


class BatchTokenizer:
    """Threads may share it. Raises `ValueError` if `content` is not a tokenizer.json."""

    def __init__(self, content: bytes) -> None:
        # The job's workers already fill the cores.
        tokenizers.set_max_threads(1)
        loaded = tokenizers.Tokenizer.from_str(content.decode())
        self.pad_id = loaded.padding and loaded.padding.pad_id
        self.compiled = loaded.compile()
        self.templates = {texts: Template(loaded.post_processor, texts) for texts in (1, 2)}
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

    def encode(
        self, texts: Sequence[pa.Array], limit: int | None, width: int | None, pad_id: int
    ) -> Tokens:
        """Each row's one or two texts in at most `limit` tokens, padded to `width`."""
        template, columns = self.templates[len(texts)], [self._column(own) for own in texts]
        whole = [column.lengths for column in columns]
        kept = template.truncated(whole, limit) if limit else whole
        lengths = sum(kept, np.full_like(kept[0], template.added))
        offsets = np.zeros(len(lengths) + 1, np.int32)
        np.cumsum(np.full_like(lengths, width) if width else lengths, out=offsets[1:])
        ids = np.full(offsets[-1], pad_id, np.int32)
        mask, segments = np.zeros_like(ids), np.zeros_like(ids)
        starts = offsets[:-1].copy()
        _tokens.fill(1, starts, lengths, mask)
        for slot in template.slots:
            if slot.text is None:
                counts = np.ones_like(starts)
                ids[starts] = slot.token
            else:
                counts = kept[slot.text]
                columns[slot.text].copy(starts, counts, ids)
            _tokens.fill(slot.segment, starts, counts, segments)
            starts += counts
        lists = [
            pa.FixedSizeListArray.from_arrays(own, width)
            if width
            else pa.ListArray.from_arrays(offsets, own)
            for own in (ids, mask, segments)
        ]
        return Tokens(lists, int(np.not_equal(kept, whole).any(axis=0).sum()))

    def _column(self, texts: pa.Array) -> _Column:
        if self._for_ascii is None:
            return _Column([(np.arange(len(texts)), _bare(self.compiled, texts))])
        plain = pc.ascii_is_printable(texts).to_numpy(zero_copy_only=False)
        choices = (self._for_ascii, plain), (self.compiled, ~plain)
        return _Column(
            [(own.nonzero()[0], _bare(compiled, texts.filter(own))) for compiled, own in choices]
        )


def _bare(compiled: Any, texts: pa.Array) -> list[Any]:
    encodings: list[Any] = compiled.encode_batch(
        texts.to_pylist(), add_special_tokens=False, padding=None, truncation=None
    )
    return encodings
