"""`Tokenize`: text to token ids, with Hugging Face `tokenizers`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

import pyarrow as pa
import pydantic

from recordmill import resources
from recordmill.engine.compute.batch import Batch, Stream, with_columns, with_fields
from recordmill.engine.compute.fields import FieldPath, columns_of
from recordmill.engine.compute.streams import in_slices
from recordmill.engine.logical.bound_step import (
    BoundStep,
    Column,
    Servable,
    StepContext,
    StepResources,
    reading,
)
from recordmill.engine.logical.step import Fingerprint, given_options, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import ConfigError, DataError
from recordmill.options import APPLIED_FILE, ONE_OR_MORE, require_extra
from recordmill.transforms.rows.row_step import RowStep
from recordmill.transforms.text.columns import text_field
from recordmill.transforms.text.token_layout import USUAL_LAYOUT, Layout, Side
from recordmill.transforms.text.tokenizer_files import TokenizerFiles

if TYPE_CHECKING:
    from recordmill.transforms.text.batch_tokenizer import BatchTokenizer

_Output = Literal["input_ids", "input_mask", "segment_ids", "attention_mask", "token_type_ids"]
# Which of the tokenizer's lists each is.
_LISTS = {
    "input_ids": 0,
    "input_mask": 1,
    "segment_ids": 2,
    "attention_mask": 1,
    "token_type_ids": 2,
}
_SIDES = ("padding_side", "truncation_side")
_PAD_TOKENS = ("[PAD]", "<pad>", "<|pad|>")


@step
class Tokenize(RowStep):
    """Adds the token ids of a text or a pair of texts, and their mask and segment ids."""

    _wire_name = "Tokenize"
    _later_options = ("append_eos", "eos_id", "outputs", "special_tokens_in_text", *_SIDES)

    tokenizer: Annotated[str, APPLIED_FILE]
    """A model's name on the Hugging Face Hub, or a `tokenizer.json` or the folder that holds it."""
    text: str
    """The column to tokenise."""
    text_pair: str | None = None
    """The column of each pair's second text."""
    max_length: Annotated[int, pydantic.Field(ge=4, le=1 << 20)] | None = None
    """Truncate to this many tokens, the longer text of a pair first, and pad up to it."""
    pad: bool = True
    """If false, lists keep their own lengths."""
    pad_id: pydantic.NonNegativeInt | None = None
    """By default, the tokenizer's own padding token."""
    revision: str = "main"
    """The model's branch, tag or commit."""

    append_eos: bool = False
    """End every row with the end token, even a truncated one. It is never doubled."""
    eos_id: pydantic.NonNegativeInt | None = None
    """By default, the tokenizer's own end token."""
    outputs: Annotated[list[_Output], pydantic.Field(min_length=1), ONE_OR_MORE] | None = None
    """The columns to add, by default `input_ids`, `input_mask` and `segment_ids`. The last two can
    also be had as `attention_mask` and `token_type_ids`."""
    special_tokens_in_text: Literal["special", "plain"] | None = None
    """Whether a text that spells out a special token means that token, or is `plain` text. Unless
    this is set, the first such text stops the run."""
    padding_side: Side | None = None
    """`left` or `right`. By default what the tokenizer's files say, or else `right`."""
    truncation_side: Side | None = None
    """The same, for the end at which a text is cut."""

    def __post_init__(self) -> None:
        require_extra("text", "tokenizers", "huggingface_hub")
        if self.eos_id is not None and not self.append_eos:
            raise ConfigError("needs `append_eos: true`.", key="eos_id")

    def fingerprint(self) -> Fingerprint:
        options = [super().fingerprint().options, self._files.digest]
        # Fingerprints that were stored without these stay valid where they change nothing.
        layout = self._layout._replace(specials_as_text=False, only_ids=False)
        pads_otherwise = self._width and self._pad_id != self._pad_id_in_main_file
        is_usual = layout == USUAL_LAYOUT and not pads_otherwise
        return Fingerprint(options if is_usual else [*options, layout, self._pad_id])

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        (given,) = inputs
        texts = [
            text_field(given, name, k) for k in ("text", "text_pair") if (name := getattr(self, k))
        ]
        kind = pa.list_(pa.int32(), self._width or -1)
        schema = with_fields(given, [pa.field(name, kind) for name in self._outputs])
        sizes = self.max_length, self._width, self._pad_id
        is_undecided = self.special_tokens_in_text is None
        encode = _Encode(texts, *sizes, self._layout, is_undecided, self._outputs, schema)
        self._check_tokenizer(len(texts))

        def build(context: BuildContext, builder: PlanBuilder) -> PlanBuilder:
            file = self._files.shipped(context)
            tokenized = builder.map(
                replace(encode, schema=context.schema), context.schema, using=file
            )
            # Padding makes rows several times larger than their text.
            return tokenized.applying(file).sized((1 + len(self._outputs)) * builder.size)

        made = Column.of(columns_of(texts), token_ids=self._files.loaded.ids, definition="tokens")
        ids = replace(made, kind="encoded", definition=[self._files.path, self.pad_id])
        return BoundStep(
            schema=schema,
            reads=[reading(columns_of(texts))],
            columns={name: ids if name == "input_ids" else made for name in self._outputs},
            # Revision 1 took a text that spells a special token for that token.
            revision=2 if is_undecided else 1,
            serving=Servable(
                lambda: functools.partial(encode.batch, self._files.loaded), self._stored_options
            ),
            resources=StepResources(is_costly=True),
            build=build,
        )

    def _check_tokenizer(self, texts: int) -> None:
        added = self._files.loaded.template(texts, self._layout.eos_id).added
        if self.max_length and self.max_length < added:
            reason = f"should be at least {added}, the number of this tokenizer's special tokens."
            raise ConfigError(reason, key="max_length")
        self._files.require_settings()

    def _stored_options(self) -> dict[str, Any]:
        # Only tokenizer.json is stored, so what the other files said goes into the options.
        said = {key: getattr(self._layout, key) for key in (*_SIDES, "eos_id")}
        return given_options(self) | said | {"pad_id": self._pad_id}

    @functools.cached_property
    def _files(self) -> TokenizerFiles:
        return TokenizerFiles(self.tokenizer, self.revision)

    @property
    def _outputs(self) -> Sequence[str]:
        return self.outputs or list(_LISTS)[:3]

    @property
    def _width(self) -> int | None:
        return self.max_length if self.pad else None

    @property
    def _pad_id_in_main_file(self) -> int | None:
        loaded = self._files.loaded
        return _first(self.pad_id, loaded.pad_id, *map(loaded.encoder.token_to_id, _PAD_TOKENS))

    @functools.cached_property
    def _pad_id(self) -> int:
        if not self._width or self.pad_id is not None:
            return self.pad_id or 0
        files, in_main_file = self._files, self._pad_id_in_main_file
        is_named = in_main_file is None or "pad_token" in files.settings()
        pad_id = _first(files.special_id("pad_token") if is_named else None, in_main_file)
        if pad_id is None:
            reason = "this tokenizer has no padding token. Give `pad_id`, or `pad: false`."
            raise ConfigError(reason)
        return pad_id

    @functools.cached_property
    def _layout(self) -> Layout:
        layout, files = USUAL_LAYOUT, self._files
        if self.max_length:
            layout = files.loaded.layout
            for key in _SIDES:
                side = getattr(self, key) or files.settings().get(key) or getattr(layout, key)
                layout = layout._replace(**{key: side})
        eos_id = self.eos_id
        if self.append_eos and eos_id is None and (eos_id := files.special_id("eos_token")) is None:
            reason = "the tokenizer's files name no end token. Give `eos_id`."
            raise ConfigError(reason, key="append_eos")
        return layout._replace(
            eos_id=eos_id,
            specials_as_text=self.special_tokens_in_text == "plain",
            only_ids=set(self._outputs) == {"input_ids"},
        )


