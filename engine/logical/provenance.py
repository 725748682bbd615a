"""From a plan to what each of its outputs is told about the run: above all, the fingerprint."""

from __future__ import annotations

import os
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from recordmill.contracts import Footprint, Run
from recordmill.engine.compute.hashing import digest
from recordmill.engine.logical.find_identities import source_identity
from recordmill.engine.logical.plan import Node, Plan, Port, above
from recordmill.engine.user_code.fingerprint import other_code
from recordmill.io_connectors.datasets.dependencies import real_names, version_of_data
from recordmill.io_connectors.datasets.repeats import is_told
from recordmill.provenance import Bounds, Provenance
from recordmill.sink_protocols import appends, folder_of
from recordmill.source_protocols import MayReadOutputs, input_names
from recordmill.version import VERSION


def run_of(
    plan: Plan, sink: Node, job: str, config: str = "", params: Mapping[str, str] | None = None
) -> Run:
    """The run as far as the plan decides it. `job` is a hash of the config and its inputs."""
    nodes = above([sink], plan.nodes)
    sources = [node for node in nodes if node.is_source]
    steps = [node for node in nodes if node.is_step]
    carrying = _carrying_rows(sink, nodes)
    names = {node.name: _input_names(plan, node) for node in sources}

    def versions(some: Sequence[Node]) -> dict[str, str]:
        return {names[n.name][k]: v for n in some for k, v in plan.sources[n.name].inputs.items()}

    identities = {node.name: _identity(node) for node in nodes}
    paths = [getattr(node.spec, "path", None) for node in sources]
    recipe = digest([*identities.values()], plan.seed, paths)
    code, same_steps = code_of([*nodes, sink]), digest([*identities.values()], plan.seed)
    own = {names[node.name][name] for node in sources for name in own_inputs(plan, node, sink)}
    others = {name: version for name, version in versions(sources).items() if name not in own}
    provenance = Provenance(
        recordmill=VERSION,
        job=job,
        code=code,
        revisions=_revisions(plan, steps),
        config=config,
        params=dict(params or {}),
        recipe=recipe,
        steps=same_steps,
        bounds=_bounds(plan, sink) if appends(sink.spec) else {},
        inputs=versions([node for node in sources if node in carrying]),
        lookups=versions([node for node in sources if node not in carrying]),
        rewrite=digest(same_steps, code, others)[:32] if own else "",
        incremental=plan.incremental,
        splits=plan.first_split + sum(len(plan.sources[node.name].splits) for node in sources),
        trial=plan.trial_rows,
    )
    further = [
        provenance.code,
        provenance.revisions | _revisions(plan, [*sources, sink]),
        _links(nodes, names),
        [version_of_data(path) for path in _compared_with(steps, plan.nodes)],
        "" if all(map(is_told, versions(sources).values())) else uuid.uuid4().hex,
    ]
    return Run(
        id="",
        fingerprint=digest(job, further) if any(further) else job,
        provenance=provenance,
        footprint=_footprint(plan, [node for node in nodes if node in carrying], bool(own)),
    )


def code_of(nodes: Sequence[Node]) -> str:
    """A hash of the user's code that the nodes run, beyond the files that define it."""
    hashes: dict[str, str] = {}
    for node in nodes:
        with node.locating():
            hashes |= node.spec._user_code() if node.is_step else {}
            kind = type(node.spec)
            if not kind.__module__.startswith("recordmill."):
                hashes |= other_code(node.type if ":" in node.type else kind.__module__, kind)
    return digest(sorted(hashes.items())) if hashes else ""


def _identity(node: Node) -> Any:
    if node.is_step:
        with node.locating():
            return [node.spec._identity(), [port.part for port in node.inputs]]
    name, options = source_identity(node.spec)
    return [name, {key: value for key, value in options.items() if key != "path"}]


def _input_names(plan: Plan, source: Node) -> dict[str, str]:
    inputs = plan.sources[source.name].inputs
    return dict(zip(inputs, input_names(source.spec, inputs), strict=True))


def own_inputs(plan: Plan, source: Node, sink: Node) -> list[str]:
    if not isinstance(source.spec, MayReadOutputs):
        return []
    return source.spec.written_by(sink.spec, plan.sources[source.name].inputs)


