"""Narrowing a job that appends to the input files which its tables have yet to take."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence

from recordmill.contracts import Holding
from recordmill.engine.logical.plan import LogicalNode
from recordmill.io_connectors.datasets.dependencies import real_names
from recordmill.io_connectors.datasets.file_source import FileSource
from recordmill.io_connectors.datasets.replacing import Replacing
from recordmill.pipelines.job_plan import JobPlan, job_hash, plan_job
from recordmill.pipelines.reruns.finished import Finished, rule_for
from recordmill.pipelines.settings import Settings
from recordmill.sink_protocols import appends

_MOST_GUESSES = 100


def narrowed(job: JobPlan, settings: Settings) -> tuple[JobPlan, bool]:
    """The job for what is new, and whether that only brings a table level with the others.

    Raises if it would append rows again, and cannot be narrowed.
    """
    appending = [node for node in job.sinks if appends(node.spec)]
    rules = [_with_unrecorded(rule_for(job, settings, node), job, node) for node in appending]
    if not rules:
        return job, False
    taken = [rule.appended_alike().keys() for rule in rules]
    by_any = set[str]().union(*taken)
    reader = job.sources[0]
    inputs = reader.scan.plan.inputs
    names = dict(zip(inputs, real_names(inputs), strict=True))
    behind = by_any - by_any.intersection(*taken)
    new = behind or set(names.values()) - by_any
    if not (by_any and new and len(appending) == len(job.sinks) and _can_narrow(job)):
        for node, rule in zip(appending, rules, strict=True):
            rule.nothing(node.spec.repeated_inputs == "append")
        return job, False
    rest = reader.spec.without_files(frozenset(name for name in names if names[name] not in new))
    addition = job.pipeline.but(is_addition=True)
    result = plan_job(addition.with_specs({reader.name: rest}))
    for node, rule in zip(appending, rules, strict=True):
        result = _recording_too(result, node.name, rule.holdings)
    return result, bool(behind)


def taken_whole(job: JobPlan, settings: Settings, known: Collection[str]) -> dict[str, Finished]:
    """The further tables to which several runs, taken together, have appended all of the input."""
    outputs = {
        node.name: node.spec.appended(job.run(node.name, settings))
        for node in job.sinks
        if appends(node.spec) and node.name not in known
    }
    return {name: Finished(output, "", is_final=True) for name, output in outputs.items() if output}


def _can_narrow(job: JobPlan) -> bool:
    reader, *others = job.sources
    is_plain = isinstance(reader.spec, FileSource) and not (others or reader.shared_by)
    return is_plain and all(node.takes_increments for node in job.logical.steps)


def _with_unrecorded(rule: Replacing, job: JobPlan, sink: LogicalNode) -> Replacing:
    """Before 0.4, a commit left only a hash of its config and inputs. So inputs are guessed."""
    new, pipeline = rule.run.provenance, job.pipeline
    if (
        rule.appended_before()
        or new is None
        or len(job.sources) > 1
        or pipeline.identified_by != "config"
    ):
        return rule
    guesses = _earlier_listings(job.sources[0].scan.plan.inputs)
    marked = sink.spec.first_marked(
        (job_hash(pipeline, job.logical, sink, [guess]), guess) for guess in guesses
    )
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


def _recording_too(job: JobPlan, sink: str, holdings: Sequence[Holding]) -> JobPlan:
    """Guessed inputs go on record with this commit, since the next run will not guess."""
    run = job.runs[sink]
    for holding in holdings:
        if not holding.fingerprint and holding.provenance and run.provenance:
            inputs = holding.provenance.inputs | run.provenance.inputs
            provenance = dataclasses.replace(run.provenance, inputs=inputs)
            run = dataclasses.replace(run, provenance=provenance)
    return dataclasses.replace(job, runs={**job.runs, sink: run})
