"""`run`: from a config to published outputs."""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from recordmill.contracts import Output, Run
from recordmill.errors import DataError, StorageError, WrongGuessError
from recordmill.io_connectors import storage
from recordmill.io_connectors.file_sink import FileSink
from recordmill.io_connectors.verify import verify_checksums
from recordmill.options import absolute
from recordmill.pipelines import incremental
from recordmill.pipelines.config import Config, ConfigSource, Node, load_config
from recordmill.pipelines.execution import (
    Execution,
    OnProgress,
    scratch_folder,
    sigterm_as_interrupt,
)
from recordmill.pipelines.graph import Graph, recipe_of
from recordmill.pipelines.runners import Runner, choose_runner
from recordmill.pipelines.summary import Summary
from recordmill.transforms.engine import ledger
from recordmill.transforms.engine.chunk import Chunk, SourceOrigin
from recordmill.transforms.engine.flow import stage, start
from recordmill.transforms.engine.hashing import digest
from recordmill.transforms.engine.task import Task
from recordmill.transforms.read import plan_chunks
from recordmill.transforms.write import output_fingerprint
from recordmill.version import VERSION


def run(
    config: ConfigSource,
    params: Mapping[str, Any] | None = None,
    *,
    workers: int | None = None,
    overwrite: bool = False,
    staging: str | os.PathLike[str] | None = None,
    limit: int | None = None,
    beam_options: Sequence[str] = (),
) -> Summary:
    """Runs a config: a YAML file, the name of a ready-made one, or the same as a dict.

    `workers` is the number of local threads, by default one for each core. `staging` is where
    rows are spilled, by default inside the first output. `limit` reads only that many rows of
    each source, as a trial. `beam_options` are Beam's own flags, such as `--runner=DaskRunner`.
    """
    settings = Settings(workers, overwrite, staging, limit, beam_options)
    return run_config(load_config(config, params), settings)


@dataclass(frozen=True)
class Settings:
    workers: int | None = None
    overwrite: bool = False
    staging: str | os.PathLike[str] | None = None
    limit: int | None = None
    beam_options: Sequence[str] = ()
    on_progress: OnProgress | None = None


def run_config(config: Config, settings: Settings) -> Summary:
    with sigterm_as_interrupt(), choose_runner(settings.beam_options, settings.workers) as runner:
        driver = _Driver(runner, settings)
        if config.incremental:
            return driver.add_new_files(config)
        return driver.run(Graph(config, settings.limit))


