"""A dataset opened for training."""

from __future__ import annotations

import functools
import hashlib
import json
import operator
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from recordmill.batches import no_rows
from recordmill.contracts import Context, Source, SourcePlan, Split
from recordmill.errors import ConfigError, suggestion
from recordmill.io_connectors import storage
from recordmill.io_connectors.codecs.json_values.plans import for_loading
from recordmill.io_connectors.datasets.file_source import FileSource
from recordmill.io_connectors.detect import open_paths, open_source
from recordmill.io_connectors.in_process import settle
from recordmill.loaders.access import by_records
from recordmill.loaders.access.base import RowAccess, Visit
from recordmill.loaders.access.by_splits import BySplits
from recordmill.loaders.access.choosing import plan_by_shard, through_indexes
from recordmill.loaders.arrays import as_columns
from recordmill.loaders.passes import Batches, PassOptions
from recordmill.loaders.streaming.stream import Stream, Streamed, StreamOptions


def open_dataset(
    path: Any, *, format: str | None = None, columns: Sequence[str] | None = None, **options: Any
) -> Dataset:
    """Opens a written dataset, other files, a list of paths, a database's URL or a frame.

    `options` are those of the format's reader.
    """
    if isinstance(path, list | tuple) and all(map(_is_path, path)):
        source = open_paths([str(entry) for entry in path], format, options)
    elif _is_path(path):
        source = open_source(str(path), format, options)[1]
    else:
        from recordmill.io_connectors.tables.frames import FrameSource

        source = FrameSource(**options).with_frame(path, "the frame")
    data = Dataset(source, columns)
    for message in data._opened.warnings:
        warnings.warn(message, stacklevel=2)
    return data


def _is_path(value: Any) -> bool:
    # The remote paths of `upath` are no `os.PathLike`.
    return isinstance(value, str | os.PathLike) or hasattr(value, "joinpath")


