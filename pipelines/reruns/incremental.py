"""Narrowing an incremental config to the input files that its outputs have yet to take."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from recordmill.engine.logical.plan import above
from recordmill.engine.logical.provenance import code_of
from recordmill.errors import ConfigError, DataError, OutputConflictError
from recordmill.io_connectors.datasets.file_source import FileSource
from recordmill.io_connectors.datasets.manifest import Manifest, read_manifest
from recordmill.io_connectors.datasets.repeats import is_told, renamed
from recordmill.pipelines.config.loading import Config
from recordmill.pipelines.graph import Graph
from recordmill.pipelines.reruns.finished import corrected_steps
from recordmill.schema import describe_schema, parse_type, type_name
from recordmill.sink_protocols import KeepsManifest
from recordmill.version import VERSION


@dataclass(frozen=True)
class Increment:
    config: Config | None
    """None if there is nothing new."""
    manifests: list[Manifest | None]
    catching_up: bool
    """A run died between two commits. This one brings the other outputs level, and no further."""
    first_split: int


def check_incremental(config: Config) -> None:
    for node in config.nodes:
        with node.locating():
            if node.is_source and node is not config.nodes[0]:
                raise ConfigError("an incremental config has one reader.")
            if not node.is_step:
                if not (
                    isinstance(node.spec, KeepsManifest)
                    if node.is_sink
                    else isinstance(node.spec, FileSource)
                ):
                    raise ConfigError("an incremental config reads and writes files only.")
            elif not node.spec._row_by_row:
                raise ConfigError("this step needs all the rows, so it cannot be incremental.")


def next_increment(config: Config, recipe: str) -> Increment:
    reader = config.nodes[0]
    found = [read_manifest(node.spec.path) for node in config.nodes if node.is_sink]
    manifests = [one if one and one.recipe == recipe else None for one in found]
    taken = [one.inputs if one else {} for one in manifests]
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
    if config.if_changed == "error" and (pair := renamed(by_any, listing)):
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
    narrowed = reader.but(spec=reader.spec.without_files(frozenset(names - new)))
    rest = dataclasses.replace(config, nodes=[narrowed, *config.nodes[1:]])
    return Increment(
        rest if new else None, manifests, bool(behind), _first_split(manifests, bool(behind))
    )


def _first_split(manifests: list[Manifest | None], catching_up: bool) -> int:
    """Row ids come from split numbers, so each run takes new ones, as one run of it all would.

    A run that catches up repeats the numbers of the run that died, and so its choices.
    """
    leader = max(filter(None, manifests), key=lambda one: len(one.inputs), default=None)
    if leader is None:
        return 0
    # In format version 1 every run counted from 0, and how far is not known.
    first, end = leader.split_range or (0, len(leader.inputs) << 32)
    return first if catching_up else end


def graph_of(increment: Increment, limit: int | None) -> Graph:
    """A partition column keeps the type that the dataset has, whatever today's folders suggest."""
    assert increment.config is not None
    graph = Graph(increment.config, limit, increment.first_split)
    reader, *rest = increment.config.nodes
    guessed = reader.spec.split_constants(graph.plans[reader.name])
    stored = {}
    for node, manifest in zip(graph.sinks, increment.manifests, strict=True):
        types = manifest.schema | manifest.partition_by if manifest else {}
        for field in guessed.schema if guessed is not None else ():
            is_as_read = field.name not in graph.runs[node.name].footprint.changes
            if is_as_read and types.get(field.name) in {"string", "int64"} - {
                type_name(field.type)
            }:
                stored[field.name] = parse_type(types[field.name])
    if not stored:
        return graph
    nodes = [reader.but(spec=reader.spec.with_folder_types(stored)), *rest]
    return Graph(dataclasses.replace(increment.config, nodes=nodes), limit, increment.first_split)


def require_same_schemas(graph: Graph, manifests: list[Manifest | None]) -> None:
    for node, manifest in zip(graph.sinks, manifests, strict=True):
        schema = describe_schema(node.spec.manifest_schema(graph.plan.schemas[node.inputs[0]]))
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


def require_same_code(config: Config, manifests: list[Manifest | None]) -> None:
    sinks = (node for node in config.nodes if node.is_sink)
    for node, manifest in zip(sinks, manifests, strict=True):
        made = manifest and manifest.increment
        if (
            made
            and config.if_changed == "error"
            and made.code != code_of([*above([node], config.nodes), node])
        ):
            raise _mixed(node.spec.destination, "your code, or an `env:` argument, has changed")


def require_same_revisions(graph: Graph, manifests: list[Manifest | None]) -> None:
    for node, manifest in zip(graph.sinks, manifests, strict=True):
        run = graph.runs[node.name]
        if (
            manifest
            and graph.config.if_changed == "error"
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
