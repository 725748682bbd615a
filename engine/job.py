"""The driver's side of one pipeline: its workspace, its outputs and how they get published."""

from __future__ import annotations

import contextlib
import json
import tempfile
import uuid
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions

from recordmill.contracts import Output, Receipt, Sink, Ticket
from recordmill.engine.hashing import digest
from recordmill.engine.ledger import REJECTED, Tally, add_up
from recordmill.engine.workspace import Workspace
from recordmill.errors import DataError, RecordmillError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.file_sink import FileSink
from recordmill.io_connectors.datasets.staged import StagedFile

Check = Callable[[Tally], None]
"""Runs when all is staged and nothing is published. It raises, or amends the tally."""


@dataclass(frozen=True)
class Delivery:
    """One output that has been begun."""

    sink: Sink
    ticket: Ticket
    allow_empty: bool
    attachments: Mapping[str, str]
    """Files in the workspace to publish beside the shards, by the name that they get there."""
    exports: Mapping[str, str]
    """Files in the workspace to copy, once all is well, to the path that the user gave."""


@dataclass
class Job:
    workspace: Workspace
    managed: bool = False
    """Whether a driver of ours runs the pipeline and then commits. If not, each Write commits."""
    seed: int = 0
    overwrite: bool = False
    fingerprint: str | None = None
    recipe: str | None = None
    lanes: int | None = None
    """How many elements a pipeline starts from, on a runner that never widens it later."""
    keeps_files: bool = False
    """Whether a step needs to know each row's input file, so that rows must not be spilled."""
    bytes_to_read: int = 0
    deliveries: list[Delivery] = field(default_factory=list)
    receipts: list[Any] = field(default_factory=list)
    """For each delivery, the collection of its tasks' receipts."""
    checks: list[Check] = field(default_factory=list)
    may_be_empty: set[tuple[str, str]] = field(default_factory=set)
    """The split parts that feed an output with `allow_empty`."""
    fits: dict[str, Any] = field(default_factory=dict)
    """For each fit so far, the collection that appears when its file is written."""
    _shipped: dict[str, str] = field(default_factory=dict)
    _labels: set[str] = field(default_factory=set)
    _stages: int = 0

    def unique(self, label: str) -> str:
        unique, number = label, 1
        while unique in self._labels:
            number += 1
            unique = f"{label}#{number}"
        self._labels.add(unique)
        return unique

    def next_stage(self) -> str:
        self._stages += 1
        return str(self._stages)

    def ship(self, path: str) -> str:
        """Where workers will find a copy of a file that may be on the driver alone."""
        self._shipped[path] = f"{self.workspace.spills}/shipped-{digest(path)[:32]}"
        if not self.managed:
            storage.copy(path, self._shipped[path])
        return self._shipped[path]

    def open(self) -> None:
        self.workspace.open()
        for path, copy in self._shipped.items():
            storage.copy(path, copy)

    def warn(self, message: str) -> None:
        self.checks.append(_Warning(message))

    def attach_to(self, pipeline: beam.Pipeline) -> None:
        pipeline._recordmill_job = self


@dataclass(frozen=True)
class _Warning:
    message: str

    def __call__(self, tally: Tally) -> None:
        tally.warnings["", self.message] = 1


@dataclass(frozen=True)
class RejectBudget:
    """Each task keeps to the budget by itself; this holds their sum to it."""

    label: str
    budget: int

    def __call__(self, tally: Tally) -> None:
        if (rejected := tally.counts[self.label, REJECTED]) > self.budget:
            raise DataError(
                f"step '{self.label}' found {rejected:,} bad rows, more than max_bad_rows "
                f"({self.budget:,}). One of them: {_first_reject(tally, self.label)}"
            )


def _first_reject(tally: Tally, label: str) -> str:
    path = tally.rejects[min(key for key in tally.rejects if key[0] == label)]
    with storage.open_read(path) as stream:
        facts = json.loads(stream.readline())
    facts.pop("content", None)
    return str(DataError(**facts))


def job_of(pipeline: beam.Pipeline) -> Job:
    """The pipeline's job. A plain Beam pipeline gets one whose spills go with the pipeline."""
    if not hasattr(pipeline, "_recordmill_job"):
        run_id = uuid.uuid4().hex
        shared = pipeline.options.view_as(GoogleCloudOptions).temp_location
        folder = f"{shared}/recordmill-{run_id}" if shared else tempfile.mkdtemp("-recordmill")
        job = Job(Workspace(folder, run_id))
        job.workspace.open()
        job.attach_to(pipeline)
        # A job on a cluster may outlive this process, so a remote folder is left to its owner.
        if storage.is_local(folder):
            weakref.finalize(pipeline, job.workspace.remove)
    found: Job = pipeline._recordmill_job
    return found


def publish(
    workspace: Workspace,
    staged: Sequence[tuple[Delivery, Sequence[Receipt]]],
    checks: Sequence[Check],
) -> tuple[list[Output], Tally]:
    """Runs every check, and only then commits each output."""
    tally = add_up(workspace.tallies())
    for check in checks:
        check(tally)
    for delivery, receipts in staged:
        if [receipt.shard for receipt in receipts] != list(range(len(receipts))) or not receipts:
            raise RecordmillError(f"the runner lost a shard of {delivery.sink.destination}.")
        if not delivery.allow_empty and not any(receipt.rows for receipt in receipts):
            raise DataError(
                f"no row reached {delivery.sink.destination}. "
                "Set `allow_empty: true` on the write if that is expected."
            )
    # The workspace may lie in the first output's staging folder, which its commit removes.
    attached = [_stage_attachments(delivery, tally) for delivery, _ in staged]
    for path, file in {p: f for one, _ in staged for p, f in one.exports.items()}.items():
        storage.make_folder(storage.parent_of(path))
        storage.copy(file, path)
    outputs = [
        delivery.sink.commit(delivery.ticket, receipts, attachments)
        if isinstance(delivery.sink, FileSink)
        else delivery.sink.commit(delivery.ticket, receipts)
        for (delivery, receipts), attachments in zip(staged, attached, strict=True)
    ]
    return outputs, tally


def _stage_attachments(delivery: Delivery, tally: Tally) -> list[tuple[str, StagedFile]]:
    sources = {name: [path] for name, path in delivery.attachments.items()}
    if tally.rejects:
        sources["_rejects/rejects.jsonl"] = [path for _, path in sorted(tally.rejects.items())]
        kept = isinstance(delivery.sink, FileSink)
        where = "see _rejects/ in" if kept else "they cannot be kept beside"
        first = _first_reject(tally, min(tally.rejects)[0])
        message = f"{{count}} bad rows were left out; {where} {delivery.sink.destination}."
        tally.warnings["", f"{message} The first: {first}"] = tally.total(REJECTED)
    if not isinstance(delivery.sink, FileSink):
        return []
    attachments = []
    for name, paths in sources.items():
        with delivery.sink.stage(delivery.ticket) as stream:
            for path in paths:
                storage.copy_into(path, stream)
        attachments.append((name, stream.staged))
    return attachments


def abort(deliveries: Sequence[Delivery]) -> None:
    for delivery in deliveries:
        # The failure that led here is the one to report; the next run clears what stays.
        with contextlib.suppress(RecordmillError):
            delivery.sink.abort(delivery.ticket)
