"""From source rows down: to which outputs each gets, or which step drops it and why."""

from __future__ import annotations

import functools
import itertools
import operator
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from recordmill.engine.in_process import InProcessJob
from recordmill.engine.logical.pipeline import Pipeline, Port, above
from recordmill.engine.logical.plan import LogicalNode
from recordmill.engine.logical.plan_nodes import Parts, Selection
from recordmill.engine.physical.plan import PhysicalPlan
from recordmill.engine.sql.expressions import Expressions
from recordmill.errors import ConfigError, suggestion
from recordmill.pipelines.looking import with_job
from recordmill.pipelines.settings import Settings
from recordmill.pipelines.trace import backward, losses
from recordmill.pipelines.trace.link_records import NO_TRACKS, Wanted, distinct, tracks_of
from recordmill.pipelines.trace.links import links_of
from recordmill.pipelines.trace.probes import Probes, Records
from recordmill.pipelines.trace.source_rows import SourceRows
from recordmill.pipelines.trace.written_rows import WrittenRows
from recordmill.sink_protocols import KeepsManifest

_MOST_NUMBERS = 100


class _Loss(NamedTuple):
    step: LogicalNode
    id: int
    reason: str = ""
    """Empty until it is asked for."""
    is_aside: bool = False
    """The step never gives rows for that input."""


@dataclass
class _Fate:
    rows: dict[str, list[int]] = field(default_factory=dict)
    """By output."""
    losses: list[_Loss] = field(default_factory=list)
    is_exact: bool = True


def fates(
    pipeline: Pipeline,
    where: str,
    source: str | None,
    settings: Settings,
    most: int = backward.MOST_ROWS,
) -> backward.Traced:
    return with_job(pipeline, settings, functools.partial(_fates, where, source, most))


def _fates(
    where: str, name: str | None, most: int, job: InProcessJob, plan: PhysicalPlan
) -> backward.Traced:
    probes, result = Probes(job, plan), backward.Traced()
    for node, condition in _conditions(probes, where, name).items():
        source = SourceRows(probes, node, all_files=True)
        ids, is_read = source.matching(condition, most)
        if len(ids) > most:
            result.warnings.append(
                f"only the first {most:,} matching rows of '{node.label}' are traced."
            )
        if node.spec.reject_budget and not len(ids):
            result.warnings.append(
                f"'{node.label}' may leave out bad rows, which match no condition."
            )
        ids, tracks = ids[:most], tracks_of(ids[:most])
        found = _followed(probes, node, tracks[is_read[:most]])
        for origin in tracks["origin"][~is_read[:most]].tolist():
            found[origin].losses.append(_ruled_out(probes, node))
        places, explained = source.places(ids), _explained(probes, found)
        for origin, id in enumerate(ids.tolist()):
            result.rows.append(
                {"source": node.label, **places[id], **_told(found[origin], explained)}
            )
    return result


def _conditions(probes: Probes, where: str, name: str | None) -> dict[LogicalNode, Expressions]:
    """Of the sources that have its columns, those whose own rows are written go first."""
    sources = {node.label: node for node in probes.logical.sources}
    if name is not None and name not in sources:
        raise ConfigError(f"there is no reader '{name}'. {suggestion(name, sources)}", key="source")
    found, errors = {}, []
    for node in sources.values() if name is None else [sources[name]]:
        try:
            found[node] = Expressions.conditions({"where": (where, ("where",))}, node.schemas[""])
        except ConfigError as error:
            errors.append(error)
    if not found:
        raise errors[0]
    plan = probes.logical
    carrying = above(plan.sinks, plan.nodes, by=operator.attrgetter("row_inputs"))
    return {node: found[node] for node in found if node in carrying} or found


def _ruled_out(probes: Probes, source: LogicalNode) -> _Loss:
    nodes = probes.logical.nodes
    filters = [n for n in nodes if isinstance(n.spec, Selection) and source in above([n], nodes)]
    folders = source.spec.split_constants(source.scan.plan)
    names = set(folders.schema.names if folders is not None else ())
    step = next((node for node in filters if names & node.bound.reads_of(0).keys()), filters[0])
    return _Loss(step, 0, "its condition rules out the file's folder")


