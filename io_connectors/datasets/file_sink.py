"""What all file formats share on the way out: staging, checksums, the manifest and reruns."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import functools
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import pyarrow as pa

from recordmill.contracts import Abilities, Context, Output, Receipt, Run, Sink, Ticket
from recordmill.errors import DataError, OutputConflictError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets import commit as commits
from recordmill.io_connectors.datasets import output_lock
from recordmill.io_connectors.datasets.checksums import verify_checksums
from recordmill.io_connectors.datasets.manifest import SUCCESS, Manifest, Shard, read_manifest
from recordmill.io_connectors.datasets.staged import ChecksummedStream, Nowhere, StagedFile, Staging
from recordmill.io_connectors.storage.compression import Compression
from recordmill.options import Location
from recordmill.schema import describe_schema

DATA, INDEX = "data", "index"


@dataclass(frozen=True, kw_only=True)
class FileReceipt(Receipt):
    files: Mapping[str, StagedFile]
    """By role: `DATA`, perhaps `INDEX`, and any other by the suffix that it gets."""


class FileSink(Sink):
    """A folder of shards with a manifest. A format subclasses this with `write_file`.

    A format whose rows are encoded one by one subclasses `RowSink` instead.
    """

    format: ClassVar[str]
    suffix: ClassVar[str]

    path: Location
    """The folder to write."""
    compression: Compression = "none"
    """`none`, `gzip`, `zlib`, `bzip2` or `zstd`."""
    if_exists: Literal["error", "overwrite"] = "error"
    """What to do if the folder holds a different dataset."""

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

    @property
    def destination(self) -> str:
        return storage.display(self.path)

    def _staging_folder(self, run: Run) -> str:
        # Named by fingerprint, so that a rerun after a crash finds the finished shards.
        return f"{self.path}/{commits.STAGING}/{run.fingerprint[:32]}"

    @property
    def _abilities(self) -> Abilities:
        return Abilities(keeps_attachments=True, adds_files=True, measures=True)

    @property
    def _folder(self) -> str:
        return self.path

    def _for_trial(self) -> Sink:
        return self.model_copy(update={"if_exists": "error"})

    def _hand_over(self, ticket: Ticket) -> None:
        output_lock.release(self.path, ticket.run.id)

    def _is_staged(self, receipt: FileReceipt) -> bool:
        return all(storage.exists(file.path) for file in receipt.files.values())

    def _is_intact(self) -> bool:
        try:
            return verify_checksums(self.path) is not None
        except DataError:
            return False

    def _attached_checksum(self, name: str) -> tuple[int, str] | None:
        manifest = read_manifest(self.path)
        for stored in manifest.attachments if manifest else ():
            if stored.path == _with_checksum(name, stored.crc32c):
                return stored.bytes, stored.crc32c
        return None

    def _measure(self, schema: pa.Schema, batch: pa.RecordBatch, encoded: bool) -> int:
        stream = ChecksummedStream(Nowhere())
        self.write_file(stream, schema, [batch], Context())
        return stream.size

    def published(self, fingerprint: str) -> Output | None:
        manifest = read_manifest(self.path)
        if manifest is None or manifest.fingerprint != fingerprint:
            return None
        if not commits.is_whole(self.path, manifest):
            return None
        entries = storage.children(self.path)
        if SUCCESS not in entries or entries.keys() & {commits.STAGING, "_lock"}:
            with self._locked(uuid.uuid4().hex):
                commits.recover(self.path)
                storage.remove_tree(f"{self.path}/{commits.STAGING}")
                if read_manifest(self.path) != manifest:
                    return None
                storage.write_bytes(f"{self.path}/{SUCCESS}", b"")
        return self._output(manifest)

    def begin(self, run: Run, schema: pa.Schema) -> Ticket:
        if (facts := storage.info(self.path)) and facts["type"] != "directory":
            raise OutputConflictError(f"{self.destination} is a file. The output is a folder.")
        output_lock.acquire(self.path, run.id)
        try:
            commits.recover(self.path)
            self._refuse_other_data(run)
            staging = self._staging_folder(run)
            for name, facts in storage.children(storage.parent_of(staging)).items():
                path = f"{storage.parent_of(staging)}/{name}"
                if path != staging:
                    (storage.remove if facts["type"] == "file" else storage.remove_tree)(path)
            storage.make_folder(staging)
        except BaseException:
            output_lock.release(self.path, run.id)
            raise
        return Ticket(run=run, schema=schema)

    def _refuse_other_data(self, run: Run) -> None:
        if run.overwrite or (self.if_exists == "overwrite" and not run.recipe):
            return
        if manifest := read_manifest(self.path):
            if manifest.fingerprint == run.fingerprint:
                return
            if run.recipe == manifest.recipe and run.recipe and self._can_add(manifest, run):
                return
            found = "a dataset made from another config or input"
        elif any(name.startswith("part-") for name in storage.children(self.path)):
            found = "part-* files that recordmill did not write, and will not delete"
        else:
            return
        raise OutputConflictError(
            f"{self.destination} already holds {found}. "
            "Choose another path, or use --overwrite or `if_exists: overwrite`."
        )

    @contextlib.contextmanager
    def stage(self, ticket: Ticket) -> Iterator[Staging]:
        """A new staged file, under a name that no other attempt uses."""
        path = f"{self._staging_folder(ticket.run)}/{uuid.uuid4().hex}"
        with storage.create(path, cached=False) as writer:
            yield Staging(path, writer)

    def write(
        self, ticket: Any, shard: int, batches: Iterable[pa.RecordBatch], context: Context
    ) -> Receipt:
        with self.stage(ticket) as stream:
            rows = self.write_file(stream, ticket.schema, batches, context)
        return FileReceipt(shard=shard, rows=rows, files={DATA: stream.staged})

    def _prepare_commit(
        self, ticket: Ticket, receipts: Sequence[Any], attachments: Mapping[str, Sequence[str]]
    ) -> Callable[[], Output]:
        staged = []
        for name, paths in attachments.items():
            with self.stage(ticket) as stream:
                for path in paths:
                    storage.copy_into(path, stream)
            staged.append((name, stream.staged))
        return functools.partial(self.commit, ticket, receipts, staged)

    def commit(
        self,
        ticket: Any,
        receipts: Sequence[Any],
        attachments: Sequence[tuple[str, StagedFile]] = (),
    ) -> Output:
        """Publishes the shards, and each attachment under its name with its checksum added."""
        run: Run = ticket.run
        with self._locked(run.id):
            commits.recover(self.path)
            old = read_manifest(self.path)
            manifest, staged = self._assemble(ticket, receipts, attachments, old)
            repeated = old is not None and (old == manifest or self._has_taken(old, run))
            # Asked to overwrite, we replace even equal files: they may be damaged.
            if repeated and run.overwrite:
                repeated = not all(
                    storage.in_parallel(storage.exists, [*staged.values()], self.path)
                )
            if old is not None and repeated and commits.is_whole(self.path, old):
                manifest = old
            else:
                self._refuse_other_data(run)
                commits.publish(
                    self.path, manifest, staged, lambda: output_lock.acquire(self.path, run.id)
                )
            storage.remove_tree(f"{self.path}/{commits.STAGING}")
        return self._output(manifest)

    @staticmethod
    def _can_add(old: Manifest, run: Run) -> bool:
        # Another run may have taken the same files since this one was planned.
        return old.inputs.keys().isdisjoint(run.inputs)

    @staticmethod
    def _has_taken(old: Manifest, run: Run) -> bool:
        return bool(run.recipe) and old.fingerprint == run.fingerprint

    def _assemble(
        self,
        ticket: Ticket,
        receipts: Sequence[FileReceipt],
        attachments: Sequence[tuple[str, StagedFile]],
        old: Manifest | None,
    ) -> tuple[Manifest, dict[str, str]]:
        run = ticket.run
        base = old if old and run.recipe and old.recipe == run.recipe else None
        base = None if run.overwrite else base
        shards = list(base.shards) if base else []
        extras = {stored.path: stored for stored in (base.attachments if base else [])}
        total = len(shards) + len(receipts)
        staged = {}
        for receipt in receipts:
            stem = f"part-{len(shards):05}-of-{total:05}-{receipt.files[DATA].checksum}"
            usual = {DATA: stem + self.shard_suffix(), INDEX: f"_index/{stem}.index"}
            stored = {}
            for role, file in receipt.files.items():
                stored[role] = file.stored_as(usual.get(role, f"{stem}.{role}"))
                staged[stored[role].path] = file.path
            data, index = dataclasses.asdict(stored.pop(DATA)), stored.pop(INDEX, None)
            shards.append(Shard(**data, rows=receipt.rows, index=index, companions=stored))
        for name, file in attachments:
            final = _with_checksum(name, file.checksum)
            staged[final], extras[final] = file.path, file.stored_as(final)
        manifest = Manifest(
            format=self.format,
            compression=self.compression,
            options=self.manifest_options() | self.schema_options(ticket.schema),
            schema=describe_schema(ticket.schema),
            rows=sum(shard.rows for shard in shards),
            fingerprint=run.fingerprint,
            shards=shards,
            attachments=list(extras.values()),
            recipe=run.recipe,
            inputs={**(base.inputs if base else {}), **run.inputs} if run.recipe else {},
            split_range=list(run.split_range),
        )
        return manifest, staged

    def abort(self, ticket: Any) -> None:
        # If another run has the folder, what is staged there is for that run to clear.
        with contextlib.suppress(OutputConflictError), self._locked(ticket.run.id):
            commits.recover(self.path)
            storage.remove_tree(f"{self.path}/{commits.STAGING}")

    @contextlib.contextmanager
    def _locked(self, owner: str) -> Iterator[None]:
        try:
            output_lock.acquire(self.path, owner)
            yield
        finally:
            output_lock.release(self.path, owner)

    def _output(self, manifest: Manifest) -> Output:
        return Output(path=self.destination, rows=manifest.rows, shards=len(manifest.shards))


def _with_checksum(name: str, checksum: str) -> str:
    stem, _, extension = name.rpartition(".")
    return f"{stem}-{checksum}.{extension}"
