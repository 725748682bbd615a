"""From a checked config to published outputs."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from recordmill import pandas_import, resources, signals
from recordmill.contracts import Output, Source, Split
from recordmill.engine.logical.plan import Node
from recordmill.engine.physical.endpoints import Scan
from recordmill.engine.physical.plan import walk
from recordmill.engine.runtime.metrics import FILTERED, READ, REJECTED, SKIPPED, Metrics
from recordmill.engine.runtime.partition_spec import pack
from recordmill.engine.runtime.scheduler import head_start
from recordmill.engine.runtime.stages import Deferred
from recordmill.engine.runtime.task import Task
from recordmill.errors import StorageError, WrongGuessError
from recordmill.pipelines import staging
from recordmill.pipelines.beam.runners.quiet import quiet_beam
from recordmill.pipelines.config.loading import Config
from recordmill.pipelines.graph import Graph
from recordmill.pipelines.reruns.finished import run_with
from recordmill.pipelines.reruns.work import Work, pending_work
from recordmill.pipelines.settings import Settings
from recordmill.pipelines.summary import Summary
from recordmill.source_protocols import HoldsSnapshot

if TYPE_CHECKING:
    from recordmill.pipelines.beam.execution import Execution
    from recordmill.pipelines.beam.runners.base import Runner


def run_config(config: Config, settings: Settings) -> Summary:
    with signals.ending_the_run(), settings.resources().in_use(), _Driver(settings) as driver:
        for node in (node for node in config.nodes if isinstance(node.spec, HoldsSnapshot)):
            driver.callback(node.spec.release)
        return driver.run(config)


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
        self.enter_context(quiet_beam())
        with pandas_import.left_out():
            from recordmill.pipelines.beam.runners.choosing import choose_runner

        settings = self._settings
        return self.enter_context(choose_runner(settings.beam_options, settings.workers))

    @property
    def _runner(self) -> Runner:
        self._chosen = self._chosen or self._choose_runner()
        return self._chosen

    def _execution(self, *arguments: Any, **settings: Any) -> Execution:
        runner = self._runner
        from recordmill.pipelines.beam.execution import Execution

        return Execution(runner, *arguments, **settings)

    def run(self, config: Config) -> Summary:
        asked = self._settings
        work = pending_work(config, asked)
        if work.graph is None:
            return self._summary(work.outputs, None, [])
        while work.graph is not None:
            self._settings = work.settings
            summary = self._build(work, work.graph)
            if not work.is_catching_up:
                break
            work = pending_work(config, asked)
        return summary

    def _build(self, work: Work, graph: Graph) -> Summary:
        while True:
            try:
                return self._attempt(graph, work.check, work.owns_exports)
            except _StaleWorkError:
                continue
            except WrongGuessError:
                guessed = [node for node in graph.sources if graph.plans[node.name].guessed]
                if not guessed:
                    raise
            for node in guessed:
                while graph.plans[node.name].guessed:
                    self._survey(graph, node)

    def _attempt(
        self, graph: Graph, check: Callable[[], None] | None, owns_exports: bool
    ) -> Summary:
        nodes = [] if self._settings.beam_options else walk(graph.plan.roots)
        with (
            head_start(
                sum(node.size for node in nodes if isinstance(node.operator, Scan)),
                any(getattr(node.operator, "holds_gil", False) for node in nodes),
            ),
            staging.for_job(graph, self._settings.staging, self._settings.force) as place,
            self._execution(
                place.folder,
                self._settings.on_progress,
                place.resumable,
                overwrite=self._settings.overwrite,
                force=self._settings.force,
                discard=self._settings.discard,
                runs=graph.runs,
                recipe=graph.recipe if graph.config.incremental else None,
                split_range=graph.split_range,
                owns_exports=owns_exports,
            ) as execution,
        ):
            job = execution.job
            job.duties.checks["unchanged input"] = lambda _: _require_unchanged(graph)
            receipts = job.add(graph.plan)
            place.claim()
            if check:
                # Only once all rows are read is a guessed schema known to be right.
                job.duties.checks["same schemas"] = lambda _: check()
            try:
                outputs, metrics = execution.publish(receipts)
            except StorageError as failure:
                if execution.resumed and not failure.is_resumable and not self._started_afresh:
                    self._started_afresh = True
                    raise _StaleWorkError from failure
                raise
        return self._summary(outputs, metrics, [node.name for node in graph.nodes])

    def _survey(self, graph: Graph, node: Node) -> None:
        plan = graph.plans[node.name]
        run_for = functools.partial(run_with, graph, self._settings)
        with (
            staging.for_survey(
                graph, self._settings.staging, self._runner.is_local, run_for
            ) as folder,
            self._execution(folder) as execution,
        ):
            tasks = Deferred(
                given=pack(plan.splits, lambda split: split.size, resources.sizes().partition)
            )
            survey = functools.partial(_survey_splits, node.spec)
            (findings,) = execution.run([execution.job.stages.run(tasks, node.name, survey)])
        graph.replan(node.name, node.spec.revise(plan, [one for some in findings for one in some]))

    def _summary(self, outputs: list[Output], metrics: Metrics | None, names: list[str]) -> Summary:
        seconds = round(time.monotonic() - self._started, 3)
        if metrics is None:
            return Summary(status="up_to_date", outputs=outputs, seconds=seconds)
        steps = [
            {"name": name, "seconds": round(metrics.seconds[name], 3)}
            | {kind: count for (label, kind), count in metrics.counts.items() if label == name}
            | {kind: fact for (label, kind), fact in metrics.facts.items() if label == name}
            for name in names
        ]
        return Summary(
            status="written",
            rows_read=metrics.total(READ) - metrics.total(SKIPPED),
            rows_filtered=metrics.total(FILTERED),
            rows_rejected=metrics.total(REJECTED),
            outputs=outputs,
            warnings=list(dict.fromkeys(metrics.messages())),
            seconds=seconds,
            steps=steps,
        )


def _require_unchanged(graph: Graph) -> None:
    for node in graph.sources:
        node.spec.check_unchanged(graph.plans[node.name])


def _survey_splits(source: Source, splits: Sequence[Split], _: Task) -> list[Any]:
    return [source.survey(split) for split in splits]
