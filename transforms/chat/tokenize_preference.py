"""`TokenizePreference`: a prompt with a chosen and a rejected answer, as for DPO."""

from __future__ import annotations

from typing import Annotated

import pyarrow as pa
import pydantic

from recordmill.engine.compute.fields import require_field
from recordmill.engine.logical.bound_step import BoundStep
from recordmill.engine.logical.step import step
from recordmill.transforms.chat.chat_step import TemplateStep
from recordmill.transforms.chat.columns import MESSAGE_COLUMNS
from recordmill.transforms.chat.shapes import QUESTIONS, Shape, usual_column


@step
class TokenizePreference(TemplateStep):
    """Adds `prompt_ids`, and the `chosen_ids` and `rejected_ids` that follow them."""

    _wire_name = "TokenizePreference"

    prompt: str | None = None
    """The column with the messages before the answers, or with a question. By default `prompt`,
    `instruction`, `question`, `messages` or `conversations`. With none, it is the turns that both
    answers begin with."""
    chosen: str = "chosen"
    """The column with the better answer: a text, a message, or a list of messages."""
    rejected: str = "rejected"
    """The column with the worse one."""
    max_length: Annotated[int, pydantic.Field(ge=4, le=1 << 24)] | None = None
    """Drop a pair whose prompt and longer answer have more tokens."""

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        from recordmill.transforms.chat.pairs import OUTPUTS, EncodePairs

        (given,) = inputs
        paths = {
            key: require_field(given, getattr(self, key), key) for key in ("chosen", "rejected")
        }
        if prompt := self.prompt or usual_column(given, [*QUESTIONS, *MESSAGE_COLUMNS]):
            key = "messages" if prompt.lower() in MESSAGE_COLUMNS else "question"
            paths[key] = require_field(given, prompt, "prompt")
        return self._bound(
            given,
            Shape.around(paths, given, self.tools, self.roles),
            OUTPUTS,
            lambda reader, settings, schema: EncodePairs(reader, settings, self.max_length, schema),
        )
