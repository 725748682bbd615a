"""From a checked config to published outputs."""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from recordmill import pandas_import
from recordmill.contracts import Output, Source, Split
from recordmill.engine.exports import is_as_published
from recordmill.engine.job import output_fingerprint
from recordmill.engine.operators import Deliver
from recordmill.engine.passes.stream_one_shard import stream_one_shard
from recordmill.engine.plan import Node
from recordmill.engine.tasks import ledger
from recordmill.engine.tasks.chunk import CHUNK_BYTES, pack
from recordmill.engine.tasks.stages import Items
from recordmill.engine.tasks.task import Task
from recordmill.errors import DataError, OutputConflictError, StorageError, WrongGuessError
from recordmill.io_connectors.datasets.manifest import read_manifest
from recordmill.pipelines import incremental, staging
from recordmill.pipelines.config.loading import Config
from recordmill.pipelines.graph import Graph, recipe_of
from recordmill.pipelines.signals import sigterm_as_interrupt
from recordmill.pipelines.summary import OnProgress, Summary

if TYPE_CHECKING:
    from recordmill.pipelines.execution import Execution
    from recordmill.pipelines.runners.base import Runner


@dataclass(frozen=True)
class Settings:
    workers: int | None = None
    overwrite: bool = False
    staging: str | os.PathLike[str] | None = None
    limit: int | None = None
    beam_options: Sequence[str] = ()
    force: bool = False
    on_progress: OnProgress | None = None


def run_config(config: Config, settings: Settings) -> Summary:
    with sigterm_as_interrupt(), _Driver(settings) as driver:
        for node in (node for node in config.nodes if node.is_source):
            driver.callback(node.spec._release)
        if config.incremental:
            return driver.add_new_files(config)
        return driver.run(Graph(config, settings.limit))


class _StaleWorkError(Exception):
    """What an earlier run left cannot be used, as after a loss of power."""