def _carrying_rows(sink: Node, nodes: Sequence[Node]) -> list[Node]:
    """The nodes whose rows become the output's. The rest are looked up, or fitted on."""
    names = {port.step for port in sink.inputs}
    for node in reversed(nodes):
        if node.name in names and node.is_step:
            names |= {port.step for port in node.inputs[: None if _merges(node) else 1]}
    return [node for node in nodes if node.name in names]


def _merges(step: Node) -> bool:
    """Whether it passes on the rows of all its inputs. A join only looks up its second."""
    return bool(step.spec._many_inputs) and step.whole_inputs != [1]


def _bounds(plan: Plan, sink: Node) -> Bounds:
    """Of the steps that all of the output's rows have passed."""
    bounds: Bounds = {}
    node = plan.node(sink.inputs[0].step)
    while node.is_step and node.inputs:
        bounds |= node.spec._bounds()
        if _merges(node):
            break
        node = plan.node(node.inputs[0].step)
    return bounds


def _may_drop_rows(step: Node) -> bool:
    keeps_all = step.spec._in_serving == "applied" and step.spec._keeps_ids
    return not (keeps_all or step.spec._assigns_shards)


def _schemas(plan: Plan, node: Node) -> list[Any]:
    return [plan.schemas[port] for port in ([Port(node.name)] if node.is_source else node.inputs)]


def _revisions(plan: Plan, nodes: Sequence[Node]) -> dict[str, int]:
    numbers = {node.name: node.spec._revision(*_schemas(plan, node)) for node in nodes}
    return {name: number for name, number in numbers.items() if number != 1}


def _links(nodes: Sequence[Node], names: Mapping[str, Mapping[str, str]]) -> list[str]:
    """Where the links among the files that it reads lead. Two files may agree in size and time."""
    pairs = [pair for inputs in names.values() for pair in inputs.items() if " #" not in pair[1]]
    for step in (node.spec for node in nodes if node.is_step):
        options = (value for value in vars(step).values() if isinstance(value, str))
        paths = [path for path in options if os.path.isabs(path) and os.path.isfile(path)]
        paths = [path for path in paths if path not in step._exported()]
        pairs += zip(paths, real_names(paths), strict=True)
    return [real for path, real in pairs if real != path]


def _compared_with(steps: Sequence[Node], nodes: Sequence[Node]) -> list[str]:
    """Less the job's own outputs, which would make it stale by running."""
    folders = [folder_of(node.spec) for node in nodes if node.is_sink and node.spec]
    written = set(real_names(filter(None, folders)))
    paths = real_names(path for step in steps for path in step.spec._compared_with())
    return [path for path in paths if path not in written]


def _footprint(plan: Plan, carrying: Sequence[Node], in_place: bool) -> Footprint:
    files: set[str] = set()
    selects_by: set[str] = set()
    changes: set[str] = set()
    times: set[str] = set()
    kin = []
    for node in carrying:
        if node.is_source and in_place:
            source, skipped = plan.sources[node.name], plan.skipped_splits.get(node.name, ())
            files |= {split.file for split in source.splits if split.file} | source.inputs.keys()
            files -= {source.splits[number].file for number in skipped}
        if node.is_source:
            continue
        schemas = _schemas(plan, node)
        times |= {f.name for schema in schemas for f in schema if pa.types.is_temporal(f.type)}
        made_from = node.spec._made_from(schemas[0]) if schemas else {}
        kin += [{name, *parents} for name, parents in made_from.items()]
        changes |= made_from.keys()
        if _may_drop_rows(node) and schemas:
            selects_by |= node.spec._looks_at(*schemas)
            # Only the user's function knows what it does to the columns.
            changes |= set(schemas[0].names) if node.spec._in_serving == "applied" else set()
    # A filter on a time also chooses among the days that are derived from it, and the reverse.
    while related := [group for group in kin if group & selects_by and not group <= selects_by]:
        selects_by.update(*related)
    return Footprint(
        frozenset(real_names(files)),
        frozenset(selects_by),
        bool(times & selects_by),
        frozenset(changes),
        any(
            node.spec.names_partitions for node in carrying if isinstance(node.spec, MayReadOutputs)
        ),
    )
