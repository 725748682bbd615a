"""How one run's dataset follows that in its folder: it adds, or replaces partitions or all."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from recordmill.contracts import Run
from recordmill.errors import OutputConflictError
from recordmill.io_connectors.datasets import assembly, conflicts, forecast, inheritance
from recordmill.io_connectors.datasets.holdings import holdings_of
from recordmill.io_connectors.datasets.manifest import Manifest
from recordmill.io_connectors.datasets.replacing import OVERWRITE_ADVICE, Replacing

if TYPE_CHECKING:
    from recordmill.io_connectors.datasets.file_sink import FileSink


class Succession:
    def __init__(self, sink: FileSink, run: Run, old: Manifest | None) -> None:
        self._sink, self._run, self._old = sink, run, old
        may_overwrite = run.overwrite or (sink.if_exists == "overwrite" and not run.recipe)
        self._rule = Replacing(sink.destination, run, holdings_of(sink.path, old), may_overwrite)
        self.notes: list[str] = []
        self.provenance = self._rule.recorded()

    @property
    def added_to(self) -> Manifest | None:
        """The incremental dataset that the run adds to."""
        old, run = self._old, self._run
        return (
            old if old and run.recipe and old.recipe == run.recipe and not run.overwrite else None
        )

    @property
    def _by_partition(self) -> bool:
        old = self._old
        is_real = bool(old and old.partition_by and not old.trial)
        is_trial = bool(self._run.provenance and self._run.provenance.trial)
        return is_real and bool(self._sink.partition_by) and not (self._run.recipe or is_trial)

    def check(self) -> None:
        """Refuses what can be refused before it is known which partitions the run fills."""
        folder, old, rule = self._sink.path, self._old, self._rule
        if self._sink.partition_by:
            conflicts.refuse_other_folders(folder, old)
        if old is None:
            if not rule.may_overwrite:
                conflicts.refuse_other_shards(folder)
        elif self.added_to:
            conflicts.refuse_taken(folder, old, self._run)
            conflicts.refuse_mended(folder, old, self._run)
        elif not self._by_partition:
            rule.everything()
        elif old.inputs and not (rule.may_overwrite or self._run.discard):
            reason = f"{rule.destination} already holds an incremental dataset. {OVERWRITE_ADVICE}"
            raise OutputConflictError(reason)

    def forecast(self) -> list[str]:
        self.check()
        if self._old is None or self.added_to:
            return []
        if self._by_partition:
            return forecast.of_partitions(self._rule, self._sink.unfilled_partitions)
        return forecast.of_everything(self._rule)

    def with_what_stays(self, new: Manifest) -> Manifest:
        """The manifest to publish: the run's files in `new`, and the old ones that stay."""
        old, rule = self._old, self._rule
        if old is None or self.added_to:
            return new
        is_rewrite = bool(rule.read_in_place)
        if is_rewrite:
            new = inheritance.with_inherited(new, old, self._run.footprint.changes)
            if inheritance.loses_serving(new, old):
                self.notes.append(
                    f"the served steps of {rule.destination} no longer give its columns, and were "
                    "removed from what was rewritten."
                )
        if self._by_partition:
            filled = Counter[str]()
            for shard in new.shards:
                filled[shard.partition] += shard.rows
            removed = rule.partitions(filled, [*new.partition_by], self._sink.unfilled_partitions)
            self.notes += forecast.of_removal(rule, removed)
            left = assembly.left_by(new, old, removed)
            conflicts.refuse_unlike(self._sink.path, new, left)
            new, is_rewrite = assembly.together(new, left), is_rewrite or bool(left.shards)
        if not (old.inputs and is_rewrite):
            return new
        is_alike = conflicts.layout_of(new) == conflicts.layout_of(old)
        return assembly.still_incremental(new, old, is_alike)
