"""Where a run keeps its workspace."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator

from recordmill.contracts import Run, Sink
from recordmill.engine.hashing import digest
from recordmill.engine.job import output_fingerprint
from recordmill.errors import StorageError
from recordmill.io_connectors import storage
from recordmill.options import absolute
from recordmill.pipelines.execution import (
    scratch_folder,
)
from recordmill.pipelines.graph import Graph
from recordmill.version import VERSION

Folder = str | os.PathLike[str] | None


@contextlib.contextmanager
def for_job(graph: Graph, asked: Folder, afresh: bool) -> Iterator[tuple[str, Callable[[], None]]]:
    """The folder, and a call that clears what killed runs left, once the outputs are locked.

    A rerun finds the same folder, and the finished tasks in it, only where an output's lock keeps
    two runs apart.
    """
    first = _first_with_staging(graph)
    if first is None:
        yield scratch_folder(asked), lambda: None
        return
    number, sink = first
    if asked:
        parent = f"{absolute(asked)}/recordmill-{digest(sink._folder)[:16]}"
    else:
        run = Run(id="", fingerprint=output_fingerprint(graph.fingerprint, number))
        parent = f"{sink._staging_folder(run)}/work"
    plans = [(str(plan.schema), repr(plan.splits)) for plan in graph.plans.values()]
    name = digest(VERSION, graph.fingerprint, graph.split_range, plans)[:16]
    name = os.urandom(8).hex() if afresh else name
    try:
        yield f"{parent}/{name}", functools.partial(_clear_others, parent, name)
    finally:
        storage.remove_if_empty(parent)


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
    for other in storage.children(parent).keys() - {name}:
        storage.remove_tree(f"{parent}/{other}")
