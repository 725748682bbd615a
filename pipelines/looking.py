"""Working on a job's rows in this process, to look at them. Nothing is published."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import TypeVar

import pyarrow as pa

from recordmill import resources
from recordmill.batches import no_rows
from recordmill.engine.in_process import InProcessJob
from recordmill.engine.logical.pipeline import Pipeline
from recordmill.engine.physical.endpoints import Scan
from recordmill.engine.physical.operators import Broadcast, MapPartitions, Repartition, Spill
from recordmill.engine.physical.plan import PhysicalNode, PhysicalPlan, rewrite, walk
from recordmill.engine.physical.rules.spread_large_splits import is_spreading
from recordmill.engine.planner import Planner, physical_plan
from recordmill.errors import LostEntryError, WrongGuessError
from recordmill.io_connectors import storage
from recordmill.pipelines.settings import Settings
from recordmill.pipelines.staging import scratch_folder
from recordmill.source_protocols import HoldsSnapshot

_Result = TypeVar("_Result")


def with_job(
    pipeline: Pipeline,
    settings: Settings,
    work: Callable[[InProcessJob, PhysicalPlan], _Result],
    planner: Planner | None = None,
) -> _Result:
    """What `work` gives. As a run does, it starts again where a schema was guessed wrong."""
    planner, caching = planner or Planner(), settings.caching()
    with settings.resources().in_use(), releasing(pipeline), contextlib.ExitStack() as stack:
        if caching:
            stack.callback(caching.tidy)
        while True:
            plan = physical_plan(planner.logical_plan(pipeline))
            plan = caching.rewrite(plan) if caching else plan
            try:
                with InProcessJob(_private_folder(settings)) as job:
                    return work(job, plan)
            except LostEntryError:
                assert caching
                caching.recover()
            except WrongGuessError:
                if not (guessed := [n for n in plan.logical.sources if n.scan.plan.guessed]):
                    raise
                planner.survey([*guessed])


@contextlib.contextmanager
def releasing(pipeline: Pipeline) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for node in (node for node in pipeline.sources if isinstance(node.spec, HoldsSnapshot)):
            stack.callback(node.spec.release)
        yield


def _private_folder(settings: Settings) -> str:
    folder = scratch_folder(settings.staging)
    if storage.is_local(folder):
        with storage.reporting("create the folder", folder):
            os.makedirs(folder, 0o700)
    return folder


def table_of(pipeline: Pipeline, count: int | None, settings: Settings) -> pa.Table:
    """The first rows that leave a pipeline with one end or, checked as in a run, all of them."""

    def read(job: InProcessJob, plan: PhysicalPlan) -> pa.Table:
        plan = plan if count is None else _read_on_demand(plan)
        job.lower(plan)
        (root,) = plan.roots
        if count is None:
            batches = job.all_rows(root)
            job.checked_metrics()
        else:
            batches = job.first_rows(root, count) if count else []
        return pa.Table.from_batches([rows.data for rows in batches] or [no_rows(root.schema)])

    return with_job(pipeline, settings, read)


def is_quick(pipeline: Pipeline) -> bool:
    """Whether its first rows can be had without going through a large input."""
    with releasing(pipeline):
        plan = _read_on_demand(physical_plan(Planner().logical_plan(pipeline)))
    size = sum(node.size for node in walk(plan.roots) if isinstance(node.operator, Scan))
    return size <= resources.sizes().shown_input or not _waiting_for_all(plan)


def _waiting_for_all(plan: PhysicalPlan) -> list[PhysicalNode]:
    kinds = (Repartition, Spill, Broadcast, MapPartitions)
    return [node for node in walk(plan.roots) if isinstance(node.operator, kinds)]


def _read_on_demand(plan: PhysicalPlan) -> PhysicalPlan:
    """Where nothing else waits for all rows, a file that cannot be cut is not spread first."""
    if not all(map(is_spreading, _waiting_for_all(plan))):
        return plan

    def change(_: PhysicalNode, new: PhysicalNode) -> PhysicalNode:
        return new.inputs[0] if is_spreading(new) else new

    return plan.but(roots=rewrite(plan.roots, change))
