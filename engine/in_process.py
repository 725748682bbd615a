"""Running the stages of a plan in a plain loop, with no Beam, for work that publishes nothing."""

from __future__ import annotations

import contextlib
import functools
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from recordmill.engine.compute.batch import Batch
from recordmill.engine.job import Job
from recordmill.engine.physical.plan import PhysicalNode, PhysicalPlan
from recordmill.engine.runtime.metrics import Metrics, add_up
from recordmill.engine.runtime.partition_spec import PartitionSpec
from recordmill.engine.runtime.scheduler import Scheduler
from recordmill.engine.runtime.stages import Deferred
from recordmill.engine.runtime.staging_area import StagingArea
from recordmill.engine.runtime.task import Task, guarded
from recordmill.engine.shuffle.in_place import spill_partition
from recordmill.errors import StorageError

_Result = TypeVar("_Result")


class InProcessJob(contextlib.ExitStack):
    """Lower plans, then ask for any operator's rows. Only the stages that those need are run.

    Spills stay until the block ends, so that later questions reuse them. Then `folder` is removed.
    """

    def __init__(self, folder: str) -> None:
        super().__init__()
        self._staging_area = StagingArea(folder, uuid.uuid4().hex)
        self._job = Job(self._staging_area)
        self._scheduler = Scheduler(self._job.stages)
        self._is_started = False
        self.callback(self._clear)
        self._staging_area.open()

    def lower(self, plan: PhysicalPlan) -> None:
        self._job.lower(plan)
        self._job.ship()

    def partitions(self, node: PhysicalNode) -> Deferred:
        return self._job.partitions[node.name]

    def each(
        self, node: PhysicalNode, work: Callable[[PartitionSpec, Task], _Result]
    ) -> list[_Result]:
        """What `work` makes of each partition, on all workers."""
        return self._computed(self._job.stages.run(self.partitions(node), node.label, work))

    def each_item(
        self, items: Sequence[Any], label: str, work: Callable[[Any, Task], _Result]
    ) -> list[_Result]:
        return self._computed(self._job.stages.run(Deferred(given=items), label, work))

    def first_rows(self, node: PhysicalNode, count: int) -> list[Batch]:
        """It reads only as far as it must, unless an operator above needs all its rows."""
        return self._read(self._computed(self.partitions(node)), node.label, count)

    def all_rows(self, node: PhysicalNode) -> list[Batch]:
        spill = functools.partial(spill_partition, schema=node.schema, parts=0, keeps_files=False)
        return self._read([spec for (spec,) in self.each(node, spill)], node.label, None)

    def checked_metrics(self) -> Metrics:
        """Once all rows have been computed. It raises where the commit of a run would."""
        metrics = add_up(self._staging_area.task_metrics())
        for check in self._job.effects.checks.values():
            check(metrics)
        return metrics

    def _computed(self, items: Deferred) -> list[Any]:
        scheduler = self._scheduler
        with self._reporting():
            for wave in self._job.stages.waves(items.stages(), scheduler.results):
                if not self._is_started:
                    self._is_started = True
                    scheduler.start(self._job.bytes_to_read)
                scheduler.run_wave(wave, {}, ())
            return scheduler.compute(items, "")

    def _read(self, specs: list[PartitionSpec], label: str, count: int | None) -> list[Batch]:
        kept: list[Batch] = []
        wanted = float("inf") if count is None else count
        with self._reporting(), guarded(self._staging_area, label, "look") as task:
            stream = (rows for spec in specs for rows in spec.read(task))
            with contextlib.closing(stream):
                while wanted > 0 and (rows := next(stream, None)) is not None:
                    kept.append(rows.slice(0, int(min(wanted, rows.size))))
                    wanted -= rows.size
        return kept

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        """Raises the error that names the step, and not those of the tasks that it stopped."""
        try:
            yield
        except Exception as failure:
            if (error := self._staging_area.failure()) in (None, failure):
                raise
            raise error or failure from failure

    def _clear(self) -> None:
        self._staging_area.cancel()
        self._scheduler.close()
        with contextlib.suppress(StorageError):
            self._staging_area.remove()
