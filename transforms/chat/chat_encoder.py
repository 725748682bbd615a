"""A tokenizer and its templates, as a worker uses them."""

from __future__ import annotations

import datetime
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from recordmill.engine.runtime.task import TaskContext
from recordmill.transforms.chat.labels import Example, Labeller
from recordmill.transforms.chat.messages import BadChatError, Chat
from recordmill.transforms.chat.rendering import Renderers
from recordmill.transforms.chat.special_text import SpecialText
from recordmill.transforms.text.batch_tokenizer import BatchTokenizer


@dataclass(frozen=True)
class ChatSettings:
    templates: tuple[str, str]
    """For conversations without tools, and with them."""
    variables: Mapping[str, Any]
    date: datetime.date | None
    special_tokens_in_text: str

    def encoder(self, tokenizer: BatchTokenizer, context: TaskContext) -> ChatEncoder:
        make = functools.partial(ChatEncoder, self, tokenizer)
        return context.task.staging_area.once(f"chat {context.label}", make)


class ChatEncoder:
    """`example` renders and checks one conversation, and `tokens` encodes many examples."""

    def __init__(self, settings: ChatSettings, tokenizer: BatchTokenizer) -> None:
        labeller = Labeller(tokenizer)
        self.tokens, self._policy = labeller.tokens, settings.special_tokens_in_text
        self._renderers = Renderers(
            settings.templates, settings.variables, settings.date, labeller.added_tokens
        )
        self._special = SpecialText(tokenizer, self._renderers.of(Chat([])).turns.frame_tokens)

    def example(self, chat: Chat, trained: tuple[int, ...], prompting: bool = False) -> Example:
        """`trained` are numbers of messages. Raises `BadChatError` and `UnicodeEncodeError`."""
        renderer, special = self._renderers.of(chat), self._special
        if self._policy == "special" or not special.is_in(chat):
            text, spans = renderer.render(chat, trained, prompting)
            text.encode()
            return Example(text, spans)
        if self._policy == "error":
            spelling = (n for n, one in enumerate(chat.messages, 1) if special.is_in(Chat([one])))
            where = next((f"message {number}" for number in spelling), "a tool or a variable")
            raise BadChatError(
                f"{where} spells out a special token. Set `special_tokens_in_text` to `plain` to "
                "keep it text, or to `special` if it means that token"
            )
        hidden = special.hidden(chat)
        text, spans = self._renderers.of(hidden).render(hidden, trained, prompting)
        text.encode()
        special.require_kept_text(text)
        return Example(text, spans, special.ids)

    def omits_arguments(self, chat: Chat) -> bool:
        has_calls = any("tool_calls" in message for message in chat.messages)
        return has_calls and not self._renderers.of(chat).dialect.calls.writes_arguments
