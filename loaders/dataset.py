"""A dataset opened for training."""

from __future__ import annotations

import functools
import hashlib
import json
import operator
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pydantic

from recordmill.batches import concat
from recordmill.contracts import Context, Source, Split
from recordmill.errors import ConfigError, DataError, suggestion
from recordmill.io_connectors import storage
from recordmill.io_connectors.codecs.json_values.plans import for_loading
from recordmill.io_connectors.datasets.file_source import FileSplit
from recordmill.io_connectors.detect import open_paths, open_source
from recordmill.io_connectors.in_process import settle
from recordmill.loaders.arrays import to_numpy
from recordmill.loaders.random_access import RowFinder
from recordmill.options import Options

_STATE_VERSION = 1
_LARGE_COLUMN_BYTES = 512 << 10


class _Pass(Options):
    """The arguments that decide which rows a pass gives, and in what order."""

    batch_size: pydantic.PositiveInt
    shuffle: bool = False
    seed: pydantic.NonNegativeInt = 0
    epoch: pydantic.NonNegativeInt = 0
    rank: pydantic.NonNegativeInt = 0
    world_size: pydantic.PositiveInt = 1
    worker: pydantic.NonNegativeInt = 0
    num_workers: pydantic.PositiveInt = 1
    remainder: Literal["keep", "pad", "drop"] = "keep"
    shuffle_bytes: pydantic.PositiveInt = 64 << 20
    output: Literal["numpy", "arrow"] = "numpy"


def open_dataset(
    path: Any, *, format: str | None = None, columns: Sequence[str] | None = None, **options: Any
) -> Dataset:
    """Opens a written dataset, other files, a list of paths, a database's URL or a frame.

    `options` are those of the format's reader.
    """
    if isinstance(path, list | tuple) and all(map(_is_path, path)):
        source = open_paths([str(one) for one in path], format, options)
    elif _is_path(path):
        source = open_source(str(path), format, options)[1]
    else:
        from recordmill.io_connectors.tables.frames import FrameSource

        source = FrameSource(**options)._holding(path, "the frame")
    data = Dataset(source, columns)
    for message in data._plan.warnings:
        warnings.warn(message, stacklevel=2)
    return data


def _is_path(value: Any) -> bool:
    # The remote paths of `upath` are no `os.PathLike`.
    return isinstance(value, str | os.PathLike) or hasattr(value, "joinpath")


class Dataset:
    """Rows with a known schema. It holds no open file, so it can be sent to other processes."""

    def __init__(self, source: Source, columns: Sequence[str] | None = None) -> None:
        self._source = source
        self._plan = for_loading(settle(source))
        names = self._plan.schema.names
        for name in columns or ():
            if name not in names:
                raise ConfigError(f"no column '{name}'. {suggestion(name, names)}", key="columns")
        self.schema = pa.schema(
            [field for field in self._plan.schema if not columns or field.name in columns],
            self._plan.schema.metadata,
        )

    def __len__(self) -> int:
        return self._promised_rows or sum(self._counts)

    def __repr__(self) -> str:
        # Grain compares this text when it restores a checkpoint.
        return f"Dataset({self._identity[:16]})"

    @functools.cached_property
    def _promised_rows(self) -> int | None:
        """The manifest's count, which holds also where a shard's splits do not know theirs."""
        files = {getattr(split, "input", None) for split in self._plan.splits}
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
        split = self._finder.split_of(range(len(self))[operator.index(row)])
        found = [values for batch in self._read(split) for values in batch.to_pylist()]
        if len(found) != 1:
            raise DataError("the offset index does not fit the shard. Restore it.", file=split.file)
        return found[0]

    @functools.cached_property
    def _finder(self) -> RowFinder:
        return RowFinder([split for split in self._plan.splits if isinstance(split, FileSplit)])

    def batches(self, batch_size: int, **options: Any) -> Batches:
        """One epoch of this rank's rows. The options are listed in docs/loading.md."""
        return Batches(self, _Pass(batch_size=batch_size, **options))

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
        for split in self._plan.splits:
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


