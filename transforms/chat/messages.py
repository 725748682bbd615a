"""Messages as people write them, brought to one form.

A message has a `role` and a `content`, which is a text or a list of parts. It may have
`reasoning_content`, `tool_calls` in OpenAI's nesting and a `weight`. Other keys stay as they are.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

Message = dict[str, Any]

ROLES = {
    **{
        role: role
        for role in ("system", "developer", "user", "assistant", "tool", "function", "ipython")
    },
    **dict.fromkeys(("gpt", "chatgpt", "model", "bot", "function_call"), "assistant"),
    "human": "user",
    "observation": "tool",
}
RESULT_ROLES = ("tool", "function", "ipython")
REASONING = "reasoning_content"
REASONING_KEYS = (REASONING, "reasoning", "thinking")
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")


class BadChatError(Exception):
    """Its message says what is wrong with a conversation, and never quotes it."""


@dataclass(slots=True)
class Chat:
    messages: list[Message]
    tools: list[Any] | None = None
    variables: dict[str, Any] = field(default_factory=dict)
    """The row's own values for the template."""


def is_text(part: Mapping[str, Any]) -> bool:
    return bool(part["type"] == "text")


def text_of(content: str | list[Any]) -> str:
    """Parts are joined by line breaks, as vLLM does for a template that takes only text."""
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content)


def as_list(value: Any, what: str) -> list[Any]:
    value = from_json(value, what)
    if not isinstance(value or [], list | dict):
        raise BadChatError(f"the {what} should be a list")
    return [value] if isinstance(value, dict) else value or []


def from_json(value: Any, what: str) -> Any:
    """The value, which may be given as JSON text."""
    try:
        return json.loads(value.strip() or "null") if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise BadChatError(f"the text in place of the {what} is not JSON") from None


def read_tools(given: Any) -> list[Any] | None:
    return [_nested(from_json(one, "tool"), "a tool") for one in as_list(given, "tools")] or None


def read_message(number: int, given: Any, roles: Mapping[str, str]) -> Message:
    if not isinstance(given, dict):
        raise BadChatError(f"message {number} is not an object with a `role` and `content`")
    name, content = given.get("role"), given.get("content")
    if len(given) == 2 and type(content) is str and type(name) is str and roles.get(name) == name:
        return given
    message = {key: value for key, value in given.items() if value is not None}
    if "role" not in message and "from" in message:
        name = message.pop("from")
    if "content" not in message:
        content = message.pop("value", None)
        content = message.pop("refusal", None) if content is None else content
    if not isinstance(name, str) or name.strip().lower() not in roles:
        # A longer text is rather content in the wrong place.
        shown = f"the unknown role {name!r}" if len(repr(name)) < 32 else "an unknown role"
        raise BadChatError(f"message {number} has {shown}. Map it in `roles`")
    message["role"] = roles[name.strip().lower()]
    calls = message.pop("tool_calls", None) or message.pop("function_call", None)
    if name == "function_call":
        calls, content = content, ""
    # Servers may give the same reasoning under two keys.
    thoughts = list(filter(None, [message.pop(key, None) for key in REASONING_KEYS]))[:1]
    if content is None and not (calls or any(thoughts)):
        raise BadChatError(f"message {number} has no content")
    message["content"] = _content(number, content, message["role"], thoughts)
    if any(thoughts):
        if not all(isinstance(thought, str) for thought in thoughts):
            raise BadChatError(f"the reasoning of message {number} is not a text")
        message[REASONING] = "\n".join(filter(None, thoughts))
    if calls := as_list(calls, f"tool calls of message {number}"):
        message["tool_calls"] = [_call(number, call) for call in calls]
    if "loss_weight" in message:
        message.setdefault("weight", message.pop("loss_weight"))
    if not isinstance(message.get("weight", 1), int | float):
        raise BadChatError(f"the weight of message {number} is not a number")
    return message


def arguments_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


def _call(number: int, given: Any) -> dict[str, Any]:
    """Its arguments are an object, or else a text that is not one."""
    call = _nested(given, f"a call of message {number}")
    function = dict(call["function"])
    arguments = function.get("arguments", function.pop("parameters", None))
    with contextlib.suppress(BadChatError):
        arguments = from_json(arguments, "arguments")
    return call | {"function": function | {"arguments": {} if arguments is None else arguments}}


def _nested(given: Any, what: str) -> dict[str, Any]:
    """A call or a tool as `{type, function: {name, ...}}`."""
    if isinstance(given, dict) and "function" not in given:
        outer = {key: given[key] for key in ("id",) if key in given}
        inner = {key: value for key, value in given.items() if key not in ("id", "type")}
        given = outer | {"type": "function", "function": inner}
    function = given["function"] if isinstance(given, dict) else None
    if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
        raise BadChatError(f"{what} has no `name`")
    return given if "type" in given else {"type": "function"} | given


def _content(number: int, given: Any, role: str, thoughts: list[Any]) -> str | list[Any]:
    """Moves the parts that are reasoning to `thoughts`."""
    if given is None or isinstance(given, str):
        return given or ""
    are_parts = isinstance(given, list) and all(map(_is_part, given))
    if role in RESULT_ROLES and not (are_parts and _holds_text(given)):
        return json.dumps(given, ensure_ascii=False)
    if isinstance(given, int | float):
        return json.dumps(given)
    if not (are_parts or _is_part(given)):
        raise BadChatError(f"the content of message {number} is neither a text nor a list of parts")
    parts = []
    for part in given if are_parts else [given]:
        part = {"text": part} if isinstance(part, str) else part
        kind = part.get("type") or "text"
        text = next((part[key] for key in (kind, "text", "value") if part.get(key) is not None), "")
        if kind in REASONING_KEYS:
            thoughts.append(text)
        elif kind not in _TEXT_PARTS:
            parts.append(part)
        elif isinstance(text, str):
            parts.append({"type": "text", "text": text})
        else:
            raise BadChatError(f"a text part of message {number} holds no text")
    return parts[0]["text"] if len(parts) == 1 and is_text(parts[0]) else parts or ""


def _is_part(item: Any) -> bool:
    if isinstance(item, dict):
        return isinstance(item.get("type"), str) or item.keys() == {"text"}
    return isinstance(item, str)


def _holds_text(parts: list[Any]) -> bool:
    """Whether a tool's result is a list of parts, and not of its own data."""
    return any(isinstance(part, dict) and part.get("type") in _TEXT_PARTS for part in parts)
