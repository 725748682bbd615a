"""The form in which one template takes messages, found by rendering made-up ones."""

from __future__ import annotations

import functools
import hashlib
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from recordmill.transforms.chat.messages import (
    REASONING,
    REASONING_KEYS,
    RESULT_ROLES,
    BadChatError,
    Message,
    arguments_text,
    is_text,
    text_of,
)
from recordmill.transforms.chat.template import ChatTemplate, TemplateFailedError

# What the made-up messages say. No template holds these words.
PROBE, OTHER, NAME, VALUE = "Qprobeq", "Qotherq", "qnameq", "Qvalueq"
THINK, END_THINK = "<think>", "</think>"
_ID = "call_0123456789abcdef"
_PARAMETERS = {"type": "object", "properties": {"key": {"type": "string", "description": "Key"}}}
_TOOL = {"name": NAME, "description": "Tool", "parameters": _PARAMETERS}
_STAND_INS = {"developer": "system", "system": "developer", "function": "tool", "ipython": "tool"}
_STAND_INS |= {"tool": "ipython"}


def say(role: str, content: Any = "text", **more: Any) -> Message:
    return {"role": role, "content": content, **more}


def calling(**more: Any) -> Message:
    function = {"name": NAME, "arguments": {"key": VALUE}}
    call = {"id": _ID, "type": "function", "function": function}
    return say("assistant", "", tool_calls=[call], **more)


def result(content: Any = "text", role: str = "tool") -> Message:
    return say(role, content, tool_call_id=_ID)


def among_others(role: str, content: Any) -> list[Message]:
    """A conversation in which such a message is at home."""
    if role in ("system", "developer"):
        return [say(role, content), say("user")]
    if role in RESULT_ROLES:
        return [say("user"), calling(), result(content, role)]
    return [say(role, content)] if role == "user" else [say("user"), say(role, content)]


class _Takes(NamedTuple):
    """What a role's content may be."""

    text: bool
    one_part: bool
    parts: bool


class CallForm(NamedTuple):
    arguments_as_text: bool = False
    no_content: str | None = ""
    is_flat: bool = False
    """`name` and `arguments` are not inside a `function`."""
    id_length: int | None = None
    needs_ids: bool = False
    writes_name: bool = True
    writes_arguments: bool = True


