"""A job as its author wrote it, in YAML or in Python: steps, and how they are wired."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeVar

from recordmill.contracts import Sink, Source
from recordmill.engine.logical.step import Fingerprint, RowFacts, Signature, Step
from recordmill.source_protocols import MayReadOutputs

LeakRule = Literal[
    "parts_differ",
    "fit_on_held_out",
    "cut_rows",
    "own_target",
    "history_across_parts",
    "future_values",
]
_Node = TypeVar("_Node", bound="Node")
# A step may read whole files for its fingerprint, and stands in many copies of its node.
_fingerprints: weakref.WeakKeyDictionary[Step, Fingerprint] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Port:
    """A node's output, or one of its parts."""

    step: str
    part: str = ""

    def __str__(self) -> str:
        return f"{self.step}.{self.part}" if self.part else self.step


@dataclass(frozen=True, eq=False, kw_only=True)
class Node:
    name: str
    type: str
    spec: Any
    """A `Source`, a `Step`, a `Sink`, or None where rows leave for the user's own Beam steps."""
    inputs: tuple[Port, ...] = ()
    locating: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
    """Gives a `ConfigError` its file and line."""
    secret_params: Sequence[str] = ()
    """The parameters in its options that look like secrets, and so must not be stored."""
    chosen_columns: Sequence[str] | None = None
    """Of a source: the only columns that it is to give."""
    parses_all: bool = False
    """Of a source: whether even unused columns are parsed, so that they too make rows bad."""
    note: str = ""
    """What the planner did with it, for `recordmill plan`."""
    shared_by: str = ""
    """Of a source that reads only one job's files: the step that asked for that."""
    written: str = ""
    """If it applies a step to one part of a split: that step's name."""
    only: Sequence[str] = ()
    """The parts to which its author has limited that step."""
    parts_seen: int = 0
    """So many of its inputs, the last ones, are the parts that it must see beside its own."""
    fit_on: Port | None = None
    """The rows that its author said to learn from. The planner may take them further down."""
    fits_by_default: bool = False
    allow_leak: Sequence[LeakRule] = ()
    cache: bool | None = None
    """Whether its author wants its result cached, if that has been said."""
    is_corrected: bool = False
    """Whether the planner has changed its result in order to stop a leak."""

    @property
    def is_source(self) -> bool:
        return isinstance(self.spec, Source)

    @property
    def is_sink(self) -> bool:
        return self.spec is None or isinstance(self.spec, Sink)

    @functools.cached_property
    def is_step(self) -> bool:
        return not (self.is_source or self.is_sink)

    @functools.cached_property
    def signature(self) -> Signature:
        if not self.is_step:
            return Signature(outputs=() if self.is_sink else ("",))
        signature: Signature = self.spec.signature()
        return signature

    @property
    def fingerprint(self) -> Fingerprint:
        """Of a step."""
        if self.spec not in _fingerprints:
            with self.locating():
                _fingerprints[self.spec] = self.spec.fingerprint()
        return _fingerprints[self.spec]

    @property
    def rows(self) -> RowFacts:
        return self.signature.rows

    @property
    def outputs(self) -> list[Port]:
        return [Port(self.name, part) for part in self.signature.outputs]

    @property
    def whole_inputs(self) -> list[int]:
        """The numbers of the inputs of which it must see every row."""
        own = len(self.own_inputs)
        whole = [number for number in self.rows.whole_inputs if number < own]
        return [*whole, *range(own, len(self.inputs))] if 0 in whole else whole

    @property
    def own_inputs(self) -> tuple[Port, ...]:
        """Those that its step is bound to."""
        return self.inputs[: len(self.inputs) - self.parts_seen]

    @property
    def label(self) -> str:
        """What its author calls it."""
        return self.written or self.name

    @property
    def column_inputs(self) -> tuple[Port, ...]:
        """The inputs whose values reach its output. The others are only learnt from."""
        return self.inputs[:1] if self.rows.other_inputs == "consulted" else self.inputs

    @property
    def row_inputs(self) -> tuple[Port, ...]:
        """The inputs whose rows become its output's."""
        return self.inputs if self.rows.other_inputs in ("paired", "merged") else self.inputs[:1]

    @property
    def is_row_wise(self) -> bool:
        """Whether running it on each share of its inputs gives the shares of its whole output."""
        has_no_side = len(self.inputs) == 1 or self.rows.other_inputs == "merged"
        return self.rows.depends_on == "row" and has_no_side

    @property
    def takes_increments(self) -> bool:
        """Whether it may be given only the input that has come since the last run."""
        return self.is_row_wise or self.signature.remembers

    def but(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)


def above(
    start: Sequence[Node],
    nodes: Sequence[_Node],
    stop: Sequence[Node] = (),
    by: Callable[[Node], Sequence[Port]] = lambda node: node.inputs,
) -> list[_Node]:
    """The nodes that `start` reads, however indirectly, in order.

    Only the inputs that `by` gives are followed, and none past `stop`.
    """
    names = {port.step for node in start for port in by(node)}
    for node in reversed(nodes):
        if node.name in names and node not in stop:
            names |= {port.step for port in by(node)}
    return [node for node in nodes if node.name in names]


@dataclass(frozen=True, kw_only=True)
class JobOptions:
    """What holds for a job as a whole, from its config to its plan."""

    seed: int = 0
    name: str = ""
    """Of its config's file, or of the command that made it."""
    params: Mapping[str, str] = field(default_factory=dict)
    """A hash of each parameter that may shape the rows, as one in a filter does."""
    incremental: bool = False
    if_changed: str = "error"

    def but(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)


@dataclass(frozen=True, kw_only=True)
class Pipeline(JobOptions):
    """The one value that every front end gives to the planner. It has opened no file."""

    nodes: Sequence[Node]
    """Each after those that it reads."""
    identified_by: Literal["config", "lineage"] = "config"
    """What an output's fingerprint covers: the whole job with its steps' names or, since Python
    has no lasting names, only what lies above that output."""
    is_open: bool = False
    """Whether later steps may yet read its nodes, as in a user's own Beam pipeline."""
    trial_rows: int | None = None
    """In a trial, how many rows of each source are read."""
    resolved: Mapping[str, Any] | None = None
    """The config as its outputs are to keep it, if it came from one."""
    is_addition: bool = False
    """Whether it has been narrowed to the input files that its outputs have yet to take."""

    @property
    def sources(self) -> list[Node]:
        return [node for node in self.nodes if node.is_source]

    @property
    def sinks(self) -> list[Node]:
        return [node for node in self.nodes if node.is_sink]

    def with_specs(self, specs: Mapping[str, Any]) -> Pipeline:
        """With other sources or sinks under these names."""
        nodes = [n.but(spec=specs[n.name]) if n.name in specs else n for n in self.nodes]
        return self.but(nodes=nodes)

    def apart_from_outputs(self) -> Pipeline:
        """With sources that know what the job itself writes."""
        sinks = [node.spec for node in self.sinks if node.spec]
        paths = [path for node in self.nodes for path in node.signature.artifacts]
        sources = {}
        for node in (node for node in self.nodes if isinstance(node.spec, MayReadOutputs)):
            with node.locating():
                sources[node.name] = node.spec.apart_from(paths, sinks)
        return self.with_specs(sources)