def _first(*choices: int | None) -> int | None:
    return next((one for one in choices if one is not None), None)


@dataclass(frozen=True)
class _Encode:
    columns: Sequence[FieldPath]
    max_length: int | None
    width: int | None
    pad_id: int
    layout: Layout
    refuses_special_tokens: bool
    outputs: Sequence[str]
    schema: pa.Schema

    def __call__(self, stream: Stream, context: TaskContext, side: BatchTokenizer) -> Stream:
        size = max(1, min(resources.sizes().batch // (12 * (self.width or 1)), 4096))
        return (self.batch(side, rows, context) for rows in in_slices(stream, size))

    def batch(self, tokenizer: BatchTokenizer, rows: Batch, context: StepContext) -> Batch:
        texts = [path.values(rows.data) for path in self.columns]
        for path, text in zip(self.columns, texts, strict=True):
            if text.null_count:
                reason = (
                    f"step '{context.label}' met a null text. Use fill_null or filter before it."
                )
                raise DataError(reason, column=str(path))
            if self.refuses_special_tokens and tokenizer.spells_special_token(text):
                raise DataError(
                    f"step '{context.label}' met a text that spells out a special token. Set "
                    "`special_tokens_in_text` to `plain` to keep it text, or to `special` if it "
                    "means that token.",
                    column=str(path),
                )
        lists, truncated = tokenizer.encode(
            texts, self.max_length, self.width, self.pad_id, self.layout
        )
        if truncated:
            context.count("rows_truncated", truncated)
            context.warn(
                f"step '{context.label}' truncated {{count}} row(s) to {self.max_length} tokens.",
                truncated,
            )
        return with_columns(rows, self.schema, {name: lists[_LISTS[name]] for name in self.outputs})
