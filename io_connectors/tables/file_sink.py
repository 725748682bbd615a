"""Writing a table whose rows lie in Parquet files: workers stage, one transaction publishes."""

from __future__ import annotations

import abc
import contextlib
import functools
import random
import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.fs

from recordmill.batches import coalesce
from recordmill.contracts import Context, Holding, Output, Receipt, Run, Sink, Ticket
from recordmill.errors import ConfigError, OutputConflictError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.replacing import Unfilled
from recordmill.io_connectors.tables.casting import AS_TEXT, check_fits, fit
from recordmill.io_connectors.tables.dry_run import DryRunSink
from recordmill.io_connectors.tables.store import Store, local_path
from recordmill.io_connectors.tables.succession import LiveFile, TableSuccession
from recordmill.options import Names
from recordmill.schema import is_list, named_type, parts, type_name
from recordmill.sink_protocols import (
    Appendable,
    Commit,
    DryRuns,
    Forecasts,
    InFolder,
    TwoPhaseCommit,
)

Mode = Literal["append", "overwrite", "overwrite_partitions"]
_Guess = TypeVar("_Guess")

# A worker holds this much, and sorts it into one file for each partition.
_FILE_BYTES = 64 << 20
_COMMIT_ATTEMPTS = 10
# Once this is in a run's folder the table may point to its files, so `abort` leaves them.
_COMMIT_FLAG = "_committing"
_SIGNED = {"uint8": pa.int16(), "uint16": pa.int32(), "uint32": pa.int64(), "uint64": pa.int64()}


@dataclass(frozen=True, kw_only=True)
class Layout:
    """What a table's data files must look like. Connectors subclass it."""

    schema: pa.Schema
    partition_by: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class TableTicket(Ticket):
    layout: Any
    mode: Mode
    folder: str
    """Holds this run's files and nothing else."""


@dataclass(frozen=True, kw_only=True)
class TableReceipt(Receipt):
    files: Sequence[Any]


@dataclass(frozen=True)
class Mark:
    """What a commit records in the table, so that a repeat of it can be told."""

    run: int
    rows: int
    shards: int
    entry: int | None
    """Its number in the `CommitLog`. None before 0.4."""


@dataclass(frozen=True)
class Change:
    files: list[Any]
    removed: Collection[str]
    """With `overwrite_partitions`, the partitions whose files go."""
    mark: Mark


class LostRaceError(Exception):
    """Another writer committed first."""


