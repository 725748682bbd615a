"""Where a run keeps its workspace."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import tempfile
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from recordmill.contracts import Run, Sink
from recordmill.engine.hashing import digest
from recordmill.engine.job import output_fingerprint
from recordmill.errors import StorageError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets import output_lock
from recordmill.options import absolute
from recordmill.pipelines.graph import Graph
from recordmill.version import VERSION

Folder = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Place:
    folder: str
    resumable: bool = False
    """Whether a rerun finds the same folder, and the finished tasks in it."""
    claim: Callable[[], None] = lambda: None
    """Clears what other runs left. Call it once the outputs are locked."""


def scratch_folder(staging: Folder) -> str:
    """A workspace folder that no other run uses."""
    return f"{absolute(staging or tempfile.gettempdir())}/recordmill-{uuid.uuid4().hex}"


@contextlib.contextmanager
def for_job(graph: Graph, asked: Folder, afresh: bool) -> Iterator[Place]:
    """A folder is used again only where a lock keeps two runs apart."""
    first = _first_with_staging(graph)
    if first is None and not asked:
        yield Place(scratch_folder(None))
        return
    with contextlib.ExitStack() as stack:
        if first and not asked:
            run = Run(id="", fingerprint=output_fingerprint(graph.fingerprint, first[0]))
            parent = f"{first[1]._staging_folder(run)}/work"
        else:
            whose = first[1]._folder if first else [graph.fingerprint, *_destinations(graph)]
            parent = f"{absolute(asked or '')}/recordmill-{digest(whose)[:16]}"
        if first is None:
            # Tables have no lock.
            owner = os.urandom(16).hex()
            output_lock.acquire(parent, owner)
            stack.callback(output_lock.release, parent, owner)
        stack.callback(storage.remove_if_empty, parent)
        name = os.urandom(8).hex() if afresh else _name_of_work(graph)
        yield Place(f"{parent}/{name}", not afresh, functools.partial(_clear_others, parent, name))


def _destinations(graph: Graph) -> list[str]:
    return [node.spec.destination for node in graph.sinks]


def _name_of_work(graph: Graph) -> str:
    name = hashlib.sha256(digest(VERSION, graph.fingerprint, graph.split_range).encode())
    for plan in graph.plans.values():
        for fact in (str(plan.schema), *plan.splits):
            name.update(repr(fact).encode())
    return name.hexdigest()[:16]


@contextlib.contextmanager
def for_survey(graph: Graph, asked: Folder, is_local: bool) -> Iterator[str]:
    first = _first_with_staging(graph)
    if asked or is_local or first is None:
        yield scratch_folder(asked)
        return
    # The output is the one place that a cluster's workers are known to reach.
    _, sink = first
    run = Run(id=os.urandom(16).hex(), fingerprint=graph.fingerprint, overwrite=True)
    ticket = sink.begin(run, next(iter(graph.plan.schemas.values())))
    try:
        yield scratch_folder(sink._staging_folder(run))
    finally:
        sink.abort(ticket)


def _first_with_staging(graph: Graph) -> tuple[int, Sink] | None:
    sinks = enumerate(node.spec for node in graph.sinks)
    run = Run(id="", fingerprint=graph.fingerprint)
    return next(((number, sink) for number, sink in sinks if sink._staging_folder(run)), None)


def _clear_others(parent: str, name: str) -> None:
    # Task results are pickles, so a folder that someone else made in /tmp must not be trusted.
    owner = (storage.info(parent) or {}).get("uid") if storage.is_local(parent) else None
    if owner not in (None, os.getuid()):
        raise StorageError(f"{parent} belongs to another user. Remove it, or change --staging.")
    for other in storage.children(parent).keys() - {name, "_lock"}:
        storage.remove_tree(f"{parent}/{other}")
