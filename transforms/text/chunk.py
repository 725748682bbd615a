"""`Chunk`: a row for each piece of a text.

Texts are cut between words. Where to cut is guessed from the words' own token counts, and then
each piece is tokenized, and shortened if it is too long.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from recordmill.batches import distinct
from recordmill.engine.compute.batch import Batch, Stream, with_columns, with_fields
from recordmill.engine.compute.fields import FieldPath, with_replaced
from recordmill.engine.compute.int64_keys import Int64s
from recordmill.engine.logical.bound_step import BoundStep, Column, StepResources, reading
from recordmill.engine.logical.step import Fingerprint, RowFacts, Signature, Step, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.metrics import ADDED
from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import ConfigError
from recordmill.options import require_extra
from recordmill.transforms.relational import growth
from recordmill.transforms.text.columns import text_bytes, text_field
from recordmill.transforms.text.tokenizer_files import TokenizerFiles

if TYPE_CHECKING:
    from recordmill.transforms.text.batch_tokenizer import BatchTokenizer

_PLACES = ("chunk", "start", "end")
_LONGEST_WORD = 32


@step
class Chunk(Step):
    """Cuts each text into pieces, and adds their number `chunk` and their `start` and `end`.

    A piece is the characters from `start` up to `end`, and together the pieces hold them all.
    """

    _wire_name = "Chunk"

    tokenizer: str
    """As for `tokenize`."""
    length: Annotated[int, pydantic.Field(ge=16, le=1 << 20)]
    """The most tokens in a piece, with those that the tokenizer adds."""
    text: str = "text"
    """The column to cut. The others are repeated. An empty or null text stays one row."""
    overlap: pydantic.NonNegativeInt = 0
    """Up to about this many tokens of a piece's end also start the next."""
    revision: str = "main"
    """The model's branch, tag or commit."""

    def __post_init__(self) -> None:
        require_extra("text", "tokenizers", "huggingface_hub")
        if self.overlap > self.length // 2:
            raise ConfigError("should be at most half of `length`.", key="overlap")

    def signature(self) -> Signature:
        return Signature(rows=RowFacts(ids="derived", depends_on="row"))

    def fingerprint(self) -> Fingerprint:
        return Fingerprint([super().fingerprint().options, self._files.digest])

    @functools.cached_property
    def _files(self) -> TokenizerFiles:
        return TokenizerFiles(self.tokenizer, self.revision)

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        (given,) = inputs
        path = text_field(given, self.text, "text")
        if taken := [name for name in _PLACES if name in given.names]:
            reason = f"it adds a column '{taken[0]}'. Rename yours with select."
            raise ConfigError(reason, key="text")
        self._files.require_settings()
        room = self.length - self._files.loaded.template(1, None).added

        def build(context: BuildContext, builder: PlanBuilder) -> PlanBuilder:
            cut = _Cut(path, room, self.overlap, context.schema)
            return builder.map(cut, context.schema, using=self._files.shipped(context))

        made = {name: Column.of([path.column], definition=name) for name in (*_PLACES, path.column)}
        return BoundStep(
            schema=with_fields(given, [pa.field(name, pa.int64()) for name in _PLACES]),
            reads=[reading([path.column])],
            columns=made,
            resources=StepResources(is_costly=True),
            build=build,
        )


