"""Preference pairs to the ids of their prompt and of both answers."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from recordmill.engine.compute.batch import Batch, Stream, with_columns
from recordmill.engine.runtime.task import TaskContext
from recordmill.transforms.chat.chat_encoder import ChatEncoder, ChatSettings
from recordmill.transforms.chat.encoding import drop
from recordmill.transforms.chat.labels import Example, Ids, Tokens
from recordmill.transforms.chat.messages import BadChatError, Message, as_list
from recordmill.transforms.chat.reading import ChatReader
from recordmill.transforms.chat.shapes import Record, Shape, holds_messages, turns_of
from recordmill.transforms.packing.sequences import as_lists
from recordmill.transforms.text.batch_tokenizer import BatchTokenizer

OUTPUTS = ("prompt_ids", "chosen_ids", "rejected_ids")
_SIDES = ("chosen", "rejected")
_SPEAKER = re.compile(r"\n\n(Human|Assistant): ?")


def read_pair(shape: Shape, record: Record) -> tuple[list[Message], ...]:
    """The messages of the prompt, and of each answer."""
    given = None
    if record.get("messages"):
        given = shape.read(as_list(record["messages"], "messages"))
    elif record.get("question"):
        given = shape.read(shape.asked(record))
    sides = [_side(shape, record, name, given is None) for name in _SIDES]
    if given is not None and all(side[0]["role"] == "assistant" for side in sides):
        # A column of messages may already end in the better answer.
        is_answered = list(map(_said, given[-len(sides[0]) :])) == list(map(_said, sides[0]))
        prompt, answers = given[: -len(sides[0])] if is_answered else given, sides
    else:
        shared = _shared(*sides)
        prompt, answers = sides[0][:shared], [side[shared:] for side in sides]
        if not prompt and all(answer[0]["role"] == "assistant" for answer in answers):
            raise BadChatError("the pair has no prompt. Name its column in `prompt`")
        if any(answer[0]["role"] != "assistant" for answer in answers):
            raise BadChatError(
                f"the prompts of `chosen` and `rejected` differ, from message {shared + 1} on"
            )
        is_text = "question" in record and not holds_messages(record["question"])
        if given is not None and not _agrees(given, prompt, is_text):
            raise BadChatError("the prompt differs from the one that `chosen` and `rejected` hold")
    for name, answer in zip(_SIDES, answers, strict=True):
        if others := [one["role"] for one in answer if one["role"] != "assistant"]:
            raise BadChatError(
                f"the answer in `{name}` goes on with a {others[0]} message, which would be "
                "trained on"
            )
    return prompt, *answers


def _side(shape: Shape, record: Record, name: str, may_be_transcript: bool) -> list[Message]:
    value = record[name]
    if may_be_transcript and isinstance(value, str) and _SPEAKER.match(value):
        _, *parts = _SPEAKER.split(value)
        value = [{"role": r, "content": t} for r, t in zip(parts[::2], parts[1::2], strict=True)]
    try:
        messages = shape.read(turns_of(value, "assistant") if value != [] else [])
    except BadChatError as bad:
        raise BadChatError(f"in `{name}`, {bad}") from None
    if not any(message["role"] == "assistant" for message in messages):
        raise BadChatError(f"`{name}` holds no answer of the assistant")
    return messages


def _said(message: Message) -> dict[str, Any]:
    return {key: value for key, value in message.items() if key != "weight"}


def _shared(chosen: list[Message], rejected: list[Message]) -> int:
    """How many messages both begin with, before the assistant's turn in which they part."""
    count, most = 0, min(len(chosen), len(rejected)) - 1
    while count < most and _said(chosen[count]) == _said(rejected[count]):
        count += 1
    while count and chosen[count - 1]["role"] == "assistant" == chosen[count]["role"]:
        count -= 1
    return count


def _agrees(given: list[Message], prompt: list[Message], is_text: bool) -> bool:
    """Beside whole conversations, a column may hold their start or only their question."""
    if not is_text:
        return all(_said(one) == _said(other) for one, other in zip(given, prompt, strict=False))
    asked = [str(one["content"]).strip() for one in prompt if one["role"] == "user"]
    return str(given[-1]["content"]).strip() in asked


@dataclass(frozen=True)
class EncodePairs:
    reader: ChatReader
    settings: ChatSettings
    max_length: int | None
    schema: pa.Schema

    def __call__(self, stream: Stream, context: TaskContext, side: BatchTokenizer) -> Stream:
        encoder = self.settings.encoder(side, context)
        make = functools.partial(self._examples, encoder)
        for rows, made in self.reader.batches(stream, context, make):
            chosen, rejected = map(encoder.tokens, zip(*made, strict=True))
            yield self._encoded(rows, chosen, rejected, context)

    def _examples(self, encoder: ChatEncoder, record: Record) -> list[Example]:
        prompt, *answers = read_pair(self.reader.shape, record)
        examples = []
        for answer in answers:
            chat = self.reader.shape.completed([*prompt, *answer], record)
            end = len(chat.messages)
            examples.append(encoder.example(chat, tuple(range(end - len(answer), end))))
        start = min(example.spans[0][0] for example in examples)
        if len({example.text[:start] for example in examples}) > 1:
            raise BadChatError("the chat template writes another prompt for each of the answers")
        return examples

    def _encoded(
        self, rows: Batch, chosen: Tokens, rejected: Tokens, context: TaskContext
    ) -> Batch:
        parts = [_parted(*pair) for pair in zip(_each(chosen), _each(rejected), strict=True)]
        is_tie = np.array([np.array_equal(one, other) for _, one, other in parts])
        longest = np.maximum(np.diff(chosen.edges), np.diff(rejected.edges))
        long = (longest > (self.max_length or longest.max())) & ~is_tie
        drop(context, is_tie, "pair(s) whose answers are the same")
        drop(context, long, f"pair(s) of over {self.max_length} tokens")
        columns = {
            name: as_lists(np.cumsum([0, *map(len, lists)]), pa.array(np.concatenate(lists)))
            for name, lists in zip(OUTPUTS, zip(*parts, strict=True), strict=True)
        }
        return with_columns(rows, self.schema, columns).keep(~(is_tie | long))


def _each(tokens: Tokens) -> list[tuple[Ids, int]]:
    """Each example's ids, and the place of the first that is trained on."""
    rows = map(slice, tokens.edges[:-1], tokens.edges[1:])
    return [(tokens.ids[row], int(tokens.is_trained[row].argmax())) for row in rows]


def _parted(chosen: tuple[Ids, int], rejected: tuple[Ids, int]) -> tuple[Ids, Ids, Ids]:
    """An answer's first characters may change the last token before them."""
    (one, other), cut = (chosen[0], rejected[0]), min(chosen[1], rejected[1])
    cut = min(np.flatnonzero(one[:cut] != other[:cut]).tolist(), default=cut)
    return one[:cut], one[cut:], other[cut:]
