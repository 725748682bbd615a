"""From a plan to what each of its outputs is told about the run: above all, the fingerprint."""

from __future__ import annotations

import dataclasses
import operator
import os
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from recordmill.contracts import Footprint, Run
from recordmill.engine.compute.hashing import digest
from recordmill.engine.logical.fingerprints import code_of, source_options
from recordmill.engine.logical.pipeline import above
from recordmill.engine.logical.plan import LogicalNode, LogicalPlan
from recordmill.engine.logical.plan_nodes import Selection, takes_share
from recordmill.io_connectors.datasets.dependencies import real_names, version_of_data
from recordmill.io_connectors.datasets.repeats import is_told
from recordmill.provenance import Bounds, Provenance
from recordmill.sink_protocols import KeepsManifest, appends, folder_of
from recordmill.source_protocols import MayReadOutputs, input_names
from recordmill.version import VERSION
from recordmill.wire_names import revision_of


def run_of(plan: LogicalPlan, sink: LogicalNode, job: str, stores: Sequence[str] = ()) -> Run:
    """The run as far as the plan decides it.

    `job` is a hash of the pipeline and its inputs, and `stores` of what steps keep between runs.
    """
    pipeline, nodes = plan.pipeline, above([sink], plan.nodes)
    sources = [node for node in nodes if node.is_source]
    steps = [node for node in nodes if node.is_step]
    carrying = above([sink], nodes, by=operator.attrgetter("row_inputs"))
    names = {node.name: _input_names(node) for node in sources}
    versions = _versions(sources, names)
    options = list(map(options_but_paths, nodes))
    recipe = digest(options, pipeline.seed, [getattr(node.spec, "path", None) for node in sources])
    code, same_steps = code_of([*nodes, sink]), digest(options, pipeline.seed)
    rewritten = {
        names[node.name][name] for node in sources for name in rewritten_inputs(node, sink)
    }
    others = {name: version for name, version in versions.items() if name not in rewritten}
    provenance = Provenance(
        recordmill=VERSION,
        job=job,
        code=code,
        revisions=_revisions(steps),
        config=pipeline.name,
        params=dict(pipeline.params),
        recipe=recipe,
        steps=same_steps,
        bounds=_bounds(plan, sink) if appends(sink.spec) else {},
        inputs=_versions([node for node in sources if node in carrying], names),
        lookups=_versions([node for node in sources if node not in carrying], names),
        rewrite=digest(same_steps, code, others)[:32] if rewritten else "",
        incremental=pipeline.incremental,
        trial=pipeline.trial_rows,
        allowed_leaks={
            node.label: list(node.allow_leak) for node in [*nodes, sink] if node.allow_leak
        },
        resolved={**pipeline.resolved, "writer": sink.name}
        if pipeline.resolved and isinstance(sink.spec, KeepsManifest)
        else None,
    )
    further = [
        provenance.code,
        provenance.revisions | _revisions([*sources, sink]),
        _links(steps, names),
        [version_of_data(path) for path in _datasets_read(steps, plan)],
        "" if all(map(is_told, versions.values())) else uuid.uuid4().hex,
        *stores,
    ]
    return Run(
        id="",
        fingerprint=digest(job, further) if any(further) else job,
        inputs={name: v for node in sources for name, v in node.scan.plan.inputs.items()},
        provenance=provenance,
        footprint=_footprint(carrying, bool(rewritten)),
    )


def versions_read(nodes: Sequence[LogicalNode]) -> dict[str, str]:
    """Of the inputs of the sources among these."""
    sources = [node for node in nodes if node.is_source]
    return _versions(sources, {node.name: _input_names(node) for node in sources})


def _versions(
    sources: Sequence[LogicalNode], names: Mapping[str, Mapping[str, str]]
) -> dict[str, str]:
    return {names[n.name][k]: v for n in sources for k, v in n.scan.plan.inputs.items()}


def rewritten_inputs(source: LogicalNode, sink: LogicalNode) -> list[str]:
    """Those of the source's inputs that are a part of the sink's output."""
    if not isinstance(source.spec, MayReadOutputs):
        return []
    return source.spec.written_by(sink.spec, source.scan.plan.inputs)


