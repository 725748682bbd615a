"""From blocks of records to typed batches."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.errors import WrongGuessError
from recordmill.io_connectors.codecs import cell_kinds as kinds
from recordmill.io_connectors.codecs._cells import classify, parse_plain_integers
from recordmill.io_connectors.codecs.cell_inference import Reading, keeps_text, shown
from recordmill.io_connectors.codecs.text_lines import BadRow
from recordmill.io_connectors.formats.csv.blocks import Block
from recordmill.io_connectors.formats.csv.layout import Layout
from recordmill.io_connectors.formats.csv.records import split_cells
from recordmill.io_connectors.formats.csv.table import AS_IT_IS, Table, holds_json
from recordmill.schema import BASE64, is_list, type_name

_STRING, _INT64 = pa.string().id, pa.int64().id


class BatchMaker:
    """Makes the wanted columns of one split's blocks into batches, checking any guess."""

    def __init__(self, table: Table, layout: Layout, schema: pa.Schema, file: str) -> None:
        self._table = table
        self._layout = layout
        self._schema = schema
        self._names = schema.names
        self._types = schema.types
        indices = table.column_indices(layout, file)
        self._indices = tuple(indices[name] for name in self._names)
        self._text_counts: dict[str, NDArray[np.int64]] = {}

    def batch(self, block: Block) -> tuple[pa.RecordBatch, list[BadRow]]:
        """The rows that fit their types, and the others."""
        table, columns = self._table, split_cells(block, self._layout, self._indices)
        bad_rows: dict[int, BadRow] = {}
        for index, (name, kind) in enumerate(zip(self._names, self._types, strict=True)):
            cells = columns[index] = table.prepared(name, columns[index])
            reading = table.readings.get(name, AS_IT_IS)
            if reading.maybe_text:
                counts = self._text_counts.get(name, 0)
                self._text_counts[name] = counts + kinds.histogram(classify(cells))
            if kind.id == _STRING and reading.expected is None:
                continue
            if kind.id == _INT64 and reading.expected != frozenset():
                columns[index] = parse_plain_integers(cells)
                if columns[index] is not None:
                    continue
            columns[index] = self._converted(index, cells, reading, block, bad_rows)
        batch = pa.RecordBatch.from_arrays(columns, schema=self._schema)
        if bad_rows:
            kept = np.ones(block.rows, bool)
            kept[list(bad_rows)] = False
            batch = batch.filter(pa.array(kept))
        return batch, list(bad_rows.values())

    def _converted(
        self, index: int, cells: pa.Array, reading: Reading, block: Block, bad: dict[int, BadRow]
    ) -> pa.Array:
        # Plain integers and text need none of Arrow's compute functions, which are slow to import.
        from recordmill.io_connectors.codecs.cell_conversion import convert
        from recordmill.io_connectors.codecs.json_values.decoding import from_json

        name = self._names[index]
        column = self._table.declared.get(name) or self._schema.field(index)
        if holds_json(column.type, declared=True):
            values, problems = from_json(cells, column)
            for row, (path, why) in problems.items():
                bad.setdefault(row, BadRow(int(block.lines[row]), why, block.record(row), path))
            return values
        values, unfit = convert(cells, column, reading, self._table.list_delimiter)
        for row in [] if unfit is None else unfit.nonzero()[0].tolist():
            reason = f"{shown(cells, row)} {_complaint(column, reading)}"
            bad.setdefault(row, BadRow(int(block.lines[row]), reason, block.record(row), name))
        return values

    def finish(self) -> None:
        if not all(map(keeps_text, self._text_counts.values())):
            raise WrongGuessError("a column that the sample showed as text may not be")


def _complaint(column: pa.Field, reading: Reading) -> str:
    kind = type_name(column.type)
    if column.metadata == BASE64:
        return f"is not the base64 of {kind}. Mend it, or set `max_bad_rows`."
    if is_list(column.type):
        return f"is not a {kind}. Check the number of items, their type and `list_delimiter`."
    spelling = "date_format" if pa.types.is_temporal(column.type) else "decimal"
    return (
        f"is not a valid {kind}{', unlike the rest of the column' if reading.inferred else ''}. "
        "If it means a missing value, add it to `null_values`. Otherwise mend it, or set "
        f"`{spelling}`, `max_bad_rows` or another type in `schema`."
    )
