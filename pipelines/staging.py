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

from recordmill.contracts import Run
from recordmill.engine.compute.hashing import digest
from recordmill.engine.logical.plan import Node
from recordmill.errors import StorageError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets import output_lock
from recordmill.options import absolute
from recordmill.pipelines.graph import Graph
from recordmill.sink_protocols import Resumable
from recordmill.version import VERSION
from recordmill.wire_names import wire_name

Folder = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Place:
    folder: str
    resumable: bool = False
    """Whether a rerun finds the same folder, and the finished tasks in it."""
    claim: Callable[[], None] = lambda: None
    """Clears what other runs left. Call it once the outputs are locked."""


def scratch_folder(staging: Folder) -> str:
    """A staging area folder that no other run uses."""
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
            parent = f"{first.spec.staging_folder(graph.runs[first.name])}/work"
        else:
            whose = first.spec.folder if first else [graph.fingerprint, *_destinations(graph)]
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
    kinds = [wire_name(node.spec) for node in graph.sinks]
    name = hashlib.sha256(digest(VERSION, graph.fingerprint, graph.split_range, kinds).encode())
    for plan in graph.plans.values():
        for fact in (str(plan.schema), *plan.splits):
            name.update(repr(fact).encode())
    return name.hexdigest()[:16]


@contextlib.contextmanager
def for_survey(
    graph: Graph, asked: Folder, is_local: bool, run_for: Callable[[Node], Run]
) -> Iterator[str]:
    first = _first_with_staging(graph)
    if asked or is_local or first is None:
        yield scratch_folder(asked)
        return
    # The output is the one place that a cluster's workers are known to reach.
    sink, run = first.spec, dataclasses.replace(run_for(first), id=os.urandom(16).hex())
    ticket = sink.begin(run, next(iter(graph.plan.schemas.values())))
    try:
        yield scratch_folder(sink.staging_folder(run))
    finally:
        sink.abort(ticket)


def _first_with_staging(graph: Graph) -> Node | None:
    return next((n for n in graph.sinks if isinstance(n.spec, Resumable)), None)


def _clear_others(parent: str, name: str) -> None:
    # Task results are pickles, so a folder that someone else made in /tmp must not be trusted.
    owner = (storage.info(parent) or {}).get("uid") if storage.is_local(parent) else None
    if owner not in (None, os.getuid()):
        raise StorageError(f"{parent} belongs to another user. Remove it, or change --staging.")
    for other in storage.children(parent).keys() - {name, "_lock"}:
        storage.remove_tree(f"{parent}/{other}")