class Batches:
    """An iterator over one epoch, whose place can be saved and restored."""

    def __init__(self, data: Dataset, options: _Pass) -> None:
        if options.rank >= options.world_size or options.worker >= options.num_workers:
            raise ConfigError("`rank` must be below `world_size`, and `worker` below `num_workers`")
        self._data = data
        self._options = options
        self._given = 0
        self._running: Iterator[Any] | None = None

    def __iter__(self) -> Batches:
        return self

    def __next__(self) -> Any:
        if self._running is None:
            self._running = _batches(self._data, self._options, self._given)
        try:
            batch = next(self._running)
        except StopIteration:
            raise
        except BaseException:
            # A failed generator would pass for the end of the epoch on the next call.
            self._running = None
            raise
        self._given += 1
        return batch

    def state_dict(self) -> dict[str, Any]:
        """The place reached, as plain JSON values."""
        return {
            "format_version": _STATE_VERSION,
            "dataset": self._data._identity,
            **self._options.model_dump(),
            "batches": self._given,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from a saved place. Refuses one from other data or other arguments."""
        for key, value in self.state_dict().items():
            if key != "batches" and state.get(key) != value:
                raise ConfigError(
                    f"the state was saved with {state.get(key)!r}, not {value!r}. "
                    "Resume with the same data and arguments.",
                    key=key,
                )
        if not isinstance(state.get("batches"), int) or state["batches"] < 0:
            raise ConfigError("the state has no count of batches", key="batches")
        self._given, self._running = state["batches"], None


def _share(rows: int, options: _Pass) -> tuple[int, int]:
    """The range of the epoch's rows that one worker of one rank reads."""
    rank, ranks, size = options.rank, options.world_size, options.batch_size
    if options.remainder != "keep":
        step = ranks * size
        rows = (rows + (step - 1 if options.remainder == "pad" else 0)) // step * step
    start, stop = rows * rank // ranks, rows * (rank + 1) // ranks
    steps = -((start - stop) // size)
    first, last = (steps * (options.worker + edge) // options.num_workers for edge in (0, 1))
    return start + first * size, min(stop, start + last * size)


def _blocks(data: Dataset, options: _Pass) -> Iterator[pa.RecordBatch]:
    """Large blocks, each but the last a whole number of batches."""
    order = list(range(len(data._plan.splits)))
    start, stop = _share(len(data), options)
    if not options.shuffle:
        return _blocks_in_order(data._rows(order, start, stop), options.batch_size)
    np.random.default_rng([options.seed, options.epoch]).shuffle(order)
    random = np.random.default_rng([options.seed, options.epoch, start + 1])
    return _shuffled_blocks(data._rows(order, start, stop), options, random)


def _blocks_in_order(stream: Iterator[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    held: list[pa.RecordBatch] = []
    missing = 0
    for batch in stream:
        if missing:
            # Large columns are spared a copy. For small ones, another block would cost more.
            large = batch.nbytes > _LARGE_COLUMN_BYTES * batch.num_columns
            joined = missing + (0 if large else max(batch.num_rows - missing, 0) // size * size)
            held.append(batch[:joined])
            batch, missing = batch[joined:], joined - held[-1].num_rows
            if missing:
                continue
            yield concat(held)
        whole = batch.num_rows // size * size
        if whole:
            yield batch[:whole]
        held, missing = [batch[whole:]], -batch.num_rows % size
    if missing:
        yield concat(held)


def _shuffled_blocks(
    stream: Iterator[pa.RecordBatch], options: _Pass, random: np.random.Generator
) -> Iterator[pa.RecordBatch]:
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in stream:
        held.append(batch)
        rows, size = rows + batch.num_rows, size + batch.nbytes
        if rows >= options.batch_size and size >= options.shuffle_bytes:
            block = concat(held).take(random.permutation(rows))
            whole = rows - rows % options.batch_size
            yield block[:whole]
            held, rows, size = [block[whole:]], rows - whole, 0
    if rows:
        yield concat(held).take(random.permutation(rows))


def _batches(data: Dataset, options: _Pass, skip: int) -> Iterator[Any]:
    blocks, size = _blocks(data, options), options.batch_size
    with ThreadPoolExecutor(1) as reader:
        ahead = reader.submit(next, blocks, None)
        while (block := ahead.result()) is not None:
            ahead = reader.submit(next, blocks, None)
            starts = range(0, block.num_rows, size)
            starts, skip = starts[skip:], max(0, skip - len(starts))
            if options.output == "arrow":
                yield from (block.slice(start, size) for start in starts)
            elif starts:
                columns = {name: to_numpy(block.column(name)) for name in block.schema.names}
                for start in starts:
                    yield {name: column[start : start + size] for name, column in columns.items()}
