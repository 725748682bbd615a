"""`run`: from a config to published outputs."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from recordmill.contracts import Output
from recordmill.engine import ledger
from recordmill.engine.chunk import Chunk, SourceOrigin
from recordmill.engine.flow import stage, start
from recordmill.engine.task import Task
from recordmill.errors import DataError, WrongGuessError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.file_sink import FileSink
from recordmill.io_connectors.verify import verify_checksums
from recordmill.pipelines import incremental, staging
from recordmill.pipelines.config.loading import Config, ConfigSource, Node, load_config
from recordmill.pipelines.execution import (
    Execution,
    OnProgress,
    sigterm_as_interrupt,
)
from recordmill.pipelines.graph import Graph, recipe_of
from recordmill.pipelines.runners.base import Runner, choose_runner
from recordmill.pipelines.summary import Summary
from recordmill.transforms.read import plan_chunks
from recordmill.transforms.write import output_fingerprint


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
            staging.for_job(graph, self._settings.staging) as (folder, claim),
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

    def _survey(self, graph: Graph, node: Node) -> None:
        plan = graph.plans[node.name]
        with (
            staging.for_survey(graph, self._settings.staging, self._runner.is_local) as folder,
            Execution(self._runner, folder) as execution,
        ):
            chunks = start(execution.pipeline, plan_chunks(node.name, node.spec, plan, plan.schema))
            (findings,) = execution.run([stage(chunks, node.name, _survey_chunk)])
        graph.replan(node.name, node.spec.revise(plan, [one for some in findings for one in some]))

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


def _survey_chunk(chunk: Chunk, _: Task) -> list[Any]:
    origins = [origin for origin in chunk.origins if isinstance(origin, SourceOrigin)]
    return [origin.source.survey(origin.split) for origin in origins]
