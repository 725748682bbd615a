"""Reading a vocabulary's file into tables that turn values into ids."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from recordmill.engine._text_table import TextTable
from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.transforms.fitted.base import read_header
from recordmill.transforms.lists import Mappers, null_like

_BLOCK_BYTES = 8 << 20
_TEXT = pa.string()
_ENTRY = pa.schema([("column", _TEXT), ("value", _TEXT)])


def as_text(values: pa.Array, column: str) -> pa.Array:
    """A value as the file spells it."""
    if values.type == _TEXT:
        return values
    try:
        return values.cast(_TEXT)
    except pa.ArrowInvalid:
        reason = "a vocabulary holds text, and these bytes are not UTF-8. Use a hash step."
        raise DataError(reason, column=column) from None


class _Table:
    def __init__(self, column: str, size: int, unknown: str) -> None:
        self.filled = 0
        self._column = column
        self._size = size
        self._unknown = unknown
        self._ids = TextTable(size)

    def add(self, texts: pa.Array) -> None:
        if texts.null_count or self.filled + len(texts) > self._size:
            raise ValueError("its values do not match its first line")
        self._ids.number(texts, self.filled + 1)
        self.filled += len(texts)

    def __call__(self, values: pa.Array) -> pa.Array:
        texts = as_text(values, self._column)
        ids = self._ids.find(texts)
        if self._unknown == "first":
            return null_like(ids, values)
        result = null_like(np.where(ids, ids - 1, self._size), values)
        if self._unknown == "error" and (place := result.index(self._size).as_py()) >= 0:
            reason = (
                f"{texts[place].as_py()[:80]!r} is not in the vocabulary, and `unknown` is error."
            )
            raise DataError(reason, column=self._column)
        return result


def load_tables(path: str) -> Mappers:
    header = read_header(path, "vocabulary")
    try:
        sizes = {name: column["size"] for name, column in header["columns"].items()}
        tables = {name: _Table(name, size, header["unknown"]) for name, size in sizes.items()}
        for batch in _entries(path, header):
            for name in pc.unique(batch["column"]).to_pylist():
                tables[name].add(batch["value"].filter(pc.equal(batch["column"], name)))
        if any(tables[name].filled != size for name, size in sizes.items()):
            raise ValueError("it has fewer values than its first line says")
    except (ValueError, KeyError, TypeError, OverflowError) as damage:
        reason = f"the fitted vocabulary is damaged ({str(damage)[:200]}). Fit it again."
        raise DataError(reason) from damage
    return tables


def _entries(path: str, header: dict[str, Any]) -> Iterator[pa.RecordBatch]:
    if header["values"]:
        # The file was laid out anew by some JSON tool, and has been parsed whole.
        yield pa.RecordBatch.from_pylist(header["values"], _ENTRY)
        return
    parsing = pyarrow.json.ParseOptions(explicit_schema=_ENTRY, unexpected_field_behavior="ignore")
    with storage.reporting("read", path), storage.open_read(path) as stream:
        stream.readline()
        while block := stream.read(_BLOCK_BYTES) + stream.readline():
            lines = (
                block.replace(b"\r\n", b"\n").replace(b",\n", b"\n").rstrip().removesuffix(b"]}")
            )
            if lines.strip():
                reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines) + 1)
                yield from pyarrow.json.read_json(
                    pa.BufferReader(lines), reading, parsing
                ).to_batches()
