"""A Hugging Face tokenizer that takes and gives Arrow columns.

The library gets each text by itself, and pairs are put together here. Given pairs, it raises an
exception inside for every one and lets go of the GIL twice, which stalls the other workers.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tokenizers
from numpy.typing import NDArray

from recordmill.transforms.text import _tokens
from recordmill.transforms.text.token_layout import USUAL_LAYOUT, Layout
from recordmill.transforms.text.token_template import Template

_Numbers = NDArray[np.int32]


class Tokens(NamedTuple):
    lists: list[pa.Array]
    """The ids and, unless only those are wanted, the mask and the segment ids."""
    truncated: int


class _Column:
    """The library's encodings of one column's texts, in groups that know their rows."""

    def __init__(self, groups: Sequence[tuple[NDArray[np.intp], list[Any]]]) -> None:
        self._groups = groups
        self.lengths = np.empty(sum(len(rows) for rows, _ in groups), np.int32)
        for rows, encodings in groups:
            self.lengths[rows] = np.fromiter(map(len, encodings), np.int32, len(rows))

    def copy(self, starts: _Numbers, counts: _Numbers, ids: _Numbers, from_end: bool) -> None:
        for rows, encodings in self._groups:
            _tokens.copy_ids(encodings, starts[rows], counts[rows], ids, from_end)


class BatchTokenizer:
    """Threads may share it. Raises `ValueError` if `content` is not a tokenizer.json."""

    def __init__(self, content: bytes) -> None:
        # The job's workers already fill the cores.
        tokenizers.set_max_threads(1)
        loaded = tokenizers.Tokenizer.from_str(content.decode())
        self.pad_id = loaded.padding and loaded.padding.pad_id
        padding, truncation = loaded.padding or tokenizers.Padding(), loaded.truncation
        self.layout = Layout(
            padding.direction,
            truncation.direction if truncation else "right",
            truncation.strategy if truncation else "longest_first",
            padding.pad_type_id,
        )
        """What the file itself says."""
        self.compiled = loaded.compile()
        self.ids = max(
            self.compiled.get_vocab_size(), max(self.compiled.added_tokens, default=0) + 1
        )
        self.template = functools.cache(functools.partial(Template, loaded.post_processor))
        self._for_ascii = self._compile_for_ascii(loaded)

    def _compile_for_ascii(self, loaded: Any) -> Any:
        """BERT's normaliser is slow, though all it does to plain ASCII is lower it."""
        added = (token.content for token in self.compiled.added_tokens.values())
        # Added tokens go through the normaliser too.
        plain = all(token.isascii() and token.isprintable() for token in added)
        if not (plain and isinstance(loaded.normalizer, tokenizers.normalizers.BertNormalizer)):
            return None
        lowers = loaded.normalizer.lowercase
        loaded.normalizer = tokenizers.normalizers.Lowercase() if lowers else None
        return loaded.compile()

    def encode(
        self,
        texts: Sequence[pa.Array],
        limit: int | None,
        width: int | None,
        pad_id: int,
        layout: Layout = USUAL_LAYOUT,
    ) -> Tokens:
        """Each row's one or two texts in at most `limit` tokens, padded to `width`."""
        template = self.template(len(texts), layout.eos_id)
        columns = [self._column(own, layout.specials_as_text) for own in texts]
        whole = [column.lengths for column in columns]
        kept = template.truncated(whole, limit, layout.strategy) if limit else whole
        lengths = sum(kept, np.full_like(kept[0], template.added))
        offsets = np.zeros(len(lengths) + 1, np.int32)
        np.cumsum(np.full_like(lengths, width) if width else lengths, out=offsets[1:])
        starts = offsets[1:] - lengths if layout.padding_side == "left" else offsets[:-1].copy()
        fillers = [pad_id] if layout.only_ids else [pad_id, 0, layout.pad_type_id]
        ids, *others = (np.full(offsets[-1], filler, np.int32) for filler in fillers)
        if others:
            _tokens.fill(1, starts, lengths, others[0])
        for slot in template.slots:
            if slot.text is None:
                counts = np.ones_like(starts)
                ids[starts] = slot.token
            else:
                counts = kept[slot.text]
                columns[slot.text].copy(starts, counts, ids, layout.truncation_side == "left")
            if others:
                _tokens.fill(slot.segment, starts, counts, others[1])
            starts += counts
        lists = [
            pa.FixedSizeListArray.from_arrays(own, width)
            if width
            else pa.ListArray.from_arrays(offsets, own)
            for own in (ids, *others)
        ]
        return Tokens(lists, int(np.not_equal(kept, whole).any(axis=0).sum()))

    def _column(self, texts: pa.Array, specials_as_text: bool) -> _Column:
        encode = functools.partial(bare_encodings, encode_special_tokens=specials_as_text)
        if self._for_ascii is None:
            return _Column([(np.arange(len(texts)), encode(self.compiled, texts.to_pylist()))])
        plain = pc.ascii_is_printable(texts).to_numpy(zero_copy_only=False)
        choices = (self._for_ascii, plain), (self.compiled, ~plain)
        return _Column(
            [(own.nonzero()[0], encode(by, texts.filter(own).to_pylist())) for by, own in choices]
        )


def bare_encodings(compiled: Any, texts: Sequence[str], **options: bool) -> list[Any]:
    encodings: list[Any] = compiled.encode_batch(
        texts, add_special_tokens=False, padding=None, truncation=None, **options
    )
    return encodings
