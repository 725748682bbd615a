"""`cat --decode`: rows of tokens as text, with the trained part marked."""

from __future__ import annotations

import itertools
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from recordmill.errors import ConfigError, DataError
from recordmill.options import require_extra
from recordmill.schema import is_list
from recordmill.transforms.text.tokenizer_files import TokenizerFiles

_ANSWERS = ("chosen_ids", "rejected_ids")
_COLUMNS = ("input_ids", "prompt_ids", *_ANSWERS)
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def print_decoded(batches: Iterable[pa.RecordBatch], tokenizer: str) -> None:
    require_extra("text", "tokenizers", "huggingface_hub")
    try:
        encoder = TokenizerFiles(tokenizer, "main").loaded.encoder
    except ConfigError as error:
        raise ConfigError(f"--decode: {error.reason}") from None
    numbers = itertools.count(1)
    for batch in batches:
        lists = {
            field.name
            for field in batch.schema
            if is_list(field.type) and pa.types.is_integer(field.type.value_type)
        }
        if not (names := [name for name in _COLUMNS if name in lists]):
            raise ConfigError("--decode needs a column `input_ids` or `prompt_ids` with token ids.")
        for row in batch.select(sorted(lists)).to_pylist():
            number = next(numbers)
            for name in names:
                ids = row[name] or []
                if not all(id is not None and 0 <= id < encoder.size for id in ids):
                    reason = "this tokenizer lacks one of its ids. Give the one that made it."
                    raise DataError(reason, record=number, column=name)
                trained = _trained(row, name)
                counted = f", {sum(trained):,} trained" if any(trained) or "labels" in row else ""
                text = _marked(encoder, ids, trained)
                lines = f"--- row {number:,}, {name}: {len(ids):,} tokens{counted}\n{text}\n"
                sys.stdout.buffer.write(lines.encode())
        sys.stdout.buffer.flush()


def _trained(row: dict[str, Any], name: str) -> list[bool]:
    count, labels = len(row[name] or ()), row.get("labels")
    if name == "input_ids" and labels and len(labels) == count:
        return [label is not None and label >= 0 for label in labels]
    return [name in _ANSWERS] * count


def _marked(encoder: Any, ids: Sequence[int], trained: Sequence[bool]) -> str:
    pieces, start = [], 0
    for is_trained, run in itertools.groupby(trained):
        end = start + len(list(run))
        # Some decoders drop the space that a text starts with.
        before = ids[max(start - 4, 0) : start]
        known, text = encoder.decode(before), encoder.decode([*before, *ids[start:end]])
        text = text[len(known) :] if text.startswith(known) else encoder.decode(ids[start:end])
        pieces.append(f"⟦{text}⟧" if is_trained else text)
        start = end
    # They would act on the terminal.
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], "".join(pieces))
