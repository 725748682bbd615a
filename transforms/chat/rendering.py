"""A conversation through a template, checked: all of it is there, and each turn has a place."""

from __future__ import annotations

import datetime
import functools
import itertools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from recordmill.transforms.chat.dialect import END_THINK, CallForm, Dialect, say
from recordmill.transforms.chat.marks import BLOCK_MARKS, Found, Marked, Piece, Span
from recordmill.transforms.chat.messages import BadChatError, Chat, Message
from recordmill.transforms.chat.template import ChatTemplate, TemplateFailedError
from recordmill.transforms.chat.turns import Turns

_PLAIN_KEYS = frozenset(["role", "content", "weight"])
_STRUCTURE = ("role", "type", "id", "tool_call_id")


class Rendering(NamedTuple):
    text: str
    spans: Sequence[Span]
    """What is trained on."""


class _Layout(NamedTuple):
    """How conversations of plain texts with some roles come out, if the texts change nothing."""

    order: Sequence[int]
    """The messages, as they come in the text."""
    gaps: Sequence[str]
    """What stands before each of them, and at the end."""
    edges: Sequence[tuple[int, int]]
    """Each start and end of a trained span, as a gap and a place in it."""
    stop: str
    """What has to be added at the end."""

    def applied(self, texts: Sequence[str], rendering: str) -> Rendering | None:
        pieces = [""] * (2 * len(self.order) + 1)
        pieces[::2] = self.gaps
        pieces[1::2] = [texts[number] for number in self.order]
        if "".join(pieces) != rendering:
            pieces[1::2] = [text.strip() for text in pieces[1::2]]
            if "".join(pieces) != rendering:
                return None
        starts = [0, *itertools.accumulate(map(len, pieces))]
        edges = [starts[2 * gap] + place for gap, place in self.edges]
        return Rendering(rendering + self.stop, list(zip(edges[::2], edges[1::2], strict=True)))


