"""Tracing a published dataset's rows, by making again the job that its manifest tells of."""

from __future__ import annotations

import functools
import os
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from recordmill.engine.in_process import InProcessJob
from recordmill.engine.logical.pipeline import Pipeline, above
from recordmill.engine.physical.plan import PhysicalPlan
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.dependencies import real_names
from recordmill.io_connectors.datasets.file_source import FileSource
from recordmill.io_connectors.datasets.manifest import Manifest, Shard, read_manifest
from recordmill.options import absolute
from recordmill.pipelines.config.resolved import Config
from recordmill.pipelines.config.step_graph import as_written
from recordmill.pipelines.config.stored import objection_to, restored_steps
from recordmill.pipelines.job_plan import plan_job
from recordmill.pipelines.looking import releasing, with_job
from recordmill.pipelines.settings import Settings
from recordmill.pipelines.trace.backward import MOST_ROWS, Traced, sources_of
from recordmill.pipelines.trace.probes import Probes
from recordmill.pipelines.trace.written_rows import Position, WrittenRows
from recordmill.provenance import Provenance

_GIVE_CONFIG = "Give the job that wrote it, with --config and --set, or in Python as `config`."


@dataclass
class _Commit:
    """The rows that one run added to a dataset."""

    provenance: Provenance
    inputs: Mapping[str, str]
    counts: Counter[str] = field(default_factory=Counter)
    asked: dict[int, Position] = field(default_factory=dict)


def origins(
    path: str,
    rows: Sequence[int],
    pipeline: Pipeline | None,
    settings: Settings,
    most: int = MOST_ROWS,
) -> Traced:
    """`pipeline` stands in for the stored config."""
    folder, result = absolute(path), Traced()
    by_row: dict[int, list[dict[str, Any]]] = {}
    for commit in _commits(folder, rows):
        own = (pipeline or _stored_pipeline(folder, commit)).but(trial_rows=commit.provenance.trial)
        own, writer = _as_it_ran(own, folder, commit)
        by_row |= with_job(own, settings, functools.partial(_origins, folder, writer, commit, most))
    for row in rows:
        if len(by_row[row]) > most:
            result.warnings.append(
                f"row {row:,} comes from over {most:,} rows. The first are shown."
            )
        result.rows += [{"row": row, **source} for source in by_row[row][:most]]
    return result


def _commits(folder: str, rows: Sequence[int]) -> list[_Commit]:
    """Those that have any of the rows."""
    manifest = read_manifest(folder)
    if manifest is None:
        inner = [n for n in sorted(storage.children(folder)) if read_manifest(f"{folder}/{n}")]
        hint = f" Choose one of its parts: {', '.join(inner)}." if inner else ""
        raise ConfigError(
            f"this is no folder that recordmill has written.{hint}", file=storage.display(folder)
        )
    for row in (row for row in rows if not 0 <= row < manifest.rows):
        raise ConfigError(
            f"there is no row {row:,}. The rows count from 0 to {manifest.rows - 1:,}.", key="row"
        )
    commits: dict[tuple[int, int], _Commit] = {}
    start = 0
    for shard in manifest.shards:
        wanted = [row for row in rows if start <= row < start + shard.rows]
        number, provenance = _writer_of(manifest, shard)
        if provenance is None and wanted:
            reason = (
                "a release before 0.4 wrote these rows, and kept no record of their "
                "job. Write them again."
            )
            raise DataError(reason, file=storage.display(folder))
        if provenance:
            if (key := (number, shard.addition)) not in commits:
                commits[key] = _Commit(provenance, _inputs_of(manifest, shard, provenance))
            commit = commits[key]
            before = commit.counts[shard.partition] - start
            commit.asked |= {row: (shard.partition, before + row) for row in wanted}
            commit.counts[shard.partition] += shard.rows
        start += shard.rows
    return [commit for commit in commits.values() if commit.asked]


def _writer_of(manifest: Manifest, shard: Shard) -> tuple[int, Provenance | None]:
    writes = enumerate(manifest.writes)
    own = ((n, write.provenance) for n, write in writes if shard.partition in write.partitions)
    return next(own, (0, manifest.provenance))