@dataclass(frozen=True)
class _Cut:
    path: FieldPath
    room: int
    overlap: int
    schema: pa.Schema

    def __call__(self, stream: Stream, context: TaskContext, side: BatchTokenizer) -> Stream:
        for rows in stream:
            texts = self.path.values(rows.data)
            words = _Words(texts, min(_LONGEST_WORD, self.room // 2))
            owners, starts, ends = words.pieces(side, self.room, self.overlap)
            counts = np.bincount(owners, minlength=rows.size)
            before, characters = (
                growth.totals(counts),
                growth.totals(pc.utf8_length(words.all).to_numpy()),
            )
            context.count(ADDED, len(owners) - rows.size)
            # Without the whole text, which would be copied for each piece.
            others = with_replaced(
                rows, rows.data.schema, {self.path: pa.nulls(rows.size, pa.string())}
            )
            sizes = counts * growth.row_sizes(others.data.columns) + 2 * growth.row_sizes([texts])
            for parents, ranks in growth.children(counts, sizes):
                own, origins = before[parents] + ranks, characters[words.firsts[parents]]
                pieces = words.between(starts[own], ends[own])
                pieces = pc.if_else(texts.is_null().take(parents), None, pieces)
                made = with_replaced(others.take(parents), rows.data.schema, {self.path: pieces})
                places = ranks, characters[starts[own]] - origins, characters[ends[own]] - origins
                made = with_columns(
                    made, self.schema, dict(zip(_PLACES, map(pa.array, places), strict=True))
                )
                yield Batch(made.data, growth.child_ids(rows.ids[parents], ranks))


class _Words:
    """Texts as runs of words. A word has the spaces after it, and a long one is cut."""

    def __init__(self, texts: pa.Array, longest: int) -> None:
        data, offsets = text_bytes(texts)
        is_space = data[offsets[0] : offsets[-1]] <= ord(" ")
        edges = distinct(offsets, np.flatnonzero(is_space[:-1] & ~is_space[1:]) + 1 + offsets[0])
        extra = (np.diff(edges) - 1) // longest
        ranks = np.arange(extra.sum()) - np.repeat(growth.totals(extra)[:-1], extra)
        within = np.repeat(edges[:-1], extra) + (ranks + 1) * longest
        for _ in range(3):
            within -= data[within] & 0xC0 == 0x80
        edges = distinct(edges, within).astype(np.int32)
        self.all = pa.StringArray.from_buffers(
            len(edges) - 1, pa.py_buffer(edges), pa.py_buffer(data)
        )
        self.firsts = np.searchsorted(edges, offsets)
        """Each text's first word, and then the number of all."""

    def between(self, starts: Int64s, ends: Int64s) -> pa.Array:
        offsets = growth.totals(ends - starts)
        words = self.all.take(
            np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], ends - starts)
        )
        return pc.binary_join(pa.ListArray.from_arrays(offsets.astype(np.int32), words), "")

    def pieces(self, tokenizer: BatchTokenizer, room: int, overlap: int) -> tuple[Int64s, ...]:
        """For each piece in order: its text's number, its first word, and the word after it."""
        coded = pc.ascii_trim_whitespace(self.all).dictionary_encode()
        counts = tokenizer.counts(pc.binary_join_element_wise(" ", coded.dictionary, ""))
        tokens = growth.totals(counts[coded.indices.to_numpy()].astype(np.int64))
        # Where a space is a token, a piece has one or two more than its words.
        guess = room - 2 * int(tokenizer.counts(pa.array([" "]))[0] > 0)
        owners, starts = np.arange(len(self.firsts) - 1), self.firsts[:-1]
        done, allowed, found = starts.copy(), np.full(len(starts), guess), []
        # Each round tries the next piece of every text that is not through.
        while len(owners):
            last = self.firsts[owners + 1]
            ends = np.searchsorted(tokens, tokens[starts] + allowed, "right") - 1
            ends = np.maximum(ends, done + 1).clip(max=last)
            true = tokenizer.counts(self.between(starts, ends))
            is_least = ends <= done + 1
            fits = (true <= room) | (is_least & (starts == done))
            found.append(np.stack([owners, starts, ends])[:, fits])
            shorter = (tokens[ends] - tokens[starts]) * room // true.clip(min=room + 1)
            following = np.searchsorted(tokens, tokens[ends] - overlap).clip(starts + 1, ends)
            following = following if overlap else ends
            starts = np.where(fits, following, np.where(is_least, done, starts))
            allowed = np.where(fits, guess, np.minimum(shorter, allowed - 1))
            done = np.where(fits, ends, done)
            left = ~fits | (done < last)
            owners, starts, done, allowed = (one[left] for one in (owners, starts, done, allowed))
        pieces = np.concatenate(found, axis=1)
        return tuple(pieces[:, np.argsort(pieces[0], kind="stable")])