class Renderer:
    """One template with one set of variables. Threads may share it."""

    def __init__(
        self, template: ChatTemplate, variables: Mapping[str, Any], added_tokens: re.Pattern[str]
    ) -> None:
        self._template, self._variables = template, variables
        self.dialect = Dialect(template, variables)
        self.turns = Turns(self.dialect, added_tokens)
        self._layout = functools.lru_cache(maxsize=1024)(self._probe_layout)

    def render(self, chat: Chat, trained: tuple[int, ...], prompting: bool = False) -> Rendering:
        """`trained` are numbers of messages. Raises `BadChatError`."""
        prompting = prompting or bool(self._variables.get("add_generation_prompt"))
        messages, tools = self.dialect.adapted(chat.messages), chat.tools
        if tools and not self.dialect.writes_tools:
            raise BadChatError(
                "the chat template leaves out its `tools`. Give a `template` that writes them"
            )
        try:
            text = self._template.render(messages, tools, self._variables, prompting)
        except TemplateFailedError:
            raise self._without_content(messages, tools, prompting) from None
        if not tools and all(map(_is_plain, chat.messages)):
            roles = tuple(message["role"] for message in chat.messages)
            layout = self._layout(roles, trained, prompting)
            texts = [message["content"] for message in chat.messages]
            if layout and (rendering := layout.applied(texts, text)):
                return rendering
        if tools and not all(tool["function"]["name"].split(".")[-1] in text for tool in tools):
            raise BadChatError("the chat template leaves out some of its `tools`")
        found = self._found(messages, tools, prompting, text)
        return self._trained(found, messages, trained)

    def _trained(
        self, found: Found, messages: Sequence[Message], trained: tuple[int, ...]
    ) -> Rendering:
        text, spans = self.turns.trained(found, [one["role"] for one in messages], set(trained))
        if trained and not spans:
            raise BadChatError("the chat template's `generation` blocks leave nothing to train on")
        return Rendering(text, spans)

    def _found(
        self, messages: Sequence[Message], tools: list[Any] | None, prompting: bool, text: str
    ) -> Found:
        has_calls = any("tool_calls" in message for message in messages)
        calls = self.dialect.calls if has_calls else CallForm()
        # Marks that change what the template does are left out, the least needed first.
        for empty, system, blocks in [(1, 1, 1), (0, 1, 1), (0, 0, 1), (0, 0, 0)]:
            marked = Marked(messages, calls, bool(empty), bool(system))
            variables = {**self._variables, **BLOCK_MARKS} if blocks else self._variables
            try:
                rendering = self._template.render(marked.messages, tools, variables, prompting)
            except TemplateFailedError:
                continue
            found = marked.found_in(rendering)
            for piece in found.lost:
                _require_on_purpose(piece, len(messages))
            if found.text == text:
                return found
        raise BadChatError(
            "the chat template changes its output by what the messages say, so that their turns "
            "cannot be told apart"
        )

    def _probe_layout(
        self, roles: tuple[str, ...], trained: tuple[int, ...], prompting: bool
    ) -> _Layout | None:
        try:
            messages = self.dialect.adapted(
                [say(role, f"text {n}") for n, role in enumerate(roles)]
            )
            text = self._template.render(messages, None, self._variables, prompting)
            found = self._found(messages, None, prompting, text)
            ended, spans = self._trained(found, messages, trained)
        except BadChatError:
            return None
        starts = [0, *(place.end for place in found.places)]
        ends = [*(place.start for place in found.places), len(text)]
        edges, gap = [], 0
        for edge in itertools.chain(*spans):
            while gap < len(found.places) and ends[gap] < edge:
                gap += 1
            if edge < starts[gap]:
                return None
            edges.append((gap, edge - starts[gap]))
        gaps = [text[start:end] for start, end in zip(starts, ends, strict=True)]
        return _Layout([place.message for place in found.places], gaps, edges, ended[len(text) :])

    def _without_content(
        self, messages: Sequence[Message], tools: list[Any] | None, prompting: bool
    ) -> BadChatError:
        """A template's error may quote a message, so it is had again from blank ones."""
        try:
            self._template.render(_blank(messages), _blank(tools), self._variables, prompting)
        except TemplateFailedError as failure:
            return BadChatError(str(failure))
        return BadChatError("the chat template failed on what a message or a tool says")


def _is_plain(message: Message) -> bool:
    text = message["content"]
    is_text = type(text) is str and bool(text) and END_THINK not in text
    return is_text and (len(message) == 2 or message.keys() <= _PLAIN_KEYS)


def _require_on_purpose(lost: Piece, messages: int) -> None:
    """Templates strip the reasoning of earlier turns, as a served model never sees it."""
    if lost.kind != "reasoning" or lost.message == messages - 1:
        what = "`tool_calls`" if lost.kind == "tool call" else lost.kind
        raise BadChatError(
            f"the chat template leaves out the {what} of message {lost.message + 1}. Give a "
            "`template` that writes it"
        )


def _blank(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: item if key in _STRUCTURE else _blank(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_blank(item) for item in value]
    return "text" if isinstance(value, str) and value else value


class Renderers:
    """The renderer for each conversation, by its tools and its own variables."""

    def __init__(
        self,
        sources: tuple[str, str],
        variables: Mapping[str, Any],
        date: datetime.date | None,
        added_tokens: re.Pattern[str],
    ) -> None:
        templates = {source: ChatTemplate(source, date) for source in set(sources)}

        @functools.lru_cache(maxsize=64)
        def renderer(source: str, more: str) -> Renderer:
            return Renderer(templates[source], {**variables, **json.loads(more)}, added_tokens)

        self._sources, self._renderer = sources, renderer

    def of(self, chat: Chat) -> Renderer:
        more = json.dumps(chat.variables) if chat.variables else "{}"
        return self._renderer(self._sources[bool(chat.tools)], more)
