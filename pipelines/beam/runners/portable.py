"""Flink, Spark and Prism, which Beam reaches through a job server that it starts."""

from __future__ import annotations

import importlib.util
import json
import os
import shutil
import signal
import tempfile
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, cast

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    FlinkRunnerOptions,
    JobServerOptions,
    PortableOptions,
    SparkRunnerOptions,
)

from recordmill import machine
from recordmill.engine.runtime.process_pool import environment_with
from recordmill.errors import ConfigError
from recordmill.io_connectors import storage
from recordmill.pipelines.beam.runners.base import Runner, listening_on_loopback, parsed

OPEN_PORTS = "--allow_open_ports"
# Beam's own default is a container that has no recordmill.
_OUR_WORKERS = (
    "--environment_type=PROCESS",
    f"--environment_config={json.dumps({'command': 'recordmill-worker'})}",
)
_QUICKER = (
    # Each submission would wait for `pip freeze`.
    "--experiments=disable_logging_submission_environment",
    # Each stage would start Python anew, and load again what was broadcast.
    "--environment_cache_millis=10000",
)
_FLINK_ON_LOOPBACK = "".join(
    f"{key}: 127.0.0.1\n"
    for key in (
        "jobmanager.bind-host",
        "taskmanager.bind-host",
        "taskmanager.host",
        "rest.bind-address",
    )
)


def loopback_library() -> str | None:
    """Under LD_PRELOAD, it keeps a Java program's servers on loopback. Only Linux has it."""
    spec = importlib.util.find_spec("recordmill.pipelines.beam.runners._loopback")
    return spec.origin if spec else None


class _WithJobServer(Runner):
    """`defaults` are flags that the user's own override."""

    can_be_confined: ClassVar[bool] = loopback_library() is not None

    def __init__(self, flags: Sequence[str], defaults: Sequence[str], is_cluster: bool) -> None:
        given = parsed(flags, PortableOptions)
        self._confines = OPEN_PORTS not in flags and not given.job_endpoint
        if self._confines and not self.can_be_confined:
            raise ConfigError(
                f"{type(self).__name__}'s job server would take jobs from anyone who can reach "
                "this "
                f"machine, and cannot be bound to loopback. To accept that, add {OPEN_PORTS} to "
                "Beam's flags."
            )
        chose_workers = given.environment_type or given.environment_config
        workers = _OUR_WORKERS if is_cluster and not chose_workers else ()
        for_beam = [flag for flag in flags if flag != OPEN_PORTS]
        super().__init__([*_QUICKER, *defaults, *workers, *for_beam])

    def start(self, pipeline: beam.Pipeline) -> None:
        # Starting a job server, Beam sets a signal handler, which only the main thread may.
        interrupt = signal.getsignal(signal.SIGINT)
        try:
            with listening_on_loopback(), environment_with(**self._server_environment()):
                self.result = pipeline.run()
        finally:
            # Beam's would stop the server before the job could be cancelled.
            if (beams := signal.getsignal(signal.SIGINT)) is not interrupt:
                signal.signal(signal.SIGINT, interrupt)
                # The handler is the one way to the server. Our command runs no `atexit` hook.
                self.callback(cast(Any, beams).__self__.stop)

    def _server_environment(self) -> dict[str, str]:
        if not self._confines:
            return {}
        # LD_PRELOAD cannot name a path that has a space in it.
        library = self.enter_context(open(loopback_library() or "", "rb"))  # noqa: SIM115
        path = f"/proc/{os.getpid()}/fd/{library.fileno()}"
        return {"LD_PRELOAD": f"{path} {os.environ.get('LD_PRELOAD', '')}"}

    def run(self, pipeline: beam.Pipeline) -> None:
        self._wait()


def _require_java(flags: Sequence[str], engine: str) -> None:
    launcher = parsed(flags, JobServerOptions).job_server_java_launcher
    if not (parsed(flags, PortableOptions).job_endpoint or shutil.which(launcher)):
        raise ConfigError(f"{engine}'s job server needs Java 17. Put `{launcher}` on the PATH.")


def _slots_of(master: str) -> int:
    """Beam's job server does not know the cluster's default, and would use one slot."""
    url = master if "://" in master else f"http://{master}"
    try:
        with urllib.request.urlopen(f"{url.rstrip('/')}/overview", timeout=30) as answer:
            return max(int(json.load(answer)["slots-total"]), 1)
    except (OSError, ValueError, KeyError, TypeError) as failure:
        raise ConfigError(
            f"cannot ask the Flink master at {storage.display(url)} for its slots ({failure}). "
            "Check --flink_master, or give --workers."
        ) from None


class Flink(_WithJobServer):
    def __init__(self, flags: Sequence[str], workers: int | None) -> None:
        given = parsed(flags, FlinkRunnerOptions)
        if not given.flink_submit_uber_jar:
            _require_java(flags, "Flink")
        is_cluster = given.flink_master not in ("[auto]", "[local]")
        parallelism = workers or given.parallelism
        if parallelism < 1:
            parallelism = _slots_of(given.flink_master) if is_cluster else machine.cores()
        # Flink would otherwise end a batch job with the first worker that it loses.
        retries = ["--number_of_execution_retries=4", "--execution_retry_delay=1000"]
        super().__init__(flags, [f"--parallelism={parallelism}", *retries], is_cluster)
        if not is_cluster:
            folder = self.enter_context(tempfile.TemporaryDirectory())
            Path(folder, "config.yaml").write_text(_FLINK_ON_LOOPBACK)
            self.flags.insert(0, f"--flink_conf_dir={folder}")


class Spark(_WithJobServer):
    def __init__(self, flags: Sequence[str], workers: int | None) -> None:
        local = f"--spark_master_url=local[{workers or machine.cores()}]"
        given = parsed([local, *flags], SparkRunnerOptions)
        if not given.spark_submit_uber_jar:
            _require_java(flags, "Spark")
        self._is_cluster = not given.spark_master_url.startswith("local")
        super().__init__(flags, [local], self._is_cluster)

    def _server_environment(self) -> dict[str, str]:
        # A cluster's executors must reach Spark's driver, which has ports of its own in the server.
        local = self._confines and not self._is_cluster and "SPARK_LOCAL_IP" not in os.environ
        return super()._server_environment() | ({"SPARK_LOCAL_IP": "127.0.0.1"} if local else {})


class Prism(_WithJobServer):
    # Go calls the kernel directly.
    can_be_confined = False

    def __init__(self, flags: Sequence[str], workers: int | None) -> None:
        super().__init__(flags, (), is_cluster=False)
