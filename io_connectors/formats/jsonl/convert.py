"""Converts JSON values to Arrow columns, and says which rows do not fit."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.errors import WrongGuessError
from recordmill.io_connectors.codecs.cell_conversion import convert, grouped
from recordmill.io_connectors.codecs.cell_inference import Reading, shown
from recordmill.io_connectors.formats.jsonl._spans import Value, children, texts
from recordmill.io_connectors.formats.jsonl.shape import HOLDS, Numbers, kinds_in, members
from recordmill.schema import BASE64, is_list, type_name

_Rows = NDArray[np.int64]


class Converter:
    """Converts the records of one block.

    With `guessed` names, any other key is a wrong guess, and so is a value of a new kind in a
    column that is not among the `settled` ones.
    """

    def __init__(
        self, data: bytes, guessed: Collection[str] | None, settled: Collection[str]
    ) -> None:
        self._data = data
        self._guessed = guessed
        self._settled = settled
        self.problems: dict[int, tuple[str, str]] = {}
        """By row, the column at fault and the reason."""

    def batch(self, records: Numbers, schema: pa.Schema) -> pa.RecordBatch:
        """The records that fit the schema."""
        rows = np.arange(len(records))
        found = self._by_key(records, rows, schema.names, self._guessed, "")
        checked = self._guessed is not None
        columns = [self._column(found[f.name], rows, f.type, f.name, checked) for f in schema]
        batch = pa.RecordBatch.from_arrays(columns, schema=schema)
        return batch.filter(~np.isin(rows, list(self.problems))) if self.problems else batch

    def _by_key(
        self,
        objects: Numbers,
        rows: _Rows,
        wanted: list[str],
        known: Collection[str] | None,
        prefix: str,
    ) -> dict[str, Numbers]:
        found = {name: np.zeros_like(objects) for name in wanted}
        for name, owners, values in members(self._data, objects):
            if known is not None and name not in known:
                raise WrongGuessError("a record has a key that the sample did not show")
            for row in rows[owners[1:][owners[1:] == owners[:-1]]].tolist():
                self.problems.setdefault(row, (prefix + name, "the key comes twice. Remove one."))
            if name in found:
                if np.array_equal(owners, np.arange(len(objects))):
                    found[name] = values
                else:
                    found[name][owners] = values
        return found

    def _column(
        self, spans: Numbers, rows: _Rows, kind: pa.DataType, path: str, checked: bool
    ) -> pa.Array:
        checked = checked and path not in self._settled
        nested = Value.OBJECT if pa.types.is_struct(kind) else Value.ARRAY if is_list(kind) else 0
        if checked and not kinds_in(spans) <= ({nested} if nested else HOLDS[kind]):
            raise WrongGuessError("a column holds a kind of value that the sample did not show")
        if not nested:
            cells = texts(self._data, spans)
            column = pa.field("", kind, metadata=BASE64 if pa.types.is_binary(kind) else None)
            values, unfit = convert(cells, column, Reading(), ",")
        else:
            missing = spans[:, 2] != nested
            unfit = missing & (spans[:, 2] != Value.NONE)
            if nested == Value.OBJECT:
                values = self._struct(spans, rows, kind, path, checked, missing)
            else:
                owners, _, items = children(self._data, spans, of_objects=False)
                flat = self._column(items, rows[owners], kind.value_type, f"{path}[]", checked)
                lengths = np.bincount(owners, minlength=len(spans))
                values, unfit = grouped(flat, lengths, missing, unfit, kind)
        for index in [] if unfit is None else unfit.nonzero()[0].tolist():
            value = shown(texts(self._data, spans[index : index + 1]), 0)
            reason = (
                f"{value} is not a valid {type_name(kind)}. "
                "Mend it, or set `max_bad_rows` or another type in `schema`."
            )
            self.problems.setdefault(int(rows[index]), (path, reason))
        return values

    def _struct(
        self,
        spans: Numbers,
        rows: _Rows,
        kind: pa.DataType,
        path: str,
        checked: bool,
        missing: NDArray[np.bool_],
    ) -> pa.Array:
        known = set(kind.names) if checked else None
        found = self._by_key(spans, rows, kind.names, known, f"{path}.")
        fields = [
            self._column(found[f.name], rows, f.type, f"{path}.{f.name}", checked) for f in kind
        ]
        valid = pa.array(~missing).buffers()[1]
        return pa.Array.from_buffers(kind, len(spans), [valid], children=fields)
