"""The one place where a job publishes: shards, tables, fitted files and rejected rows."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Sequence

from recordmill import signals
from recordmill.contracts import Commit, Output, Receipt
from recordmill.engine.delivery import Delivery
from recordmill.engine.exports import exporting
from recordmill.engine.plan import Duties
from recordmill.engine.tasks.ledger import REJECTED, Tally, add_up
from recordmill.engine.tasks.rejects import first_reject
from recordmill.engine.tasks.workspace import Workspace
from recordmill.errors import DataError, RecordmillError
from recordmill.io_connectors.storage.retries import is_passing, retrying


def publish(
    workspace: Workspace,
    deliveries: Sequence[Delivery],
    receipts: Sequence[Sequence[Sequence[Receipt]]],
    duties: Duties,
) -> tuple[list[Output], Tally]:
    """Runs every check, stages every file, and only then commits. `receipts` are by task."""
    staged = [
        (delivery, list(itertools.chain(*tasks)))
        for delivery, tasks in zip(deliveries, receipts, strict=True)
    ]
    tally = add_up(workspace.tallies())
    for check in duties.checks.values():
        check(tally)
    for delivery, own in staged:
        _require_whole(delivery, own)
        tally.warnings.update(("", message) for message in delivery.balance_warnings(own))
    # The workspace may lie in the first output's staging folder, which its commit removes.
    commits = [
        delivery.sink._prepare_commit(
            delivery.ticket, own, _attachments(workspace, delivery, tally)
        )
        for delivery, own in staged
    ]
    with exporting(workspace, duties.exports, deliveries) as export:
        outputs = _together(commits, _in_order(commits, deliveries), export)
    tally.warnings.update(("", note) for commit in commits for note in commit.notes)
    return outputs, tally


def _in_order(commits: Sequence[Commit], deliveries: Sequence[Delivery]) -> list[Commit]:
    """What cannot be undone goes first: if that fails, nothing has changed.

    What the job rewrites in place goes last, since a rerun needs it as it was.
    """
    made = (delivery.ticket.run.provenance for delivery in deliveries)
    in_place = {
        commit: bool(one and one.rewrite) for commit, one in zip(commits, made, strict=True)
    }
    return sorted(commits, key=lambda commit: (in_place[commit], commit.can_undo))


def _together(
    commits: Sequence[Commit], order: Sequence[Commit], export: Callable[[], None]
) -> list[Output]:
    for commit in commits:
        commit.place()
    with signals.held():
        outputs = _switch(order, export)
        for commit in commits:
            commit.finish()
    return [outputs[commit] for commit in commits]


def _switch(commits: Sequence[Commit], export: Callable[[], None]) -> dict[Commit, Output]:
    outputs: dict[Commit, Output] = {}
    begun: list[Commit] = []
    try:
        for commit in commits:
            begun.append(commit)
            outputs[commit] = retrying(commit.switch, is_passing)
        export()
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


def _require_whole(delivery: Delivery, receipts: Sequence[Receipt]) -> None:
    if [receipt.shard for receipt in receipts] != list(range(len(receipts))) or not receipts:
        raise RecordmillError(f"the runner lost a shard of {delivery.sink.destination}.")
    if not delivery.allow_empty and not any(receipt.rows for receipt in receipts):
        raise DataError(
            f"no row reached {delivery.sink.destination}. "
            "Set `allow_empty: true` on the write if that is expected."
        )


def _attachments(workspace: Workspace, delivery: Delivery, tally: Tally) -> dict[str, list[str]]:
    """By its name in the output, the files that make up each."""
    sources = {name: [workspace.file(file)] for name, file in delivery.attachments.items()}
    if tally.rejects:
        sources["_rejects/rejects.jsonl"] = [path for _, path in sorted(tally.rejects.items())]
        kept = delivery.sink._abilities.keeps_attachments
        where = "see _rejects/ in" if kept else "they cannot be kept beside"
        first = first_reject(tally, min(tally.rejects)[0])
        message = f"{{count}} bad rows were left out; {where} {delivery.sink.destination}."
        tally.warnings["", f"{message} The first: {first}"] = tally.total(REJECTED)
    return sources


def abort(deliveries: Sequence[Delivery], keep_work: bool = False) -> None:
    for delivery in deliveries:
        # The failure that led here is the one to report; the next run clears what stays.
        with contextlib.suppress(RecordmillError):
            (delivery.sink._set_aside if keep_work else delivery.sink.abort)(delivery.ticket)
