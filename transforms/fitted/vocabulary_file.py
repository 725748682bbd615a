"""Reading a vocabulary's file into tables that turn values into ids."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.transforms.engine.hashing import key_hash
from recordmill.transforms.fitted import _value_table
from recordmill.transforms.fitted.base import read_header
from recordmill.transforms.lists import Mappers, null_like

_BLOCK_BYTES = 8 << 20
_ENTRY = pa.schema([("column", pa.string()), ("value", pa.string())])


def as_text(values: pa.Array, column: str) -> pa.Array:
    """A value as the file spells it."""
    try:
        return values.cast(pa.string())
    except pa.ArrowInvalid:
        reason = "a vocabulary holds text, and these bytes are not UTF-8. Use a hash step."
        raise DataError(reason, column=column) from None


def _buffers(texts: pa.Array) -> tuple[Any, Any]:
    _, offsets, data = texts.buffers()
    starts = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    return np.frombuffer(data or b"", np.uint8), starts


class _Table:
    def __init__(self, column: str, size: int, unknown: str) -> None:
        self.filled = 0
        self._column = column
        self._size = size
        self._unknown = unknown
        self._slots = np.zeros(1 << (size * 3 // 2 + 1).bit_length(), np.uint32)
        self._offsets = np.zeros(size + 1, np.int64)
        self._known = bytearray()

    def add(self, texts: pa.Array) -> None:
        data, offsets = _buffers(texts)
        end = self.filled + len(texts)
        self._offsets[self.filled + 1 : end + 1] = (
            offsets[1:] - offsets[0] + np.int64(len(self._known))
        )
        self._known += memoryview(data[offsets[0] : offsets[-1]])
        _value_table.insert(self._slots, key_hash([texts], len(texts)), self.filled)
        self.filled = end

    def __call__(self, values: pa.Array) -> pa.Array:
        if not len(values):
            return pa.array([], pa.int64())
        texts = as_text(values, self._column)
        ids = np.empty(len(texts), np.int64)
        known, hashes = np.frombuffer(self._known, np.uint8), key_hash([texts], len(texts))
        _value_table.find(self._slots, known, self._offsets, hashes, *_buffers(texts), ids)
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
    except (ValueError, KeyError, TypeError) as damage:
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
