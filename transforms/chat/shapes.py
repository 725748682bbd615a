"""Conversations in OpenAI's, ShareGPT's and Alpaca's shapes, as the messages that templates
take."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from recordmill.engine.compute.fields import FieldPath, require_field
from recordmill.errors import ConfigError
from recordmill.io_connectors.codecs.json_values.encoding import to_json
from recordmill.schema import is_json, is_list, type_name

Message = dict[str, Any]

_USUAL_COLUMNS = ("messages", "conversations", "conversation")
_QUESTIONS_AND_ANSWERS = [
    ("instruction", "output"),
    ("instruction", "response"),
    ("prompt", "completion"),
]
_ROLES = {
    **{
        role: role
        for role in ("system", "developer", "user", "assistant", "tool", "function", "ipython")
    },
    **dict.fromkeys(("gpt", "chatgpt", "model", "bot", "function_call"), "assistant"),
    "human": "user",
    "observation": "tool",
}


class BadChatError(Exception):
    """Its message says what is wrong with a conversation, and what to do."""


@dataclass(frozen=True)
class Chat:
    messages: list[Message]
    tools: list[Any] | None


@dataclass(frozen=True)
class Shape:
    paths: Mapping[str, FieldPath]
    """By what each holds. The first is the one that messages name."""
    roles: Mapping[str, str]

    @classmethod
    def of(
        cls, schema: pa.Schema, messages: str | None, tools: str | None, roles: Mapping[str, str]
    ) -> Shape:
        present = {name.lower(): name for name in reversed(schema.names)}
        messages = messages or next((present[n] for n in _USUAL_COLUMNS if n in present), None)
        pair = next((own for own in _QUESTIONS_AND_ANSWERS if present.keys() >= set(own)), None)
        if messages:
            paths = {"messages": require_field(schema, messages, "messages")}
            kind = paths["messages"].field(schema).type
            if not (is_list(kind) or is_json(kind) or kind == pa.string()):
                reason = f"column '{messages}' is {type_name(kind)}, not a list of messages."
                raise ConfigError(reason, key="messages")
            optional = ["system", "tools"]
        elif pair:
            paths = {
                "question": FieldPath((present[pair[0]],)),
                "answer": FieldPath((present[pair[1]],)),
            }
            optional = ["input", "context", "history", "system", "tools"]
        else:
            raise ConfigError(
                "there is no column `messages` or `conversations`, nor `instruction` with "
                "`output`. Name the column that holds the messages.",
                key="messages",
            )
        paths |= {name: FieldPath((present[name],)) for name in optional if name in present}
        paths |= {"tools": require_field(schema, tools, "tools")} if tools else {}
        return cls(paths, _ROLES | {name.lower(): role for name, role in roles.items()})

    def records(self, batch: pa.RecordBatch, schema: pa.Schema) -> Iterator[dict[str, Any]]:
        texts = (to_json(own.values(batch), own.field(schema)) for own in self.paths.values())
        for values in zip(*(own.storage.to_pylist() for own in texts), strict=True):
            yield {
                key: own and json.loads(own) for key, own in zip(self.paths, values, strict=True)
            }

    def chat(self, record: Mapping[str, Any]) -> Chat:
        given = _as_list(record["messages"], "messages") if "messages" in record else _turns(record)
        messages = [self._message(number, own) for number, own in enumerate(given, 1)]
        if not messages:
            raise BadChatError("the conversation is empty")
        if (
            isinstance(system := record.get("system"), str)
            and system
            and messages[0]["role"] != "system"
        ):
            messages.insert(0, {"role": "system", "content": system})
        return Chat(messages, _as_list(record.get("tools"), "tools") or None)

    def _message(self, number: int, given: Any) -> Message:
        if not isinstance(given, dict):
            raise BadChatError(f"message {number} is not an object with a `role` and `content`")
        # A column of structs gives each message the keys of all.
        message = {key: own for key, own in given.items() if own is not None or key == "content"}
        if "role" not in message and "from" in message:
            message |= {"role": message.pop("from"), "content": message.pop("value", None)}
        name = message.get("role")
        if not isinstance(name, str) or name.strip().lower() not in self.roles:
            raise BadChatError(f"message {number} has the unknown role {name!r}. Map it in `roles`")
        message["role"] = self.roles[name.strip().lower()]
        if name == "function_call":
            calls = _as_list(message["content"], "function call")
            own = [{"type": "function", "function": call} for call in calls]
            message |= {"content": "", "tool_calls": own}
        if message.get("content") is None and not (
            message.keys() & {"tool_calls", "function_call"}
        ):
            raise BadChatError(f"message {number} has no content")
        return message


def _as_list(value: Any, what: str) -> list[Any]:
    try:
        value = json.loads(value) if isinstance(value, str) and value.strip() else value
    except (ValueError, RecursionError):
        raise BadChatError(f"the text in place of the {what} is not JSON") from None
    if not isinstance(value or [], list | dict):
        raise BadChatError(f"the {what} should be a list")
    return [value] if isinstance(value, dict) else value or []


def _turns(record: Mapping[str, Any]) -> list[Any]:
    question, answer = record["question"], record["answer"]
    if isinstance(question, list) and isinstance(answer, list):
        return [
            *({**own, "weight": 0} if isinstance(own, dict) else own for own in question),
            *answer,
        ]
    asked = [question, record.get("input"), record.get("context")]
    last = ["\n".join(str(own) for own in asked if own not in (None, "")) or None, answer]
    pairs = [*_as_list(record.get("history"), "history"), last]
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise BadChatError("the history should be pairs of a question and an answer")
    return [
        {"role": role, "content": text if text is None else str(text)}
        for pair in pairs
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]