class Dialect:
    """A template with its variables. Each question about it is asked once, when first needed.

    `adapted` brings messages to its form. Whether all of a real conversation gets through is for
    the caller to check.
    """

    def __init__(self, template: ChatTemplate, variables: Mapping[str, Any]) -> None:
        self.template, self.variables = template, variables
        self._role = functools.cache(self._probe_role)
        self._takes = functools.cache(self._probe_content)
        self._shows = functools.cache(self._probe_part)

    def probe(self, messages: Sequence[Message], prompting: bool = False) -> str:
        """The rendering of made-up messages, or nothing if they are refused."""
        try:
            return self._tried(self.adapted(messages), prompting)
        except BadChatError:
            return ""

    def _tried(self, messages: Sequence[Message], prompting: bool = False) -> str:
        # Some templates need tools for a call, and a tool's name would pass for the call's.
        for tools in (None, [{"type": "function", "function": _TOOL | {"name": "tool"}}]):
            try:
                return self.template.render(messages, tools, self.variables, prompting)
            except TemplateFailedError:
                continue
        return ""

    def adapted(self, messages: Sequence[Message]) -> list[Message]:
        adapted = [self._message(number, one) for number, one in enumerate(messages, 1)]
        if any("tool_calls" in message for message in adapted):
            return _with_calls(adapted, self.calls)
        return adapted

    def _message(self, number: int, message: Message) -> Message:
        role, content = self._role(message["role"]), message["content"]
        takes = self._takes(role)
        if isinstance(content, str):
            if takes.text and role == message["role"] and REASONING not in message:
                return message
        elif others := [part["type"] for part in content if not is_text(part)]:
            if lost := [kind for kind in others if not self._shows(role, kind)]:
                raise BadChatError(
                    f"the chat template has no place for the `{lost[0][:32]}` part of message "
                    f"{number}"
                )
        elif not takes.parts:
            content = text_of(content)
        if isinstance(content, str) and takes.one_part and not takes.text:
            content = _as_parts(content)
        message = message | {"role": role, "content": content}
        if REASONING not in message:
            return message
        if not self.reasoning:
            raise BadChatError(
                f"the chat template has no place for the reasoning of message {number}, unless "
                "`variables` switch one on"
            )
        return self.reasoning(message)

    def _written(self, role: str, content: Any) -> str:
        """With that role and content exactly as they are."""
        messages = [
            one if one["role"] == role else self._message(0, one)
            for one in among_others(role, content)
        ]
        has_calls = any("tool_calls" in message for message in messages)
        return self._tried(_with_calls(messages, self.calls) if has_calls else messages)

    def _probe_role(self, role: str) -> str:
        """A role that the template only prints, as it would any word, is not one that it knows."""
        if (other := _STAND_INS.get(role)) is None:
            return role
        is_usual = role in ("system", "tool")
        if any(self._takes(role)) and (is_usual or self._is_known(role)):
            return role
        return other if any(self._takes(other)) else role

    def _is_known(self, role: str) -> bool:
        word = role[:-1] + "q"
        messages = among_others(role, "text")
        unknown = self.probe(
            [one | {"role": word} if one["role"] == role else one for one in messages]
        )
        return self._written(role, "text").lower() != unknown.lower().replace(word, role)

    def _probe_content(self, role: str) -> _Takes:
        def takes_parts(*texts: str) -> bool:
            text = self._written(role, _as_parts(*texts))
            return all(one in text for one in texts) and not _is_dumped(text)

        return _Takes(
            PROBE in self._written(role, PROBE), takes_parts(PROBE), takes_parts(PROBE, OTHER)
        )

    def _probe_part(self, role: str, kind: str) -> bool:
        parts = _as_parts(PROBE)
        alone, both = (self._written(role, [*more, *parts]) for more in ([], [{"type": kind}]))
        is_dumped = re.search(f"""["']{re.escape(kind)}["']}}""", both)
        return self._takes(role).one_part and PROBE in both and both != alone and not is_dumped

    @functools.cached_property
    def calls(self) -> CallForm:
        """The form in which the most of a call is written, and of those the most usual."""
        messages = [self._message(0, message) for message in (say("user"), calling())]

        def merit(form: CallForm) -> tuple[int, ...]:
            text = self._tried(_with_calls(messages, form))
            # Python's repr, or JSON inside JSON.
            is_garbled = f"{{'key': '{VALUE}'}}" in text or f'\\"{VALUE}' in text
            is_usual = not form.id_length, not form.is_flat, not form.arguments_as_text
            return VALUE in text, NAME in text, not is_garbled, bool(text), *is_usual, -len(text)

        choices = itertools.product((False, True), ("", None), (False, True), (None, 9))
        merits = {form: merit(form) for form in itertools.starmap(CallForm, choices)}
        best = max(merits, key=merits.__getitem__)
        writes_arguments, writes_name, *_ = map(bool, merits[best])
        if not (writes_name or writes_arguments):
            return CallForm(id_length=best.id_length)
        # What the template asks for has to come out, or the row is bad.
        writes_arguments |= "arguments" in self.template.source
        best = best._replace(writes_name=writes_name, writes_arguments=writes_arguments)
        return best._replace(needs_ids=bool(best.id_length) or self._matches_by_id(messages, best))

    def _matches_by_id(self, start: list[Message], form: CallForm) -> bool:
        """Whether ids that it does not write tell it which call a result answers."""

        def rendered(needs_ids: bool) -> str:
            calls = [{"function": {"name": name, "arguments": {}}} for name in (NAME, OTHER)]
            turn = start[1] | {"tool_calls": [{"type": "function"} | call for call in calls]}
            messages = [start[0], turn, say("tool"), say("tool")]
            return self._tried(_with_calls(messages, form._replace(needs_ids=needs_ids)))

        plain, with_ids = rendered(False), rendered(True)
        return bool(with_ids) and with_ids != plain and not (plain and _id_of((2, 0)) in with_ids)

    @functools.cached_property
    def reasoning(self) -> Callable[[Message], Message] | None:
        """What puts a message's reasoning in the place where the template looks for it."""
        forms: list[Callable[[Message], Message]]
        forms = [functools.partial(_under_key, key) for key in REASONING_KEYS]
        forms += [_as_part] if self._takes("assistant").parts else []
        user, *turns = (self._message(0, one) for one in (say("user"), say("assistant"), calling()))
        for turn, form in itertools.product(turns, forms):
            text = self._tried(_with_calls([user, form(turn | {REASONING: PROBE})], self.calls))
            if PROBE in text and not _is_dumped(text):
                return form
        # A template that reads such a key and writes nothing has reasoning switched off.
        source = self.template.source
        return _inline if THINK[1:] in source and REASONING not in source else None

    @functools.cached_property
    def writes_tools(self) -> bool:
        tools = [{"type": "function", "function": _TOOL}]
        messages = self.adapted([say("user")])
        try:
            return NAME in self.template.render(messages, tools, self.variables)
        except TemplateFailedError:
            return True


