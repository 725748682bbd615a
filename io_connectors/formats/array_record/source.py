"""`read_array_record`."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import tempfile
from collections.abc import Generator, Iterator
from typing import Any, ClassVar, Literal, Self

import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from recordmill import resources
from recordmill.contracts import Context
from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.inputs import InputFile
from recordmill.io_connectors.datasets.row_index import Records, fail_their_sums
from recordmill.io_connectors.formats.array_record.chunks import record_in
from recordmill.io_connectors.formats.tfrecord import framing
from recordmill.io_connectors.formats.tfrecord.source import TFRecordSource, TFRecordSplit
from recordmill.options import require_extra

_MOST_RECORDS_AT_ONCE = 8192


class ArrayRecordSource(TFRecordSource):
    """Reads ArrayRecord files of Examples or raw bytes, verifying every checksum."""

    _wire_name = "ArrayRecordSource"
    format: ClassVar[str] = "array_record"

    compression: Literal["none"] | None = None
    """The files themselves say how their records are compressed."""

    @pydantic.model_validator(mode="after")
    def _check_extra(self) -> Self:
        require_extra("array-record", "array_record")
        return self

    def _damaged(self, records: pa.Array, entries: Any) -> Any:
        return fail_their_sums(records, entries)

    def _rows_of(
        self, split: Any, header: bytes, records: Records, schema: pa.Schema
    ) -> Iterator[pa.RecordBatch]:
        file = itertools.repeat(split.file)
        payloads = map(record_in, records.values.to_pylist(), records.starts.tolist(), file)
        frames = framing.frame(pa.array(payloads, pa.binary()))
        return super()._rows_of(split, header, records._replace(values=frames), schema)

    def _split(self, file: InputFile, split_bytes: int, raw: bool) -> list[TFRecordSplit]:
        """Their `start` and `end` count records."""
        rows = None if self.max_bad_rows else file.rows
        whole = TFRecordSplit(input=file, file=file.name, raw=raw, size=file.size, rows=rows)
        # The library reads only local files, so a task copies a remote one and reads it all.
        if not storage.is_local(file.path):
            return [whole]
        with _opened(file) as reader:
            records = reader.num_records()
        count = min(-(-file.size // split_bytes), records)
        if count < 2 or file.rows not in (None, records):
            return [whole]
        edges = itertools.pairwise(records * number // count for number in range(count + 1))
        return [
            dataclasses.replace(
                whole,
                start=start,
                end=end,
                size=file.size // count,
                rows=None if self.max_bad_rows else end - start,
            )
            for start, end in edges
        ]

    def frames(
        self, split: TFRecordSplit, context: Context, block_bytes: int | None = None
    ) -> Generator[framing.Frames]:
        block_bytes = block_bytes or resources.sizes().batch
        with _opened(split.input) as reader:
            start, stop, count = split.start, split.end or reader.num_records(), 1
            while start < stop:
                records = pa.array(reader.read(start, min(start + count, stop)), pa.large_binary())
                size = records.total_values_length
                if pc.max(pc.binary_length(records)).as_py() > self.max_record_bytes:
                    reason = (
                        f"a record has over {self.max_record_bytes:,} bytes. Raise "
                        "`max_record_bytes`."
                    )
                    raise DataError(reason, file=split.file, record=start + 1)
                yield framing.Frames(
                    framing.frame(records).cast(pa.binary()), split.file, start, None
                )
                context.advance(split.size * len(records) // (stop - split.start))
                start += len(records)
                count = max(
                    1, min(16 * count, block_bytes * count // (size + 1), _MOST_RECORDS_AT_ONCE)
                )


@contextlib.contextmanager
def _opened(file: InputFile) -> Iterator[Any]:
    from array_record.python.array_record_module import ArrayRecordReader

    with contextlib.ExitStack() as stack:
        path = file.path
        if not storage.is_local(path):
            path = f"{stack.enter_context(tempfile.TemporaryDirectory())}/copy"
            storage.copy(file.path, path)
        try:
            reader = ArrayRecordReader(path, "readahead_buffer_size:0,max_parallelism:0")
            if reader.ok():
                yield reader
            # This raises for a file that could not be opened.
            reader.close()
        except RuntimeError as damage:
            reason = f"this is no ArrayRecord file, or it is damaged ({damage}). Copy it again."
            raise DataError(reason, file=file.name) from None
