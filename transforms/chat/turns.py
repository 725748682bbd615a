"""Which characters of a rendered chat are trained on: a turn's body and end, not its header."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Iterator

from recordmill.transforms.chat.shapes import BadChatError, Chat
from recordmill.transforms.chat.template import ChatTemplate, Rendered, Span

_PROBE = "\ue000probe\ue000"


def _common_start(one: str, other: str) -> str:
    differing = (at for at, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])
    return one[: next(differing, len(other))]


class Turns:
    def __init__(self, template: ChatTemplate, roles: Collection[str], end_tokens: Collection[str]):
        self.template, self._roles, self._end_tokens = template, roles, tuple(end_tokens)
        self._header = functools.cache(self._probe_header)

    def trained(self, chat: Chat) -> tuple[str, list[Span]]:
        wanted = [
            number
            for number, message in enumerate(chat.messages)
            if message["role"] in self._roles and message.get("weight") != 0
        ]
        if not wanted:
            raise BadChatError(
                f"the conversation has no {' or '.join(self._roles)} turn to train on"
            )
        rendered = self.template.render(chat)
        spans = [span for number in wanted for span in self._body(chat, rendered, number)]
        return rendered.text, spans

    def _body(self, chat: Chat, rendered: Rendered, number: int) -> Iterator[Span]:
        role, text = chat.messages[number]["role"], rendered.text
        for part, (start, end) in enumerate(self._whole(chat, rendered, number)):
            if rendered.generated and role == "assistant":
                inside = ((max(start, first), min(end, last)) for first, last in rendered.generated)
                yield from ((first, last) for first, last in inside if first < last)
                continue
            turn = text[start:end]
            header = "" if part else self._header(role)
            # The first turn may begin with a default system prompt.
            skipped = (
                turn.index(header) + len(header)
                if header in turn
                else len(_common_start(header, turn))
            )
            eos = self.template.variables.get("eos_token")
            if turn.rstrip().endswith(self._end_tokens):
                end = start + len(turn.rstrip())
            elif eos and text.startswith(eos, end):
                end += len(eos)
            yield start + skipped, end

    def _whole(self, chat: Chat, rendered: Rendered, number: int) -> list[Span]:
        if rendered.turns:
            return rendered.turns.get(number, [])
        # No loop wrote the turns as it went, so each is what it adds to the chat before it.
        before, after = (
            self.template.render(Chat(chat.messages[:count], chat.tools)).text if count else ""
            for count in (number, number + 1)
        )
        ending = _common_start(after[::-1], rendered.text[::-1])[::-1]
        edges = [len(_common_start(own, rendered.text)) for own in (before, after)]
        if not all(
            ending.endswith(own[edge:]) for own, edge in zip((before, after), edges, strict=True)
        ):
            raise BadChatError(
                f"the chat template does not show where message {number + 1} lies. Give a "
                "`template` that writes each message in a loop over the messages"
            )
        return [(edges[0], edges[1])]

    def _probe_header(self, role: str) -> str:
        """What stands before a turn's content. For the assistant, no more than a prompt has."""
        before = {"system": [], "developer": [], "assistant": ["user"]}.get(
            role, ["user", "assistant"]
        )
        after = {"assistant": ["user", "assistant"], "user": ["assistant"]}.get(role, ["user"])
        messages = [{"role": own, "content": "text"} for own in [*before, role, *after]]
        messages[len(before)]["content"] = _PROBE
        rendered = self.template.render(chat := Chat(messages, None))
        spans = self._whole(chat, rendered, len(before))
        header = "".join(rendered.text[start:end] for start, end in spans).partition(_PROBE)[0]
        if role == "assistant" and (prompt := self._prompt(Chat(messages[:1], None))):
            if prompt in header:
                return header[: header.index(prompt) + len(prompt)]
            return _common_start(prompt, header) or header
        return header.rstrip(" ")

    def _prompt(self, chat: Chat) -> str:
        with contextlib.suppress(BadChatError):
            plain, prompted = (self.template.render(chat, own).text for own in (False, True))
            return prompted[len(_common_start(plain, prompted)) :]
        return ""
