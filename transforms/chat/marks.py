"""Where each text of a conversation lies in its rendering.

The conversation is rendered again with a mark at both ends of each text. The marks are Unicode's
noncharacters, and they lie inside a text's outer spaces and tags, which templates look at.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from recordmill.transforms.chat.dialect import END_THINK, THINK, CallForm
from recordmill.transforms.chat.messages import REASONING_KEYS, Message, is_text
from recordmill.transforms.chat.template import BLOCK_EDGES

Span = tuple[int, int]
Kind = Literal["text", "reasoning", "tool call"]

_OPEN, _CLOSE, _END = "\ufdd0", "\ufdd1", "\ufdd2"
# JSON and Python's repr may write them as escapes.
_MARK = re.compile(r"([\ufdd0\ufdd1]|\\ufdd[01])(\d*)(?:\ufdd2|\\ufdd2)")
_LEADING_TAG = re.compile(r"<[^<>\s]{1,64}>\s*")
BLOCK_MARKS = dict(zip(BLOCK_EDGES, (_OPEN + _END, _CLOSE + _END), strict=True))


class Piece(NamedTuple):
    message: int
    kind: Kind
    before: str = ""
    after: str = ""
    """Tags that belong to it, outside its marks."""
    is_empty: bool = False


class Place(NamedTuple):
    start: int
    end: int
    message: int
    kind: Kind


class Found(NamedTuple):
    text: str
    """The rendering without the marks."""
    places: list[Place]
    """In the order of the text."""
    lost: list[Piece]
    blocks: list[Span]
    """What `generation` blocks wrote."""


class Marked:
    """A copy of messages that are in a template's form, with marks.

    A mark makes an empty text true to a template, and hides a command in a system prompt, so
    these can be left without.
    """

    def __init__(
        self, messages: Sequence[Message], calls: CallForm, empty: bool = True, system: bool = True
    ) -> None:
        self._pieces: list[Piece] = []
        self._calls, self._marks_empty = calls, empty
        self._roles = [message["role"] for message in messages]
        self.messages = [
            self._message(number, one) if system or one["role"] != "system" else one
            for number, one in enumerate(messages)
        ]

    def _message(self, number: int, message: Message) -> Message:
        marked, content = dict(message), message["content"]
        for key in REASONING_KEYS:
            if key in message:
                marked[key] = self._text(message[key], number, "reasoning")
        calls = message.get("tool_calls")
        if isinstance(content, list):
            marked["content"] = [self._part(part, number) for part in content]
        elif content or not (calls and self._calls.writes_name):
            marked["content"] = content if content is None else self._content(content, number)
        if calls:
            marked["tool_calls"] = [self._call(call, number) for call in calls]
        return marked

    def _part(self, part: dict[str, Any], number: int) -> dict[str, Any]:
        if part["type"] == "thinking":
            return part | {"thinking": self._text(part["thinking"], number, "reasoning")}
        return part | {"text": self._content(part["text"], number)} if is_text(part) else part

    def _content(self, text: str, number: int) -> str:
        if self._roles[number] != "assistant" or END_THINK not in text:
            return self._text(text, number, "text")
        thought, _, answer = text.rpartition(END_THINK)
        tag = (
            thought[: thought.index(THINK) + len(THINK)]
            if thought.lstrip().startswith(THINK)
            else ""
        )
        if thought[len(tag) :].strip():
            thought = tag + self._text(thought[len(tag) :], number, "reasoning")
        return thought + END_THINK + self._text(answer, number, "text")

    def _call(self, call: dict[str, Any], number: int) -> dict[str, Any]:
        function = dict(call.get("function", call))
        if self._calls.writes_name:
            function["name"] = self._text(function["name"], number, "tool call")
        if self._calls.writes_arguments:
            function["arguments"] = self._values(function["arguments"], number)
        return call | {"function": function} if "function" in call else function

    def _values(self, value: Any, number: int) -> Any:
        if isinstance(value, dict):
            return {key: self._values(item, number) for key, item in value.items()}
        if isinstance(value, list):
            return [self._values(item, number) for item in value]
        is_text = isinstance(value, str) and value.strip()
        return self._text(value, number, "tool call") if is_text else value

    def _text(self, text: str, number: int, kind: Kind) -> str:
        core = text.strip()
        if not (core or self._marks_empty):
            return text
        start, before, after = text.index(core[:1]), "", ""
        if (tag := _LEADING_TAG.match(core)) and tag.end() < len(core):
            before, core = tag[0], core[tag.end() :]
        if core.endswith(">") and (at := core.rfind("<")) > 0 and _LEADING_TAG.fullmatch(core, at):
            inner = core[:at].rstrip()
            core, after = inner, core[len(inner) :]
        start += len(before)
        label = f"{len(self._pieces)}{_END}"
        self._pieces.append(Piece(number, kind, before, after, not core))
        return f"{text[:start]}{_OPEN}{label}{core}{_CLOSE}{label}{text[start + len(core) :]}"

    def found_in(self, rendering: str) -> Found:
        parts = _MARK.split(rendering)
        text, at = "".join(parts[::3]), 0
        opened: dict[str, int] = {}
        places, blocks, seen = [], [], set()
        for plain, mark, label in zip(parts[::3], parts[1::3], parts[2::3], strict=False):
            at += len(plain)
            if mark in (_OPEN, "\\ufdd0"):
                opened[label] = at
            elif (start := opened.pop(label, None)) is None:
                continue
            elif not label:
                blocks.append((start, at))
            elif (index := int(label)) < len(self._pieces):
                piece = self._pieces[index]
                # A tool's result may repeat the name of the call.
                if not (index in seen and self._roles[piece.message] == "assistant"):
                    start -= len(piece.before) * text.endswith(piece.before, 0, start)
                    end = at + len(piece.after) * text.startswith(piece.after, at)
                    places.append(Place(start, end, piece.message, piece.kind))
                seen.add(index)
        lost = [one for n, one in enumerate(self._pieces) if not (n in seen or one.is_empty)]
        return Found(text, sorted(places), lost, [one for one in blocks if one[0] < one[1]])
