"""What all file formats share on the way out: staging, checksums, the manifest and reruns."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import itertools
import operator
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import pyarrow as pa

from recordmill.contracts import Context, Holding, Output, Receipt, Run, Sink, Ticket
from recordmill.errors import ConfigError, DataError, OutputConflictError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets import assembly, conflicts, hive, output_lock
from recordmill.io_connectors.datasets import commit as commits
from recordmill.io_connectors.datasets.assembly import DATA, FileReceipt, PartitionedReceipt
from recordmill.io_connectors.datasets.checksums import verify_files
from recordmill.io_connectors.datasets.features import Features, agreed, fitting, with_features
from recordmill.io_connectors.datasets.folder_commit import FolderCommit
from recordmill.io_connectors.datasets.holdings import holdings_of
from recordmill.io_connectors.datasets.manifest import SUCCESS, Manifest, read_manifest
from recordmill.io_connectors.datasets.replacing import Unfilled
from recordmill.io_connectors.datasets.staged import ChecksummedStream, Nowhere, StagedFile, Staging
from recordmill.io_connectors.datasets.succession import Succession
from recordmill.io_connectors.storage.compression import Compression
from recordmill.options import Location, Names
from recordmill.schema import describe_schema
from recordmill.sink_protocols import (
    Commit,
    Forecasts,
    InFolder,
    KeepsManifest,
    KeepsProvenance,
    MeasuresShards,
    Partitioned,
    Resumable,
    Serving,
    TwoPhaseCommit,
    WritesCard,
)


@dataclass(frozen=True, kw_only=True)
class FileTicket(Ticket):
    """Its `schema` has the columns that go into the files."""

    partitioning: pa.Schema
    features: Features = dataclasses.field(default_factory=dict)
    parts: Sequence[str] = ()
    """If its folder is one of a split's that lie side by side, the names of all."""


