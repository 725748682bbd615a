"""Which characters of a rendered chat are trained on: what the model itself would write.

That is a turn from the end of the generation prompt through its stop token. Both are learnt from
made-up conversations, and looked for in the gaps between the messages' texts.
"""

from __future__ import annotations

import bisect
import functools
import itertools
import operator
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from recordmill.transforms.chat.dialect import (
    NAME,
    OTHER,
    PROBE,
    VALUE,
    Dialect,
    among_others,
    calling,
    result,
    say,
)
from recordmill.transforms.chat.marks import Found, Span
from recordmill.transforms.chat.messages import BadChatError, Message

# What templates use as tokens, whether or not this tokenizer has them.
_LIKE_A_TOKEN = r"<[^<>\s]{1,64}>|\[/?[A-Z_]{1,32}\]"


def any_of(texts: Collection[str]) -> re.Pattern[str]:
    longest_first = sorted(texts, key=lambda text: (-len(text), text))
    return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    """How many items both begin with."""
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


class _Run(NamedTuple):
    """Texts of one message, with no other's between them."""

    message: int
    start: int
    end: int
    ends_in_call: bool


class _Header(NamedTuple):
    """What follows a message's text until the assistant starts to write."""

    text: str
    bare: int
    """How much of it stands before every answer. A prompt may go on, to open or skip reasoning."""
    opening: Span
    """Where the token or word lies that opens the assistant's turn."""


