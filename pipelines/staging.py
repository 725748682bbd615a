"""Where a run keeps its staging area."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import os
import tempfile
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from recordmill.engine.compute.hashing import digest
from recordmill.engine.logical.pipeline import Node
from recordmill.errors import StorageError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets import output_lock
from recordmill.options import absolute
from recordmill.pipelines.job_plan import JobPlan
from recordmill.pipelines.settings import Settings
from recordmill.sink_protocols import Resumable
from recordmill.version import VERSION
from recordmill.wire_names import wire_name

Folder = str | os.PathLike[str] | None


@dataclass(frozen=True)
class StagingFolder:
    path: str
    resumable: bool = False
    """Whether a rerun finds the same folder, and the finished tasks in it."""
    claim: Callable[[], None] = lambda: None
    """Clears what other runs left. Call it once the outputs are locked."""


def scratch_folder(staging: Folder) -> str:
    """A staging area folder that no other run uses."""
    return f"{absolute(staging or tempfile.gettempdir())}/recordmill-{uuid.uuid4().hex}"


@contextlib.contextmanager
def for_job(job: JobPlan, asked: Folder, afresh: bool) -> Iterator[StagingFolder]:
    """A folder is used again only where a lock keeps two runs apart."""
    first = _first_with_staging(job)
    if first is None and not asked:
        yield StagingFolder(scratch_folder(None))
        return
    with contextlib.ExitStack() as stack:
        if first and not asked:
            parent = f"{first.spec.staging_folder(job.runs[first.name])}/work"
        else:
            whose = first.spec.folder if first else [job.fingerprint, *_destinations(job)]
            parent = f"{absolute(asked or '')}/recordmill-{digest(whose)[:16]}"
        if first is None:
            # Tables have no lock.
            owner = os.urandom(16).hex()
            output_lock.acquire(parent, owner)
            stack.callback(output_lock.release, parent, owner)
        stack.callback(storage.remove_if_empty, parent)
        name = os.urandom(8).hex() if afresh else _name_of_work(job)
        yield StagingFolder(
            f"{parent}/{name}", not afresh, functools.partial(_clear_others, parent, name)
        )


def _destinations(job: JobPlan) -> list[str]:
    return [node.spec.destination for node in job.sinks]


def _name_of_work(job: JobPlan) -> str:
    kinds = [wire_name(node.spec) for node in job.sinks]
    name = hashlib.sha256(
        digest(
            VERSION, job.fingerprint, job.pipeline.first_split, kinds, str(job.physical)
        ).encode()
    )
    for plan in (node.scan.plan for node in job.sources):
        for fact in (str(plan.schema), *plan.splits):
            name.update(repr(fact).encode())
    return name.hexdigest()[:16]


@contextlib.contextmanager
def for_survey(job: JobPlan, settings: Settings, is_local: bool) -> Iterator[str]:
    first = _first_with_staging(job)
    if settings.staging or is_local or first is None:
        yield scratch_folder(settings.staging)
        return
    # The output is the one place that a cluster's workers are known to reach.
    sink, run = (
        first.spec,
        dataclasses.replace(job.run(first.name, settings), id=os.urandom(16).hex()),
    )
    ticket = sink.begin(run, job.sources[0].scan.plan.schema)
    try:
        yield scratch_folder(sink.staging_folder(run))
    finally:
        sink.abort(ticket)


def _first_with_staging(job: JobPlan) -> Node | None:
    return next((n for n in job.sinks if isinstance(n.spec, Resumable)), None)


def _clear_others(parent: str, name: str) -> None:
    # Task results are pickles, so a folder that someone else made in /tmp must not be trusted.
    owner = (storage.info(parent) or {}).get("uid") if storage.is_local(parent) else None
    if owner not in (None, os.getuid()):
        raise StorageError(f"{parent} belongs to another user. Remove it, or change --staging.")
    for other in storage.children(parent).keys() - {name, "_lock"}:
        storage.remove_tree(f"{parent}/{other}")
