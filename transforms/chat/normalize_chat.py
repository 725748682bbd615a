"""`NormalizeChat`: conversations of any shape in one fixed type."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from recordmill.engine.compute.batch import Stream, with_columns, with_fields
from recordmill.engine.compute.fields import columns_of
from recordmill.engine.logical.bound_step import BoundStep, Column, StepResources, Use, reading
from recordmill.engine.logical.step import step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.task import TaskContext
from recordmill.transforms.chat.chat_step import ChatStep
from recordmill.transforms.chat.messages import (
    REASONING,
    BadChatError,
    Message,
    arguments_text,
    is_text,
    text_of,
)
from recordmill.transforms.chat.reading import ROWS_AT_ONCE, ChatReader
from recordmill.transforms.chat.shapes import VARIABLES, Record, Shape

_TEXT = pa.string()
_FUNCTION = pa.struct({"name": _TEXT, "arguments": _TEXT})
_CALLS = pa.list_(pa.struct({"id": _TEXT, "type": _TEXT, "function": _FUNCTION}))
_MESSAGE = pa.struct(
    dict.fromkeys(["role", "content", REASONING], _TEXT)
    | {"tool_calls": _CALLS, "tool_call_id": _TEXT, "name": _TEXT, "weight": pa.float64()}
)
_OUTPUTS = pa.schema({"messages": pa.list_(_MESSAGE), "tools": _TEXT})


@step
class NormalizeChat(ChatStep):
    """Replaces the columns of a conversation, in any shape, by `messages` and `tools` of one fixed
    type. Tools and arguments are JSON text."""

    _wire_name = "NormalizeChat"

    messages: str | None = None
    """The column of messages. By default, as for `tokenize_chat`."""

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        (given,) = inputs
        shape = Shape.of(given, self.messages, self.tools, self.roles, needs_answer=False)
        paths = {key: path for key, path in shape.paths.items() if key != VARIABLES}
        shape, sources = Shape(paths, shape.roles), columns_of(paths.values())
        replaced = {str(path) for path in paths.values()} - set(_OUTPUTS.names)

        def build(context: BuildContext, builder: PlanBuilder) -> PlanBuilder:
            normalize = _Normalize(self._reader(shape, context, builder), context.schema)
            return builder.map(normalize, context.schema, batch_rows=ROWS_AT_ONCE)

        kept = pa.schema(field for field in given if field.name not in replaced)
        return BoundStep(
            schema=with_fields(kept, list(_OUTPUTS)),
            reads=[reading(sources, Use.JSON)],
            columns=dict.fromkeys(_OUTPUTS.names, Column.of(sources, definition="chat")),
            resources=StepResources(holds_gil=True),
            build=build,
        )


@dataclass(frozen=True)
class _Normalize:
    reader: ChatReader
    schema: pa.Schema

    def __call__(self, stream: Stream, context: TaskContext) -> Stream:
        for rows, made in self.reader.batches(stream, context, self._row):
            arrays = map(pa.array, zip(*made, strict=True), _OUTPUTS.types)
            yield with_columns(rows, self.schema, dict(zip(_OUTPUTS.names, arrays, strict=True)))

    def _row(self, record: Record) -> tuple[list[Message], str | None]:
        chat = self.reader.shape.chat(record)
        messages = [_fixed(number, one) for number, one in enumerate(chat.messages, 1)]
        return messages, _checked(chat.tools and json.dumps(chat.tools, ensure_ascii=False))


def _fixed(number: int, message: Message) -> Message:
    content = message["content"]
    if not (isinstance(content, str) or all(map(is_text, content))):
        raise BadChatError(f"message {number} has a part that is not text")
    fixed = {
        key: _checked(message[key]) for key in message.keys() & {REASONING, "tool_call_id", "name"}
    }
    fixed |= {"role": message["role"], "content": _checked(text_of(content))}
    calls = [
        {
            "id": _checked(call.get("id")),
            "type": _checked(call["type"]),
            "function": {
                "name": _checked(call["function"]["name"]),
                "arguments": _checked(arguments_text(call["function"]["arguments"])),
            },
        }
        for call in message.get("tool_calls", ())
    ]
    weight = float(message["weight"]) if "weight" in message else None
    return fixed | {"tool_calls": calls or None, "weight": weight}


def _checked(value: Any) -> Any:
    """As a text that Arrow can hold, or else it raises `UnicodeEncodeError`."""
    if value is None:
        return None
    (text := str(value)).encode()
    return text