def options_but_paths(node: LogicalNode) -> Any:
    if node.is_step:
        return [node.fingerprint.options, [port.part for port in node.inputs]]
    name, options = source_options(node.spec)
    return [name, {key: value for key, value in options.items() if key != "path"}]


def _input_names(source: LogicalNode) -> dict[str, str]:
    inputs = source.scan.plan.inputs
    return dict(zip(inputs, input_names(source.spec, inputs), strict=True))


def _bounds(plan: LogicalPlan, sink: LogicalNode) -> Bounds:
    """The ranges of values to which the steps confine all of the output's rows."""
    bounds: Bounds = {}
    node = sink
    while len(node.row_inputs) == 1:
        node = plan.node(node.inputs[0].step)
        if isinstance(node.spec, Selection):
            # It loads DuckDB, which a plain conversion should not wait for.
            from recordmill.engine.sql.bounds import bounds_of

            bounds |= bounds_of(node.spec.where)
        elif takes_share(node.spec):
            bounds[f"share of {node.spec.num_workers}"] = node.spec.index, node.spec.index
    return bounds


def revision(node: LogicalNode) -> int:
    if node.is_step:
        return node.bound.revision + node.is_corrected
    return revision_of(node.spec, node.schemas[""] if node.is_source else node.input_schemas[0])


def _revisions(nodes: Sequence[LogicalNode]) -> dict[str, int]:
    return {node.name: number for node in nodes if (number := revision(node)) != 1}


def _links(steps: Sequence[LogicalNode], names: Mapping[str, Mapping[str, str]]) -> list[str]:
    """Where the links among the files that it reads lead. Two files may agree in size and time."""
    pairs = [pair for inputs in names.values() for pair in inputs.items() if " #" not in pair[1]]
    return [real for path, real in pairs if real != path] + [
        real for node in steps for real in linked_files(node)
    ]


def linked_files(step: LogicalNode) -> list[str]:
    """Where those of its options lead that name a file through a link."""
    options = (getattr(step.spec, option.name) for option in dataclasses.fields(step.spec))
    paths = [value for value in options if isinstance(value, str) and os.path.isabs(value)]
    paths = [p for p in paths if os.path.isfile(p) and p not in step.signature.artifacts]
    return [real for path, real in zip(paths, real_names(paths), strict=True) if real != path]


def _datasets_read(steps: Sequence[LogicalNode], plan: LogicalPlan) -> list[str]:
    """Less the job's own outputs, which would make it stale by running."""
    written = set(real_names(filter(None, (folder_of(node.spec) for node in plan.sinks))))
    data = (data for node in steps for data in node.fingerprint.data)
    paths = real_names(path for path, version in data if version is None)
    return [path for path in paths if path not in written]


def _footprint(carrying: Sequence[LogicalNode], in_place: bool) -> Footprint:
    files: set[str] = set()
    for scan in (node.scan for node in carrying if node.is_source and in_place):
        files |= {split.file for split in scan.plan.splits if split.file} | scan.plan.inputs.keys()
        files -= {scan.plan.splits[number].file for number in scan.skipped}
    selects_by: set[str] = set()
    changes: set[str] = set()
    times: set[str] = set()
    families = []
    for node in (node for node in carrying if node.is_step):
        fields = (field for schema in node.input_schemas for field in schema)
        times |= {field.name for field in fields if pa.types.is_temporal(field.type)}
        columns = node.bound.columns
        families += [{name, *(ref.name for ref in columns[name].row_sources)} for name in columns]
        changes |= columns.keys()
        if node.rows.count != "same":
            selects_by |= node.bound.looks_at()
    # A filter on a time also chooses among the days that are derived from it, and the reverse.
    while related := [names for names in families if names & selects_by and names - selects_by]:
        selects_by.update(*related)
    return Footprint(
        frozenset(real_names(files)),
        frozenset(selects_by),
        bool(times & selects_by),
        frozenset(changes),
        any(n.spec.names_partitions for n in carrying if isinstance(n.spec, MayReadOutputs)),
    )
