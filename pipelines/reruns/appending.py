"""Narrowing a job that appends to the input files which its tables have yet to take."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence

from recordmill.contracts import Holding
from recordmill.engine.logical.plan import Node
from recordmill.io_connectors.datasets.dependencies import real_names
from recordmill.io_connectors.datasets.file_source import FileSource
from recordmill.io_connectors.datasets.replacing import Replacing
from recordmill.pipelines.graph import Graph
from recordmill.pipelines.reruns.finished import Finished, rule_for, run_with
from recordmill.pipelines.settings import Settings
from recordmill.sink_protocols import appends

_MOST_GUESSES = 100


def narrowed(graph: Graph, settings: Settings) -> tuple[Graph, bool]:
    """The job for what is new, and whether that only brings a table level with the others.

    Raises if it would append rows again, and cannot be narrowed.
    """
    appending = [node for node in graph.sinks if appends(node.spec)]
    rules = [_with_unrecorded(rule_for(graph, settings, node), graph, node) for node in appending]
    if not rules:
        return graph, False
    taken = [rule.appended_alike().keys() for rule in rules]
    by_any = set[str]().union(*taken)
    reader = graph.sources[0]
    inputs = graph.plans[reader.name].inputs
    names = dict(zip(inputs, real_names(inputs), strict=True))
    behind = by_any - by_any.intersection(*taken)
    new = behind or set(names.values()) - by_any
    if not (by_any and new and len(appending) == len(graph.sinks) and _can_narrow(graph)):
        for node, rule in zip(appending, rules, strict=True):
            rule.nothing(node.spec.repeated_inputs == "append")
        return graph, False
    rest = reader.spec.without_files(frozenset(name for name in names if names[name] not in new))
    nodes = [
        node.but(spec=rest) if node.name == reader.name else node for node in graph.config.nodes
    ]
    # Each addition draws anew, and one that catches up repeats the draws of the run that died.
    first_split = min(map(_splits_taken, rules))
    result = Graph(
        dataclasses.replace(graph.config, nodes=nodes), first_split=first_split, is_addition=True
    )
    for node, rule in zip(appending, rules, strict=True):
        _record_too(result, node.name, rule.holdings)
    return result, bool(behind)


def taken_whole(graph: Graph, settings: Settings, known: Collection[str]) -> dict[str, Finished]:
    """The further tables to which several runs, taken together, have appended all of the input."""
    outputs = {
        node.name: node.spec.appended(run_with(graph, settings, node))
        for node in graph.sinks
        if appends(node.spec) and node.name not in known
    }
    return {name: Finished(output, "", is_final=True) for name, output in outputs.items() if output}


def _can_narrow(graph: Graph) -> bool:
    reader, *others = graph.sources
    steps = [node.spec for node in graph.nodes if node.is_step]
    is_plain = isinstance(reader.spec, FileSource) and not (others or reader.shared_by)
    return is_plain and all(step._row_by_row and not step._takes_share for step in steps)


def _splits_taken(rule: Replacing) -> int:
    return max((one.provenance.splits for one in rule.holdings if one.provenance), default=0)


def _with_unrecorded(rule: Replacing, graph: Graph, sink: Node) -> Replacing:
    """Before 0.4, a commit left only a hash of its config and inputs. So inputs are guessed."""
    new, number = rule.run.provenance, graph.sinks.index(sink)
    if rule.appended_before() or new is None or len(graph.sources) > 1:
        return rule
    guesses = _earlier_listings(graph.plans[graph.sources[0].name].inputs)
    marked = sink.spec.first_marked((graph.jobs([guess])[number], guess) for guess in guesses)
    if marked is None:
        return rule
    inputs = dict(zip(real_names(marked), marked.values(), strict=True))
    old = dataclasses.replace(new, job="", inputs=inputs)
    return dataclasses.replace(
        rule, holdings=[*rule.holdings, Holding(fingerprint="", provenance=old, files={})]
    )


def _earlier_listings(inputs: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """The listing without its last files, by name or by age. The longest come first."""
    by_age = sorted(inputs, key=lambda name: inputs[name].partition(":")[2])
    for count in range(len(inputs) - 1, max(len(inputs) - _MOST_GUESSES, 0), -1):
        for kept in {frozenset(list(inputs)[:count]), frozenset(by_age[:count])}:
            yield {name: version for name, version in inputs.items() if name in kept}


def _record_too(graph: Graph, sink: str, holdings: Sequence[Holding]) -> None:
    """Guessed inputs go on record with this commit, since the next run will not guess."""
    run = graph.runs[sink]
    for holding in holdings:
        if not holding.fingerprint and holding.provenance and run.provenance:
            inputs = holding.provenance.inputs | run.provenance.inputs
            provenance = dataclasses.replace(run.provenance, inputs=inputs)
            graph.runs[sink] = dataclasses.replace(run, provenance=provenance)
