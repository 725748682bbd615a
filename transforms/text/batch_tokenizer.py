"""A Hugging Face tokenizer that takes and gives Arrow columns.

The library gets each text by itself, and pairs are put together here. Given pairs, it raises an
exception inside for every one and lets go of the GIL twice, which stalls the other workers.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tokenizers
from numpy.typing import NDArray

from recordmill.transforms.text import _tokens, library
from recordmill.transforms.text.columns import text_bytes
from recordmill.transforms.text.library import Encoder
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
        self.content = content
        parsed = library.parse(content)
        self.layout, self.pad_id = library.stored_layout(parsed)
        """What the file itself says."""
        self.template = functools.cache(functools.partial(Template, parsed.post_processor))
        self.encoder = Encoder(parsed)
        self.ids = self.encoder.size
        added = self.encoder.added_tokens.values()
        self.special_tokens = [token.content for token in added if token.special]
        # BERT's normaliser is slow, though all it does to plain ASCII is lower it. Added tokens go
        # through the normaliser too.
        self._spares_ascii = isinstance(
            parsed.normalizer, tokenizers.normalizers.BertNormalizer
        ) and all(token.content.isascii() and token.content.isprintable() for token in added)
        self._variant = functools.cache(self._new_variant)

    def _new_variant(self, specials_as_text: bool, for_ascii: bool) -> Encoder:
        if not (specials_as_text or for_ascii):
            return self.encoder
        parsed = library.parse(self.content)
        if for_ascii:
            lowers = parsed.normalizer.lowercase
            normalizers = tokenizers.normalizers
            parsed.normalizer = normalizers.Lowercase() if lowers else normalizers.Sequence([])
        return Encoder(parsed, specials_as_text)

    def spells_special_token(self, texts: pa.Array) -> bool:
        # Most batches lack even the first character of one.
        data, offsets = text_bytes(texts)
        spelt = data[offsets[0] : offsets[-1]].tobytes()
        if not any(first.encode() in spelt for first in {t[:1] for t in self.special_tokens}):
            return False
        pattern = "|".join(re.escape(token) for token in self.special_tokens if token.strip())
        return bool(pattern and pc.any(pc.match_substring_regex(texts, pattern)).as_py())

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

    def counts(self, texts: pa.Array) -> _Numbers:
        """How many tokens each text has, without those that a template adds."""
        return self._column(texts, False).lengths

    def _column(self, texts: pa.Array, specials_as_text: bool) -> _Column:
        usual = self._variant(specials_as_text, False)
        if not self._spares_ascii:
            return _Column([(np.arange(len(texts)), usual.encode(texts.to_pylist()))])
        plain = pc.ascii_is_printable(texts).to_numpy(zero_copy_only=False)
        choices = (self._variant(specials_as_text, True), plain), (usual, ~plain)
        return _Column(
            [(rows.nonzero()[0], by.encode(texts.filter(rows).to_pylist())) for by, rows in choices]
        )
