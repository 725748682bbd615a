"""A stream of conversations to their ids and labels. Jinja takes one conversation at a time."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordmill import resources
from recordmill.batches import edges_of, groups
from recordmill.engine.compute.batch import Batch, Stream, with_columns
from recordmill.engine.runtime.metrics import ADDED, FILTERED
from recordmill.engine.runtime.task import TaskContext
from recordmill.transforms.chat.chat_encoder import ChatEncoder, ChatSettings
from recordmill.transforms.chat.labels import Example, Tokens
from recordmill.transforms.chat.messages import BadChatError, Chat
from recordmill.transforms.chat.reading import ChatReader
from recordmill.transforms.chat.shapes import Record
from recordmill.transforms.packing.sequences import as_lists, positions
from recordmill.transforms.relational.growth import child_ids
from recordmill.transforms.text.batch_tokenizer import BatchTokenizer
from recordmill.transforms.text.token_layout import IGNORED_LABEL


@dataclass(frozen=True)
class EncodeChats:
    reader: ChatReader
    settings: ChatSettings
    roles: Sequence[str]
    only_last: bool
    per_turn: bool
    prompt_only: bool
    max_length: int | None
    schema: pa.Schema

    def __call__(self, stream: Stream, context: TaskContext, side: BatchTokenizer) -> Stream:
        encoder = self.settings.encoder(side, context)
        make = functools.partial(self._examples, encoder, context)
        for rows, made in self.reader.batches(stream, context, make):
            counts = np.fromiter(map(len, made), np.int64, len(made))
            parents, ranks = np.arange(rows.size).repeat(counts), positions(edges_of(counts))
            context.count(ADDED, len(parents) - rows.size)
            examples, start = (example for row in made for example in row), 0
            for group in groups(examples, lambda one: len(one.text), resources.sizes().batch):
                taken = slice(start, start := start + len(group))
                some = rows.take(parents[taken])
                if self.per_turn:
                    some = Batch(some.data, child_ids(some.ids, ranks[taken]))
                yield self._encoded(some, encoder.tokens(group), context)

    def _examples(
        self, encoder: ChatEncoder, context: TaskContext, record: Record
    ) -> list[Example]:
        chat = self.reader.shape.chat(record)
        if self.prompt_only and not self.per_turn:
            examples = [encoder.example(_before(chat, _end_of_prompt(chat)), (), True)]
        elif self.prompt_only:
            examples = [encoder.example(_before(chat, n), (), True) for n in self._trained(chat)]
        elif self.per_turn:
            examples = [encoder.example(_before(chat, n + 1), (n,)) for n in self._trained(chat)]
        else:
            examples = [encoder.example(chat, self._trained(chat))]
        if encoder.omits_arguments(chat):
            context.warn(
                f"step '{context.label}': the chat template writes only the names of tool calls, "
                "and not their arguments, in {count} row(s)."
            )
        return examples

    def _trained(self, chat: Chat) -> tuple[int, ...]:
        numbers = [n for n, message in enumerate(chat.messages) if message["role"] in self.roles]
        numbers = numbers[-1:] if self.only_last else numbers
        if trained := tuple(n for n in numbers if chat.messages[n].get("weight") != 0):
            return trained
        raise BadChatError(f"the conversation has no {' or '.join(self.roles)} turn to train on")

    def _encoded(self, rows: Batch, tokens: Tokens, context: TaskContext) -> Batch:
        ids, is_trained, edges = tokens
        lengths, label = np.diff(edges), context.label
        long = lengths > (self.max_length or lengths.max())
        if self.prompt_only:
            drop(context, long, f"prompt(s) of over {self.max_length} tokens")
            columns = {"input_ids": as_lists(edges, pa.array(ids))}
            return with_columns(rows, self.schema, columns).keep(~long)
        if self.max_length and long.any():
            kept = positions(edges) < self.max_length
            ids, is_trained, edges = ids[kept], is_trained[kept], edges_of(kept)[edges]
            context.count("rows_truncated", cut := int(long.sum()))
            context.warn(
                f"step '{label}' truncated {{count}} row(s) to {self.max_length} tokens.", cut
            )
        trained = np.diff(edges_of(is_trained)[edges])
        context.count("tokens_trained", int(trained.sum()))
        drop(context, trained == 0, "row(s) with nothing left to train on")
        values = {"input_ids": ids, "labels": np.where(is_trained, ids, IGNORED_LABEL)}
        columns = {name: as_lists(edges, pa.array(flat)) for name, flat in values.items()}
        return with_columns(rows, self.schema, columns).keep(trained > 0)


def drop(context: TaskContext, dropped: np.ndarray, what: str) -> None:
    if count := int(dropped.sum()):
        context.count(FILTERED, count)
        context.warn(f"step '{context.label}' dropped {{count}} {what}.", count)


def _before(chat: Chat, number: int) -> Chat:
    if not number:
        raise BadChatError("no message stands before the assistant's")
    return Chat(chat.messages[:number], chat.tools, chat.variables)


def _end_of_prompt(chat: Chat) -> int:
    """An answer at the end is left out."""
    others = (n for n, message in enumerate(chat.messages, 1) if message["role"] != "assistant")
    return max(others, default=0)
