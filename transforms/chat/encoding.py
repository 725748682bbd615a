"""A stream of conversations to their ids and labels. Jinja takes one conversation at a time."""

from __future__ import annotations

import datetime
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from recordmill.engine.compute.batch import Batch, Stream, with_columns
from recordmill.engine.compute.streams import in_slices
from recordmill.engine.runtime.metrics import FILTERED
from recordmill.engine.runtime.row_names import RowNames
from recordmill.engine.runtime.task import RejectingContext, TaskContext
from recordmill.transforms.chat.labels import Ids, Labeller
from recordmill.transforms.chat.shapes import BadChatError, Chat, Shape
from recordmill.transforms.chat.template import ChatTemplate, Span
from recordmill.transforms.chat.turns import Turns
from recordmill.transforms.text.batch_tokenizer import BatchTokenizer
from recordmill.transforms.text.token_layout import IGNORED_LABEL

ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class EncodeChats:
    shape: Shape
    templates: tuple[str, str]
    """For conversations without tools, and with them."""
    variables: Mapping[str, Any]
    date: datetime.date | None
    train_on: Sequence[str]
    max_length: int | None
    budget: int
    keeps_content: bool
    takes_special_tokens: bool
    names: RowNames
    given: pa.Schema
    schema: pa.Schema

    def __call__(self, stream: Stream, context: TaskContext, side: BatchTokenizer) -> Stream:
        labeller, *turns = context.task.staging_area.once(
            f"chat {context.label}", lambda: self._tools(side)
        )
        for rows in in_slices(stream, ROWS_AT_ONCE):
            with RejectingContext(
                context.task, context.label, self.budget, int(rows.ids[0]), self.keeps_content
            ) as rejecting:
                records = zip(self.shape.records(rows.data, self.given), rows.ids, strict=True)
                chats = [self._rendered(*pair, turns, labeller, rejecting) for pair in records]
            context.task.staging_area.heartbeat()
            good = rows.keep(np.array([chat is not None for chat in chats]))
            yield self._encoded(good, [chat for chat in chats if chat], labeller, context)

    def _tools(self, tokenizer: BatchTokenizer) -> list[Any]:
        labeller = Labeller(tokenizer)
        templates = (ChatTemplate(source, self.variables, self.date) for source in self.templates)
        return [
            labeller,
            *(Turns(template, self.train_on, labeller.added_tokens) for template in templates),
        ]

    def _rendered(
        self,
        record: dict[str, Any],
        id: int,
        turns: Sequence[Turns],
        labeller: Labeller,
        context: TaskContext,
    ) -> tuple[str, list[Span]] | None:
        try:
            chat = self.shape.chat(record)
            renderer = turns[bool(chat.tools)]
            text, spans = renderer.trained(chat)
            if not any(start < end for start, end in spans):
                raise BadChatError("the chat template writes nothing for the turns to train on")
            text.encode()
            _require_calls_written(chat, renderer.template.source)
            if not self.takes_special_tokens:
                _require_plain_text(chat, labeller)
        except (BadChatError, UnicodeEncodeError) as bad:
            (key, path), *_ = self.shape.paths.items()
            content = json.dumps(record[key], ensure_ascii=False).encode(errors="backslashreplace")
            cause = bad if isinstance(bad, BadChatError) else "it holds half of a surrogate pair"
            reason = f"{cause}. Correct it, or raise max_bad_rows."
            context.reject(self.names.error(reason, id, context, str(path)), content)
            return None
        return text, spans

    def _encoded(
        self,
        rows: Batch,
        chats: Sequence[tuple[str, list[Span]]],
        labeller: Labeller,
        context: TaskContext,
    ) -> Batch:
        whole = labeller.ids([text for text, _ in chats])
        labels = [
            labeller.labels(text, ids, spans)[: self.max_length]
            for (text, spans), ids in zip(chats, whole, strict=True)
        ]
        columns = {
            "input_ids": _lists([ids[: self.max_length] for ids in whole]),
            "labels": _lists(labels),
        }
        trained = np.array([np.count_nonzero(row != IGNORED_LABEL) for row in labels], np.int64)
        context.count("tokens_trained", int(trained.sum()))
        if cut := sum(len(ids) > len(kept) for ids, kept in zip(whole, labels, strict=True)):
            context.count("rows_truncated", cut)
            context.warn(
                f"step '{context.label}' truncated {{count}} row(s) to {self.max_length} tokens.",
                cut,
            )
        if idle := int((trained == 0).sum()):
            context.count(FILTERED, idle)
            context.warn(
                f"step '{context.label}' dropped {{count}} row(s) with nothing left to train on.",
                idle,
            )
        return with_columns(rows, self.schema, columns).keep(trained > 0)


def _lists(parts: Sequence[Ids]) -> pa.Array:
    offsets = np.cumsum([0, *map(len, parts)], dtype=np.int32)
    return pa.ListArray.from_arrays(offsets, np.concatenate([np.empty(0, np.int32), *parts]))


def _require_calls_written(chat: Chat, template: str) -> None:
    has_calls = any(message.get("tool_calls") for message in chat.messages)
    for key, is_given in (("tools", chat.tools), ("tool_calls", has_calls)):
        if is_given and key not in template:
            raise BadChatError(
                f"the chat template leaves out its `{key}`. Give a `template` that writes them"
            )


def _require_plain_text(chat: Chat, labeller: Labeller) -> None:
    for number, message in enumerate(chat.messages, 1):
        if isinstance(text := message.get("content"), str) and labeller.special.search(text):
            raise BadChatError(
                f"message {number} spells out a special token, which could forge a turn. If it is "
                "meant as that token, set `special_tokens_in_text: special`"
            )
