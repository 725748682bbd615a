"""`Tokenize`: text to token ids, with Hugging Face `tokenizers`."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import pyarrow as pa
import pydantic

from recordmill.batches import BATCH_BYTES
from recordmill.engine.fields import FieldPath, columns_of, require_field
from recordmill.engine.flow import Flow, Site
from recordmill.engine.hashing import digest
from recordmill.engine.rows import (
    Rows,
    Stream,
    with_columns,
    with_fields,
)
from recordmill.engine.step import Step, step
from recordmill.engine.tasks.task import Scope
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors import storage
from recordmill.options import absolute, require_extra
from recordmill.schema import type_name

if TYPE_CHECKING:
    from recordmill.transforms.text.batch_tokenizer import BatchTokenizer

_OUTPUTS = ("input_ids", "input_mask", "segment_ids")
_PAD_TOKENS = ("[PAD]", "<pad>", "<|pad|>")


@step
class Tokenize(Step):
    """Adds `input_ids`, `input_mask` and `segment_ids` for a text or a pair of texts."""

    _row_by_row = True
    _in_serving = "applied"
    _file_option = "tokenizer"

    tokenizer: str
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

    def __post_init__(self) -> None:
        require_extra("text", "tokenizers", "huggingface_hub")

    @functools.cached_property
    def _file(self) -> str:
        """Found once, on the driver. Workers get a copy and need no access to the Hub."""
        for path in (f"{absolute(self.tokenizer)}/tokenizer.json", absolute(self.tokenizer)):
            if (storage.info(path) or {}).get("type") == "file":
                return path
        if self.tokenizer.endswith((".json", ".txt")) or not re.fullmatch(
            r"(\w[\w.-]*/)?\w[\w.-]*", self.tokenizer
        ):
            raise ConfigError("no such tokenizer.json file.", key="tokenizer")
        import huggingface_hub

        try:
            found = huggingface_hub.hf_hub_download(
                self.tokenizer, "tokenizer.json", revision=self.revision
            )
        except Exception as failure:
            reason = (
                f"this is no local file, and the Hub did not give it ({type(failure).__name__})."
            )
            raise ConfigError(reason, key="tokenizer") from failure
        return str(found)

    def _identity(self) -> Any:
        return [super()._identity(), digest(storage.read_bytes(self._file).hex())]

    def _uses(self, schema: pa.Schema) -> Sequence[str]:
        return columns_of(self._texts(schema))

    def _texts(self, schema: pa.Schema) -> list[FieldPath]:
        given = {key: name for key in ("text", "text_pair") if (name := getattr(self, key))}
        paths = {key: require_field(schema, name, key) for key, name in given.items()}
        for key, path in paths.items():
            if (kind := path.field(schema).type) != pa.string():
                advice = "Cast it to string"
                if pa.types.is_nested(kind):
                    advice += " for its JSON, or take the text out of it with `derive`"
                fields = list(kind) if pa.types.is_struct(kind) else []
                if text := next((one.name for one in fields if one.type == pa.string()), None):
                    advice = f"Name a field of it, such as {path}.{text}, or cast it to string"
                raise ConfigError(f"column '{path}' is {type_name(kind)}. {advice}.", key=key)
        return list(paths.values())

    def _made_from(self, schema: pa.Schema) -> dict[str, Sequence[str]]:
        return dict.fromkeys(_OUTPUTS, self._uses(schema))

    def _encodings(self, schema: pa.Schema, learnt_from: Sequence[str]) -> dict[str, Any]:
        return {_OUTPUTS[0]: [self._file, self.pad_id]}

    @property
    def _width(self) -> int | None:
        return self.max_length if self.pad else None

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        kind = pa.list_(pa.int32(), self._width or -1)
        return with_fields(inputs[0], [pa.field(name, kind) for name in _OUTPUTS])

    def _loaded(self) -> BatchTokenizer:
        try:
            return _load_file(self._file)
        except ValueError as invalid:
            reason = f"this is not a tokenizer.json that can be used: {str(invalid)[:200]}"
            raise ConfigError(reason, key="tokenizer") from None

    def _padding(self, loaded: BatchTokenizer) -> int:
        own = [self.pad_id, loaded.pad_id, *map(loaded.compiled.token_to_id, _PAD_TOKENS)]
        pad_id = next((one for one in own if one is not None), None)
        if pad_id is None and self._width:
            raise ConfigError(
                "this tokenizer has no padding token. Give `pad_id`, or `pad: false`."
            )
        return pad_id or 0

    def _build(self, site: Site, *inputs: Flow) -> Flow:
        (flow,) = inputs
        schema, file = self._schema(flow.schema), site.ship(self._file, _load_file)
        loaded, columns = self._loaded(), self._texts(flow.schema)
        added = loaded.templates[len(columns)].added
        if self.max_length and self.max_length < added:
            reason = f"should be at least {added}, the number of this tokenizer's special tokens."
            raise ConfigError(reason, key="max_length")
        encode = _Encode(columns, self.max_length, self._width, self._padding(loaded), schema)
        # Padding makes rows several times larger than their text.
        return flow.map(encode, schema, using=file).sized(4 * flow.size)


def _load_file(path: str) -> BatchTokenizer:
    return _load(storage.read_bytes(path))


@functools.lru_cache(maxsize=2)
def _load(content: bytes) -> BatchTokenizer:
    from recordmill.transforms.text.batch_tokenizer import BatchTokenizer

    return BatchTokenizer(content)


@dataclass(frozen=True)
class _Encode:
    columns: Sequence[FieldPath]
    max_length: int | None
    width: int | None
    pad_id: int
    schema: pa.Schema

    def __call__(self, stream: Stream, scope: Scope, side: BatchTokenizer) -> Stream:
        size = max(1, min(BATCH_BYTES // (12 * (self.width or 1)), 4096))
        for rows in stream:
            for start in range(0, rows.size, size):
                yield self._tokenized(side, rows.slice(start, size), scope)

    def _tokenized(self, tokenizer: BatchTokenizer, rows: Rows, scope: Scope) -> Rows:
        texts = [path.values(rows.batch) for path in self.columns]
        for path, text in zip(self.columns, texts, strict=True):
            if text.null_count:
                reason = f"step '{scope.label}' met a null text. Use fill_null or filter before it."
                raise DataError(reason, column=str(path))
        lists, truncated = tokenizer.encode(texts, self.max_length, self.width, self.pad_id)
        if truncated:
            scope.count("rows_truncated", truncated)
            scope.warn(
                f"step '{scope.label}' truncated {{count}} row(s) to {self.max_length} tokens.",
                truncated,
            )
        return with_columns(rows, self.schema, dict(zip(_OUTPUTS, lists, strict=True)))