def _followed(probes: Probes, source: LogicalNode, tracks: Records) -> defaultdict[int, _Fate]:
    found: defaultdict[int, _Fate] = defaultdict(_Fate)
    at = {source.outputs[0]: tracks}
    for node in probes.logical.nodes:
        for number, port in enumerate(node.own_inputs):
            if not len(given := at.get(port, NO_TRACKS)):
                continue
            if node.is_sink:
                _write(probes, node, given, found)
                continue
            for output, moved in _through(probes, node, number, given, found).items():
                at[output] = distinct(np.concatenate([at.get(output, NO_TRACKS), moved]))
    return found


def _through(
    probes: Probes, node: LogicalNode, number: int, given: Records, found: defaultdict[int, _Fate]
) -> dict[Port, Records]:
    wanted, moved, is_aside = Wanted.of(given, are_children=False), {}, False
    left = wanted.ids
    read = {port for reader in probes.logical.nodes for port in reader.own_inputs}
    for port in (p for p in node.outputs if p in read and p.part not in node.signature.sinks):
        if (links := links_of(probes, node, number, port.part, wanted)) is None:
            is_aside = True
        else:
            moved[port] = wanted.followed(given, links)
            # NumPy 2.0's other kind overflows on ids of 2**63 and more.
            left = left[~np.isin(left, links["parent"], kind="sort")]
    reason = "it goes to a part that no step writes" if isinstance(node.spec, Parts) else ""
    if number and node.rows.other_inputs != "merged":
        reason = (
            "the step only consults these rows"
            if is_aside
            else "no row of the first input takes it"
        )
    for origin, id, is_exact, _, _ in given[np.isin(given["id"], left, kind="sort")].tolist():
        found[origin].is_exact &= is_exact
        found[origin].losses.append(_Loss(node, id, reason, is_aside))
    return moved


def _write(
    probes: Probes, sink: LogicalNode, given: Records, found: defaultdict[int, _Fate]
) -> None:
    written = WrittenRows(probes, sink.name)
    positions = written.positions(np.unique(given["id"]))
    folders = sorted(written.counts)
    before = dict(
        zip(
            folders,
            itertools.accumulate((written.counts[f] for f in folders), initial=0),
            strict=False,
        )
    )
    for origin, id, is_exact in given[["origin", "id", "is_exact"]].tolist():
        if id not in positions:
            found[origin].losses.append(_Loss(sink, id, "it is a bad row for this format"))
            continue
        numbers = found[origin].rows.setdefault(sink.spec.destination, [])
        found[origin].is_exact &= is_exact
        if isinstance(sink.spec, KeepsManifest) and not probes.logical.pipeline.incremental:
            numbers.append(before[positions[id][0]] + positions[id][1])


def _main_loss(fate: _Fate) -> _Loss | None:
    """That of the last step to drop it."""
    chosen = [loss for loss in fate.losses if not loss.is_aside] or fate.losses
    return chosen[-1] if chosen and not fate.rows else None


def _explained(probes: Probes, found: defaultdict[int, _Fate]) -> dict[_Loss, dict[str, Any]]:
    by_step: defaultdict[LogicalNode, list[_Loss]] = defaultdict(list)
    for loss in filter(None, map(_main_loss, found.values())):
        by_step[loss.step].append(loss)
    explained: dict[_Loss, dict[str, Any]] = {}
    for node, own in by_step.items():
        ids = np.unique(np.array([loss.id for loss in own if not loss.reason], np.uint64))
        reasons = losses.reasons_for(probes, node, ids) if len(ids) else {}
        originals = losses.originals_of(probes, node, ids) if len(ids) else {}
        stayed = list(dict.fromkeys(originals.values()))
        sources = dict(zip(stayed, backward.sources_of(probes, stayed), strict=True))
        for loss in own:
            explained[loss] = {"step": node.label, "reason": loss.reason or reasons[loss.id]}
            if not loss.reason and loss.id in originals and sources[originals[loss.id]]:
                explained[loss]["duplicate_of"] = sources[originals[loss.id]][0]
    return explained


def _told(fate: _Fate, explained: dict[_Loss, dict[str, Any]]) -> dict[str, Any]:
    doubt = {} if fate.is_exact else {"certain": False}
    if loss := _main_loss(fate):
        return {"outcome": "dropped", **explained[loss], **doubt}
    rows = {
        path: sorted(set(numbers))[:_MOST_NUMBERS] for path, numbers in fate.rows.items() if numbers
    }
    return {"outcome": "written", "outputs": list(fate.rows), "rows": rows, **doubt}
