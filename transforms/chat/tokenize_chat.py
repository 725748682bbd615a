"""`TokenizeChat`: conversations through the model's own chat template."""

from __future__ import annotations

import datetime
import functools
import re
from dataclasses import field, replace
from typing import Annotated, Any, Literal

import pyarrow as pa
import pydantic

from recordmill.engine.compute.batch import with_fields
from recordmill.engine.compute.fields import columns_of
from recordmill.engine.compute.hashing import digest
from recordmill.engine.logical.bound_step import BoundStep, Column, StepResources, Use, reading
from recordmill.engine.logical.step import KEEPS_SOME, Fingerprint, Signature, Step, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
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

    def signature(self) -> Signature:
        return Signature(rows=KEEPS_SOME)

    def fingerprint(self) -> Fingerprint:
        rendering = digest(self._templates, self._variables)
        return Fingerprint([super().fingerprint().options, self._files.digest, rendering])

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        (given,) = inputs
        shape = self._shape(given)
        self._check_templates()
        sources = columns_of(shape.paths.values())
        labels = Column.of(sources, token_ids=self._files.loaded.ids)
        ids = replace(labels, encoding=[self._files.path, self._templates])
        return BoundStep(
            schema=with_fields(given, [pa.field(name, pa.list_(pa.int32())) for name in _OUTPUTS]),
            reads=[reading(sources, Use.JSON)],
            columns=dict(zip(_OUTPUTS, (ids, labels), strict=True)),
            # Revision 1 took spelt special tokens, and templates that leave out tool calls.
            revision=2,
            resources=StepResources(holds_gil=True),
            build=functools.partial(self._build, shape),
        )

    def _build(self, shape: Shape, context: BuildContext, builder: PlanBuilder) -> PlanBuilder:
        from recordmill.transforms.chat.encoding import ROWS_AT_ONCE, EncodeChats

        context.check(RejectBudget(context.label, self.max_bad_rows))
        encode = EncodeChats(
            shape,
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
            context.schema,
        )
        file = context.ship(self._files.path, load_tokenizer)
        encoded = builder.map(encode, context.schema, using=file, batch_rows=ROWS_AT_ONCE)
        return encoded.sized(3 * builder.size)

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

    def _shape(self, schema: pa.Schema) -> Shape:
        shape = Shape.of(schema, self.messages, self.tools, self.roles or {})
        if unknown := [role for role in self.train_on if role not in shape.roles.values()]:
            hint = suggestion(unknown[0], shape.roles.values())
            raise ConfigError(
                f"no message can have the role '{unknown[0]}'. {hint}", key="train_on"
            )
        return shape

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