class _Driver:
    def __init__(self, runner: Runner, settings: Settings) -> None:
        self._runner = runner
        self._settings = settings
        self._started = time.monotonic()

    def add_new_files(self, config: Config) -> Summary:
        incremental.check_incremental(config)
        limit = self._settings.limit
        if self._settings.overwrite:
            return self.run(Graph(config, limit))
        increment = incremental.next_increment(config, recipe_of(config, limit))
        if increment.config is None:
            sinks = (node.spec for node in config.nodes if node.is_sink)
            pairs = zip(sinks, increment.manifests, strict=True)
            outputs = [
                manifest and sink.published(manifest.fingerprint) for sink, manifest in pairs
            ]
            if not all(outputs):
                raise DataError("an output has lost a shard. Rebuild it with --overwrite.")
            return self._summary([output for output in outputs if output], None, [])
        graph = Graph(increment.config, limit)
        check = functools.partial(incremental.require_same_schemas, graph, increment.manifests)
        summary = self.run(graph, check)
        if increment.catching_up and incremental.next_increment(config, graph.recipe).config:
            return self.add_new_files(config)
        return summary

    def run(self, graph: Graph, check: Callable[[], None] | None = None) -> Summary:
        if outputs := self._published(graph):
            return self._summary(outputs, None, [])
        while True:
            try:
                return self._attempt(graph, check)
            except WrongGuessError:
                guessed = [node for node in graph.sources if graph.plans[node.name].guessed]
                if not guessed:
                    raise
            for node in guessed:
                while graph.plans[node.name].guessed:
                    self._survey(graph, node)

    def _published(self, graph: Graph) -> list[Output] | None:
        fitted = [node.spec.path for node in graph.nodes if getattr(node.spec, "fit_on", None)]
        if not all(storage.exists(path) for path in fitted if path):
            return None
        outputs = []
        for number, node in enumerate(graph.sinks):
            output = node.spec.published(output_fingerprint(graph.fingerprint, number))
            if output is None or (self._settings.overwrite and _needs_rewriting(node.spec)):
                return None
            outputs.append(output)
        return outputs

    def _attempt(self, graph: Graph, check: Callable[[], None] | None) -> Summary:
        with (
            self._workspace_folder(graph) as (folder, claim),
            Execution(
                self._runner,
                folder,
                self._settings.on_progress,
                seed=graph.config.seed,
                overwrite=self._settings.overwrite,
                fingerprint=graph.fingerprint,
                recipe=graph.recipe if graph.config.incremental else None,
            ) as execution,
        ):
            graph.build(execution.pipeline)
            claim()
            execution.job.checks.insert(0, lambda _: _require_unchanged(graph))
            if check:
                # Only once all rows are read is a guessed schema known to be right.
                execution.job.checks.append(lambda _: check())
            outputs, tally = execution.publish()
        return self._summary(outputs, tally, [node.name for node in graph.nodes])

    @contextlib.contextmanager
    def _workspace_folder(self, graph: Graph) -> Iterator[tuple[str, Any]]:
        """The folder, and a call that clears what killed runs left, once the outputs are locked.

        A rerun finds the same folder, and the finished tasks in it, only where an output's lock
        keeps two runs apart.
        """
        staging = self._settings.staging
        files = [
            (n, node.spec) for n, node in enumerate(graph.sinks) if isinstance(node.spec, FileSink)
        ]
        if not files:
            yield scratch_folder(staging), lambda: None
            return
        number, sink = files[0]
        if staging:
            parent = f"{absolute(staging)}/recordmill-{digest(sink.path)[:16]}"
        else:
            run = Run(id="", fingerprint=output_fingerprint(graph.fingerprint, number))
            parent = f"{sink.staging_folder(run)}/work"
        plans = [(str(plan.schema), repr(plan.splits)) for plan in graph.plans.values()]
        name = digest(VERSION, graph.fingerprint, plans)[:16]
        try:
            yield f"{parent}/{name}", functools.partial(_clear_others, parent, name)
        finally:
            storage.remove_if_empty(parent)

    def _survey(self, graph: Graph, node: Node) -> None:
        plan = graph.plans[node.name]
        with self._survey_folder(graph) as folder, Execution(self._runner, folder) as execution:
            chunks = start(execution.pipeline, plan_chunks(node.name, node.spec, plan, plan.schema))
            (findings,) = execution.run([stage(chunks, node.name, _survey_chunk)])
        graph.replan(node.name, node.spec.revise(plan, [one for some in findings for one in some]))

    @contextlib.contextmanager
    def _survey_folder(self, graph: Graph) -> Iterator[str]:
        sink = next((node.spec for node in graph.sinks if isinstance(node.spec, FileSink)), None)
        if self._settings.staging or self._runner.is_local or sink is None:
            yield scratch_folder(self._settings.staging)
            return
        # The output is the one place that a cluster's workers are known to reach.
        run = Run(id=os.urandom(16).hex(), fingerprint=graph.fingerprint, overwrite=True)
        ticket = sink.begin(run, next(iter(graph.schemas.values())))
        try:
            yield scratch_folder(sink.staging_folder(run))
        finally:
            sink.abort(ticket)

    def _summary(
        self, outputs: list[Output], tally: ledger.Tally | None, names: list[str]
    ) -> Summary:
        seconds = round(time.monotonic() - self._started, 3)
        if tally is None:
            return Summary(status="up_to_date", outputs=outputs, seconds=seconds)
        steps = [
            {"name": name, "seconds": round(tally.seconds[name], 3)}
            | {kind: count for (label, kind), count in tally.counts.items() if label == name}
            for name in names
        ]
        return Summary(
            status="written",
            rows_read=tally.total(ledger.READ) - tally.total(ledger.SKIPPED),
            rows_filtered=tally.total(ledger.FILTERED),
            rows_rejected=tally.total(ledger.REJECTED),
            outputs=outputs,
            warnings=list(dict.fromkeys(tally.messages())),
            seconds=seconds,
            steps=steps,
        )


def _needs_rewriting(sink: Any) -> bool:
    if not isinstance(sink, FileSink):
        # A table that a run appended to holds other rows too.
        return True
    try:
        verify_checksums(sink.path)
    except DataError:
        return True
    return False


def _require_unchanged(graph: Graph) -> None:
    for node in graph.sources:
        node.spec.check_unchanged(graph.plans[node.name])


def _clear_others(parent: str, name: str) -> None:
    # Task results are pickles, so a folder that someone else made in /tmp must not be trusted.
    owner = (storage.info(parent) or {}).get("uid") if storage.is_local(parent) else None
    if owner not in (None, os.getuid()):
        raise StorageError(f"{parent} belongs to another user. Remove it, or change --staging.")
    for other in storage.children(parent).keys() - {name}:
        storage.remove_tree(f"{parent}/{other}")


def _survey_chunk(chunk: Chunk, _: Task) -> list[Any]:
    origins = [origin for origin in chunk.origins if isinstance(origin, SourceOrigin)]
    return [origin.source.survey(origin.split) for origin in origins]
