"""What the driver needs of any Beam runner."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    PipelineOptions,
    PortableOptions,
)

from recordmill import resources
from recordmill.engine.runtime.stages import Stages
from recordmill.engine.runtime.staging_area import StagingArea
from recordmill.errors import ConfigError, RecordmillError
from recordmill.pipelines.beam.lowering import Lowering
from recordmill.resources import Resources


class RunnerError(RecordmillError):
    """The runner failed, and no task has said why: it may have lost its workers."""

    is_resumable = True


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

    def beam_runner(self) -> Any:
        return None

    def new_pipeline(self) -> beam.Pipeline:
        with _checking_options():
            return beam.Pipeline(self.beam_runner(), options=PipelineOptions(self.flags))

    def new_lowering(self, stages: Stages) -> Lowering:
        return Lowering(stages, self.lanes)

    def resources(self) -> Resources:
        """What the tasks of a job on this runner run with."""
        return resources.current()

    def check_workers(self, staging_area: StagingArea) -> None:
        """Fails early if the workers cannot do the job. Each task also checks for itself."""

    def start(self, pipeline: beam.Pipeline) -> None:
        """What must run on the caller's thread."""

    def run(self, pipeline: beam.Pipeline) -> None:
        """Runs the pipeline to its end."""
        loopback = parsed(self.flags, PortableOptions).environment_type == "LOOPBACK"
        with listening_on_loopback() if loopback else contextlib.nullcontext():
            self.result = pipeline.run()
            self._wait()

    def _wait(self) -> None:
        state = self.result.wait_until_finish()
        if state not in ("DONE", None):
            raise RunnerError(f"the Beam job ended in the state {state}.")

    def cancel(self) -> None:
        with contextlib.suppress(Exception):
            self.result.cancel()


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
