"""The five readers. Iterating gives batches, and `process` gives one row at a time."""

from __future__ import annotations

import abc
import re
import threading
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from recordmill.batches import RowCursor, concat
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.in_process import read_all
from recordmill.io_connectors.tables.odps.source import OdpsSource
from recordmill.loaders.compat.easytransfer import cells, inputs
from recordmill.loaders.compat.easytransfer.mixing import shuffled
from recordmill.loaders.compat.easytransfer.stages import EndOfDataError, Row, Stage
from recordmill.loaders.compat.interleaving import interleaved
from recordmill.options import require_at_least

_SHUFFLE_ROWS = 100_000
_OPEN_FILES = 4
# These tuned tf.data and never changed the rows.
_TUNING = {"num_parallel_batches", "prefetch_buffer_size"}


class _Reader(Stage):
    _always_2d: ClassVar[bool] = False

    def __init__(
        self,
        input_glob: Any,
        batch_size: int,
        is_training: bool,
        thread_num: int = 1,
        input_queue: Any = None,
        output_queue: Any = None,
        job_name: str | None = None,
        *,
        input_schema: str,
        shuffle_buffer_size: int | None = None,
        seed: int | None = None,
        distribution_strategy: str | None = None,
        num_micro_batches: int = 1,
        **options: Any,
    ) -> None:
        super().__init__(job_name or type(self).__name__, thread_num, input_queue, output_queue)
        if (options.pop("slice_id", 0), options.pop("slice_count", 1)) != (0, 1):
            reason = "only tables are sliced. Share files out with a Bundle reader."
            raise ConfigError(reason, key="slice_id")
        if unknown := options.keys() - _TUNING:
            raise ConfigError("there is no such option", key=min(unknown))
        self._buffer_rows = _SHUFFLE_ROWS if shuffle_buffer_size is None else shuffle_buffer_size
        require_at_least(1, batch_size=batch_size, num_micro_batches=num_micro_batches)
        require_at_least(1, shuffle_buffer_size=self._buffer_rows)
        if distribution_strategy == "ExascaleStrategy":
            batch_size *= num_micro_batches
        self.batch_size, self.is_training = batch_size, is_training
        self._schema = cells.declared(input_schema, "input_schema")
        self._paths, self._seed, self._repeats = [str(input_glob)], seed, is_training
        self._rows: Iterator[Row] = self._each_row()
        self._reading = threading.Lock()
        self._read_failure: Exception | None = None

    @abc.abstractmethod
    def _read(self, path: str, raw: bool) -> Iterator[pa.RecordBatch]:
        """One input's rows. `raw` asks for the values of queue mode."""

    def _once(self, raw: bool) -> Iterator[pa.RecordBatch]:
        for path in self._paths:
            yield from self._read(path, raw)

    def count(self) -> int:
        """The rows in one pass over this worker's share. Reads them all."""
        return sum(map(len, self._once(raw=True)))

    def _epochs(self) -> Iterator[pa.RecordBatch]:
        random = np.random.default_rng(self._seed)
        while True:
            epoch, rows = self._once(raw=False), 0
            if self.is_training:
                order = random.permutation(len(self._paths))
                streams = (self._read(self._paths[index], False) for index in order)
                epoch = shuffled(interleaved(streams, _OPEN_FILES), self._buffer_rows, random)
            for batch in epoch:
                rows += len(batch)
                yield batch
            if not (rows and self._repeats):
                return

    def __iter__(self) -> Iterator[dict[str, Any]]:
        cursor = RowCursor(self._epochs())
        while parts := list(cursor.take(self.batch_size)):
            yield self._arrays(concat(parts))

    def _arrays(self, batch: pa.RecordBatch) -> dict[str, Any]:
        flat = not self._always_2d and all(cells.length_of(field) == 1 for field in self._schema)
        return {
            field.name: cells.as_numpy(column, (-1,) if flat else (-1, cells.length_of(field)))
            for field, column in zip(self._schema, batch.columns, strict=True)
        }

    def _each_row(self) -> Iterator[Row]:
        for batch in self._once(raw=True):
            try:
                yield from map(Row, batch.to_pylist())
            except UnicodeDecodeError:
                raise DataError("a cell is not UTF-8, which queue mode needs.") from None

    def process(self, item: Any = None, /) -> Row:
        """The next row, in order. After the last it raises `EndOfDataError`, an `IndexError`."""
        with self._reading:
            # A generator that has failed looks exhausted, which would pass for the end.
            if self._read_failure:
                raise self._read_failure
            try:
                return next(self._rows)
            except StopIteration:
                raise EndOfDataError("there are no more rows") from None
            except Exception as failure:
                self._read_failure = failure
                raise

    def close(self) -> None:
        with self._reading:
            self._rows = iter(())


