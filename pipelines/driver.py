"""From a pipeline to published outputs. Every front end that commits runs through here."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gc
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

from recordmill import pandas_import, resources, signals
from recordmill.contracts import Source, Split
from recordmill.engine.commit.artifacts import refuse_foreign_files
from recordmill.engine.commit.effects import Check, Effects
from recordmill.engine.logical.pipeline import Node, Pipeline
from recordmill.engine.physical.endpoints import Scan
from recordmill.engine.physical.plan import walk
from recordmill.engine.physical.rules.skip_by_statistics import skip_by_statistics
from recordmill.engine.planner import Planner
from recordmill.engine.runtime.partition_spec import pack
from recordmill.engine.runtime.scheduler import head_start
from recordmill.engine.runtime.stages import Deferred
from recordmill.engine.runtime.task import Task
from recordmill.errors import LostEntryError, StorageError, WrongGuessError
from recordmill.pipelines import staging
from recordmill.pipelines.beam.runners.quiet import not_interactive, quiet_beam
from recordmill.pipelines.job_plan import JobPlan
from recordmill.pipelines.reruns.work import Work, pending_work
from recordmill.pipelines.settings import Settings
from recordmill.pipelines.summary import Summary, summarise
from recordmill.source_protocols import HoldsSnapshot

if TYPE_CHECKING:
    from recordmill.pipelines.beam.execution import Execution
    from recordmill.pipelines.beam.runners.base import Runner

# Beam imports them for connectors of its own, which a local job never uses.
_BEAMS_CONNECTORS = ("boto3", "azure", "bson", "pymongo", "apache_beam.io.gcp.bigquery")


def run_pipeline(pipeline: Pipeline, settings: Settings) -> Summary:
    with Driver(settings) as driver:
        driver.release_at_end(pipeline.nodes)
        return driver.run(pipeline)


class _StaleWorkError(Exception):
    """What an earlier run left cannot be used, as after a loss of power."""


class Driver(contextlib.ExitStack):
    """Finds out what is left to do, runs that on Beam, and commits.

    It starts again where a task finds that a source's schema was guessed wrong. It imports Beam
    only once there is work, which spares a job that is up to date.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings
        self._started = time.monotonic()
        self._started_afresh = False
        self._chosen: Runner | None = None
        self._caching = settings.caching()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as undo:
            undo.push(self)
            self.enter_context(signals.ending_the_run())
            self.enter_context(self._settings.resources().in_use())
            if self._settings.beam_options:
                # Now, so that a job that is up to date refuses wrong ones too.
                self._chosen = self._choose_runner()
            undo.pop_all()
        return self

    def _choose_runner(self) -> Runner:
        settings = self._settings
        self.enter_context(quiet_beam())
        unused = () if settings.beam_options else _BEAMS_CONNECTORS
        with pandas_import.left_out(*unused), _no_garbage_collection():
            from recordmill.pipelines.beam.runners.choosing import choose_runner

        self.enter_context(not_interactive())
        return self.enter_context(choose_runner(settings.beam_options, settings.workers))

    @property
    def _runner(self) -> Runner:
        self._chosen = self._chosen or self._choose_runner()
        return self._chosen

    def execution(self, folder: str, resumable: bool = False) -> Execution:
        runner = self._runner
        from recordmill.pipelines.beam.execution import Execution

        return Execution(runner, folder, self._settings.on_progress, resumable)

    def release_at_end(self, nodes: Sequence[Node]) -> None:
        """`nodes` may grow until then."""

        @self.callback
        def release() -> None:
            for node in (node for node in nodes if isinstance(node.spec, HoldsSnapshot)):
                node.spec.release()

    def run(self, pipeline: Pipeline, planner: Planner | None = None) -> Summary:
        """`planner` may have planned its sources already."""
        work = pending_work(pipeline, self._settings, planner)
        if work.job is None:
            return Summary(status="up_to_date", outputs=work.outputs, seconds=self._seconds)
        while work.job is not None:
            summary = self._build(work, work.job)
            if not work.is_catching_up:
                break
            work = pending_work(pipeline, self._settings)
        return summary

    def run_within(self, execution: Execution, job: JobPlan, others: Sequence[Deferred]) -> Summary:
        """In a Beam pipeline that has steps of the user's own. It runs once, whatever is there."""
        receipts = self._add(execution, Work(self._settings, job), job)
        return summarise(job.logical.nodes, *execution.publish(receipts, others), self._seconds)

    def _build(self, work: Work, job: JobPlan) -> Summary:
        caching = self._caching
        wrong = caching.wrong_guesses(job.physical) if caching else []
        if caching:
            self.callback(caching.tidy)
        while True:
            for node in wrong:
                while job.planner.sources[node.name].guessed:
                    self._survey(work, job, node)
            job, wrong = job.replanned() if wrong else job, []
            try:
                physical = skip_by_statistics(job.physical)
                physical = caching.rewrite(physical) if caching else physical
                return self._attempt(work, dataclasses.replace(job, physical=physical))
            except _StaleWorkError:
                continue
            except LostEntryError:
                assert caching
                caching.recover()
            except WrongGuessError:
                if not (wrong := [node for node in job.sources if node.scan.plan.guessed]):
                    raise
                if caching:
                    caching.note_wrong_guesses(job.physical, wrong)

    def _attempt(self, work: Work, job: JobPlan) -> Summary:
        with (
            self._head_start(job),
            staging.for_job(job, work.settings.staging, work.settings.force) as folder,
            self.execution(folder.path, folder.resumable) as execution,
        ):
            receipts = self._add(execution, work, job)
            folder.claim()
            try:
                published = execution.publish(receipts)
            except StorageError as failure:
                if execution.resumed and not failure.is_resumable and not self._started_afresh:
                    self._started_afresh = True
                    raise _StaleWorkError from failure
                raise
        outlooks = self._caching.outlooks if self._caching else {}
        return summarise(job.logical.nodes, *published, self._seconds, outlooks)

    def _head_start(self, job: JobPlan) -> contextlib.AbstractContextManager[None]:
        if self._settings.beam_options:
            return contextlib.nullcontext()
        scans = (node for node in walk(job.physical.roots) if isinstance(node.operator, Scan))
        holds_gil = any(getattr(n.operator, "holds_gil", False) for n in walk(job.physical.roots))
        return head_start(sum(node.size for node in scans), holds_gil)

    def _add(self, execution: Execution, work: Work, job: JobPlan) -> list[Deferred]:
        plan = job.physical
        if not (work.settings.overwrite or work.owns_artifacts):
            refuse_foreign_files(plan.effects.artifacts)
        # Only once all rows are read is a guessed schema known to be right.
        last: dict[str, Check] = {"schemas": lambda _: work.check(job)}
        first = Effects(checks={"unchanged input": lambda _: _require_unchanged(job)})
        plan = plan.but(effects=first | plan.effects | Effects(checks=last))
        return execution.job.add(plan, {name: job.run(name, work.settings) for name in job.runs})

    def _survey(self, work: Work, job: JobPlan, node: Node) -> None:
        guess = job.planner.sources[node.name]
        with (
            staging.for_survey(job, work.settings, self._runner.is_local) as folder,
            self.execution(folder) as execution,
        ):
            groups = pack(guess.splits, lambda split: split.size, resources.sizes().partition)
            survey = functools.partial(_survey_splits, node.spec)
            stage = execution.job.stages.run(Deferred(given=groups), node.name, survey)
            (by_task,) = execution.run([stage])
        findings = [finding for findings in by_task for finding in findings]
        job.planner.sources[node.name] = node.spec.revise(guess, findings)

    @property
    def _seconds(self) -> float:
        return round(time.monotonic() - self._started, 3)


@contextlib.contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Importing Beam makes a million objects and no garbage. Looking for some costs a third."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if pandas_import.is_hidden():
            # The process is the command's own.
            gc.freeze()
        if was_enabled:
            gc.enable()


def _require_unchanged(job: JobPlan) -> None:
    for node in job.sources:
        node.spec.check_unchanged(job.planner.sources[node.name])


def _survey_splits(source: Source, splits: Sequence[Split], _: Task) -> list[Any]:
    return [source.survey(split) for split in splits]