class FileTableSink(Sink, Store, TwoPhaseCommit, Appendable, Forecasts, DryRuns, InFolder):
    mode: Mode = "append"
    """`append`, `overwrite`, or `overwrite_partitions` to replace only the partitions written."""
    partition_by: Names | None = None
    """How to partition the table, if this write creates it. An existing table must agree."""
    unfilled_partitions: Unfilled | None = None
    """With `overwrite_partitions`: `keep` or `discard` partitions that the same input filled
    before, and does no longer. By default they go if they are plainly out of date, and otherwise
    the run stops."""
    repeated_inputs: Literal["error", "append"] = "error"
    """With `append`: what to do if an input that was appended before has changed since, or the
    steps have."""

    @abc.abstractmethod
    def load(self) -> Any:
        """The table as it is now, or None if there is none."""

    @abc.abstractmethod
    def layout(self, table: Any, schema: pa.Schema) -> Any:
        """The table's `Layout`. For None, that of a new table for rows of `schema`."""

    @abc.abstractmethod
    def data_folder(self, table: Any, layout: Any) -> str: ...

    @abc.abstractmethod
    def partition_values(self, layout: Any, batch: pa.RecordBatch) -> list[pa.Array]:
        """For each partition key, its value in each row."""

    @abc.abstractmethod
    def write_file(self, layout: Any, path: str, rows: pa.RecordBatch, partition: list[Any]) -> Any:
        """Writes one data file, and gives what the commit needs to know about it."""

    @abc.abstractmethod
    def find_mark(self, table: Any, fingerprint: str) -> tuple[Mark, bool] | None:
        """The last commit with this fingerprint, and whether it is the table's latest."""

    @abc.abstractmethod
    def latest_entry(self, table: Any) -> int | None:
        """The number that our last commit gave its entry in the `CommitLog`."""

    @abc.abstractmethod
    def live_files(self, table: Any) -> list[LiveFile]: ...

    @abc.abstractmethod
    def as_live(self, layout: Any, file: Any) -> LiveFile:
        """What `write_file` gave, with its partition named as `live_files` will name it."""

    @abc.abstractmethod
    def transact(self, table: Any, ticket: TableTicket, change: Change) -> None:
        """Commits on top of exactly this version of the table, or raises `LostRaceError`."""

    @property
    def destination(self) -> str:
        return self.label

    @property
    def appends(self) -> bool:
        return self.mode == "append"

    def _revision(self, *schemas: pa.Schema) -> int:
        # A decimal that went into a column of floats did not become the nearest.
        kinds = (part for field in schemas[0] for part in parts(field.type))
        return 2 if any(map(pa.types.is_decimal, kinds)) else 1

    def holdings(self) -> list[Holding]:
        with self.reporting("look at"):
            return TableSuccession(self, self.load()).holdings()

    def appended(self, run: Run) -> Output | None:
        with self.reporting("look at"):
            return TableSuccession(self, self.load()).appended(run)

    def first_marked(self, guesses: Iterable[tuple[str, _Guess]]) -> _Guess | None:
        with self.reporting("look at"):
            succession = TableSuccession(self, self.load())
            guesses = guesses if succession.may_hold_unlogged else ()
            return next((of for guess, of in guesses if succession.append_with(guess)), None)

    def forecast(self, run: Run, schema: pa.Schema) -> list[str]:
        with self.reporting("look at"):
            return TableSuccession(self, self.load()).forecast(run)

    def dry_run(self) -> Sink:
        return DryRunSink(table=self, allow_empty=self.allow_empty)

    def _checked_layout(self, table: Any, schema: pa.Schema) -> Layout:
        layout: Layout = self.layout(table, schema)
        wanted = [key.replace(" ", "") for key in self.partition_by or layout.partition_by]
        if wanted != [key.replace(" ", "") for key in layout.partition_by]:
            keys = ", ".join(layout.partition_by) or "nothing"
            reason = f"{self.label} is already partitioned by {keys}. Leave this key out."
            raise ConfigError(reason, key="partition_by")
        if self.mode == "overwrite_partitions" and not layout.partition_by:
            raise ConfigError(f"{self.label} has no partitions. Use overwrite.", key="mode")
        check_fits(schema, layout.schema, self.label)
        return layout

    def check(self, schema: pa.Schema) -> None:
        with self.reporting("look at"):
            self._checked_layout(self.load(), schema)

    def published(self, fingerprint: str) -> Output | None:
        with self.reporting("look at"):
            table = self.load()
            if self.mode == "append":
                return TableSuccession(self, table).append_with(fingerprint)
            marked = table and self.find_mark(table, fingerprint)
        # What an overwrite wrote may since have been replaced, and writing it again is harmless.
        return self._output(marked[0]) if marked and marked[1] else None

    def _output(self, mark: Mark) -> Output:
        return Output(path=self.label, rows=mark.rows, shards=mark.shards)

    def begin(self, run: Run, schema: pa.Schema) -> TableTicket:
        with self.reporting("write"):
            table = self.load()
            layout = self._checked_layout(table, schema)
            if self.mode == "append":
                TableSuccession(self, table).appended(run)
            # Files are read in order of path, so this keeps appends in order.
            folder = f"{self.data_folder(table, layout)}/{time.time_ns() // 1000}-{run.id}"
        return TableTicket(run=run, schema=schema, layout=layout, mode=self.mode, folder=folder)

    def write(
        self, ticket: Any, shard: int, batches: Iterable[pa.RecordBatch], context: Context
    ) -> TableReceipt:
        layout, attempt = ticket.layout, uuid.uuid4().hex[:12]
        files: list[Any] = []
        rows = 0
        fitted = (fit(batch, layout.schema, self.label) for batch in batches)
        for held in coalesce(fitted, _FILE_BYTES):
            with self.reporting("write"):
                for partition, part in _grouped(held, self.partition_values(layout, held)):
                    path = f"{ticket.folder}/part-{shard:05}-{len(files):05}-{attempt}.parquet"
                    files.append(self.write_file(layout, path, part, partition))
                    storage.flush(filter(None, [local_path(path)]))
                    rows += len(part)
        return TableReceipt(shard=shard, rows=rows, files=files)

    def prepare_commit(
        self, ticket: Any, receipts: Sequence[Any], attachments: Mapping[str, Sequence[str]]
    ) -> Commit:
        """What the commit would refuse is refused now, before any output is published."""
        commit = Commit(functools.partial(self.commit, ticket, receipts))
        if ticket.mode == "overwrite_partitions":
            with self.reporting("commit to"):
                _, commit.notes = self._removed(
                    TableSuccession(self, self.load()), ticket, receipts
                )
        return commit

    def _removed(
        self, succession: TableSuccession, ticket: TableTicket, receipts: Sequence[Any]
    ) -> tuple[set[str], list[str]]:
        if ticket.mode != "overwrite_partitions":
            return set(), []
        files = [
            self.as_live(ticket.layout, file) for receipt in receipts for file in receipt.files
        ]
        return succession.removed(ticket.run, ticket.layout.partition_by, files)

    def commit(self, ticket: Any, receipts: Sequence[Any]) -> Output:
        files = [file for receipt in receipts for file in receipt.files]
        run, rows = int(ticket.run.id[:15], 16), sum(receipt.rows for receipt in receipts)
        for attempt in range(_COMMIT_ATTEMPTS):
            with self.reporting("commit to"):
                table = self.load()
                marked = table and self.find_mark(table, ticket.run.fingerprint)
                if marked and marked[0].run == run:
                    return self._output(marked[0])
                succession = TableSuccession(self, table)
                if ticket.mode == "append" and (earlier := succession.appended(ticket.run)):
                    return earlier
                if self.layout(table, ticket.schema) != ticket.layout:
                    raise OutputConflictError(
                        f"the schema or partitioning of {self.label} changed during the run. "
                        "Run it again."
                    )
                removed, _ = self._removed(succession, ticket, receipts)
                if files:
                    self.create(f"{ticket.folder}/{_COMMIT_FLAG}").close()
                    if folder := local_path(ticket.folder):
                        storage.flush_way_to(folder)
                live = [self.as_live(ticket.layout, file) for file in files]
                mark = Mark(
                    run, rows, len(files), succession.logged(ticket.run, ticket.folder, live)
                )
                with contextlib.suppress(LostRaceError):
                    self.transact(table, ticket, Change(files, removed, mark))
                    return self._output(mark)
            time.sleep(random.uniform(0, min(0.1 * 2**attempt, 10)))
        raise OutputConflictError(f"other writers kept committing to {self.label}. Run it again.")

    def abort(self, ticket: Any) -> None:
        with self.reporting("clean up in"), contextlib.suppress(FileNotFoundError):
            files, folder = self.locate(ticket.folder)
            staged = files.get_file_info(pyarrow.fs.FileSelector(folder, allow_not_found=True))
            if staged and _COMMIT_FLAG not in (file.base_name for file in staged):
                files.delete_dir(folder)