def _as_parts(*texts: str) -> list[dict[str, str]]:
    return [{"type": "text", "text": text} for text in texts]


def _is_dumped(rendering: str) -> bool:
    """Whether a part came out as JSON or as Python's repr."""
    return bool(re.search(rf"""(text|thinking)\\?["']: ?\\?["']{PROBE}\\?["']\s*}}""", rendering))


def _under_key(key: str, message: Message) -> Message:
    return {key if name == REASONING else name: value for name, value in message.items()}


def _as_part(message: Message) -> Message:
    message = dict(message)
    thought, content = {"type": "thinking", "thinking": message.pop(REASONING)}, message["content"]
    if isinstance(content, str):
        content = _as_parts(content) if content else []
    return message | {"content": [thought, *content]}


def _inline(message: Message) -> Message:
    message = dict(message)
    thought, content = f"{THINK}\n{message.pop(REASONING)}\n{END_THINK}\n\n", message["content"]
    if isinstance(content, str):
        return message | {"content": thought + content}
    return message | {"content": [*_as_parts(thought), *content]}


def _with_calls(messages: Sequence[Message], form: CallForm) -> list[Message]:
    adapted: list[Message] = []
    unanswered: list[Any] = []
    needs_ids = form.needs_ids or form.id_length
    for number, message in enumerate(messages, 1):
        if calls := message.get("tool_calls"):
            if needs_ids:
                calls = [
                    call | {"id": _id_of(call.get("id", (number, place)), form.id_length)}
                    for place, call in enumerate(calls)
                ]
                unanswered = [call["id"] for call in reversed(calls)]
            message = message | {"content": message["content"] or form.no_content}
            message["tool_calls"] = [_call(number, call, form) for call in calls]
        elif needs_ids and message["role"] in RESULT_ROLES:
            # Results without ids answer the calls in their order.
            id = message.get("tool_call_id", unanswered.pop() if unanswered else number)
            message = message | {"tool_call_id": _id_of(id, form.id_length)}
        adapted.append(message)
    return adapted


def _call(number: int, call: dict[str, Any], form: CallForm) -> dict[str, Any]:
    function = call["function"]
    if form.arguments_as_text:
        function = function | {"arguments": arguments_text(function["arguments"])}
    elif not isinstance(function["arguments"], dict):
        raise BadChatError(f"the arguments in message {number} are not a JSON object")
    if form.is_flat:
        return {key: value for key, value in call.items() if key != "function"} | function
    return call | {"function": function}


def _id_of(given: Any, length: int | None = None) -> str:
    """The id itself if it will do, or else one that stands for it."""
    if isinstance(given, str) and length in (None, len(given)):
        return given
    return hashlib.sha256(ascii(given).encode()).hexdigest()[: length or 9]
