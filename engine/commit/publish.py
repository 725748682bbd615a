"""The one place where a job publishes: shards, tables, fitted files and rejected rows."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Sequence

from recordmill import signals
from recordmill.contracts import Output, Receipt
from recordmill.engine.commit.artifacts import staging_artifacts
from recordmill.engine.commit.effects import Effects
from recordmill.engine.commit.pending_write import PendingWrite
from recordmill.engine.runtime.metrics import REJECTED, Metrics, add_up
from recordmill.engine.runtime.rejects import first_reject
from recordmill.engine.runtime.staging_area import StagingArea
from recordmill.errors import DataError, RecordmillError
from recordmill.io_connectors.storage.retries import is_transient, retrying
from recordmill.sink_protocols import Commit, KeepsManifest, Resumable, prepare_commit


def publish(
    staging_area: StagingArea,
    writes: Sequence[PendingWrite],
    receipts: Sequence[Sequence[Sequence[Receipt]]],
    effects: Effects,
    tidy: Callable[[], None] = lambda: None,
) -> tuple[list[Output], Metrics]:
    """Runs every check, stages every file, and only then commits. `receipts` are by task.

    `tidy` is called once the outputs show, before each removes what is left of its staging folder.
    """
    staged = [
        (write, list(itertools.chain(*tasks)))
        for write, tasks in zip(writes, receipts, strict=True)
    ]
    metrics = add_up(staging_area.task_metrics())
    for check in effects.checks.values():
        check(metrics)
    for write, shards in staged:
        _require_whole(write, shards)
        metrics.warnings.update(("", message) for message in write.balance_warnings(shards))
    # The staging area may lie in the first output's staging folder, which its commit removes.
    commits = [
        prepare_commit(
            write.sink,
            write.layout.told(write.sink, write.ticket, staging_area),
            shards,
            _attachments(staging_area, write, metrics),
        )
        for write, shards in staged
    ]
    with contextlib.ExitStack() as stack:
        for store in effects.stores.values():
            stack.enter_context(store.committing(staging_area, writes, metrics))
        place_artifacts = stack.enter_context(
            staging_artifacts(staging_area, effects.artifacts, writes)
        )
        outputs = _together(commits, _in_order(commits, writes), place_artifacts, tidy)
    metrics.warnings.update(("", note) for commit in commits for note in commit.notes)
    return outputs, metrics


def _in_order(commits: Sequence[Commit], writes: Sequence[PendingWrite]) -> list[Commit]:
    """What cannot be undone goes first: if that fails, nothing has changed.

    What the job rewrites in place goes last, since a rerun needs it as it was.
    """
    provenances = (write.ticket.run.provenance for write in writes)
    in_place = {
        commit: bool(provenance and provenance.rewrite)
        for commit, provenance in zip(commits, provenances, strict=True)
    }
    return sorted(commits, key=lambda commit: (in_place[commit], commit.can_undo))


def _together(
    commits: Sequence[Commit],
    order: Sequence[Commit],
    place_artifacts: Callable[[], None],
    tidy: Callable[[], None],
) -> list[Output]:
    for commit in commits:
        commit.place()
    with signals.held():
        outputs = _switch(order, place_artifacts)
        tidy()
        for commit in commits:
            commit.finish()
    return [outputs[commit] for commit in commits]


def _switch(commits: Sequence[Commit], place_artifacts: Callable[[], None]) -> dict[Commit, Output]:
    outputs: dict[Commit, Output] = {}
    begun: list[Commit] = []
    try:
        for commit in commits:
            begun.append(commit)
            outputs[commit] = retrying(commit.switch, is_transient)
        place_artifacts()
    except RecordmillError as failure:
        if any(not commit.can_undo for commit in outputs):
            paths = ", ".join(output.path for output in outputs.values())
            failure.args = (f"{failure} Already published: {paths}. A rerun completes the rest.",)
            raise
        for commit in begun:
            with contextlib.suppress(RecordmillError):
                commit.undo()
        raise
    return outputs


def _require_whole(write: PendingWrite, receipts: Sequence[Receipt]) -> None:
    if [receipt.shard for receipt in receipts] != list(range(len(receipts))) or not receipts:
        raise RecordmillError(f"the runner lost a shard of {write.sink.destination}.")
    if not write.allow_empty and not any(receipt.rows for receipt in receipts):
        raise DataError(
            f"no row reached {write.sink.destination}. "
            "Set `allow_empty: true` on the write if that is expected."
        )


def _attachments(
    staging_area: StagingArea, write: PendingWrite, metrics: Metrics
) -> dict[str, list[str]]:
    """By its name in the output, the files that make up each."""
    sources = {name: [staging_area.file(file)] for name, file in write.attachments.items()}
    if metrics.rejects:
        sources["_rejects/rejects.jsonl"] = [path for _, path in sorted(metrics.rejects.items())]
        kept = isinstance(write.sink, KeepsManifest)
        where = "see _rejects/ in" if kept else "they cannot be kept beside"
        first = first_reject(metrics, min(metrics.rejects)[0])
        message = f"{{count}} bad rows were left out; {where} {write.sink.destination}."
        metrics.warnings["", f"{message} The first: {first}"] = metrics.total(REJECTED)
    return sources


def abort(writes: Sequence[PendingWrite], keep_work: bool = False) -> None:
    for write in writes:
        # The failure that led here is the one to report; the next run clears what stays.
        with contextlib.suppress(RecordmillError):
            if keep_work and isinstance(write.sink, Resumable):
                write.sink.suspend(write.ticket)
            else:
                write.sink.abort(write.ticket)
