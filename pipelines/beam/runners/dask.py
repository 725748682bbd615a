"""Running on a Dask cluster."""

from __future__ import annotations

import importlib.metadata
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import getitem
from typing import Any

import apache_beam as beam
import distributed
from apache_beam.runners.dask.dask_runner import DaskOptions, DaskRunner
from apache_beam.runners.dask.transform_evaluator import defenestrate
from dask.bag import Bag
from dask.highlevelgraph import HighLevelGraph

from recordmill import machine
from recordmill.engine.runtime.staging_area import StagingArea
from recordmill.errors import RecordmillError
from recordmill.io_connectors import storage
from recordmill.pipelines.beam.lowering import GATHER, SPREAD
from recordmill.pipelines.beam.runners.base import Runner, parsed
from recordmill.version import VERSION

_WORKER_WAIT_SECONDS = 60
# With more than twice as many tasks as threads, Dask deals them out instead of queueing them
# where their input lies.
_LANES_PER_THREAD = 4
_OUR_GROUPING = re.compile(rf"\(({GATHER}|{SPREAD}) \d+\)/GroupByKey$")


class _WideDaskRunner(DaskRunner):
    """Beam's own shuffles every GroupByKey, in a time that grows fast with the partitions."""

    def __init__(self, lanes: int) -> None:
        super().__init__()
        self._lanes = lanes

    def to_dask_bag_visitor(self, *arguments: Any) -> Any:
        visitor = DaskRunner.to_dask_bag_visitor(*arguments)
        translate, bags = visitor.visit_transform, visitor.bags

        def visit_transform(node: Any) -> None:
            if not (ours := _OUR_GROUPING.search(node.full_label)):
                translate(node)
                return
            whole = bags[node.inputs[0].producer].repartition(npartitions=1)
            bags[node] = _dealt(
                whole.map_partitions(_grouped), 1 if ours[1] == GATHER else self._lanes
            )

        visitor.visit_transform = visit_transform
        return visitor


def _grouped(pairs: Iterable[tuple[int, Any]]) -> list[tuple[int, list[Any]]]:
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(defenestrate(value))
    return list(groups.items())


def _dealt(whole: Any, lanes: int) -> Any:
    name = f"lane-{whole.name}"
    tasks = {(name, n): (getitem, (whole.name, 0), slice(n, None, lanes)) for n in range(lanes)}
    return Bag(HighLevelGraph.from_collections(name, tasks, [whole]), name, lanes)


class DaskCluster(Runner):
    """The cluster at `--dask_client_address` or, with none given, a new one on loopback."""

    def __init__(self, flags: Sequence[str], workers: int | None) -> None:
        super().__init__(flags)
        self._workers = workers
        self._client: Any = None

    def beam_runner(self) -> Any:
        return _WideDaskRunner(self.lanes or 1)

    def new_pipeline(self) -> beam.Pipeline:
        if self._client is None:
            self._connect()
        return super().new_pipeline()

    def _connect(self) -> None:
        options = parsed(self.flags, DaskOptions)
        address, scheduler_file = options.address, options.scheduler_file
        if not address and not scheduler_file:
            cluster = distributed.LocalCluster(
                n_workers=self._workers or machine.cores(),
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
        self.lanes = _LANES_PER_THREAD * sum(client.nthreads().values())
        if not options.npartitions:
            self.flags.insert(0, "--dask_partition_size=1")

    def check_workers(self, staging_area: StagingArea) -> None:
        versions = self._on_workers(importlib.metadata.version, "recordmill")
        for worker, version in versions.items():
            if version != VERSION:
                installed = f"recordmill {version}" if isinstance(version, str) else "no recordmill"
                raise RecordmillError(
                    f"the worker {worker} has {installed}. Install {VERSION} there."
                )
        for worker, seen in self._on_workers(storage.exists, staging_area.marker).items():
            if seen is not True:
                raise RecordmillError(
                    f"the worker {worker} cannot see {storage.display(staging_area.folder)}"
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
