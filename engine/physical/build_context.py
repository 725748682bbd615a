"""What a step may ask of the plan while it builds its operators."""

from __future__ import annotations

import itertools
import json
import operator
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from recordmill.engine.commit.effects import Artifact, Check, Effects, StoreUpdate
from recordmill.engine.compute.hashing import digest
from recordmill.engine.logical.leaks.analysis import Analysis
from recordmill.engine.logical.leaks.fitted_rows import note_of, note_path
from recordmill.engine.logical.overlap import Overlap, overlap, same_ids
from recordmill.engine.logical.pipeline import Port, above
from recordmill.engine.logical.plan import LogicalNode, LogicalPlan
from recordmill.engine.logical.plan_nodes import Parts
from recordmill.engine.physical.plan import PhysicalNode
from recordmill.engine.physical.row_ids import row_ids
from recordmill.engine.runtime.metrics import WarningCheck
from recordmill.engine.runtime.partition import BroadcastFile
from recordmill.engine.runtime.row_names import RowNames
from recordmill.errors import ConfigError
from recordmill.io_connectors import storage
from recordmill.source_protocols import LocatesRows


@dataclass(frozen=True)
class BroadcastRef:
    """A file that each worker process loads once. Pass it to an operator as `using`."""

    file: BroadcastFile
    made_by: tuple[PhysicalNode, ...] = ()


@dataclass
class Collected:
    """What the steps of one plan have asked for so far."""

    checks: dict[str, Check] = field(default_factory=dict)
    artifacts: dict[str, Artifact] = field(default_factory=dict)
    stores: dict[str, StoreUpdate] = field(default_factory=dict)
    shipped: dict[str, str | bytes] = field(default_factory=dict)
    broadcasts: dict[str, BroadcastRef] = field(default_factory=dict)
    """Those that steps may share, by a hash of how they are made."""
    seeded: set[str] = field(default_factory=set)

    def effects(self) -> Effects:
        return Effects(
            checks=self.checks, artifacts=self.artifacts, stores=self.stores, shipped=self.shipped
        )


@dataclass(frozen=True)
class BuildContext:
    """One node's view of the plan. Through it the node adds checks, files and artifacts."""

    plan: LogicalPlan
    node: LogicalNode
    schema: pa.Schema
    """Of the node's first output, less the columns that its inputs no longer have."""
    collected: Collected
    prefix: str
    numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    @property
    def label(self) -> str:
        return self.node.name

    @property
    def analysis(self) -> Analysis:
        return self.plan.analysis

    @property
    def like_splits_above(self) -> int:
        """Of a split: how many above it would make the same draws."""
        return self.analysis.splits[self.label].like_splits_above

    def next_name(self) -> str:
        """For an operator or a check. It is the same in every plan of one pipeline."""
        return f"{self.prefix}/{next(self.numbers)}"

    def seed(self, given: int | None) -> int:
        if given is None:
            self.collected.seeded.add(self.label)
        return self.plan.pipeline.seed if given is None else given

    def check(self, check: Check) -> None:
        self.collected.checks[self.next_name()] = check

    def warn(self, message: str) -> None:
        self.check(WarningCheck(message))

    def ship(self, path: str, load: Callable[[str], Any]) -> BroadcastRef:
        """A file that may be on the driver alone."""
        name = f"shipped-{digest(path, load.__qualname__)[:32]}"
        self.collected.shipped[name] = path
        return BroadcastRef(BroadcastFile(name, load))

    def ship_bytes(self, content: bytes) -> str:
        """The name of a file in the staging area that will hold them."""
        name = f"bytes-{digest(content.hex())[:32]}"
        self.collected.shipped[name] = content
        return name

    def publish(self, broadcast: BroadcastRef, path: str, recognise: Callable[[str], Any]) -> None:
        """Makes the file an `Artifact` at `path`. A trial leaves that path alone."""
        if self.plan.pipeline.trial_rows is None:
            self.collected.artifacts[path] = Artifact(broadcast.file.name, recognise)
        else:
            self.warn(f"a trial writes no fitted file to {storage.display(path)}.")

    def update_store(self, path: str, update: StoreUpdate) -> None:
        """It is committed with the outputs."""
        if self.collected.stores.setdefault(path, update).step != update.step:
            raise ConfigError(f"another step uses {storage.display(path)}. Give each its own.")

    def note_fitted_rows(self, path: str) -> None:
        """Publishes beside that file which rows the second input has."""
        if self.plan.pipeline.trial_rows is None:
            note = self.ship_bytes(note_of(self.analysis, self.node.inputs[1]))
            self.collected.artifacts[note_path(path)] = Artifact(note, str, is_note=True)

    def shared(
        self, input: int, recipe: Any, make: Callable[[BuildContext], BroadcastRef]
    ) -> BroadcastRef:
        """Steps that make a broadcast by one `recipe`, from the same rows, make it only once."""
        name = digest(recipe, self.plan.fingerprint(self.node.inputs[input]))
        if name not in self.collected.broadcasts:
            context = replace(self, prefix=name, numbers=itertools.count(1))
            self.collected.broadcasts[name] = make(context)
        return self.collected.broadcasts[name]

    def overlap(self) -> Overlap:
        """Which rows of the first input are in the second."""
        return overlap(self.analysis, *self.node.inputs)

    def may_be_empty(self, part: str) -> bool:
        """Whether the part feeds an output that is allowed to have no rows."""
        sinks = [sink for sink in self.plan.sinks if allows_empty(self.plan, sink)]
        readers = above(sinks, self.plan.nodes, by=operator.attrgetter("column_inputs"))
        return any(Port(self.label, part) in node.column_inputs for node in [*sinks, *readers])

    def row_names(self) -> RowNames:
        """For messages about rows of the first input."""
        source = self.plan.node(same_ids(self.plan, self.node.inputs[0])[-1].step)
        if not source.is_source:
            return RowNames()
        # Rows that a source rejects have no id, so the others' numbers would be too low.
        is_countable = not source.spec.reject_budget
        listing = self.ship_bytes(json.dumps(list(_listed(source, is_countable))).encode())
        if not isinstance(source.spec, LocatesRows):
            return RowNames(listing)
        splits = pickle.dumps(list(source.scan.plan.splits))
        return RowNames(listing, source.spec, self.ship_bytes(splits))


def allows_empty(plan: LogicalPlan, sink: LogicalNode) -> bool:
    if plan.pipeline.is_addition or plan.pipeline.incremental:
        return True
    steps = above([sink], plan.nodes, by=lambda node: node.inputs[:1])
    splits = (node.spec for node in steps if isinstance(node.spec, Parts))
    return any(spec and spec.allow_empty for spec in [sink.spec, *splits])


def _listed(source: LogicalNode, is_countable: bool) -> Iterator[list[Any]]:
    """For each split: its first id, its file, the rows before it there, and its offset."""
    before: dict[str | None, int | None] = {}
    splits = source.scan.plan.splits
    for split, first_id in zip(splits, row_ids(source.spec, splits), strict=True):
        rows = before.get(split.file, 0)
        before[split.file] = None if rows is None or split.rows is None else rows + split.rows
        if split.is_within_file:
            position = [rows, getattr(split, "start", 0)] if is_countable else [None, 0]
            yield [first_id, split.file, *position]
