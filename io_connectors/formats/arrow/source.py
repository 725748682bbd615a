"""`read_arrow`."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import pyarrow as pa

from recordmill.io_connectors.codecs import pandas_ranges
from recordmill.io_connectors.codecs.claimed_sizes import BoundedReader
from recordmill.io_connectors.codecs.stored_columns import conformed
from recordmill.io_connectors.codecs.typed_files import (
    TypedFileSource,
    part_splits,
    require_sound,
    require_uncompressed,
)
from recordmill.io_connectors.datasets.file_source import FileSplit, open_input
from recordmill.io_connectors.datasets.inputs import InputFile
from recordmill.io_connectors.formats.arrow.saved_folders import data_files
from recordmill.io_connectors.storage.compression import Codec

_FILE_START = 8
_FILE, _FEATHER_1 = b"ARRO", b"FEA1"


@dataclass(frozen=True, kw_only=True)
class ArrowSplit(FileSplit):
    stored: pa.Schema = field(compare=False)


@dataclass(frozen=True, kw_only=True)
class WholeSplit(ArrowSplit):
    """A file that is read from its start. In other splits, `start` and `end` count batches."""

    magic: bytes
    ranges: Mapping[str, range] = field(default_factory=dict, hash=False)


class ArrowSource(TypedFileSource):
    """Reads Arrow IPC files and streams, Feather, and folders of `datasets.save_to_disk`."""

    _wire_name = "ArrowSource"
    format: ClassVar[str] = "arrow"
    title: ClassVar[str] = "Arrow"
    _hops: ClassVar[bool] = True

    @property
    def _reads_by_index(self) -> bool:
        return not self.declared

    def _rows_in(
        self, split: Any, parts: Sequence[Any], schema: pa.Schema
    ) -> Iterator[pa.RecordBatch]:
        """A block has a batch, and the first has the schema before it."""
        for block in parts[1:]:
            start = _FILE_START if bytes(block[: len(_FILE)]) == _FILE else 0
            *_, message = pa.ipc.MessageReader.open_stream(pa.py_buffer(block)[start:])
            yield conformed(
                pa.ipc.read_record_batch(message, split.stored), schema, set(), split.file
            )

    def _data_files(self, files: list[InputFile]) -> list[InputFile]:
        return super()._data_files(data_files(files))

    def plan_file(
        self, stream: Any, file: InputFile, codec: Codec, split_bytes: int
    ) -> tuple[pa.Schema, Sequence[FileSplit]]:
        with open_input(file, codec, hops=codec == "none") as start:
            magic = start.read(len(_FILE))
        if magic in (_FILE, _FEATHER_1):
            require_uncompressed(file, codec, "an Arrow file")
        reader, size = _reader(stream, magic), self.content_size(file, codec)
        ranges = pandas_ranges.named_ranges(reader.schema, lambda: sum(map(len, _batches(reader))))
        if magic == _FILE and not ranges:
            if parts := reader.num_record_batches:
                # The footer does not say how far the buffers are compressed.
                size = max(size, reader.get_batch(0).get_total_buffer_size() * parts)
            splits = part_splits(file, parts, size, split_bytes, file.rows)
            stored = reader.schema
            return stored, [ArrowSplit(**vars(split), stored=stored) for split in splits]
        whole = WholeSplit(
            input=file,
            file=file.name,
            codec=codec,
            size=size,
            stored=reader.schema,
            magic=magic,
            ranges=ranges,
        )
        return pandas_ranges.with_range_fields(reader.schema, ranges), [whole]

    def read_stored(
        self, stream: Any, split: Any, names: Sequence[str]
    ) -> Iterator[pa.RecordBatch]:
        if isinstance(split, WholeSplit):
            batches = _checked(_batches(_reader(stream, split.magic)), names)
            return pandas_ranges.with_ranges(batches, split.ranges)
        stored, wanted = _reader(stream, _FILE).schema.names, set(names)
        indices = [index for index, name in enumerate(stored) if name in wanted] or [0]
        reader = _reader(stream, _FILE, indices if len(indices) < len(stored) else None)
        return _checked(_batches(reader, split.start, split.end), names)


def _reader(stream: Any, magic: bytes, indices: list[int] | None = None) -> Any:
    if magic == _FEATHER_1:
        from pyarrow import feather

        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return feather.read_table(stream, use_threads=False).to_reader()
    options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=indices)
    if magic == _FILE:
        return pa.ipc.open_file(stream, options=options)
    # Arrow would allocate all that a message claims. A segment of a file knows its end.
    is_native = isinstance(stream, pa.NativeFile)
    bounded = stream.get_stream(0, stream.size()) if is_native else BoundedReader(stream)
    return pa.ipc.open_stream(bounded, options=options)


def _batches(reader: Any, start: int = 0, end: int | None = None) -> Iterator[pa.RecordBatch]:
    if isinstance(reader, pa.ipc.RecordBatchFileReader):
        return map(reader.get_batch, range(reader.num_record_batches)[start:end])
    return iter(reader)


def _checked(batches: Iterator[pa.RecordBatch], names: Sequence[str]) -> Iterator[pa.RecordBatch]:
    wanted = set(names)
    for batch in batches:
        if not wanted.issuperset(stored := batch.schema.names):
            batch = batch.select([name for name in stored if name in wanted])
        # The format has no checksum.
        require_sound(batch)
        yield batch
