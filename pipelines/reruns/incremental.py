"""Narrowing an incremental config to the input files that its outputs have yet to take."""

from __future__ import annotations

from dataclasses import dataclass

from recordmill.engine.logical.fingerprints import code_of
from recordmill.engine.logical.pipeline import Pipeline, above
from recordmill.errors import ConfigError, DataError, OutputConflictError
from recordmill.io_connectors.datasets.file_source import FileSource
from recordmill.io_connectors.datasets.manifest import Manifest, read_manifest
from recordmill.io_connectors.datasets.repeats import is_told, renamed
from recordmill.pipelines.job_plan import JobPlan, plan_job
from recordmill.pipelines.reruns.finished import corrected_steps
from recordmill.schema import describe_schema, parse_type, type_name
from recordmill.sink_protocols import KeepsManifest
from recordmill.version import VERSION


@dataclass(frozen=True)
class Increment:
    pipeline: Pipeline | None
    """None if there is nothing new."""
    manifests: list[Manifest | None]
    catching_up: bool
    """A run died between two commits. This one brings the other outputs level, and no further."""


def check_incremental(pipeline: Pipeline) -> None:
    for node in pipeline.nodes:
        with node.locating():
            if node.is_source and node is not pipeline.nodes[0]:
                raise ConfigError("an incremental config has one reader.")
            if not node.is_step:
                if not (
                    isinstance(node.spec, KeepsManifest)
                    if node.is_sink
                    else isinstance(node.spec, FileSource)
                ):
                    raise ConfigError("an incremental config reads and writes files only.")
            elif not node.takes_increments:
                advice = " Give it an `index`." if hasattr(node.spec, "index_as") else ""
                reason = "this step needs all the rows, so it cannot be incremental."
                raise ConfigError(reason + advice)


def next_increment(pipeline: Pipeline, recipe: str) -> Increment:
    reader = pipeline.nodes[0]
    stored = [read_manifest(node.spec.path) for node in pipeline.nodes if node.is_sink]
    manifests = [
        manifest if manifest and manifest.recipe == recipe else None for manifest in stored
    ]
    taken = [manifest.inputs if manifest else {} for manifest in manifests]
    by_any = {name: version for inputs in taken for name, version in inputs.items()}
    by_all = set(by_any).intersection(*taken)
    files = reader.spec.list_files().files
    for file in files:
        if file.name in by_any and (by_any[file.name] != file.version or not is_told(file.version)):
            raise DataError(
                "this file changed after it was added to the dataset. Move it away, or rebuild "
                "the dataset from all its files with --overwrite.",
                file=file.name,
            )
    names = {file.name for file in files}
    listing = {file.name: file.version for file in files}
    if pipeline.if_changed == "error" and (pair := renamed(by_any, listing)):
        raise DataError(
            f"this file may hold the rows of {pair[1]}, which the dataset has taken, and which is "
            "gone. Move it away, or rebuild the dataset. If they are other rows, set "
            "`if_changed: add`.",
            file=pair[0],
        )
    behind = by_any.keys() - by_all
    new = names & behind if behind else names - by_all
    if behind - names:
        reason = "one output has this file and another lacks it, but it is gone. Restore it."
        raise DataError(reason, file=min(behind - names))
    has_other_ids = any(
        one and one.inputs.keys() & behind and not one.increment for one in manifests
    )
    if has_other_ids and any(node.rows.is_random for node in pipeline.nodes):
        raise DataError(
            "an earlier release added this file to only some outputs, and the others cannot draw "
            "its rows in that release's way. Finish with that release, or rebuild with --force.",
            file=min(behind),
        )
    # Only the last addition can be made again.
    if any(one and len(one.inputs.keys() - behind) < _taken_earlier(one) for one in manifests):
        raise DataError(
            "one output lacks this file, and those of other runs. Restore that output, or "
            "rebuild all with --force.",
            file=min(behind),
        )
    rest = pipeline.with_specs({reader.name: reader.spec.without_files(frozenset(names - new))})
    rest = rest.but(is_addition=bool(by_any))
    return Increment(rest if new else None, manifests, bool(behind))


def _taken_earlier(manifest: Manifest) -> int:
    """How many inputs came before the last run that added a shard."""
    return max((shard.addition for shard in manifest.shards), default=0)


def plan_increment(increment: Increment) -> JobPlan:
    """A partition column keeps the type that the dataset has, whatever today's folders suggest."""
    assert increment.pipeline is not None
    job = plan_job(increment.pipeline)
    (reader,) = job.sources
    guessed = reader.spec.split_constants(reader.scan.plan)
    stored = {}
    for node, manifest in zip(job.sinks, increment.manifests, strict=True):
        types = manifest.schema | manifest.partition_by if manifest else {}
        for field in guessed.schema if guessed is not None else ():
            is_as_read = field.name not in job.runs[node.name].footprint.changes
            if is_as_read and types.get(field.name) in {"string", "int64"} - {
                type_name(field.type)
            }:
                stored[field.name] = parse_type(types[field.name])
    if not stored:
        return job
    typed = increment.pipeline.nodes[0].spec.with_folder_types(stored)
    return plan_job(increment.pipeline.with_specs({reader.name: typed}))


def require_same_schemas(job: JobPlan, manifests: list[Manifest | None]) -> None:
    for node, manifest in zip(job.sinks, manifests, strict=True):
        schema = describe_schema(node.spec.manifest_schema(node.input_schemas[0]))
        if manifest is None or list(schema.items()) == list(manifest.schema.items()):
            continue
        names = [*manifest.schema, *schema]
        name = next((n for n in names if schema.get(n) != manifest.schema.get(n)), names[0])
        raise DataError(
            f"the dataset has {manifest.schema.get(name, 'no such column')} and the new files "
            f"have {schema.get(name, 'no such column')}, or the column order differs. Declare "
            "`schema` on the reader, and rebuild with --overwrite.",
            file=node.spec.destination,
            column=name,
        )


def require_same_code(pipeline: Pipeline, manifests: list[Manifest | None]) -> None:
    sinks = (node for node in pipeline.nodes if node.is_sink)
    for node, manifest in zip(sinks, manifests, strict=True):
        made = manifest and manifest.increment
        if (
            made
            and pipeline.if_changed == "error"
            and made.code != code_of([*above([node], pipeline.nodes), node])
        ):
            raise _mixed(node.spec.destination, "your code, or an `env:` argument, has changed")


def require_same_revisions(job: JobPlan, manifests: list[Manifest | None]) -> None:
    for node, manifest in zip(job.sinks, manifests, strict=True):
        run = job.runs[node.name]
        if (
            manifest
            and job.pipeline.if_changed == "error"
            and (steps := corrected_steps(manifest.increment, run))
        ):
            raise _mixed(node.spec.destination, f"{steps} has been corrected")


def is_of_another_release(manifest: Manifest | None) -> bool:
    return bool(manifest) and getattr(manifest and manifest.increment, "recordmill", "") != VERSION


def _mixed(dataset: str, cause: str) -> OutputConflictError:
    return OutputConflictError(
        f"{cause} since the rows of {dataset} were made, so new rows may not be like them. "
        "Rebuild it with --force, or set `if_changed: add` at the top of the config."
    )
