"""From the blocks of an Avro file to batches, through fastavro."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from typing import Any

import fastavro
import pyarrow as pa

from recordmill.errors import DataError
from recordmill.io_connectors.formats.avro import empty_items
from recordmill.io_connectors.formats.avro.blocks import Block, damaged

_RUN_ROWS = 32
# As Python objects, rows take about twenty times their stored size.
_HELD_BYTES, _HELD_ROWS = 256 << 10, 16_384


def decoded(
    blocks: Iterable[Block], record: dict[str, Any], wanted: pa.StructType, file: str
) -> Iterator[pa.RecordBatch]:
    """The `wanted` fields of rows that are stored as `record`."""
    schemas = {count: _run_of(record, count) for count in (_RUN_ROWS, 8, 1)}
    held: list[Any] = []
    size = 0
    for block in blocks:
        for rows, used in _runs(block, schemas, file):
            held += rows
            size += used
            if size >= _HELD_BYTES or len(held) >= _HELD_ROWS:
                yield _batch(held, wanted, file)
                held, size = [], 0
    if held:
        yield _batch(held, wanted, file)


def _run_of(record: dict[str, Any], count: int) -> Any:
    """Rows in a row are encoded as the fields of a record are, so one call can decode several."""
    types = [record, *[record["name"]] * (count - 1)]
    fields = [{"name": f"r{index}", "type": kind} for index, kind in enumerate(types)]
    return fastavro.parse_schema({"type": "record", "name": "run", "fields": fields})


def _runs(block: Block, schemas: dict[int, Any], file: str) -> Iterator[tuple[Iterable[Any], int]]:
    """A few rows at a time, with the bytes that they took."""
    content, left = io.BytesIO(block.content), block.rows
    empty_items.start_block()
    try:
        for count, schema in schemas.items():
            for _ in range(left // count):
                start = content.tell()
                run: Any = fastavro.schemaless_reader(content, schema, None)
                yield run.values(), content.tell() - start
            left %= count
        if content.read(1):
            raise ValueError("it holds more than its rows")
    except (ValueError, EOFError, LookupError, ArithmeticError) as failure:
        raise damaged(file, block.offset, failure) from failure


def _batch(rows: list[Any], wanted: pa.StructType, file: str) -> pa.RecordBatch:
    try:
        return pa.RecordBatch.from_struct_array(pa.array(rows, wanted))
    except (pa.ArrowInvalid, OverflowError) as failure:
        if len(wanted) > 1:
            for field in wanted:
                _batch(rows, pa.struct([field]), file)
        reason = f"a value does not fit its Avro type ({str(failure)[:200]}). Check the file."
        raise DataError(reason, file=file, column=wanted[0].name) from None