class Dataset:
    """Rows with a known schema. It holds no open file, so it can be sent to other processes."""

    def __init__(self, source: Source, columns: Sequence[str] | None = None) -> None:
        self._source = source
        listed = source._listed() if isinstance(source, FileSource) else source
        self._by_shard = plan_by_shard(listed)
        self._opened = for_loading(self._by_shard or settle(listed))
        """The plan that is made on opening. With indexes, it has a split for each shard."""
        names = self._opened.schema.names
        for name in columns or ():
            if name not in names:
                raise ConfigError(f"no column '{name}'. {suggestion(name, names)}", key="columns")
        self.schema = pa.schema(
            [field for field in self._opened.schema if not columns or field.name in columns],
            self._opened.schema.metadata,
        )

    @functools.cached_property
    def _plan(self) -> SourcePlan:
        """Finding its splits can take a pass over the input, which indexes spare `stream`."""
        return for_loading(settle(self._source)) if self._by_shard else self._opened

    def __len__(self) -> int:
        return self._promised_rows or sum(self._counts)

    def __repr__(self) -> str:
        # Grain compares this text when it restores a checkpoint.
        return f"Dataset({self._identity[:16]})"

    @functools.cached_property
    def _promised_rows(self) -> int | None:
        """The manifest's count, which holds also where a shard's splits do not know theirs."""
        files = {getattr(split, "input", None) for split in self._opened.splits}
        counts = [file and file.rows for file in files]
        return None if None in counts else sum(count or 0 for count in counts)

    @functools.cached_property
    def _identity(self) -> str:
        """Our shards' names hold their checksums, so a state also fits a copy of the dataset."""
        splits = self._plan.splits
        inputs = [(storage.name_of(split.file or ""), split.size) for split in splits]
        versions = {} if self._promised_rows else self._plan.inputs
        facts = json.dumps([inputs, versions, self.schema.names], sort_keys=True)
        return hashlib.sha256(facts.encode()).hexdigest()

    def __getitem__(self, row: int) -> dict[str, Any]:
        """One row as Python values. A negative number counts from the end."""
        return self.__getitems__([operator.index(row)])[0]

    def __getitems__(self, rows: Sequence[int]) -> list[dict[str, Any]]:
        """What PyTorch's `DataLoader` asks for in place of single rows."""
        return self.take(rows, output="python")

    # Grain's name for the same call.
    _getitems = __getitems__

    def take(self, rows: Any, output: Literal["numpy", "arrow", "python"] = "numpy") -> Any:
        """The rows with these numbers, in that order: a batch or, with `python`, a list of
        dicts."""
        if output not in ("numpy", "arrow", "python"):
            raise ConfigError("should be 'numpy', 'arrow' or 'python'.", key="output")
        numbers, count = np.asarray(rows), int(self._access.edges[-1])
        if numbers.ndim != 1 or (numbers.size and numbers.dtype.kind not in "iu"):
            raise TypeError("rows should be a sequence of whole numbers")
        if numbers.size and not -count <= numbers.min() <= numbers.max() < count:
            raise IndexError(f"a row number is out of range: there are {count:,} rows")
        batch = (
            self._access.take(numbers.astype(np.int64) % count, Visit())
            if numbers.size
            else no_rows(self.schema)
        )
        return (
            batch
            if output == "arrow"
            else batch.to_pylist()
            if output == "python"
            else as_columns(batch)
        )

    @functools.cached_property
    def _access(self) -> RowAccess:
        source = self._source
        if self._by_shard and isinstance(source, FileSource):
            return through_indexes(source, self._by_shard, self.schema)
        if isinstance(source, FileSource) and source.format == "parquet":
            groups = source.model_copy(update={"split_bytes": 1}).plan().splits
            return BySplits(
                source,
                groups,
                [group.rows or 0 for group in groups],
                self.schema,
                self._plan.schema,
            )
        way = by_records.ByRecords if by_records.suits(source, self._plan) else BySplits
        return way(source, self._plan.splits, self._counts, self.schema, self._plan.schema)

    @functools.cached_property
    def _streamed(self) -> Streamed:
        """Its identity holds all that decides the order, and neither paths nor chosen columns."""
        splits = self._opened.splits
        names = [storage.name_of(split.file or "") for split in splits]
        versions = [] if self._promised_rows else list(self._opened.inputs.values())
        facts = json.dumps([names, versions]).encode() + self._access.edges.astype("<i8").tobytes()
        rows = int(self._access.edges[-1])
        return Streamed(hashlib.sha256(facts).hexdigest(), rows, self.schema, [self._access])

    def stream(self, global_batch_size: int, **options: Any) -> Stream:
        """This rank's part of each step, in one order for any world size. See docs/loading.md."""
        return Stream(self._streamed, StreamOptions(global_batch_size=global_batch_size, **options))

    def batches(self, batch_size: int, **options: Any) -> Batches:
        """One epoch of this rank's rows. The options are listed in docs/loading.md."""
        return Batches(self, PassOptions(batch_size=batch_size, **options))

    def to_arrow(self) -> pa.Table:
        """All rows, in memory."""
        return pa.Table.from_batches(self._whole(), self._plain_schema)

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        """All rows as a stream, for Polars, DuckDB and pandas. Each call starts from the first."""
        reader = pa.RecordBatchReader.from_batches(self._plain_schema, self._whole())
        return reader.__arrow_c_stream__(requested_schema)

    @property
    def _plain_schema(self) -> pa.Schema:
        return pa.schema([(field.name, field.type) for field in self.schema])

    def _whole(self) -> Iterator[pa.RecordBatch]:
        schema = self._plain_schema
        for split in self._opened.splits:
            for batch in self._read(split):
                yield pa.RecordBatch.from_arrays(batch.columns, schema=schema)

    @functools.cached_property
    def _counts(self) -> list[int]:
        return [self._count(split) for split in self._plan.splits]

    def _count(self, split: Split) -> int:
        if split.rows is not None:
            return split.rows
        return sum(batch.num_rows for batch in self._read(split))

    def _read(self, split: Split) -> Iterator[pa.RecordBatch]:
        return self._source.read(split, self.schema, Context())

    def _rows(self, order: Sequence[int], start: int, stop: int) -> Iterator[pa.RecordBatch]:
        """A range of the rows of the splits in `order`. Past the end it starts again."""
        position = 0
        while start < stop and position < stop:
            for index in order:
                end = position + self._counts[index]
                if end > start and position < stop:
                    for batch in self._read(self._plan.splits[index]):
                        first = max(start - position, 0)
                        last = min(stop - position, batch.num_rows)
                        if first < last:
                            yield batch[first:last]
                        position += batch.num_rows
                        if stop <= position < end:
                            return
                position = end
