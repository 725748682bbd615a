"""`TokenizeChat`: conversations through the model's own chat template."""

from __future__ import annotations

from dataclasses import field
from typing import TYPE_CHECKING, Annotated, Any

import pyarrow as pa
import pydantic

from recordmill.engine.logical.bound_step import BoundStep
from recordmill.engine.logical.step import RowFacts, Signature, step
from recordmill.errors import ConfigError, suggestion
from recordmill.options import Names
from recordmill.transforms.chat.chat_step import TemplateStep
from recordmill.transforms.chat.reading import ROWS_AT_ONCE, ChatReader
from recordmill.transforms.chat.shapes import Shape

if TYPE_CHECKING:
    from recordmill.transforms.chat.chat_encoder import ChatSettings


@step
class TokenizeChat(TemplateStep):
    """Adds a conversation's `input_ids`, and `labels` that are -100 outside the trained turns."""

    _wire_name = "TokenizeChat"
    _later_options = ("bad_row_content", "special_tokens_in_text", "per_turn", "prompt_only")

    messages: str | None = None
    """The column of messages, with `role` and `content` or `from` and `value`. By default
    `messages` or `conversations`, or else Alpaca's `instruction`, `input` and `output`."""
    train_on: Names = field(default_factory=lambda: ["assistant"])
    """The roles whose turns are trained on, or `last` for the assistant's last. By default
    `assistant`."""
    per_turn: bool = False
    """Give a row for each such turn, which ends with it and trains on it alone."""
    prompt_only: bool = False
    """End with the generation prompt, in place of any last answer, and add no `labels`."""
    max_length: Annotated[int, pydantic.Field(ge=4, le=1 << 24)] | None = None
    """Keep only so many tokens of a conversation. A longer prompt is dropped."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if "last" in self.train_on and len(self.train_on) > 1:
            raise ConfigError("`last` cannot stand beside a role.", key="train_on")

    def signature(self) -> Signature:
        if self.per_turn:
            return Signature(rows=RowFacts(ids="derived", depends_on="row"))
        return super().signature()

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        (given,) = inputs
        shape = Shape.of(given, self.messages, self.tools, self.roles, not self.prompt_only)
        for role in self.train_on:
            if role not in (known := [*shape.roles.values(), "last"]):
                reason = f"no message can have the role '{role}'. {suggestion(role, known)}"
                raise ConfigError(reason, key="train_on")
        outputs = ["input_ids"] if self.prompt_only else ["input_ids", "labels"]
        # With `per_turn`, what a conversation becomes grows with the square of its length.
        rows = ROWS_AT_ONCE // 16 if self.per_turn else ROWS_AT_ONCE
        # Earlier revisions gave the template the messages as they were, and checked nothing.
        return self._bound(given, shape, outputs, self._encoding, revision=3, batch_rows=rows)

    def _encoding(self, reader: ChatReader, settings: ChatSettings, schema: pa.Schema) -> Any:
        from recordmill.transforms.chat.encoding import EncodeChats

        only_last = "last" in self.train_on
        roles = ["assistant"] if only_last else self.train_on
        kinds = only_last, self.per_turn, self.prompt_only
        return EncodeChats(reader, settings, roles, *kinds, self.max_length, schema)
