"""Which outputs of a job are finished, and which of those must never be written again."""

from __future__ import annotations

from typing import NamedTuple

from recordmill.contracts import Holding, Output, Run
from recordmill.engine.commit.artifacts import is_as_published
from recordmill.engine.logical.pipeline import above
from recordmill.engine.logical.plan import LogicalNode
from recordmill.engine.logical.plan_nodes import takes_share
from recordmill.engine.logical.provenance import rewritten_inputs
from recordmill.engine.physical.endpoints import WriteSink
from recordmill.errors import OutputConflictError
from recordmill.io_connectors.datasets.replacing import Replacing, listed
from recordmill.pipelines.job_plan import JobPlan
from recordmill.pipelines.settings import Settings
from recordmill.provenance import Provenance
from recordmill.sink_protocols import KeepsManifest, KeepsProvenance, appends
from recordmill.source_protocols import input_names


class Finished(NamedTuple):
    output: Output
    fingerprint: str
    """That it was published with."""
    is_final: bool = False
    """Whether a second write would add its rows twice, or apply the steps twice."""


def rule_for(job: JobPlan, settings: Settings, sink: LogicalNode) -> Replacing:
    run = job.run(sink.name, settings)
    holdings = sink.spec.holdings() if isinstance(sink.spec, KeepsProvenance) else []
    return Replacing(sink.spec.destination, run, holdings, settings.overwrite)


def finished(job: JobPlan, settings: Settings, sink: LogicalNode) -> Finished | None:
    spec, run = sink.spec, job.runs[sink.name]
    assert run.provenance is not None
    if appends(spec):
        return _appended(rule_for(job, settings, sink), sink)
    if run.provenance.rewrite and isinstance(spec, KeepsProvenance):
        return _rewritten(rule_for(job, settings, sink), job, sink)
    if job.pipeline.incremental:
        rule = rule_for(job, settings, sink)
        if not all(map(rule.is_own, rule.holdings)):
            return None
    # The user's own sink knows only fingerprints, and may well append. Before 0.4, they were the
    # job's hash alone.
    earlier = [] if isinstance(spec, KeepsProvenance) else [run.provenance.job]
    for fingerprint in dict.fromkeys([run.fingerprint, *earlier]):
        output = spec.published(fingerprint)
        if output and (
            not settings.overwrite
            or (isinstance(spec, KeepsManifest) and spec.is_intact(fingerprint))
        ):
            return Finished(output, fingerprint)
    return None


def _appended(rule: Replacing, sink: LogicalNode) -> Finished | None:
    assert rule.run.provenance is not None
    if not rule.knows_its_inputs:
        return None
    ours = [holding for holding in rule.holdings if rule.is_own(holding)]
    # A commit from before 0.4 has left only a mark with the job's hash.
    fingerprint = ours[-1].fingerprint if ours else rule.run.provenance.job
    if (output := sink.spec.published(fingerprint)) is None:
        return None
    if steps := corrected_steps(ours[-1].provenance if ours else None, rule.run):
        raise OutputConflictError(
            f"{steps} has been corrected since this job appended to {rule.destination}, and those "
            "rows cannot be taken back. Replace them, with `mode: overwrite_partitions` or "
            "`mode: overwrite`."
        )
    return Finished(output, fingerprint, is_final=True)


def _rewritten(rule: Replacing, job: JobPlan, sink: LogicalNode) -> Finished | None:
    """A job that reads its own output must not go over the same rows twice."""
    new = rule.run.provenance
    assert new is not None
    if rule.discards():
        return None
    read = rule.read_in_place
    seen = [holding for holding in rule.holdings if new.rewrite in holding.rewrites]
    done = read & {name for holding in seen for name in holding.files}
    if not done:
        return _made_of_other_partitions(rule, sink)
    nodes = above([sink], job.logical.nodes)
    others = (n for n in nodes if n.is_source and not rewritten_inputs(n, sink))
    # Rows that it has merged in from elsewhere are there, whatever has happened to them since.
    has_merged = any(
        name in new.inputs for n in others for name in input_names(n.spec, n.scan.plan.inputs)
    )
    ours = [holding for holding in seen if _is_as_rewritten(holding, new)]
    is_untouched = any(
        one.is_latest and one.provenance and one.provenance.recipe == new.recipe for one in ours
    )
    if has_merged or is_untouched or read <= {name for holding in ours for name in holding.files}:
        shards = sum(len(files) for holding in seen for files in holding.files.values())
        there = Output(path=rule.destination, rows=sum(map(Holding.rows, seen)), shards=shards)
        # This also ends a commit that a crash has left untidy.
        output = sink.spec.published(seen[-1].fingerprint) or there
        return Finished(output, seen[-1].fingerprint, is_final=True)
    if all(_is_idempotent(node) for node in nodes if node.is_step):
        return None
    rest = f", and not {listed(read - done)}" if read - done else ", which has changed since"
    raise OutputConflictError(
        f"this job has already rewritten {listed(done) or 'rows'} of {rule.destination}{rest}. "
        f"Read only what is new or, to apply its steps to all once more, add {rule.discard_flag()}."
    )


def _made_of_other_partitions(rule: Replacing, sink: LogicalNode) -> Finished | None:
    """For a job that reads none of the rows that it is known to have written."""
    new, fingerprint = rule.run.provenance, rule.run.fingerprint
    assert new is not None
    recorded = [one.provenance for one in rule.holdings if one.provenance and rule.is_own(one)]
    if not recorded:
        # Before 0.4, only the job's hash told of a rewrite.
        output = sink.spec.published(new.job)
        return output and Finished(output, new.job, is_final=True)
    output = sink.spec.published(fingerprint) if recorded[-1].inputs == new.inputs else None
    return output and Finished(output, fingerprint)


def _is_as_rewritten(holding: Holding, new: Provenance) -> bool:
    old = holding.provenance
    return old is not None and old.rewrite == new.rewrite and holding.is_as_written


def _is_idempotent(step: LogicalNode) -> bool:
    """It changes no value, and drops rows neither by chance nor by their position."""
    is_by_chance = step.rows.is_random or takes_share(step.spec)
    return not step.changes_values and (step.rows.count == "same" or not is_by_chance)


def corrected_steps(old: Provenance | None, run: Run) -> str:
    """Names the steps that now have another revision than they had."""
    then = old.revisions if old else {}
    now = run.provenance.revisions if run.provenance else {}
    return ", ".join(f"step '{name}'" for name, number in now.items() if then.get(name) != number)


def artifacts_are_as_published(job: JobPlan, outputs: dict[str, Finished]) -> bool:
    roots = job.physical.roots
    if not all(store.is_made() for store in job.physical.effects.stores.values()):
        return False
    for path, artifact in job.physical.effects.artifacts.items():
        if artifact.is_note:
            continue
        checksums: list[tuple[int, str]] = []
        for root in roots:
            write, published = root.operator, outputs[root.label].fingerprint
            if isinstance(write, WriteSink) and isinstance(write.sink, KeepsManifest):
                for name, file in write.attachments.items():
                    if file == artifact.file:
                        checksums += write.sink.attached_checksums(name, published)
        first = roots[0].label
        fingerprints = {outputs[first].fingerprint, job.runs[first].fingerprint}
        if not any(is_as_published(path, checksums, one) for one in fingerprints):
            return False
    return True
