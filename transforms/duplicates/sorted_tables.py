"""Parquet files sorted by a column `hash`, so that a partition reads only its own range."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from recordmill import resources
from recordmill.engine.compute.batch import Batch, Stream
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import StorageError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.staged import ChecksummedStream
from recordmill.randomness import Hashes
from recordmill.transforms.duplicates.index_state import damaged

_HASH = pa.field("hash", pa.uint64())


def write_table(schema: pa.Schema, rows: Partition, context: TaskContext, path: str) -> None:
    """The rows' ids are their hashes, and rise."""
    schema, size = schema.insert(0, _HASH), resources.sizes().index_group_rows
    with (
        storage.create(path) as file,
        pq.ParquetWriter(
            ChecksummedStream(file),
            schema,
            compression="none",
            use_dictionary=False,
            write_statistics=[_HASH.name],
            write_page_checksum=True,
        ) as writer,
    ):
        held = schema.empty_table()
        for batch in rows:
            context.task.staging_area.heartbeat()
            more = pa.table([batch.ids, *batch.data.columns], schema=schema)
            held = pa.concat_tables([held, more])
            # Whole groups, so that the bytes do not follow the batches.
            if whole := len(held) // size * size:
                writer.write_table(held[:whole].combine_chunks(), size)
                held = held[whole:]
        if len(held):
            writer.write_table(held.combine_chunks())


def rows_between(paths: Sequence[str], hashes: Hashes, context: TaskContext) -> Stream:
    """The rows of the tables that lie in the range of some sorted hashes."""
    for path in paths if len(hashes) else ():
        footer, lows, highs = context.task.staging_area.once(path, functools.partial(_footer, path))
        if not len(groups := np.flatnonzero((lows <= hashes[-1]) & (highs >= hashes[0]))):
            continue
        with _opened(path, footer) as file:
            for group in groups:
                table = file.read_row_group(group, use_threads=False).combine_chunks()
                (data,) = table.to_batches()
                rows = Batch(data.remove_column(0), data.column(0).to_numpy())
                first = rows.ids.searchsorted(hashes[0])
                yield rows.slice(first, rows.ids.searchsorted(hashes[-1], "right") - first)


def _footer(path: str) -> tuple[pq.FileMetaData, Hashes, Hashes]:
    with _opened(path) as file:
        footer = file.metadata
    groups = map(footer.row_group, range(footer.num_row_groups))
    ranges = [(known.min, known.max) for known in (group.column(0).statistics for group in groups)]
    lows, highs = np.array(ranges, np.uint64).reshape(-1, 2).T
    return footer, lows, highs


@contextlib.contextmanager
def _opened(path: str, footer: pq.FileMetaData | None = None) -> Iterator[pq.ParquetFile]:
    try:
        with storage.open_read(path) as stream:
            yield pq.ParquetFile(stream, metadata=footer, page_checksum_verification=True)
    except (OSError, pa.ArrowInvalid) as damage:
        raise damaged(path) from damage
    except StorageError as failure:
        raise failure if storage.exists(path) else damaged(path) from None
