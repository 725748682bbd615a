"""Which runs of an index a job consults, and which it replaces because it is their rerun."""

from __future__ import annotations

import itertools
import operator
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from recordmill.engine.compute.hashing import digest
from recordmill.engine.logical.fingerprints import code_of
from recordmill.engine.logical.pipeline import above
from recordmill.engine.logical.plan import LogicalNode, LogicalPlan
from recordmill.engine.logical.provenance import options_but_paths, revision, versions_read
from recordmill.errors import ConfigError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.dependencies import real_names
from recordmill.io_connectors.datasets.repeats import is_told, renamed
from recordmill.sink_protocols import KeepsManifest, Partitioned, folder_of
from recordmill.transforms.duplicates.index_state import IndexedRun, IndexState, read_state
from recordmill.transforms.duplicates.index_update import IndexUpdate


def plan_update(
    plan: LogicalPlan, node: LogicalNode, folder: str, name: str | None, hashing: dict[str, Any]
) -> IndexUpdate:
    found = read_state(folder)
    state = found if found and (found.runs or found.pending) else None
    state = state or IndexState(hashing=hashing, runs=[])
    _require_comparable(state.hashing, hashing)
    runs = state.pending.runs if state.pending else state.runs
    job = _Job(plan, node)
    job.require_fit(folder, name, runs)
    own = [run for run in runs if (run.name == name if name else job.is_rerun_of(run))]
    if state.pending and state.pending.name not in (run.name for run in own):
        (cut,) = (run for run in runs if run.name == state.pending.name)
        raise ConfigError(
            f"the job that writes {', '.join(cut.outputs)} stopped while it added to this index. "
            "Run that job again first.",
            key="index",
        )
    earlier = runs[: runs.index(own[0])] if own else runs
    later = [run for run in runs[len(earlier) :] if run not in own]
    taken = {run.name for run in runs}
    unused = (f"run-{number}" for number in itertools.count(1) if f"run-{number}" not in taken)
    name = own[0].name if own else name or next(unused)
    new = IndexedRun(
        name=name,
        inputs=job.inputs,
        steps=job.steps,
        outputs=job.outputs,
        fingerprint=digest(name, job.fingerprint, [run.fingerprint for run in earlier]),
    )
    is_trial = plan.pipeline.trial_rows is not None
    return IndexUpdate(node.name, folder, found, state, earlier, own, new, later, is_trial)


def _require_comparable(stored: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    if differing := [key for key in [*stored, *given] if stored.get(key) != given.get(key)]:
        key = differing[0]
        raise ConfigError(
            f"the index was made with {key} {stored.get(key)}, and this run has {given.get(key)}, "
            "so no hash would match. Make them agree, or give another `index`.",
            key="index",
        )


class _Job:
    def __init__(self, plan: LogicalPlan, node: LogicalNode) -> None:
        self._pipeline = pipeline = plan.pipeline
        nodes = above([node], plan.nodes)
        parts = node.inputs[len(node.own_inputs) :]
        rows = above(
            [node], nodes, by=lambda one: parts if one is node and parts else one.row_inputs
        )
        self.inputs = versions_read(rows)
        self.steps = digest(list(map(options_but_paths, nodes)), pipeline.seed)
        versions = versions_read(nodes)
        self.fingerprint = digest(
            [self.steps, node.fingerprint.options[1].get("id"), code_of(nodes), versions],
            [(revision(one), one.is_step and one.fingerprint.data) for one in nodes],
            "" if all(map(is_told, versions.values())) else uuid.uuid4().hex,
        )
        by_rows = operator.attrgetter("column_inputs")
        sinks = [
            sink
            for sink in plan.sinks
            if sink.spec
            and any(one.label == node.label for one in above([sink], plan.nodes, by=by_rows))
        ]
        # Dropped rows of a daily job may well go to one place.
        self._sinks = [sink.spec for sink in sinks if sink.inputs[0].part != "dropped"]
        self.outputs = real_names(sink.destination for sink in self._sinks)

    def require_fit(self, folder: str, name: str | None, runs: Sequence[IndexedRun]) -> None:
        pipeline = self._pipeline
        for output in filter(None, (folder_of(node.spec) for node in pipeline.sinks)):
            if f"{folder}/".startswith(f"{output}/"):
                reason = f"it lies in the output {storage.display(output)}. Give it its own folder."
                raise ConfigError(reason, key="index")
        if pipeline.is_open and not name:
            reason = "within your own Beam pipeline, name this run, so that a rerun is known."
            raise ConfigError(reason, key="index_as")
        if name and (pipeline.incremental or pipeline.is_addition):
            reason = "a job that takes only new files adds a run for each. Leave this out."
            raise ConfigError(reason, key="index_as")
        if pipeline.is_addition and not runs:
            raise ConfigError(
                "the index is empty, though the outputs have rows. Restore it, or rebuild them.",
                key="index",
            )

    def is_rerun_of(self, run: IndexedRun) -> bool:
        """Raises where it may as well be new rows."""
        shares_inputs = not run.inputs.keys().isdisjoint(self.inputs)
        shares_inputs = shares_inputs or bool(renamed(run.inputs, self.inputs))
        shares_outputs = not set(run.outputs).isdisjoint(self.outputs)
        if self._pipeline.incremental and shares_outputs:
            return shares_inputs or not self._pipeline.is_addition
        replaces = shares_outputs and self._replaces_outputs()
        if not (shares_inputs or replaces):
            return False
        is_unchanged = run.inputs.items() <= self.inputs.items() and run.steps == self.steps
        is_unchanged = is_unchanged and all(map(is_told, run.inputs.values()))
        is_only_a_look = self._pipeline.trial_rows is not None or not self.outputs
        if is_unchanged or (shares_inputs and replaces) or is_only_a_look:
            return True
        cause = (
            "reads some of its input, which has changed or goes through other steps"
            if shares_inputs
            else "replaces that output with rows of other files"
        )
        advice = (
            "Give another `index`."
            if self._pipeline.incremental
            else f"Set `index_as: {run.name}` to take its place in the index, or `index_as` with a "
            "new name to drop the duplicates of its rows."
        )
        raise ConfigError(
            f"the index holds {run.name}, which wrote {', '.join(run.outputs)}. This run {cause}. "
            + advice,
            key="index",
        )

    def _replaces_outputs(self) -> bool:
        def is_whole(sink: Any) -> bool:
            if not isinstance(sink, KeepsManifest):
                return getattr(sink, "mode", None) == "overwrite"
            return not (isinstance(sink, Partitioned) and sink.partition_columns)

        return all(map(is_whole, self._sinks))
