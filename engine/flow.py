"""A Beam collection of chunks with what is known about its rows, and the two ways to advance it.

Every step is built from stages, which do one task per element, and barriers, which see all of a
stage's small results and plan the next tasks. These use only the part of Beam that gives right
answers on every runner: Create, single-output ParDo, Flatten and GroupByKey.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam
import pyarrow as pa

from recordmill.engine.chunk import CHUNK_BYTES, Chunk, Operation
from recordmill.engine.job import Job, job_of
from recordmill.engine.task import Task, guarded, run_task
from recordmill.engine.workspace import Workspace
from recordmill.errors import ConfigError

Collection = Any
"""A Beam PCollection."""


@dataclass(frozen=True, kw_only=True)
class Flow:
    chunks: Collection
    schema: pa.Schema
    size: int
    """A rough size in bytes. It shapes the exchange, never the result."""
    identity: str
    """A fingerprint of the inputs and steps so far."""
    inputs: Mapping[str, str] = field(default_factory=dict)
    chunk_bytes: int = CHUNK_BYTES
    spilled: bool = False
    """Whether the chunks are plain spills in order, with no step waiting."""
    from_files: bool = False
    """Whether the chunks' origins are still the splits of input files."""
    sharded: bool = False
    assignment: Any = None
    """An `Assignment` that is yet to be carried out, by the step that takes the rows."""
    draws: int = 0
    """How many random choices lie upstream, so that the next is independent of them."""
    parts: tuple[tuple[str, str], ...] = ()
    """The split steps upstream, and the part taken from each."""
    allow_empty: bool = False
    attachments: Mapping[str, str] = field(default_factory=dict)
    exports: Mapping[str, str] = field(default_factory=dict)
    lineage: tuple[Any, ...] = ()
    """The Read and the row-by-row steps that led here. Empty once another kind of step has."""

    @property
    def job(self) -> Job:
        return job_of(self.chunks.pipeline)

    def but(self, **changes: Any) -> Flow:
        return dataclasses.replace(self, **changes)

    def then(self, label: str, operation: Operation, **changes: Any) -> Flow:
        """Adds a step to every chunk. It runs inside the task that next needs the rows."""
        add = functools.partial(Chunk.then, label=label, operation=operation)
        return self.with_chunks(add).but(spilled=False, **changes)

    def with_chunks(self, change: Callable[[Chunk], Chunk]) -> Flow:
        return self.but(chunks=_apply(self.chunks, "Add", _map(change)))

    def as_collection(self) -> Collection:
        chunks = self.chunks
        if hasattr(chunks, "_recordmill_flow"):
            chunks = _apply(chunks, "Pass", _map(_same))
        chunks._recordmill_flow = self.but(chunks=chunks)
        return chunks


def flow_of(collection: Collection) -> Flow:
    if not hasattr(collection, "_recordmill_flow"):
        raise ConfigError(
            "a recordmill transform needs the output of another one. "
            "Bring in your own elements with FromRows or FromBatches."
        )
    flow: Flow = collection._recordmill_flow
    return flow


def start(pipeline: Any, items: Sequence[Any]) -> Collection:
    """A collection of the given tasks, spread over the workers."""
    lanes = job_of(pipeline.pipeline if hasattr(pipeline, "pipeline") else pipeline).lanes
    groups = [items[lane::lanes] for lane in range(lanes)] if lanes else items
    created = _apply(pipeline, "Create", beam.Create(groups).with_output_types(Any))
    return _apply(created, "Tasks", _flat_map(_same)) if lanes else created


def stage(
    items: Collection,
    label: str,
    work: Callable[[Any, Task], Any],
    reusable: Callable[[Any], bool] | None = None,
) -> Collection:
    """Runs one task for each item, and gives pairs of the item's index and the result."""
    job = job_of(items.pipeline)
    task = _map(
        run_task,
        workspace=job.workspace,
        stage=job.next_stage(),
        label=label,
        work=work,
        reusable=reusable,
    )
    return _apply(items, "Work", task)


def gather(inputs: Sequence[Collection], label: str, finish: Callable[..., Any]) -> Collection:
    """Calls `finish` once, with each input's values in index order, and gives what it yields."""
    tagged = [
        _apply(values, "Tag", _map(_tag, number=number).with_output_types(tuple[int, Any]))
        for number, values in enumerate(inputs)
    ]
    merged = tagged[0] if len(tagged) == 1 else _apply(tagged, "Merge", beam.Flatten())
    workspace = job_of(merged.pipeline).workspace
    call = _flat_map(_finish, workspace=workspace, label=label, finish=finish, inputs=len(inputs))
    return _apply(_apply(merged, "Gather", beam.GroupByKey()), "Plan", call)


def barrier(
    inputs: Sequence[Collection], label: str, plan: Callable[..., Iterable[Any]]
) -> Collection:
    """As `gather`, where `plan` gives the next tasks, which are spread over the workers again."""
    planned = gather(inputs, label, plan)
    keyed = _apply(planned, "Key", _map(_by_index).with_output_types(tuple[int, Any]))
    return _apply(_apply(keyed, "Spread", beam.GroupByKey()), "Tasks", _map(_first))


def _apply(inputs: Any, name: str, transform: beam.PTransform) -> Collection:
    holder = inputs[0] if isinstance(inputs, list) else inputs
    job = job_of(getattr(holder, "pipeline", holder))
    return inputs | job.unique(f"({name})") >> transform


class _Call(beam.DoFn):
    """A plain DoFn: Beam's Map would spend start-up time inferring types from bytecode."""

    def __init__(self, function: Callable[[Any], Any], *, many: bool) -> None:
        super().__init__()
        self._function = function
        self._many = many

    def process(self, element: Any) -> Any:
        result = self._function(element)
        return result if self._many else [result]

    def infer_output_type(self, _: Any) -> Any:
        return Any

    def __dir__(self) -> list[str]:
        # Looking for state and timers, Beam parses the signature of every method listed, often.
        return ["process"]


def _map(function: Callable[..., Any], **fixed: Any) -> beam.PTransform:
    return beam.ParDo(_Call(functools.partial(function, **fixed), many=False))


def _flat_map(function: Callable[..., Any], **fixed: Any) -> beam.PTransform:
    return beam.ParDo(_Call(functools.partial(function, **fixed), many=True))


def _same(element: Any) -> Any:
    return element


def _tag(element: Any, number: int) -> tuple[int, Any]:
    index, value = element if isinstance(element, tuple) else (element.index, element)
    return 0, (number, index, value)


def _by_index(item: Any) -> tuple[int, Any]:
    return item.index, item


def _first(group: tuple[int, Iterable[Any]]) -> Any:
    return next(iter(group[1]))


def _finish(
    group: tuple[int, Iterable[Any]],
    workspace: Workspace,
    label: str,
    finish: Callable[..., Any],
    inputs: int,
) -> Iterator[Any]:
    # Keyed by index, so that a task that ran twice counts once.
    found: list[dict[int, Any]] = [{} for _ in range(inputs)]
    for number, index, value in group[1]:
        found[number][index] = value
    with guarded(workspace, label):
        return iter(list(finish(*([values[i] for i in sorted(values)] for values in found))))
