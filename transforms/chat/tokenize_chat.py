"""`TokenizeChat`: conversations through the model's own chat template."""

from __future__ import annotations

import datetime
import functools
import re
from collections.abc import Sequence
from dataclasses import field
from typing import Annotated, Any, Literal

import pyarrow as pa
import pydantic

from recordmill.engine.compute.batch import with_fields
from recordmill.engine.compute.fields import columns_of
from recordmill.engine.compute.hashing import digest
from recordmill.engine.logical.step import Step, step
from recordmill.engine.physical.builder import BuildContext, PlanBuilder
from recordmill.engine.runtime.rejects import RejectBudget
from recordmill.errors import ConfigError, suggestion
from recordmill.io_connectors import storage
from recordmill.options import Names, absolute, require_extra
from recordmill.transforms.chat.shapes import Shape
from recordmill.transforms.text.tokenizer_files import TokenizerFiles, load_tokenizer, read_text

_OUTPUTS = ("input_ids", "labels")


@step
class TokenizeChat(Step):
    """Adds a conversation's `input_ids`, and `labels` that are -100 outside the trained turns."""

    _wire_name = "TokenizeChat"
    _later_options = ("bad_row_content", "special_tokens_in_text")
    _row_by_row = True

    tokenizer: str
    """A model's name on the Hugging Face Hub, or a `tokenizer.json` or the folder that holds it."""
    messages: str | None = None
    """The column of messages, with `role` and `content` or `from` and `value`. By default
    `messages` or `conversations`, or else Alpaca's `instruction`, `input` and `output`."""
    tools: str | None = None
    """The column of tool definitions. By default `tools`, if there is one."""
    train_on: Names = field(default_factory=lambda: ["assistant"])
    """The roles whose turns are trained on. By default `assistant`."""
    roles: dict[str, str] | None = None
    """More names of roles, and what each is called in the template."""
    template: str | None = None
    """A Jinja file, or the template itself. By default, the tokenizer's own."""
    variables: dict[str, Any] | None = None
    """More values for the template, as in `{enable_thinking: false}`."""
    date: datetime.date | None = None
    """Today, for a template that asks for it."""
    max_length: Annotated[int, pydantic.Field(ge=4, le=1 << 24)] | None = None
    """Keep only so many tokens of a conversation."""
    revision: str = "main"
    """The model's branch, tag or commit."""
    max_bad_rows: pydantic.NonNegativeInt = 0
    """How many unusable conversations may go to `_rejects/` before the run fails."""
    bad_row_content: bool = False
    """Also keep there the start of each conversation. It is published with the dataset."""
    special_tokens_in_text: Literal["error", "special"] = "error"
    """Whether a message that spells out a special token is a bad row, or means that token."""

    def __post_init__(self) -> None:
        require_extra("text", "tokenizers", "huggingface_hub")

    @property
    def _keeps_ids(self) -> bool:
        return True

    @functools.cached_property
    def _files(self) -> TokenizerFiles:
        return TokenizerFiles(self.tokenizer, self.revision)

    @functools.cached_property
    def _templates(self) -> tuple[str, str]:
        """For conversations without tools, and with them."""
        if given := self.template:
            if not re.search("{[{%]", given):
                if not storage.exists(absolute(given)):
                    raise ConfigError("no such file.", key="template")
                given = read_text(absolute(given), "template")
            return given, given
        files = self._files
        if usual := files.text("chat_template.jinja"):
            return usual, files.text("additional_chat_templates/tool_use.jinja") or usual
        own = files.settings().get("chat_template")
        named = (
            {one["name"]: one["template"] for one in own}
            if isinstance(own, list)
            else {"default": own}
        )
        if not (usual := named.get("default")):
            reason = (
                "it has no chat template. Use the model's instruct edition, or give `template`."
            )
            raise ConfigError(reason, key="tokenizer")
        return usual, named.get("tool_use") or usual

    @functools.cached_property
    def _variables(self) -> dict[str, Any]:
        keys = {"eos_token", *re.findall(r"\b[a-z]+_token\b", "".join(self._templates))}
        tokens = {key: self._files.special_token(key) for key in sorted(keys)}
        return {key: own for key, own in tokens.items() if own} | (self.variables or {})

    def _revision(self, *schemas: pa.Schema) -> int:
        # Revision 1 took spelt special tokens, and templates that leave out tool calls.
        return 2

    def _identity(self) -> Any:
        return [super()._identity(), self._files.digest, digest(self._templates, self._variables)]

    def _shape(self, schema: pa.Schema) -> Shape:
        shape = Shape.of(schema, self.messages, self.tools, self.roles or {})
        if unknown := [role for role in self.train_on if role not in shape.roles.values()]:
            hint = suggestion(unknown[0], shape.roles.values())
            raise ConfigError(
                f"no message can have the role '{unknown[0]}'. {hint}", key="train_on"
            )
        return shape

    def _uses(self, schema: pa.Schema) -> Sequence[str]:
        return columns_of(self._shape(schema).paths.values())

    def _reads_as_json(self, schema: pa.Schema) -> Sequence[str]:
        return self._uses(schema)

    def _made_from(self, schema: pa.Schema) -> dict[str, Sequence[str]]:
        return dict.fromkeys(_OUTPUTS, self._uses(schema))

    def _encodings(self, schema: pa.Schema, learnt_from: Sequence[str]) -> dict[str, Any]:
        return {"input_ids": [self._files.path, self._templates]}

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        return with_fields(inputs[0], [pa.field(name, pa.list_(pa.int32())) for name in _OUTPUTS])

    def _check_templates(self) -> None:
        import jinja2

        from recordmill.transforms.chat.template import ChatTemplate

        for source in set(self._templates):
            try:
                ChatTemplate(source, {}, None)
            except jinja2.TemplateSyntaxError as invalid:
                reason = f"line {invalid.lineno} of the chat template: {invalid.message}"
                raise ConfigError(
                    reason, key="template" if self.template else "tokenizer"
                ) from None

    def _build(self, context: BuildContext, *inputs: PlanBuilder) -> PlanBuilder:
        from recordmill.transforms.chat.encoding import ROWS_AT_ONCE, EncodeChats

        (builder,) = inputs
        self._check_templates()
        context.check(RejectBudget(context.label, self.max_bad_rows))
        schema, ids = (
            self._schema(builder.schema),
            max(builder.lineage.token_ids, self._files.loaded.ids),
        )
        encode = EncodeChats(
            self._shape(builder.schema),
            self._templates,
            self._variables,
            self.date,
            self.train_on,
            self.max_length,
            self.max_bad_rows,
            self.bad_row_content,
            self.special_tokens_in_text == "special",
            context.row_names(),
            builder.schema,
            schema,
        )
        file = context.ship(self._files.path, load_tokenizer)
        return (
            builder.map(encode, schema, using=file, holds_gil=True, batch_rows=ROWS_AT_ONCE)
            .sized(3 * builder.size)
            .with_lineage(token_ids=ids)
        )