class CSVReader(_Reader):
    """Reads tab-separated text with no header and no quoting."""

    def _read(self, path: str, raw: bool) -> Iterator[pa.RecordBatch]:
        return inputs.text_batches(path, self._schema, raw)


class TFRecordReader(_Reader):
    """Reads tf.Examples. Every column is `[batch, length]`."""

    _always_2d = True

    def _read(self, path: str, raw: bool) -> Iterator[pa.RecordBatch]:
        return inputs.example_batches(path, self._schema)


class OdpsTableReader(_Reader):
    """Reads one slice of a MaxCompute table, or of each of several joined by commas."""

    def __init__(
        self,
        input_glob: str,
        batch_size: int,
        is_training: bool,
        thread_num: int = 1,
        input_queue: Any = None,
        output_queue: Any = None,
        slice_id: int = 0,
        slice_count: int = 1,
        job_name: str | None = None,
        **options: Any,
    ) -> None:
        stage = (thread_num, input_queue, output_queue, job_name)
        super().__init__(input_glob, batch_size, is_training, *stage, **options)
        self._paths = re.split(r",\s*(?=odps://)", input_glob)
        part: dict[str, Any] = {"slice_id": slice_id, "slice_count": slice_count}
        names = self._schema.names
        self._sources = {url: OdpsSource(table=url, columns=names, **part) for url in self._paths}

    def _read(self, path: str, raw: bool) -> Iterator[pa.RecordBatch]:
        source = self._sources[path]
        return inputs.table_batches(read_all(source, source.plan()), self._schema, raw, path)


def _share(list_file: Any, worker_hosts: str, task_index: int, sharded: bool) -> list[str]:
    workers = worker_hosts.count(",") + 1
    if not isinstance(task_index, int) or not 0 <= task_index < workers:
        raise ConfigError(f"must be from 0 to {workers - 1}, by `worker_hosts`", key="task_index")
    paths = inputs.listed_paths(str(list_file))
    return paths[task_index::workers] if sharded else paths


class BundleCSVReader(CSVReader):
    """Reads this worker's share of the text files that a list file names."""

    def __init__(
        self,
        input_glob: Any,
        batch_size: int,
        worker_hosts: str,
        task_index: int,
        is_training: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(input_glob, batch_size, is_training, **options)
        self._paths = _share(input_glob, worker_hosts, task_index, sharded=True)


class BundleTFRecordReader(TFRecordReader):
    """Repeats the files of a list file for ever. Only in training are they shared out."""

    def __init__(
        self,
        input_glob: Any,
        batch_size: int,
        worker_hosts: str,
        task_index: int,
        distribution_strategy: str | None,
        is_training: bool = False,
        **options: Any,
    ) -> None:
        options["distribution_strategy"] = distribution_strategy
        super().__init__(input_glob, batch_size, is_training, **options)
        sharded = is_training and distribution_strategy != "WhaleStrategy"
        self._paths, self._repeats = _share(input_glob, worker_hosts, task_index, sharded), True
