"""What a report says of data for language models: tokens, packs, and what was dropped."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordmill.engine.compute.fields import find_field
from recordmill.io_connectors.datasets.locating import Located
from recordmill.schema import is_list
from recordmill.transforms.packing.pack import DESCRIPTION
from recordmill.transforms.rows.dropping import REASON
from recordmill.transforms.text.token_layout import IGNORED_LABEL

_EXAMPLES, _EXAMPLE_CHARACTERS = 3, 240


@dataclass
class TextProfile:
    column: str | None = None
    """The one with token ids."""
    pack_length: int | None = None
    dropped: dict[str, Any] | None = None
    """Set if the rows are those that a step dropped."""
    tokens: int = 0
    trained: int | None = None
    members: int = 0
    reasons: Counter[str] = field(default_factory=Counter)
    examples: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    @classmethod
    def of(cls, schema: pa.Schema, format: str, dataset: Located | None) -> TextProfile:
        stored = dataset.manifest.attached(DESCRIPTION) if dataset else None
        packs = json.loads(dataset.read(stored)) if dataset and stored else {}
        name = schema.names[0] if format == "megatron" else packs.get("column", "input_ids")
        has_tokens = name in schema.names and is_list(schema.field(name).type)
        dropped = dataset.manifest.options.get("dropped") if dataset else None
        return cls(name if has_tokens else None, packs.get("length"), dropped)

    def add(self, batch: pa.RecordBatch) -> None:
        if self.column:
            self.tokens += len(batch.column(self.column).flatten())
            lists = {f.name: batch[f.name].flatten() for f in batch.schema if is_list(f.type)}
            self.members += len(lists.get("seq_lengths", ()))
            if "labels" in lists and pa.types.is_signed_integer(lists["labels"].type):
                trained = np.count_nonzero(np.asarray(lists["labels"]) != IGNORED_LABEL)
                self.trained = (self.trained or 0) + int(trained)
        if self.dropped is not None:
            self._add_dropped(batch, self.dropped["text"] or "text")

    def _add_dropped(self, batch: pa.RecordBatch, text: str) -> None:
        path = find_field(batch.schema, "match") or find_field(batch.schema, text)
        for entry in pc.value_counts(batch[REASON]).to_pylist():
            reason, shown = entry["values"], self.examples[entry["values"]]
            self.reasons[reason] += entry["counts"]
            if len(shown) < _EXAMPLES:
                rows = batch.filter(pc.equal(batch[REASON], reason))[: _EXAMPLES - len(shown)]
                values = (path.values(rows) if path else rows.drop_columns(REASON)).to_pylist()
                shown += [str(value or "")[:_EXAMPLE_CHARACTERS] for value in values]