def _grouped(
    batch: pa.RecordBatch, keys: list[pa.Array]
) -> Iterator[tuple[list[pa.Scalar], pa.RecordBatch]]:
    """The rows of each partition, in their order, and the partition's values."""
    groups = np.zeros(len(batch), np.int64)
    for key in keys:
        codes = key.dictionary_encode(null_encoding="encode")
        combined = groups * len(codes.dictionary) + codes.indices.to_numpy()
        groups = np.unique(combined, return_inverse=True)[1]
    order = np.argsort(groups, kind="stable")
    for rows in np.split(order, np.cumsum(np.bincount(groups))[:-1]):
        yield [key[rows[0]] for key in keys], batch if len(rows) == len(batch) else batch.take(rows)


def schema_for_new_table(schema: pa.Schema) -> pa.Schema:
    """The nearest types that Iceberg and Delta have."""
    return pa.schema((field.name, _storable(field.type, field.name)) for field in schema)


def _storable(kind: pa.DataType, column: str) -> pa.DataType:
    kind, types = named_type(kind), pa.types
    if is_list(kind):
        return pa.list_(_storable(kind.value_type, column))
    if types.is_map(kind):
        return pa.map_(_storable(kind.key_type, column), _storable(kind.item_type, column))
    if kind in AS_TEXT:
        return pa.string()
    if types.is_struct(kind):
        return pa.struct((field.name, _storable(field.type, column)) for field in kind)
    has_json = (types.is_null, types.is_duration, types.is_time, types.is_decimal256)
    if any(test(kind) for test in has_json):
        advice = "Cast the column to json, or leave it out with `select`."
    elif types.is_nested(kind) or types.is_interval(kind):
        advice = "Leave it out with `select`."
    else:
        return _SIGNED.get(str(kind), kind)
    subject = f"column '{column}' has type {type_name(kind)}"
    raise ConfigError(f"{subject}, which a new table cannot have. {advice}")
