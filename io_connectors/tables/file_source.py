"""Reading a table whose rows lie in Parquet files, as Iceberg's and Delta's do."""

from __future__ import annotations

import abc
import contextlib
import hashlib
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from recordmill.batches import window
from recordmill.contracts import Context, SourcePlan
from recordmill.errors import DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.formats.parquet.row_groups import (
    open_parquet,
    packed_groups,
    read_groups,
)
from recordmill.io_connectors.tables.columns import Column, stored_names
from recordmill.io_connectors.tables.source import RowRange, TableSource
from recordmill.io_connectors.tables.store import Store
from recordmill.schema import type_name

_ASSUMED_RATIO = 2


@dataclass(frozen=True, kw_only=True)
class DataFile:
    path: str
    size: int
    rows: int | None
    """How many rows it stores, if the table says so. Deleted ones count."""
    partition: Mapping[str, Any]
    """The values of columns that are the same in all its rows, and need not be stored."""
    deleted: Callable[[], NDArray[np.int64]] | None = None
    """Gives the positions of its deleted rows."""


@dataclass(frozen=True, kw_only=True)
class DataSplit(RowRange):
    path: str
    stored_rows: int
    groups: Sequence[int] | None
    """Its row groups, or None for all."""
    kept: bytes | None
    """A compressed bit for each row of those groups, if any is deleted."""
    partition: Mapping[str, Any]
    columns: Mapping[str, Column]


class FileTableSource(TableSource, Store, abc.ABC):
    def plan_files(self, files: Sequence[DataFile], columns: Sequence[Column]) -> SourcePlan:
        """The plan for one version of the table, from the files of the wanted partitions."""
        by_name = {column.name: column for column in columns}
        chosen = {name: by_name[name] for name in self.chosen_columns(list(by_name))}
        # Every job must agree on the order, or slices would overlap.
        files = sorted(files, key=lambda file: file.path)
        sizes = {file.path: _size(file.size, file.rows or 0, len(columns)) for file in files}
        limit = self.split_size(sum(sizes.values()))
        cut = storage.in_parallel(
            lambda file: list(self._splits(file, sizes[file.path], limit, chosen)),
            files,
            files[0].path.removeprefix("file://") if files else "",
        )
        splits = [split for some in cut for split in some]
        # Data files never change. Unlike the table's version, this ignores other partitions.
        content = hashlib.sha256(repr(chosen).encode())
        for split in splits:
            content.update(repr((split.path, split.kept)).encode())
        return SourcePlan(
            schema=pa.schema((name, column.type) for name, column in chosen.items()),
            splits=splits,
            inputs={self.label: content.hexdigest()},
        )

    def _splits(
        self, file: DataFile, size: int, limit: int, columns: Mapping[str, Column]
    ) -> Iterator[DataSplit]:
        parts: list[tuple[Sequence[int] | None, int, int]] = [(None, file.rows or 0, size)]
        if file.rows is None or size > limit:
            with self._open(file.path, file.rows) as (parquet, _):
                parts = list(packed_groups(parquet.metadata, limit))
        stored_rows, start, kept = sum(rows for _, rows, _ in parts), 0, None
        if file.deleted:
            kept = np.ones(stored_rows, bool)
            with self.reporting("read the deletes of"):
                kept[file.deleted()] = False
        for groups, rows, size in parts:
            mask = None if kept is None else kept[start : start + rows]
            start += rows
            yield DataSplit(
                path=file.path,
                file=storage.display(file.path),
                size=size,
                rows=rows if mask is None else int(mask.sum()),
                stored_rows=stored_rows,
                groups=groups,
                kept=None if mask is None else zlib.compress(np.packbits(mask).tobytes(), 1),
                partition=file.partition,
                columns=columns,
            )

    @contextlib.contextmanager
    def _open(self, path: str, rows: int | None) -> Iterator[tuple[pq.ParquetFile, Any]]:
        """The file and, if it is local, its stream."""
        name = storage.display(path)
        with self.reporting("read"):
            files, inner = self.locate(path)
            try:
                stream = files.open_input_file(inner)
            except FileNotFoundError:
                reason = "this data file is gone. Restore it, or read a version that is still kept."
                raise DataError(reason, file=name) from None
            try:
                with stream:
                    local = files.type_name == "local"
                    parquet = open_parquet(stream) if local else open_parquet(stream, 2 << 20)
                    if rows not in (None, actual := parquet.metadata.num_rows):
                        reason = (
                            f"it has {actual:,} rows, but the table lists {rows:,}. Restore it."
                        )
                        raise DataError(reason, file=name)
                    yield parquet, stream if local else None
            except (pa.ArrowException, OSError) as damage:
                if isinstance(damage, OSError) and (damage.errno or files.type_name != "local"):
                    raise
                cause = str(damage).partition("\n")[0][:200]
                reason = f"this data file is damaged, or not Parquet ({cause}). Restore it."
                raise DataError(reason, file=name) from None

    def read(self, split: Any, schema: pa.Schema, context: Context) -> Iterator[pa.RecordBatch]:
        with contextlib.closing(self._live_rows(split, schema)) as batches:
            for batch in window(batches, split.skip, split.rows):
                context.advance(split.size * len(batch) // split.rows)
                yield batch

    def _live_rows(self, split: DataSplit, schema: pa.Schema) -> Any:
        columns = [split.columns[name] for name in schema.names]
        kept = split.kept and np.unpackbits(np.frombuffer(zlib.decompress(split.kept), np.uint8))
        with self._open(split.path, split.stored_rows) as (parquet, stream):
            varying = (column for column in columns if column.name not in split.partition)
            stored = stored_names(varying, parquet.schema_arrow)
            start, groups = 0, split.groups or range(parquet.num_row_groups)
            for batch in read_groups(
                parquet, groups, list(stored.values()), split.size / split.rows, stream
            ):
                arrays = [
                    _values(batch, stored.get(column.name), column, split) for column in columns
                ]
                rows = pa.RecordBatch.from_arrays(arrays, schema=schema)
                if isinstance(kept, np.ndarray):
                    rows = rows.filter(kept[start : start + len(batch)].view(bool))
                start += len(batch)
                yield rows


def _size(stored: int, rows: int, columns: int) -> int:
    # However well a value is encoded, it takes about a word once it is read.
    return max(_ASSUMED_RATIO * stored, 8 * rows * columns)


def _values(batch: Any, stored: str | None, column: Column, split: DataSplit) -> pa.Array:
    if column.name in split.partition:
        return pa.repeat(pa.scalar(split.partition[column.name], column.type), len(batch))
    if stored is None:
        return pa.repeat(column.default, len(batch))
    try:
        return column.conform(batch.column(stored))
    except pa.ArrowException:
        raise DataError(
            f"a stored {batch.column(stored).type} value does not fit {type_name(column.type)} "
            "exactly. Leave the column out of `columns`, or rewrite the file.",
            file=split.file,
            column=column.name,
        ) from None
