"""Choosing and preparing the Beam runner."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import shlex
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    DirectOptions,
    PipelineOptions,
    PortableOptions,
    StandardOptions,
)

from recordmill.engine.tasks.workspace import Workspace
from recordmill.errors import ConfigError, RecordmillError

_LOCAL = ("direct", "switchingdirect", "fnapi", "bundlebaseddirect")
_WITH_JOB_SERVER = ("flink", "spark", "prism")


def cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def _checking_options() -> Iterator[None]:
    try:
        yield
    except (ValueError, ImportError, SystemExit) as invalid:
        raise ConfigError(f"Beam refuses its options: {invalid}") from invalid


def parsed(flags: Sequence[str], kind: type[PipelineOptions]) -> Any:
    """The flags as Beam itself will read them."""
    with _checking_options():
        return kind(list(flags))


class Runner(contextlib.ExitStack):
    """Any runner that Beam knows by name, with Beam's flags passed through."""

    lanes: int | None = None
    is_local = False

    def __init__(self, flags: Sequence[str]) -> None:
        super().__init__()
        self.flags = ["--no_pipeline_type_check", *flags]
        self.result: Any = None
        self._starts_job_server = _name_in(flags) in _WITH_JOB_SERVER

    def beam_runner(self) -> Any:
        return None

    def new_pipeline(self) -> beam.Pipeline:
        with _checking_options():
            return beam.Pipeline(self.beam_runner(), options=PipelineOptions(self.flags))

    def check_workers(self, workspace: Workspace) -> None:
        """Fails early if the workers cannot do the job. Each task also checks for itself."""

    def start(self, pipeline: beam.Pipeline) -> None:
        """Runs on the caller's thread. Starting a job server, Beam sets a signal handler."""
        if not self._starts_job_server:
            return
        interrupt = signal.getsignal(signal.SIGINT)
        try:
            with listening_on_loopback():
                self.result = pipeline.run()
        finally:
            # Beam's would stop the server before the job could be cancelled.
            if (beams := signal.getsignal(signal.SIGINT)) is not interrupt:
                signal.signal(signal.SIGINT, interrupt)
                # The handler is the one way to the server. Our command runs no `atexit` hook.
                self.callback(cast(Any, beams).__self__.stop)

    def run(self, pipeline: beam.Pipeline) -> None:
        """Runs the pipeline to its end."""
        environment = parsed(self.flags, PortableOptions).environment_type
        loopback = self.is_local or self._starts_job_server or environment == "LOOPBACK"
        with listening_on_loopback() if loopback else contextlib.nullcontext():
            if not self._starts_job_server:
                self.result = pipeline.run()
            state = self.result.wait_until_finish()
        if state not in ("DONE", None):
            raise RecordmillError(f"the Beam job ended in the state {state}.")

    def cancel(self) -> None:
        with contextlib.suppress(Exception):
            self.result.cancel()

    @contextlib.contextmanager
    def watching_workers(self, on_death: Callable[[RecordmillError], None]) -> Iterator[None]:
        yield


class LocalRunner(Runner):
    """Beam's FnApiRunner, on threads in this process.

    Beam's DirectRunner would download Prism where it can, and so differ from machine to machine.
    Threads beat processes here: the kernels release the GIL, and Beam is imported only once.
    """

    is_local = True

    def __init__(self, flags: Sequence[str], workers: int | None) -> None:
        self._processes = parsed(flags, DirectOptions).direct_running_mode == "multi_processing"
        # In that mode Beam would start the workers with a command of its own.
        mode = ["--direct_running_mode=in_memory"] if self._processes else []
        super().__init__([f"--direct_num_workers={workers or cpu_count()}", *flags, *mode])

    def beam_runner(self) -> Any:
        from apache_beam.runners.portability.fn_api_runner import FnApiRunner, fn_runner
        from apache_beam.transforms.environments import SubprocessSDKEnvironment

        logging.getLogger(fn_runner.__name__).addFilter(_not_about_running_mode)
        if not self._processes:
            return FnApiRunner()
        command = (
            f"exec {shlex.quote(sys.executable)} -m apache_beam.runners.worker.sdk_worker_main"
        )
        # Each worker prints dozens of log lines, and every traceback.
        quiet = "" if logging.getLogger().isEnabledFor(logging.ERROR) else " 2>/dev/null"
        return FnApiRunner(SubprocessSDKEnvironment.from_command_string(command + quiet))

    @contextlib.contextmanager
    def watching_workers(self, on_death: Callable[[RecordmillError], None]) -> Iterator[None]:
        # When a worker process dies, Beam raises in a thread of this name and then waits for ever.
        previous = threading.excepthook

        def notice(event: threading.ExceptHookArgs) -> None:
            if event.thread is None or event.thread.name != "run_worker":
                previous(event)
            else:
                on_death(RecordmillError(f"a worker process died ({event.exc_value}). Run again."))

        threading.excepthook = notice
        try:
            yield
        finally:
            threading.excepthook = previous


def _not_about_running_mode(record: logging.LogRecord) -> bool:
    # Beam warns that threads gain nothing, which holds only for code that keeps the GIL.
    return "direct_running_mode" not in str(record.msg)


def _name_in(flags: Sequence[str]) -> str:
    name: str = parsed(flags, StandardOptions).runner or "Direct"
    return name.rpartition(".")[2].lower().removesuffix("runner")


def choose_runner(flags: Sequence[str], workers: int | None) -> Runner:
    if workers is not None and workers < 1:
        raise ConfigError("should be at least 1.", key="workers")
    name = _name_in(flags)
    if name in _LOCAL:
        return LocalRunner(flags, workers)
    if name == "dask":
        from recordmill.options import require_extra

        require_extra("dask", "dask", "distributed")
        from recordmill.pipelines.runners.dask import DaskCluster

        return DaskCluster(flags, workers)
    return Runner(flags)


@contextlib.contextmanager
def listening_on_loopback() -> Iterator[None]:
    """Beam opens its unauthenticated gRPC ports on every interface, and has no option for it."""
    from grpc._server import _Server

    original = _Server.add_insecure_port

    def add_loopback_port(server: Any, address: str) -> Any:
        return original(server, re.sub(r"^(\[::\]|0\.0\.0\.0):", "127.0.0.1:", address))

    _Server.add_insecure_port = add_loopback_port
    try:
        yield
    finally:
        _Server.add_insecure_port = original