def _inputs_of(manifest: Manifest, shard: Shard, provenance: Provenance) -> dict[str, str]:
    if not provenance.incremental:
        return provenance.inputs | provenance.lookups
    later = (one.addition for one in manifest.shards if one.addition > shard.addition)
    names = list(manifest.inputs)[shard.addition : min(later, default=None)]
    return dict(zip(real_names(names), map(manifest.inputs.__getitem__, names), strict=True))


def _stored_pipeline(folder: str, commit: _Commit) -> Pipeline:
    stored = commit.provenance.resolved
    if objection := objection_to(stored["steps"]) if stored else "the dataset keeps no config":
        raise ConfigError(f"{objection}. {_GIVE_CONFIG}", file=storage.display(folder))
    assert stored
    steps = restored_steps(stored["steps"], f"{tempfile.gettempdir()}/recordmill-never-written")
    if any(step["type"] == "read_frame" for step in steps):
        reason = f"its rows came from a frame. {_GIVE_CONFIG}"
        raise ConfigError(reason, file=storage.display(folder))
    return Config(steps=as_written(steps), seed=stored["seed"]).pipeline()


def _as_it_ran(pipeline: Pipeline, folder: str, commit: _Commit) -> tuple[Pipeline, str]:
    """Without the files that have come since. Raises if anything else has changed."""
    then, shown = commit.provenance, storage.display(folder)
    at_folder = (
        n.name for n in pipeline.sinks if real_names([n.spec.destination]) == real_names([shown])
    )
    writer = next(at_folder, (then.resolved or {}).get("writer"))
    if (sink := next((node for node in pipeline.sinks if node.name == writer), None)) is None:
        raise ConfigError("this job does not write it.", file=shown)
    readers = {
        n.name: n.spec for n in above([sink], pipeline.nodes) if isinstance(n.spec, FileSource)
    }
    for name in (name for name in commit.inputs if readers and name.startswith("/")):
        if not os.path.exists(name):
            raise _changed(shown, f"{name} is gone")
    narrowed = pipeline.with_specs(
        {n: _without_newer(one, commit.inputs) for n, one in readers.items()}
    )
    # A job's share goes by all the files that are there.
    for candidate in [narrowed] if then.incremental else [pipeline, narrowed]:
        with releasing(candidate):
            now = plan_job(candidate).runs[sink.name].provenance
        assert now
        if (inputs := now.inputs | now.lookups) == commit.inputs:
            break
    else:
        differing = inputs.items() ^ commit.inputs.items()
        raise _changed(
            shown,
            f"{min(differing)[0].partition(' #')[0]} has changed, or cannot be told not to have",
        )
    if (now.steps, now.code, now.revisions) != (then.steps, then.code, then.revisions):
        raise _changed(shown, "a step's options, code or files have changed")
    return candidate, sink.name


def _without_newer(source: FileSource, inputs: Mapping[str, str]) -> FileSource:
    names = [file.name for file in source.list_files().files]
    pairs = zip(names, real_names(names), strict=True)
    return source.without_files(frozenset(name for name, real in pairs if real not in inputs))


def _changed(dataset: str, what: str) -> DataError:
    reason = (
        f"since it was written, {what}. Its rows can be traced only through the same job and input."
    )
    return DataError(reason, file=dataset)


def _origins(
    folder: str, writer: str, commit: _Commit, most: int, job: InProcessJob, plan: PhysicalPlan
) -> dict[int, list[dict[str, Any]]]:
    probes = Probes(job, plan)
    written = WrittenRows(probes, writer)
    ids = written.ids_at(list(commit.asked.values()))
    if any(written.counts[partition] != rows for partition, rows in commit.counts.items()):
        raise _changed(storage.display(folder), "its job has come to give other rows")
    port = plan.logical.node(writer).inputs[0]
    found = sources_of(probes, [(port, ids[position]) for position in commit.asked.values()], most)
    return dict(zip(commit.asked, found, strict=True))