class FileSink(
    Sink,
    TwoPhaseCommit,
    Resumable,
    KeepsManifest,
    KeepsProvenance,
    Forecasts,
    InFolder,
    Partitioned,
    MeasuresShards,
    WritesCard,
):
    """A folder of shards with a manifest. A format subclasses this with `write_file`.

    A format whose rows are encoded one by one subclasses `RowSink` instead.
    """

    format: ClassVar[str]
    suffix: ClassVar[str]

    path: Location
    """The folder to write."""
    compression: Compression = "none"
    """`none`, `gzip`, `zlib`, `bzip2`, `zstd` or `xz`."""
    if_exists: Literal["error", "overwrite"] = "error"
    """What to do if the folder holds a different dataset."""
    partition_by: Names | None = None
    """Columns that become Hive folders. A run replaces the partitions that it fills."""
    unfilled_partitions: Unfilled | None = None
    """`keep` or `discard`: for partitions that the same input filled before, and does no longer.
    By default they go if they are plainly out of date, and otherwise the run stops."""
    serve_from: str | None = None
    """Stores the steps after this one with the dataset, for `recordmill.load_transform`."""
    label: Names | None = None
    """With `serve_from`: the columns that a request may lack. All others are then required."""

    @abc.abstractmethod
    def write_file(
        self,
        stream: ChecksummedStream,
        schema: pa.Schema,
        batches: Iterable[pa.RecordBatch],
        context: Context,
    ) -> int:
        """Writes one whole shard, compression included, and returns its row count."""

    def shard_suffix(self) -> str:
        return self.suffix

    def manifest_options(self) -> dict[str, Any]:
        """What the format's reader must know to read the shards back, as JSON values."""
        return {}

    def schema_options(self, schema: pa.Schema) -> dict[str, Any]:
        """More of `manifest_options`, for what depends on the columns."""
        return {}

    def _stored_schema(self, schema: pa.Schema) -> pa.Schema:
        """The columns as the manifest describes them, and as they are read back."""
        return schema

    def manifest_schema(self, schema: pa.Schema) -> pa.Schema:
        return self._stored_schema(self._in_files(schema))

    def _in_files(self, schema: pa.Schema) -> pa.Schema:
        names = hive.partition_columns(schema, self.partition_columns).names
        return pa.schema([field for field in schema if field.name not in names], schema.metadata)

    def check_rows(self, schema: pa.Schema) -> None:
        if self.label and not self.serve_from:
            raise ConfigError("needs `serve_from`.", key="label")
        self.check(self._in_files(schema))

    @property
    def partition_columns(self) -> Sequence[str]:
        return self.partition_by or ()

    @property
    def serving(self) -> Serving | None:
        return Serving(self.serve_from, self.label) if self.serve_from else None

    @property
    def destination(self) -> str:
        return storage.display(self.path)

    def staging_folder(self, run: Run) -> str:
        # Named by fingerprint, so that a rerun after a crash finds the finished shards.
        return f"{self.path}/{commits.STAGING}/{run.fingerprint[:32]}"

    @property
    def folder(self) -> str:
        return self.path

    def unlock(self, ticket: Ticket) -> None:
        output_lock.release(self.path, ticket.run.id)

    def is_staged(self, receipt: Any) -> bool:
        files = (file for _, part in assembly.parts_of([receipt]) for file in part.files.values())
        return all(storage.exists(file.path) for file in files)

    def _manifest_of(self, fingerprint: str) -> Manifest | None:
        manifest = read_manifest(self.path)
        return manifest.written_by(fingerprint) if manifest else None

    def is_intact(self, fingerprint: str) -> bool:
        if (manifest := self._manifest_of(fingerprint)) is None:
            return False
        try:
            verify_files(self.path, manifest)
        except DataError:
            return False
        return True

    def attached_checksums(self, name: str, fingerprint: str) -> list[tuple[int, str]]:
        manifest = self._manifest_of(fingerprint)
        attached = manifest.all_attached(name) if manifest else []
        return [(stored.bytes, stored.crc32c) for stored in attached]

    def holdings(self) -> list[Holding]:
        return holdings_of(self.path, read_manifest(self.path))

    def forecast(self, run: Run, schema: pa.Schema) -> list[str]:
        return Succession(self, run, read_manifest(self.path)).forecast()

    def measure(self, schema: pa.Schema, batch: pa.RecordBatch, encoded: bool) -> int:
        stream = ChecksummedStream(Nowhere())
        rows = batch.drop_columns(self.partition_columns)
        self.write_file(stream, self._in_files(schema), [rows], Context())
        return stream.size

    def published(self, fingerprint: str) -> Output | None:
        manifest = self._manifest_of(fingerprint)
        if manifest is None or not commits.is_whole(self.path, manifest):
            return None
        entries = storage.children(self.path)
        is_being_written = entries.keys() & {commits.STAGING, "_lock"}
        if not (SUCCESS in entries or manifest.trial) or is_being_written:
            with self._locked(uuid.uuid4().hex):
                commits.recover(self.path)
                # In a partitioned dataset, what is staged may be another job's finished work.
                ours = self.staging_folder(Run(id="", fingerprint=fingerprint))
                storage.remove_tree(ours if manifest.partition_by else storage.parent_of(ours))
                storage.remove_if_empty(storage.parent_of(ours))
                if self._manifest_of(fingerprint) != manifest:
                    return None
                if not manifest.trial:
                    storage.write_bytes(f"{self.path}/{SUCCESS}", b"")
        return self._output(manifest)

    def begin(self, run: Run, schema: pa.Schema) -> Ticket:
        if (facts := storage.info(self.path)) and facts["type"] != "directory":
            raise OutputConflictError(f"{self.destination} is a file. The output is a folder.")
        partitioning = hive.partition_columns(schema, self.partition_columns)
        conflicts.refuse_inside_dataset(self.path)
        output_lock.acquire(self.path, run.id)
        try:
            commits.recover(self.path)
            Succession(self, run, read_manifest(self.path)).check()
            staging = self.staging_folder(run)
            for name, facts in storage.children(storage.parent_of(staging)).items():
                path = f"{storage.parent_of(staging)}/{name}"
                if path != staging:
                    (storage.remove if facts["type"] == "file" else storage.remove_tree)(path)
            storage.make_folder(staging)
        except BaseException:
            output_lock.release(self.path, run.id)
            raise
        return FileTicket(run=run, schema=self._in_files(schema), partitioning=partitioning)

    def with_card(self, ticket: Any, features: Features, parts: Sequence[str]) -> Ticket:
        kept = fitting(features, self._stored_schema(ticket.schema))
        schema = with_features(ticket.schema, kept)
        told: Ticket = dataclasses.replace(ticket, schema=schema, features=kept, parts=parts)
        return told

    @contextlib.contextmanager
    def stage(self, ticket: Ticket) -> Iterator[Staging]:
        """A new staged file, under a name that no other attempt uses."""
        path = f"{self.staging_folder(ticket.run)}/{uuid.uuid4().hex}"
        with storage.create(path, cached=False, durable=True) as writer:
            yield Staging(path, writer)

    def write(
        self, ticket: Any, shard: int, batches: Iterable[pa.RecordBatch], context: Context
    ) -> Receipt:
        if not self.partition_by:
            return self._write_shard(ticket, shard, batches, context)
        # The engine brings a partition's rows together, so one file is open at a time.
        runs = itertools.groupby(hive.runs(batches, self.partition_by), operator.itemgetter(0))
        parts = [
            (folder, self._write_shard(ticket, shard, (rows for _, rows in group), context))
            for folder, group in runs
        ]
        return PartitionedReceipt(
            shard=shard, rows=sum(part.rows for _, part in parts), parts=parts
        )

    def _write_shard(
        self, ticket: Ticket, shard: int, batches: Iterable[pa.RecordBatch], context: Context
    ) -> FileReceipt:
        with self.stage(ticket) as stream:
            rows = self.write_file(stream, ticket.schema, batches, context)
        return FileReceipt(shard=shard, rows=rows, files={DATA: stream.staged})

    def prepare_commit(
        self, ticket: Any, receipts: Sequence[Any], attachments: Mapping[str, Sequence[str]]
    ) -> Commit:
        staged = []
        for name, paths in attachments.items():
            with self.stage(ticket) as stream:
                for path in paths:
                    storage.copy_into(path, stream)
            staged.append((name, stream.staged))
        return FolderCommit(self, ticket, receipts, staged)

    def commit(
        self,
        ticket: Any,
        receipts: Sequence[Any],
        attachments: Sequence[tuple[str, StagedFile]] = (),
    ) -> Output:
        """Publishes the shards, and each attachment under its name with its checksum added."""
        commit = FolderCommit(self, ticket, receipts, attachments)
        with self._locked(ticket.run.id):
            commit.place()
            output = commit.switch()
            commit.finish()
        return output

    def _worth_publishing(self, receipts: Sequence[Any]) -> Sequence[Any]:
        return receipts

    def _assemble(
        self,
        ticket: FileTicket,
        receipts: Sequence[Any],
        attachments: Sequence[tuple[str, StagedFile]],
        succession: Succession,
    ) -> tuple[Manifest, dict[str, str]]:
        """The next manifest, and by its final name where each new file is staged."""
        run, schema, base = ticket.run, self._stored_schema(ticket.schema), succession.added_to
        increment = run.provenance and dataclasses.replace(run.provenance, inputs={})
        begun = Manifest(
            format=self.format,
            compression=self.compression,
            options=self.manifest_options() | self.schema_options(schema),
            schema=describe_schema(schema),
            rows=0,
            fingerprint=run.fingerprint,
            shards=base.shards if base else [],
            attachments=base.attachments if base else [],
            recipe=run.recipe,
            inputs={**(base.inputs if base else {}), **run.inputs} if run.recipe else {},
            partition_by=describe_schema(ticket.partitioning),
            writes=base.writes if base else [],
            provenance=succession.provenance,
            increment=increment if run.recipe else None,
            features=agreed([ticket.features, *([base.features] if base and base.rows else [])]),
        )
        parts = assembly.parts_of(self._worth_publishing(receipts))
        taken = len(base.inputs) if base else 0
        new, staged = assembly.with_files(begun, parts, attachments, self.shard_suffix(), taken)
        return succession.with_what_stays(new), staged

    def abort(self, ticket: Any) -> None:
        # If another run has the folder, what is staged there is for that run to clear.
        with contextlib.suppress(OutputConflictError), self._locked(ticket.run.id):
            commits.recover(self.path)
            storage.remove_tree(f"{self.path}/{commits.STAGING}")

    def suspend(self, ticket: Ticket) -> None:
        with contextlib.suppress(OutputConflictError), self._locked(ticket.run.id):
            commits.recover(self.path)

    @contextlib.contextmanager
    def _locked(self, owner: str) -> Iterator[None]:
        try:
            output_lock.acquire(self.path, owner)
            yield
        finally:
            output_lock.release(self.path, owner)

    def _output(self, manifest: Manifest) -> Output:
        return Output(path=self.destination, rows=manifest.rows, shards=len(manifest.shards))
