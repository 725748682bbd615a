"""Running one pipeline under supervision: progress, failure, signals, the commit and clean-up."""

from __future__ import annotations

import contextlib
import functools
import pickle
import threading
import uuid
from collections.abc import Sequence
from typing import Any

from recordmill.contracts import Output
from recordmill.engine.commit import publish
from recordmill.engine.job import Job
from recordmill.engine.runtime.metrics import Metrics
from recordmill.engine.runtime.stages import Deferred, barrier
from recordmill.engine.runtime.staging_area import CancelledError, StagingArea
from recordmill.errors import RecordmillError, StorageError
from recordmill.io_connectors import storage
from recordmill.io_connectors.storage.retries import is_transient, no_retries
from recordmill.pipelines.beam.runners.base import Runner, RunnerError
from recordmill.pipelines.summary import OnProgress, Progress

_STOP_SECONDS = 10.0


class Execution:
    """Add to `job`, then `run` or `publish`. Leaving the block drops all that is staged.

    If a rerun will find the folder, it is `resumable`, and stays after a fault that may pass.
    """

    def __init__(
        self,
        runner: Runner,
        folder: str,
        on_progress: OnProgress | None = None,
        resumable: bool = False,
    ) -> None:
        self._resumable = resumable
        self.resumed = False
        self._runner = runner
        self._on_progress = on_progress
        self._opened = False
        self.pipeline = runner.new_pipeline()
        self.staging_area = StagingArea(folder, uuid.uuid4().hex, resources=runner.resources())
        self.job = Job(self.staging_area)
        self.lowering = runner.new_lowering(self.job.stages)

    def __enter__(self) -> Execution:
        return self

    def __exit__(self, _: object, failure: BaseException | None, __: object) -> None:
        self.lowering.stop()
        # After a long wait for the store, another for each thing to clear would help no one.
        is_urgent = failure and (_is_outage(failure) or not isinstance(failure, Exception))
        with no_retries() if is_urgent else contextlib.nullcontext():
            keeps_work = self._is_worth_keeping(failure)
            # Until the outputs are locked, the folder may be another run's.
            if self._opened and not keeps_work:
                with contextlib.suppress(StorageError):
                    self.staging_area.remove()
            publish.abort(self.job.writes, keeps_work)
        if failure and keeps_work:
            failure.args = (f"{str(failure).rstrip('.')}. A rerun will keep the finished work.",)

    def _is_worth_keeping(self, failure: BaseException | None) -> bool:
        if not (self._opened and self._resumable and getattr(failure, "is_resumable", False)):
            return False
        with contextlib.suppress(StorageError):
            return self.staging_area.has_finished_tasks()
        return True

    def open(self) -> None:
        if not self._opened:
            self._opened = True
            self.staging_area.open()
            self.resumed = self._resumable and self.staging_area.has_finished_tasks()

    def run(self, results: Sequence[Deferred]) -> list[list[Any]]:
        """Runs the pipeline, and returns each of the `results`."""
        path = f"{self.staging_area.folder}/{self.staging_area.run_id}/results"
        self.open()
        self.lowering.close()
        # Dask runs only a pipeline's last step, so everything ends in this one.
        self.lowering.once(
            self.pipeline, barrier(functools.partial(_save, path), *results), "commit"
        )
        self.job.ship()
        self._runner.check_workers(self.staging_area)
        self.lowering.start(self.pipeline, self.job.bytes_to_read)
        self._supervise()
        self.lowering.release()
        values: list[list[Any]] = pickle.loads(storage.read_bytes(path))
        return values

    def publish(
        self, receipts: Sequence[Deferred], also_run: Sequence[Deferred] = ()
    ) -> tuple[list[Output], Metrics]:
        results = self.run([*receipts, *also_run])[: len(receipts)]
        writes, effects, tidy = self.job.writes, self.job.effects, self.lowering.remove_spills
        return publish.publish(self.staging_area, writes, results, effects, tidy)

    def _supervise(self) -> None:
        # Beam blocks, so it runs on a thread while this one reports progress and takes signals.
        ended = threading.Event()
        raised: list[BaseException] = []

        def end(failure: BaseException | None) -> None:
            raised.extend([failure] if failure else [])
            ended.set()

        def run() -> None:
            try:
                self._runner.run(self.pipeline)
                end(None)
            except BaseException as failure:
                end(failure)

        thread = threading.Thread(target=run, name="beam", daemon=True)
        try:
            self._start()
            thread.start()
            while not ended.wait(self.staging_area.heartbeat_seconds):
                self._report_progress()
                # A cluster would try the failed task again and again.
                if not self._runner.is_local and self.staging_area.is_stopped():
                    raise self.staging_area.failure() or CancelledError("the job was stopped.")
        except BaseException:
            with no_retries():
                self.staging_area.cancel()
            self._runner.cancel()
            if thread.ident:
                thread.join(_STOP_SECONDS)
            raise
        if raised:
            error = self.staging_area.failure() or _as_error(raised[0])
            self.staging_area.cancel()
            raise error from (error.__cause__ or (None if error is raised[0] else raised[0]))

    def _start(self) -> None:
        try:
            self._runner.start(self.pipeline)
        except Exception as failure:
            raise _as_error(failure) from failure

    def _report_progress(self) -> None:
        if self._on_progress:
            with contextlib.suppress(StorageError):
                counts = self.staging_area.progress()
                self._on_progress(Progress(bytes_to_read=self.job.bytes_to_read, **counts))


def _as_error(failure: BaseException) -> RecordmillError:
    if isinstance(failure, RecordmillError):
        return failure
    # Beam sends a worker's whole traceback as the message; its last line is the cause.
    last_line = (str(failure).strip().splitlines() or [""])[-1]
    return RunnerError(f"the run failed: {type(failure).__name__}: {last_line[:500]}")


def _is_outage(failure: BaseException) -> bool:
    return isinstance(failure, StorageError) and is_transient(failure)


def _save(path: str, *results: list[Any]) -> list[Any]:
    storage.write_bytes(path, pickle.dumps(list(results)))
    return []
