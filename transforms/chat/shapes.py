"""Which columns hold a conversation: OpenAI's, ShareGPT's, Alpaca's and TRL's shapes."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from recordmill.engine.compute.fields import FieldPath, require_field
from recordmill.errors import ConfigError
from recordmill.schema import is_json, is_list, type_name
from recordmill.transforms.chat.columns import MESSAGE_COLUMNS, as_json
from recordmill.transforms.chat.messages import (
    ROLES,
    BadChatError,
    Chat,
    Message,
    as_list,
    from_json,
    read_message,
    read_tools,
)

Record = Mapping[str, Any]

VARIABLES = "chat_template_kwargs"
QUESTIONS = ("prompt", "instruction", "question")
_QUESTIONS_AND_ANSWERS = [
    ("instruction", "output"),
    ("instruction", "response"),
    ("prompt", "completion"),
]
_STARTS_AS_MESSAGES = re.compile(r'\s*\[\s*\{\s*"')


def usual_column(schema: pa.Schema, names: Sequence[str]) -> str | None:
    """The first of them that there is, in any letter case."""
    present = {name.lower(): name for name in reversed(schema.names)}
    return next((present[name] for name in names if name in present), None)


def holds_messages(value: Any) -> bool:
    """Whether a question or an answer is messages, maybe as JSON text, or else one's content."""
    if isinstance(value, str):
        if not _STARTS_AS_MESSAGES.match(value):
            return False
        try:
            first = from_json(value, "messages")[0]
        except BadChatError:
            return False
        return str(first.get("role", first.get("from"))).lower() in ROLES
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, dict) and ("role" in first or "from" in first)


@dataclass(frozen=True)
class Shape:
    paths: Mapping[str, FieldPath]
    """By what each holds. The first is the one that messages name."""
    roles: Mapping[str, str]

    @classmethod
    def of(
        cls,
        schema: pa.Schema,
        messages: str | None,
        tools: str | None,
        roles: Mapping[str, str] | None,
        needs_answer: bool = True,
    ) -> Shape:
        pairs = ([usual_column(schema, [name]) for name in pair] for pair in _QUESTIONS_AND_ANSWERS)
        if messages := messages or usual_column(schema, MESSAGE_COLUMNS):
            path = require_field(schema, messages, "messages")
            kind = path.field(schema).type
            if not (is_list(kind) or is_json(kind) or kind == pa.string()):
                reason = f"column '{messages}' is {type_name(kind)}, not a list of messages."
                raise ConfigError(reason, key="messages")
            paths = {"messages": path}
        elif pair := next(filter(all, pairs), None):
            named = zip(("question", "answer"), pair, strict=True)
            paths = {key: FieldPath((str(name),)) for key, name in named}
        elif not needs_answer and (question := usual_column(schema, QUESTIONS)):
            paths = {"question": FieldPath((question,))}
        else:
            raise ConfigError(
                "there is no column `messages` or `conversations`, nor `instruction` with "
                "`output`. Name the column that holds the messages.",
                key="messages",
            )
        return cls.around(paths, schema, tools, roles)

    @classmethod
    def around(
        cls,
        paths: Mapping[str, FieldPath],
        schema: pa.Schema,
        tools: str | None,
        roles: Mapping[str, str] | None,
    ) -> Shape:
        """With the optional columns that go with these."""
        optional = {name: [name] for name in ("system", VARIABLES)}
        optional["tools"] = ["tools", "functions"]
        if "question" in paths:
            optional |= {name: [name] for name in ("input", "context", "history")}
        found = {key: usual_column(schema, names) for key, names in optional.items()}
        taken = {path.column for path in paths.values()}
        more = {
            key: FieldPath((name,)) for key, name in found.items() if name and name not in taken
        }
        more |= {"tools": require_field(schema, tools, "tools")} if tools else {}
        known = ROLES | {name.lower(): role for name, role in (roles or {}).items()}
        return cls({**paths, **more}, known)

    def records(self, batch: pa.RecordBatch, schema: pa.Schema) -> Iterator[Record]:
        columns = (as_json(path.values(batch), path.field(schema)) for path in self.paths.values())
        for values in zip(*(column.storage.to_pylist() for column in columns), strict=True):
            pairs = zip(self.paths, values, strict=True)
            yield {key: text and json.loads(text) for key, text in pairs}

    def chat(self, record: Record) -> Chat:
        if "messages" in record:
            given = as_list(record["messages"], "messages")
        else:
            given = self.asked(record)
            given += turns_of(record["answer"], "assistant") if "answer" in record else []
        return self.completed(self.read(given), record)

    def read(self, given: Sequence[Any]) -> list[Message]:
        return [read_message(number, one, self.roles) for number, one in enumerate(given, 1)]

    def completed(self, messages: list[Message], record: Record) -> Chat:
        """With the record's system prompt, tools and variables."""
        if not messages:
            raise BadChatError("the conversation is empty")
        if len(record) == 1:
            return Chat(messages)
        system = record.get("system")
        if isinstance(system, str) and system and messages[0]["role"] != "system":
            messages = [{"role": "system", "content": system}, *messages]
        variables = from_json(record.get(VARIABLES), f"`{VARIABLES}`") or {}
        if not isinstance(variables, dict):
            raise BadChatError(f"`{VARIABLES}` should be an object")
        variables = {key: value for key, value in variables.items() if value is not None}
        return Chat(messages, read_tools(record.get("tools")), variables)

    def asked(self, record: Record) -> list[Any]:
        """The messages before the answer, as they are given."""
        question = record["question"]
        if holds_messages(question):
            given = as_list(question, "prompt")
            return [one | {"weight": 0} if isinstance(one, dict) else one for one in given]
        if not isinstance(question, list):
            pieces = [question, record.get("input"), record.get("context")]
            question = "\n".join(str(piece) for piece in pieces if piece not in (None, "")) or None
        pairs = as_list(record.get("history"), "history")
        if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
            raise BadChatError("the history should be pairs of a question and an answer")
        texts = [*(text for pair in pairs for text in pair), question]
        return [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]


def turns_of(value: Any, role: str) -> list[Any]:
    """The messages that a column holds, or else its value as one of that role."""
    if holds_messages(value):
        return as_list(value, "messages")
    is_data = isinstance(value, dict) and "type" not in value
    return [{"role": role, "content": json.dumps(value, ensure_ascii=False) if is_data else value}]