class _Driver(contextlib.ExitStack):
    """It imports Beam only once there is work to do, which spares a run that is up to date."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings
        self._started = time.monotonic()
        self._started_afresh = False
        # Wrong settings are refused even then.
        is_usual = not settings.beam_options and (settings.workers is None or settings.workers > 0)
        self._chosen = None if is_usual else self._choose_runner()

    def _choose_runner(self) -> Runner:
        with pandas_import.left_out():
            from recordmill.pipelines.runners.choosing import choose_runner

        settings = self._settings
        return self.enter_context(choose_runner(settings.beam_options, settings.workers))

    @property
    def _runner(self) -> Runner:
        self._chosen = self._chosen or self._choose_runner()
        return self._chosen

    def _execution(self, *arguments: Any, **settings: Any) -> Execution:
        from recordmill.pipelines.execution import Execution

        return Execution(self._runner, *arguments, **settings)

    def add_new_files(self, config: Config) -> Summary:
        incremental.check_incremental(config)
        limit = self._settings.limit
        if self._settings.force and not self._settings.overwrite:
            self._settings = replace(self._settings, overwrite=_holds_only_own(config, limit))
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
        graph = Graph(increment.config, limit, increment.first_split)
        check = functools.partial(incremental.require_same_schemas, graph, increment.manifests)
        summary = self.run(graph, check)
        if increment.catching_up and incremental.next_increment(config, graph.recipe).config:
            return self.add_new_files(config)
        return summary

    def run(self, graph: Graph, check: Callable[[], None] | None = None) -> Summary:
        outputs = self._published(graph)
        if self._settings.force:
            self._refuse_second_append(graph)
        elif outputs and _exports_are_as_published(graph):
            return self._summary(outputs, None, [])
        while True:
            try:
                return self._attempt(graph, check, owns_exports=bool(outputs))
            except _StaleWorkError:
                continue
            except WrongGuessError:
                guessed = [node for node in graph.sources if graph.plans[node.name].guessed]
                if not guessed:
                    raise
            for node in guessed:
                while graph.plans[node.name].guessed:
                    self._survey(graph, node)

    def _published(self, graph: Graph) -> list[Output] | None:
        outputs = []
        for number, node in enumerate(graph.sinks):
            fingerprint = output_fingerprint(graph.fingerprint, number)
            output, overwrite = node.spec.published(fingerprint), self._settings.overwrite
            if output is None or (overwrite and not node.spec._is_intact(fingerprint)):
                return None
            outputs.append(output)
        return outputs

    def _refuse_second_append(self, graph: Graph) -> None:
        for number, node in enumerate(graph.sinks):
            appends = node.spec._abilities.appends and not self._settings.overwrite
            if appends and node.spec.published(output_fingerprint(graph.fingerprint, number)):
                raise OutputConflictError(
                    f"--force cannot take back the rows that this job has appended to "
                    f"{node.spec.destination}. Use `mode: overwrite_partitions`, or add "
                    "--overwrite to replace the whole table."
                )

    def _attempt(
        self, graph: Graph, check: Callable[[], None] | None, owns_exports: bool
    ) -> Summary:
        plan = stream_one_shard(graph.plan, self._runner.threads)
        # What a run with other stages has left is of no use.
        afresh = self._settings.force or plan is not graph.plan
        with (
            staging.for_job(graph, self._settings.staging, afresh) as place,
            self._execution(
                place.folder,
                self._settings.on_progress,
                place.resumable,
                overwrite=self._settings.overwrite,
                force=self._settings.force,
                fingerprint=graph.fingerprint,
                recipe=graph.recipe if graph.config.incremental else None,
                split_range=graph.split_range,
                owns_exports=owns_exports,
            ) as execution,
        ):
            job = execution.job
            job.duties.checks["unchanged input"] = lambda _: _require_unchanged(graph)
            receipts = job.add(plan)
            place.claim()
            if check:
                # Only once all rows are read is a guessed schema known to be right.
                job.duties.checks["same schemas"] = lambda _: check()
            try:
                outputs, tally = execution.publish(receipts)
            except StorageError as failure:
                if execution.resumed and not failure._spares_work and not self._started_afresh:
                    self._started_afresh = True
                    raise _StaleWorkError from failure
                raise
        return self._summary(outputs, tally, [node.name for node in graph.nodes])

    def _survey(self, graph: Graph, node: Node) -> None:
        plan = graph.plans[node.name]
        with (
            staging.for_survey(graph, self._settings.staging, self._runner.is_local) as folder,
            self._execution(folder) as execution,
        ):
            tasks = Items(given=pack(plan.splits, lambda split: split.size, CHUNK_BYTES))
            survey = functools.partial(_survey_splits, node.spec)
            (findings,) = execution.run([execution.job.stages.run(tasks, node.name, survey)])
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
            | {kind: fact for (label, kind), fact in tally.facts.items() if label == name}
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


def _holds_only_own(config: Config, limit: int | None) -> bool:
    """Whether an incremental config's outputs hold nothing but what it has put there itself."""
    found = (read_manifest(node.spec.path) for node in config.nodes if node.is_sink)
    return all(one is None or one.recipe == recipe_of(config, limit) for one in found)


def _exports_are_as_published(graph: Graph) -> bool:
    delivers = [root.operator for root in graph.plan.roots if isinstance(root.operator, Deliver)]
    fingerprints = [output_fingerprint(graph.fingerprint, n) for n in range(len(delivers))]
    for path, export in graph.plan.duties.exports.items():
        checksums = [
            checksum
            for number, deliver in enumerate(delivers)
            for name, file in deliver.lineage.attachments_by_name().items()
            if file == export.file
            and deliver.sink
            and (checksum := deliver.sink._attached_checksum(name, fingerprints[number]))
        ]
        if not is_as_published(path, checksums, fingerprints[0]):
            return False
    return True


def _require_unchanged(graph: Graph) -> None:
    for node in graph.sources:
        node.spec.check_unchanged(graph.plans[node.name])


def _survey_splits(source: Source, splits: Sequence[Split], _: Task) -> list[Any]:
    return [source.survey(split) for split in splits]
