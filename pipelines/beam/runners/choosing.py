"""From Beam's flags to our runner."""

from __future__ import annotations

from collections.abc import Sequence

from apache_beam.options.pipeline_options import SetupOptions, StandardOptions, WorkerOptions

from recordmill.errors import ConfigError
from recordmill.options import require_extra
from recordmill.pipelines.beam.runners import portable
from recordmill.pipelines.beam.runners.base import Runner, parsed
from recordmill.pipelines.beam.runners.local import LocalRunner

_LOCAL = ("direct", "switchingdirect", "fnapi", "bundlebaseddirect")
_PORTABLE = {"flink": portable.Flink, "spark": portable.Spark, "prism": portable.Prism}


def choose_runner(flags: Sequence[str], workers: int | None) -> Runner:
    if workers is not None and workers < 1:
        raise ConfigError("should be at least 1.", key="workers")
    given: str = parsed(flags, StandardOptions).runner or "Direct"
    name = given.rpartition(".")[2].lower().removesuffix("runner")
    if name in _LOCAL:
        return LocalRunner(flags, workers)
    if name in _PORTABLE:
        return _PORTABLE[name](flags, workers)
    if name == "dask":
        require_extra("dask", "dask", "distributed")
        from recordmill.pipelines.beam.runners.dask import DaskCluster

        return DaskCluster(flags, workers)
    if name == "dataflow":
        require_extra("dataflow", "google.cloud.storage")
        _require_recordmill_on_workers(flags)
    return Runner(flags)


def _require_recordmill_on_workers(flags: Sequence[str]) -> None:
    """Otherwise the job would fail only once its workers have started, and are billed."""
    setup, worker = parsed(flags, SetupOptions), parsed(flags, WorkerOptions)
    ways = (setup.extra_packages, setup.requirements_file, setup.setup_file)
    if not (worker.sdk_container_image or worker.worker_harness_container_image or any(ways)):
        raise ConfigError(
            "Dataflow's workers would have no recordmill. Give --sdk_container_image, with an "
            "image built from its Dockerfile, or a wheel of it as --extra_package."
        )
