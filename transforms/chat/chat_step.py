"""What the steps on conversations share: their options, and a tokenizer's template."""

from __future__ import annotations

import datetime
import functools
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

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
from recordmill.errors import ConfigError
from recordmill.io_connectors import storage
from recordmill.options import absolute, require_extra
from recordmill.transforms.chat.reading import ROWS_AT_ONCE, ChatReader
from recordmill.transforms.chat.shapes import Shape
from recordmill.transforms.text.tokenizer_files import TokenizerFiles, read_text, unload_tokenizers

if TYPE_CHECKING:
    from recordmill.transforms.chat.chat_encoder import ChatSettings


@step
class ChatStep(Step):
    """A step that reads each row as a conversation."""

    tools: str | None = None
    """The column of tool definitions. By default `tools`, if there is one."""
    roles: dict[str, str] | None = None
    """More names of roles, and what each is called in the template."""
    max_bad_rows: pydantic.NonNegativeInt = 0
    """How many unusable conversations may go to `_rejects/` before the run fails."""
    bad_row_content: bool = False
    """Also keep there the start of each conversation. It is published with the dataset."""

    def signature(self) -> Signature:
        return Signature(rows=KEEPS_SOME)

    def _reader(self, shape: Shape, context: BuildContext, builder: PlanBuilder) -> ChatReader:
        context.check(RejectBudget(context.label, self.max_bad_rows))
        names = context.row_names()
        return ChatReader(shape, builder.schema, self.max_bad_rows, self.bad_row_content, names)


@step
class TemplateStep(ChatStep):
    """A step that puts conversations through a chat template and a tokenizer."""

    tokenizer: str
    """A model's name on the Hugging Face Hub, or a `tokenizer.json` or the folder that holds it."""
    template: str | None = None
    """A Jinja file, or the template itself. By default, the tokenizer's own."""
    variables: dict[str, Any] | None = None
    """More values for the template, as in `{enable_thinking: false}`. Those in a row's
    `chat_template_kwargs` win."""
    date: datetime.date | None = None
    """Today, for a template that asks for it."""
    revision: str = "main"
    """The model's branch, tag or commit."""
    special_tokens_in_text: Literal["plain", "special", "error"] = "plain"
    """Whether a message that spells out a special token keeps it as text, means that token, or is
    a bad row."""

    def __post_init__(self) -> None:
        require_extra("text", "tokenizers", "huggingface_hub")

    def fingerprint(self) -> Fingerprint:
        rendering = digest(self._templates, self._variables)
        return Fingerprint([super().fingerprint().options, self._files.digest, rendering])

    def _bound(
        self,
        given: pa.Schema,
        shape: Shape,
        outputs: Sequence[str],
        encoding: Callable[[ChatReader, ChatSettings, pa.Schema], Any],
        revision: int = 1,
        batch_rows: int = ROWS_AT_ONCE,
    ) -> BoundStep:
        """`encoding` makes the operator's function, given the schema that it has to give."""
        self._check_templates()
        sources, size = columns_of(shape.paths.values()), self._files.loaded.ids
        definition = [self._files.path, self._templates]
        ids = Column.of(sources, token_ids=size, kind="encoded", definition=definition)
        labels = Column.of(sources, token_ids=size, definition="tokens")

        def build(context: BuildContext, builder: PlanBuilder) -> PlanBuilder:
            from recordmill.transforms.chat.chat_encoder import ChatSettings

            settings = ChatSettings(
                self._templates, self._variables, self.date, self.special_tokens_in_text
            )
            encode = encoding(self._reader(shape, context, builder), settings, context.schema)
            file = self._files.shipped(context)
            unload_tokenizers()
            encoded = builder.map(encode, context.schema, using=file, batch_rows=batch_rows)
            return encoded.sized(3 * builder.size)

        return BoundStep(
            schema=with_fields(given, [pa.field(name, pa.list_(pa.int32())) for name in outputs]),
            reads=[reading(sources, Use.JSON)],
            columns={name: labels if name == "labels" else ids for name in outputs},
            revision=revision,
            resources=StepResources(holds_gil=True),
            build=build,
        )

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

    def _check_templates(self) -> None:
        import jinja2

        from recordmill.transforms.chat.template import ChatTemplate

        self._files.require_settings()
        for source in set(self._templates):
            try:
                ChatTemplate(source, None)
            except jinja2.TemplateSyntaxError as invalid:
                reason = f"line {invalid.lineno} of the chat template: {invalid.message}"
                raise ConfigError(
                    reason, key="template" if self.template else "tokenizer"
                ) from None
