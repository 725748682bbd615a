"""Running on a Dask cluster."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Sequence
from typing import Any

import apache_beam as beam
import distributed
from apache_beam.runners.dask.dask_runner import DaskOptions, DaskRunner

from recordmill.engine.tasks.workspace import Workspace
from recordmill.errors import RecordmillError
from recordmill.io_connectors import storage
from recordmill.pipelines.runners.base import Runner, cpu_count, parsed
from recordmill.version import VERSION

_WORKER_WAIT_SECONDS = 60
# Dask's GroupByKey slows sharply with more partitions than this.
_MAX_LANES = 128


class _NarrowDaskRunner(DaskRunner):
    """In Beam's own, a Flatten adds up its inputs' partitions, so each join doubles them."""

    @staticmethod
    def to_dask_bag_visitor(*arguments: Any) -> Any:
        visitor = DaskRunner.to_dask_bag_visitor(*arguments)
        translate, bags = visitor.visit_transform, visitor.bags

        def visit_transform(node: Any) -> None:
            translate(node)
            if len(node.inputs) > 1:
                widest = max(bags[one.producer].npartitions for one in node.inputs)
                bags[node] = bags[node].repartition(npartitions=widest)

        visitor.visit_transform = visit_transform
        return visitor


class DaskCluster(Runner):
    """The cluster at `--dask_client_address` or, with none given, a new one on loopback."""

    def __init__(self, flags: Sequence[str], workers: int | None) -> None:
        super().__init__(flags)
        self._workers = workers
        self._client: Any = None

    def beam_runner(self) -> Any:
        return _NarrowDaskRunner()

    def new_pipeline(self) -> beam.Pipeline:
        if self._client is None:
            self._connect()
        return super().new_pipeline()

    def _connect(self) -> None:
        options = parsed(self.flags, DaskOptions)
        address, scheduler_file = options.address, options.scheduler_file
        if not address and not scheduler_file:
            cluster = distributed.LocalCluster(
                n_workers=self._workers or cpu_count(),
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                worker_dashboard_address="127.0.0.1:0",
            )
            address = self.enter_context(cluster).scheduler_address
            self.flags.append(f"--dask_client_address={address}")
        try:
            client = distributed.Client(
                address,
                scheduler_file=scheduler_file,
                set_as_default=False,
                timeout=options.timeout or distributed.client.no_default,
            )
            self._client = self.enter_context(client)
            client.wait_for_workers(1, timeout=_WORKER_WAIT_SECONDS)
        except (OSError, ValueError) as failure:
            where = address or scheduler_file
            raise RecordmillError(
                f"no Dask cluster with a worker at {where}: {failure}"
            ) from failure
        # Dask never widens a collection, so it starts with enough partitions for every thread.
        self.lanes = min(_MAX_LANES, 2 * sum(client.nthreads().values()))
        if not options.npartitions:
            self.flags.insert(0, "--dask_partition_size=1")

    def check_workers(self, workspace: Workspace) -> None:
        versions = self._on_workers(importlib.metadata.version, "recordmill")
        for worker, version in versions.items():
            if version != VERSION:
                found = f"recordmill {version}" if isinstance(version, str) else "no recordmill"
                raise RecordmillError(f"the worker {worker} has {found}. Install {VERSION} there.")
        for worker, seen in self._on_workers(storage.exists, workspace.marker).items():
            if seen is not True:
                raise RecordmillError(
                    f"the worker {worker} cannot see {storage.display(workspace.folder)}"
                    f"{f' ({seen})' if seen else ''}. Put the output, or --staging, on storage "
                    "that every worker reaches under the same path."
                )

    def _on_workers(self, function: Any, argument: str) -> dict[str, Any]:
        answers = self._client.run(function, argument, on_error="return")
        # A worker that is just dying is Dask's to replace.
        return {worker: a for worker, a in answers.items() if not isinstance(a, OSError)}

    def run(self, pipeline: beam.Pipeline) -> None:
        try:
            super().run(pipeline)
        finally:
            if self.result is not None:
                self.result.client.close()
