"""Columns of text: checked when a job is planned, and handed to kernels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recordmill.batches import value_offsets
from recordmill.engine.compute.fields import FieldPath, find_field, require_field
from recordmill.errors import ConfigError
from recordmill.schema import type_name
from recordmill.transforms.chat.columns import (
    MESSAGE_COLUMNS,
    are_messages,
    has_plain_text,
    plain_text,
)
from recordmill.transforms.text import characters
from recordmill.transforms.text._grams import Grams

# The blocks in which one character may stand for several. `folds` sees to accents and widths, and
# decomposing every text would take longer than hashing it.
_SEVERAL_IN_ONE = (
    "[¼-¾Ĳĳ\u01c4-\u01cc\u01f1-\u01f3\u0587\u0620-\u06d3\u0900-\u109f\u2100-\u218f\u2460-\u24ff"
    "\u3040-\u33ff\uac00-\ud7a3\ufb00-\ufdff\ufe70-\uffef]"
)


def text_field(schema: pa.Schema, name: str, key: str) -> FieldPath:
    path = require_field(schema, name, key)
    if (kind := path.field(schema).type) == pa.string():
        return path
    advice = "Cast it to string"
    if pa.types.is_nested(kind):
        advice += " for its JSON, or take the text out of it with `derive`"
    fields = list(kind) if pa.types.is_struct(kind) else []
    if text := next((one.name for one in fields if one.type == pa.string()), None):
        advice = f"Name a field of it, such as {path}.{text}, or cast it to string"
    raise ConfigError(f"column '{path}' is {type_name(kind)}. {advice}.", key=key)


@dataclass(frozen=True)
class DocumentField:
    """A column of texts, or of conversations that stand for what their messages say."""

    path: FieldPath
    is_chat: bool
    with_system: bool

    @classmethod
    def of(cls, schema: pa.Schema, name: str, with_system: bool = False) -> DocumentField:
        """Many conversations share a system prompt, which would make them all alike."""
        if name == "text" and not find_field(schema, name):
            name = next((usual for usual in MESSAGE_COLUMNS if usual in schema.names), name)
        kind = (path := require_field(schema, name, "text")).field(schema).type
        if has_plain_text(kind):
            return cls(path, True, with_system)
        if are_messages(kind) or (name in MESSAGE_COLUMNS and kind != pa.string()):
            reason = f"the messages in '{name}' are not all plain text. Put `normalize_chat` first."
            raise ConfigError(reason, key="text")
        return cls(text_field(schema, name, "text"), False, with_system)

    @property
    def column(self) -> str:
        return self.path.column

    def values(self, batch: pa.RecordBatch) -> pa.Array:
        values = self.path.values(batch)
        return plain_text(values, self.with_system) if self.is_chat else values


def text_bytes(texts: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """The UTF-8 of the texts, and where each starts. A null is an empty text."""
    texts = texts.fill_null("") if texts.null_count else texts
    return np.frombuffer(texts.buffers()[2] or b"", np.uint8), value_offsets(texts)


def grams_of(texts: pa.Array, words: int) -> Grams:
    return Grams(*text_bytes(texts), words, characters.folds(), characters.classes())


def shingles_of(texts: pa.Array, words: int) -> Grams:
    """For near duplicates: alike in every Unicode form, and with operators."""
    has_forms = pc.match_substring_regex(texts, _SEVERAL_IN_ONE).fill_null(False)
    if pc.any(has_forms).as_py():
        decomposed = pc.utf8_normalize(texts.filter(has_forms), "NFKD")
        texts = pc.replace_with_mask(texts, has_forms, decomposed)
    return Grams(*text_bytes(texts), words, characters.folds_with_operators(), characters.classes())
