"""One file or table as Arrow batches, by EasyTransfer's strict conventions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordmill import resources
from recordmill.batches import with_nulls
from recordmill.contracts import Context
from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.file_source import NEVER_CUT, open_input
from recordmill.io_connectors.datasets.inputs import InputFile, list_inputs
from recordmill.io_connectors.formats.tfrecord.decoder import ExampleDecoder
from recordmill.io_connectors.formats.tfrecord.source import TFRecordSource, TFRecordSplit
from recordmill.io_connectors.storage import compression
from recordmill.loaders.compat.easytransfer import cells
from recordmill.options import absolute
from recordmill.schema import is_list


def listed_paths(list_file: str) -> list[str]:
    text = storage.read_bytes(absolute(list_file)).decode("utf-8-sig", "surrogateescape")
    paths = [line for line in map(str.strip, text.split("\n")) if line and not line.isdigit()]
    if not paths:
        raise DataError("this list file names no file", file=storage.display(list_file))
    return paths


def _lines(file: InputFile) -> Iterator[pa.Array]:
    # `CsvSource` skips rows that hold no value and ends a line at CR, so it cannot serve here.
    with open_input(file, compression.detect(file.head())) as stream:
        held: list[bytes] = []
        while block := stream.read(resources.sizes().batch):
            whole, newline, rest = block.replace(b"\r", b"").rpartition(b"\n")
            if newline:
                yield pc.split_pattern(pa.array([b"".join([*held, whole])]), "\n").flatten()
                held = []
            held.append(rest)
        if last := b"".join(held):
            yield pa.array([last])


def text_batches(path: str, schema: pa.Schema, raw: bool) -> Iterator[pa.RecordBatch]:
    """With `raw`, as in queue mode, cells stay text and extra ones are ignored."""
    width = len(schema)
    for file in list_inputs([path]).files:
        before = 0
        for lines in _lines(file):
            rows = pc.split_pattern(lines, "\t")
            counts = np.where(pc.binary_length(lines).to_numpy(), pc.list_value_length(rows), 0)
            if (bad := counts < width if raw else counts != width).any():
                first = int(bad.argmax())
                reason = f"the line has {counts[first]} cell(s), but the schema names {width}."
                raise DataError(reason, file=file.name, line=before + first + 1)
            columns = [pc.list_element(rows, index).view(pa.string()) for index in range(width)]
            yield _batch(columns, schema, raw, file.name, before)
            before += len(lines)


def table_batches(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, raw: bool, table: str
) -> Iterator[pa.RecordBatch]:
    before = 0
    for batch in batches:
        columns = [batch.column(name) for name in schema.names]
        if raw:
            yield pa.record_batch(columns, names=schema.names)
        else:
            texts = [_table_text(*pair) for pair in zip(columns, schema.names, strict=True)]
            yield _batch(texts, schema, raw, table, before)
        before += len(batch)


def _table_text(column: pa.Array, name: str) -> pa.Array:
    if column.type in (pa.string(), pa.binary()):
        return column.view(pa.string())
    # Through text, a typed column meets the same checks as a cell, and null is an empty cell.
    valid = np.array(column.is_valid())
    text = cells.to_text(column.drop_null(), name).cast(pa.string())
    return with_nulls(text, valid)


def _batch(
    columns: list[pa.Array], schema: pa.Schema, raw: bool, file: str, before: int
) -> pa.RecordBatch:
    if not raw:
        pairs = zip(columns, schema, strict=True)
        columns = [cells.parsed(column, field, file, before) for column, field in pairs]
    return pa.record_batch(columns, names=schema.names)


def example_batches(path: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    # It is read from start to end, so there is no need to find cuts.
    source = TFRecordSource(path=[path], record="raw", schema=None, split_bytes=NEVER_CUT)
    context = Context()
    wanted = pa.schema((field.name, _as_bytes(field.type)) for field in schema)
    decoder = ExampleDecoder(wanted, sequence=False)
    for split in source.plan().splits:
        assert isinstance(split, TFRecordSplit)
        for frames in source.frames(split, context):
            batch, faults = decoder.decode_leniently(frames.array, framed=True)
            for fault in faults:
                frames.reject(fault.row, fault.reason, fault.column, context)
            for name, column in zip(schema.names, batch.columns, strict=True):
                if column.null_count:
                    row = pc.index(column.is_null(), True).as_py()
                    frames.reject(row, "the feature is missing or empty.", name, context)
            yield batch


def _as_bytes(kind: pa.DataType) -> pa.DataType:
    if is_list(kind):
        return pa.list_(_as_bytes(kind.value_type), kind.list_size)
    return pa.binary() if kind == pa.string() else kind