class Turns:
    def __init__(self, dialect: Dialect, added_tokens: re.Pattern[str]) -> None:
        self._dialect = dialect
        self._token = re.compile(f"{added_tokens.pattern}|{_LIKE_A_TOKEN}")
        self._header = functools.cache(self._probe_header)

    def trained(
        self, found: Found, roles: Sequence[str], wanted: Collection[int]
    ) -> tuple[str, list[Span]]:
        """The text, which may have gained a stop token, and the spans of the wanted messages."""
        text, spans, taken = found.text, [], 0
        runs = list(_runs(found))
        if missing := set(wanted) - {run.message for run in runs}:
            raise BadChatError(f"the chat template does not show message {min(missing) + 1}")
        for last, run, following in zip([None, *runs], runs, [*runs[1:], None], strict=False):
            gap = text[run.end : following.start if following else None]
            if roles[run.message] != "assistant":
                if run.message in wanted:
                    token = self._token.match(gap, len(gap) - len(gap.lstrip()))
                    spans.append((run.start, run.end + (token.end() if token else 0)))
                taken = run.end
                continue
            stop = self._end_in(gap, run.ends_in_call)
            if run.message in wanted:
                if stop is None and not following:
                    text += self._missing_stop(run.ends_in_call)
                    stop = len(text) - run.end
                elif stop is None and following and roles[following.message] != "assistant":
                    raise BadChatError(
                        f"the chat template ends message {run.message + 1} with no stop token. "
                        "Set `per_turn`, or give a `template` that writes one"
                    )
                start = run.start
                if last:
                    start = taken + self._start_in(text[taken : run.start], roles[last.message])
                turn, room = (start, run.end + (stop or 0)), (taken, run.end + len(gap))
                spans.append(_by_blocks(found.blocks, run, turn, room) if found.blocks else turn)
            taken = run.end + (stop or 0)
        return text, _merged(spans)

    def _start_in(self, gap: str, role: str) -> int:
        text, bare, (first, last) = self._header("user" if role == "assistant" else role)
        if gap.startswith(text):
            return len(text)
        # Something else, such as a call's id, may stand before the opening.
        starts = [match.start() for match in re.finditer(re.escape(text[first:last]), gap)]
        if first == last or not starts:
            starts, first = [0], 0
        length, earliest = max(
            (_shared(text[first:], gap[at : at + len(text)]), -at) for at in starts
        )
        if first + length < len(text):
            length = min(length, max(bare, last) - first)
        return self._before_token(gap, length - earliest)

    def _before_token(self, text: str, at: int) -> int:
        inside = (one.start() for one in self._token.finditer(text) if one.start() < at < one.end())
        return next(inside, at)

    def _end_in(self, gap: str, is_call: bool) -> int | None:
        for stops in self._stop_patterns[:: -1 if is_call else 1]:
            if stop := stops.search(gap):
                return stop.end()
        token = None if is_call else self._token.search(gap)
        return token.end() if token else None

    def _missing_stop(self, is_call: bool) -> str:
        """For a template that ends a turn only by opening the next one."""
        stops = [*self._stops[is_call], *self._stops[0], self._dialect.variables.get("eos_token")]
        if not stops[0]:
            raise BadChatError(
                "the chat template ends the last message with no token, and the tokenizer names no "
                "`eos_token`. Give one in `variables`"
            )
        return str(stops[0])

    @functools.cached_property
    def frame_tokens(self) -> list[str]:
        """The tokens between the turns of a plain conversation."""
        messages = [say("user", PROBE), say("assistant"), say("user"), say("assistant", OTHER)]
        return self._token.findall(self._gap(messages, PROBE, OTHER))

    def _gap(
        self, messages: Sequence[Message], after: str, until: str = "", prompting: bool = False
    ) -> str:
        rest = self._dialect.probe(messages, prompting).partition(after)[2]
        if not until:
            return rest
        gap, ends, _ = rest.partition(until)
        return gap if ends else ""

    def _probe_header(self, role: str) -> _Header:
        messages = among_others(role, PROBE)
        messages = messages[:1] if role in ("system", "developer") else messages
        plain, text = (self._gap(messages, PROBE, prompting=one) for one in (False, True))
        answered = [*messages, say("assistant", OTHER), say("user"), say("assistant")]
        usual = self._gap(answered, PROBE, OTHER)
        if text == plain:
            # With no generation prompt, the header is what stands before a plain answer.
            text = usual.rstrip(" ") or plain
        added, tokens = _shared(plain, text), [one.span() for one in self._token.finditer(text)]
        # The first token that the prompt adds, or else the last one before it, or else its word.
        word = re.compile(r"\S+|$").search(text, added)
        openings = [one for one in tokens if one[1] > added] or tokens[-1:]
        opening = openings[0] if openings or not word else word.span()
        return _Header(text, _shared(text, usual), opening)

    @functools.cached_property
    def _stop_patterns(self) -> list[re.Pattern[str]]:
        return [any_of(stops) for stops in self._stops]

    @functools.cached_property
    def _stops(self) -> tuple[list[str], list[str]]:
        """The tokens that may end a text and a call. The first stands before the next message."""
        answer = [say("user"), say("assistant", PROBE)]
        closing, last, middle = self._endings(answer, PROBE, [say("user", OTHER), say("assistant")])
        if self._gap(answer, PROBE) == self._header("user").text:
            # The template ends in the generation prompt, asked or not.
            closing = closing[:1]
        of_text = closing[-1:] or [*middle[:1], *last[:1]]
        is_open = not (closing or last)
        if "tool_calls" not in self._dialect.template.source:
            return of_text, []
        call = [say("user"), calling()]
        end = VALUE if VALUE in self._dialect.probe(call) else NAME
        closing, last, middle = self._endings(call, end, [result(OTHER)])
        if closing and closing[-1] in of_text:
            return of_text, closing[-1:]
        if last or is_open or not closing:
            return of_text, [*middle[:1], *last[:1]]
        # A tag that also stands between two calls only closes a call.
        twice = [say("user"), calling() | {"tool_calls": calling()["tool_calls"] * 2}]
        return of_text, [one for one in closing[-1:] if one not in self._gap(twice, end, end)]

    def _endings(
        self, messages: Sequence[Message], end: str, more: Sequence[Message]
    ) -> tuple[list[str], list[str], list[str]]:
        """The tokens after a turn: always, and then if it is the last one and if it is not."""
        last = self._token.findall(self._gap(messages, end))
        middle = self._token.findall(self._gap([*messages, *more], end, OTHER))
        shared = _shared(last, middle) if middle else len(last)
        return last[:shared], last[shared:], middle[shared:]


def _runs(found: Found) -> Iterator[_Run]:
    for message, group in itertools.groupby(found.places, operator.attrgetter("message")):
        places = list(group)
        yield _Run(message, places[0].start, places[-1].end, places[-1].kind == "tool call")


def _by_blocks(blocks: Sequence[Span], run: _Run, turn: Span, room: Span) -> Span:
    """`generation` blocks set a turn's edges, but not inside its texts and stop token, and not
    beyond its `room`. A turn that has none is not trained on."""
    first = bisect.bisect_right(blocks, turn[0], key=operator.itemgetter(1))
    end = bisect.bisect_left(blocks, turn[1], key=operator.itemgetter(0))
    if first >= end:
        return turn[0], turn[0]
    start = min(max(blocks[first][0], room[0]), run.start)
    return start, max(min(blocks[end - 1][1], room[1]), turn[1])


def _merged(spans: Sequence[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in (span for span in spans if span[0] < span[1]):
        merged.append((merged.pop()[0] if merged and merged[-1][1] >= start else start, end))
    return merged
