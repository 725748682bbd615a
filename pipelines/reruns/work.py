"""What a run has to do, given what its outputs hold. `run` does it, and `plan` says it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass, field

from recordmill.contracts import Output
from recordmill.engine.logical.plan import Node, above
from recordmill.engine.logical.provenance import own_inputs
from recordmill.errors import DataError, OutputConflictError
from recordmill.io_connectors.datasets.manifest import Manifest, read_manifest
from recordmill.pipelines.config.loading import Config
from recordmill.pipelines.graph import Graph, recipe_of
from recordmill.pipelines.reruns import appending, incremental
from recordmill.pipelines.reruns.finished import (
    Finished,
    exports_are_as_published,
    finished,
    rule_for,
    run_with,
)
from recordmill.pipelines.settings import Settings
from recordmill.sink_protocols import Forecasts, appends


@dataclass(frozen=True)
class Work:
    settings: Settings
    graph: Graph | None = None
    """None if the job is up to date."""
    outputs: list[Output] = field(default_factory=list)
    """Those of a job that is up to date."""
    check: Callable[[], None] | None = None
    """To call once all rows are read."""
    owns_exports: bool = False
    is_catching_up: bool = False
    """A run died between two commits. This one brings the other outputs level, and no further."""


def pending_work(config: Config, settings: Settings, graph: Graph | None = None) -> Work:
    if config.incremental:
        return _increment(config, settings)
    return _work_of(graph or Graph(config, settings.limit), settings)


def _work_of(graph: Graph, settings: Settings) -> Work:
    done = _finished_outputs(graph, settings)
    is_catching_up = False
    if not (done.keys() == graph.runs.keys() or settings.limit):
        whole, (graph, is_catching_up) = graph, appending.narrowed(graph, settings)
        done = done if graph is whole else _finished_outputs(graph, settings)
        done |= appending.taken_whole(graph, settings, done)
    is_complete = done.keys() == graph.runs.keys()
    if is_complete and not settings.force and exports_are_as_published(graph, done):
        return Work(settings, outputs=[done[node.name].output for node in graph.sinks])
    if final := [node for node in graph.sinks if node.name in done and done[node.name].is_final]:
        _require_others_can_be_made(graph, settings, final, is_complete)
        graph.leave({node.name: done[node.name].output for node in final})
    return Work(settings, graph, owns_exports=is_complete, is_catching_up=is_catching_up)


def _finished_outputs(graph: Graph, settings: Settings) -> dict[str, Finished]:
    states = {node.name: finished(graph, settings, node) for node in graph.sinks}
    return {name: state for name, state in states.items() if state}


def _require_others_can_be_made(
    graph: Graph, settings: Settings, final: list[Node], is_complete: bool
) -> None:
    for node in final:
        where = node.spec.destination
        if appends(node.spec):
            if settings.force:
                raise OutputConflictError(
                    f"--force cannot take back the rows that this job has appended to {where}. "
                    "Use `mode: overwrite_partitions`, or `mode: overwrite`."
                )
            continue
        rewritten = {source for source in graph.sources if own_inputs(graph.plan, source, node)}
        others = above([sink for sink in graph.sinks if sink not in final], graph.nodes)
        if is_complete or settings.force or rewritten.intersection(others):
            raise OutputConflictError(
                f"this job has already rewritten {where} in place, and so cannot make its outputs "
                "again. Make what is missing from the new rows, with a job of its own. To apply "
                f"the steps once more, add {rule_for(graph, settings, node).discard_flag()}."
            )


def _increment(config: Config, settings: Settings) -> Work:
    incremental.check_incremental(config)
    recipe, sinks = recipe_of(config, settings.limit), [n for n in config.nodes if n.is_sink]
    if settings.force and not settings.overwrite:
        there = filter(None, (read_manifest(node.spec.path) for node in sinks))
        is_own = all(manifest.recipe == recipe for manifest in there)
        settings = dataclasses.replace(settings, overwrite=is_own)
    if settings.overwrite:
        return _work_of(Graph(config, settings.limit), settings)
    increment = incremental.next_increment(config, recipe)
    manifests = increment.manifests
    incremental.require_same_code(config, manifests)
    if increment.config is None:
        if any(map(incremental.is_of_another_release, manifests)):
            incremental.require_same_revisions(Graph(config, settings.limit), manifests)
        return Work(settings, outputs=list(map(_as_it_is, sinks, manifests)))
    graph = incremental.graph_of(increment, settings.limit)
    incremental.require_same_revisions(graph, manifests)
    check = functools.partial(incremental.require_same_schemas, graph, manifests)
    return Work(settings, graph, check=check, is_catching_up=increment.catching_up)


def _as_it_is(sink: Node, manifest: Manifest | None) -> Output:
    if not (manifest and sink.spec.published(manifest.fingerprint)):
        raise DataError("an output has lost a shard. Rebuild it with --overwrite.")
    return Output(path=sink.spec.destination, rows=manifest.rows, shards=len(manifest.shards))


def forecast(graph: Graph, settings: Settings) -> dict[str, list[str]]:
    """By sink, what a run would do to the rows that are there."""
    try:
        work = pending_work(graph.config, settings, graph)
    except (OutputConflictError, DataError) as refusal:
        return {node.name: [f"a run would stop: {refusal}"] for node in graph.sinks}
    if work.graph is None:
        return {node.name: ["up to date"] for node in graph.sinks}
    return {node.name: _forecast(work.graph, work.settings, node) for node in work.graph.sinks}


def _forecast(graph: Graph, settings: Settings, sink: Node) -> list[str]:
    if not isinstance(sink.spec, Forecasts):
        return []
    try:
        run, schema = run_with(graph, settings, sink), graph.plan.schemas[sink.inputs[0]]
        return sink.spec.forecast(run, schema)
    except OutputConflictError as refusal:
        return [f"a run would stop: {refusal}"]
