"""Running a model over a stream of rows: in small batches, on all its copies, past bad rows.

Rows are taken a window at a time. A window is sorted by length and cut into batches, and their
results are put back in order. Windows follow from the input alone, and so do the batches.
"""

from __future__ import annotations

import functools
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recordmill.batches import concat, no_rows
from recordmill.engine.compute.batch import (
    Batch,
    Stream,
    concat_batches,
    with_columns,
)
from recordmill.engine.compute.fields import FieldPath, require_field
from recordmill.engine.logical.bound_step import BatchFunction, StepContext
from recordmill.engine.physical.build_context import BroadcastRef
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.rejects import RejectBudget
from recordmill.engine.runtime.replica import CallFailedError, Replica
from recordmill.engine.runtime.replicas import Replicas
from recordmill.engine.runtime.row_names import RowNames
from recordmill.engine.runtime.subtasks import Parcel
from recordmill.engine.runtime.task import RejectingContext, TaskContext
from recordmill.errors import ConfigError, DataError, RecordmillError
from recordmill.schema import is_list, type_name
from recordmill.transforms.rows.bad_rows import bad_row
from recordmill.transforms.rows.user_function import beside_source_ids, with_ids_of

_BATCHES_PER_WINDOW = 128
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 30
Rows = NDArray[np.intp]


class Result(NamedTuple):
    data: pa.RecordBatch
    truncated: int = 0
    """How many of its texts were longer than the model takes."""


class Model(Protocol):
    def build(self, device: str | None, files: Sequence[str]) -> Callable[[pa.RecordBatch], Result]:
        """Once in each process. `files` are where the shipped ones now lie."""


class _Outcome(NamedTuple):
    """Of some rows of a window."""

    rows: Rows
    result: Result | CallFailedError


@dataclass(frozen=True, kw_only=True)
class Running:
    """How a step runs its model. `build` adds it to a plan, and `for_requests` serves it."""

    model: Model
    schema: pa.Schema
    """Of the step's output."""
    inputs: Sequence[str]
    """The columns that the model is given."""
    only_adds: bool
    """It gives the new columns of each row, and the rows keep their ids."""
    batch_size: int | None = None
    batch_by: FieldPath | None = None
    concurrency: int | None = None
    devices: Sequence[str] = ()
    max_bad_rows: int = 0
    retries: int = 0
    timeout: float | None = None
    names: RowNames = field(default_factory=RowNames)

    def build(self, builder: PlanBuilder, shipped: Sequence[BroadcastRef] = ()) -> PlanBuilder:
        context = builder.context
        context.check(RejectBudget(context.label, self.max_bad_rows))
        files = [one.file.name for one in shipped]
        schema = context.schema if self.only_adds else beside_source_ids(builder, self.schema)
        running = replace(self, schema=schema, names=context.row_names())
        return builder.map(
            functools.partial(running._run, context.node.label, files),
            schema,
            fixed_batches=True,
            batch_rows=_BATCHES_PER_WINDOW * (self.batch_size or 0),
            uses_replicas=True,
        )

    def for_requests(self, files: Sequence[str] = ()) -> BatchFunction:
        """In the server's own process. A request's row is never left out."""
        function = self.model.build(next(iter(self.devices), None), files)

        def apply(rows: Batch, context: StepContext) -> Batch:
            try:
                outcomes = [_Outcome(own, function(data)) for own, data in self._batches(rows)]
            except CallFailedError as failure:
                raise DataError(f"step '{context.label}' {failure.kind}{failure.text}.") from None
            return self._joined(rows, outcomes, context)

        return apply

    def _run(self, name: str, files: Sequence[str], stream: Stream, context: TaskContext) -> Stream:
        area = context.task.staging_area
        build = functools.partial(_built, self.model, list(map(area.file, files)))
        # The parts of a split share the copies.
        make = functools.partial(Replicas, area, build, self.concurrency, self.devices)
        replicas = area.once(f"replicas of {name}", make)
        pending: deque[tuple[Batch, list[Future[list[_Outcome]]]]] = deque()
        try:
            for rows in stream:
                calls = (
                    functools.partial(self._outcomes, *pair, area.heartbeat)
                    for pair in self._batches(rows)
                )
                pending.append((rows, list(map(replicas.submit, calls))))
                # The next window is read, and queued, while this one is computed.
                while pending and (
                    not context.reads_ahead
                    or sum(len(own) for _, own in pending) - len(pending[0][1]) >= replicas.count
                ):
                    yield self._finished(*pending[0], context)
                    pending.popleft()
            while pending:
                yield self._finished(*pending[0], context)
                pending.popleft()
        finally:
            for _, futures in pending:
                for future in futures:
                    future.cancel()

    def _batches(self, rows: Batch) -> Iterator[tuple[Rows, pa.RecordBatch]]:
        given, order = Batch(rows.data.select(self.inputs), rows.ids), np.arange(rows.size)
        if self.batch_by:
            # The longest first, so that a lack of memory shows at once.
            order = np.argsort(-_lengths(self.batch_by.values(rows.data)), kind="stable")
            given = given.take(order)
        size = self.batch_size or max(rows.size, 1)
        for start in range(0, rows.size, size):
            yield order[start : start + size], given.data.slice(start, size)

    def _outcomes(
        self, rows: Rows, data: pa.RecordBatch, heartbeat: Callable[[], None], replica: Replica
    ) -> list[_Outcome]:
        """A batch that fails is halved, until its bad rows are found or are too many."""
        outcomes: list[_Outcome] = []
        ranges, bad = [(0, len(rows))], 0
        while ranges and bad <= self.max_bad_rows:
            start, stop = ranges.pop()
            retries = self.retries if stop - start in (1, len(rows)) else 0
            result = self._called(replica, data[start:stop], retries, heartbeat)
            if isinstance(result, CallFailedError) and stop - start > 1:
                ranges += [((start + stop) // 2, stop), (start, (start + stop) // 2)]
            else:
                outcomes.append(_Outcome(rows[start:stop], result))
                bad += isinstance(result, CallFailedError)
        return outcomes

    def _called(
        self, replica: Replica, data: pa.RecordBatch, retries: int, heartbeat: Callable[[], None]
    ) -> Result | CallFailedError:
        parcel, attempt = Parcel.of(Batch(data, np.empty(0, np.uint64))), 0
        while True:
            heartbeat()
            try:
                answer, truncated = replica.call(parcel, self.timeout, heartbeat)
                return Result(answer.open().data, truncated)
            except CallFailedError as failure:
                if attempt == retries:
                    return failure.with_traceback(None)
            time.sleep(min(_FIRST_PAUSE_SECONDS * 2**attempt, _LONGEST_PAUSE_SECONDS))
            attempt += 1

    def _finished(
        self, rows: Batch, futures: Sequence[Future[list[_Outcome]]], context: TaskContext
    ) -> Batch:
        outcomes: list[_Outcome] = []
        failures: dict[int, CallFailedError] = {}
        for future in futures:
            try:
                outcomes += (own := future.result())
            except RecordmillError as error:
                if type(error) in (RecordmillError, DataError):
                    raise type(error)(f"step '{context.label}': {error}") from None
                raise
            failures |= {int(at[0]): one for at, one in own if isinstance(one, CallFailedError)}
            if len(failures) > self.max_bad_rows:
                break
        with RejectingContext(
            context.task, context.label, self.max_bad_rows, int(rows.ids[0])
        ) as own_context:
            for row, failure in sorted(failures.items()):
                # An error's text may quote the row, and `_rejects/` is published.
                text = failure.text.rstrip(".") if not self.max_bad_rows else ""
                reason = (
                    f"step '{context.label}' {failure.kind}{text}. Mend that, or raise "
                    f"max_bad_rows."
                )
                own_context.reject(bad_row(reason, rows, row, self.names, context))
        return self._joined(rows, outcomes, context)

    def _joined(self, rows: Batch, outcomes: Sequence[_Outcome], context: StepContext) -> Batch:
        done = [(at, result) for at, result in outcomes if isinstance(result, Result)]
        if truncated := sum(result.truncated for _, result in done):
            context.count("rows_truncated", truncated)
            message = "read only the start of {count} text(s). `chunk` cuts long ones into pieces."
            context.warn(f"step '{context.label}' {message}", truncated)
        if not done:
            return Batch(no_rows(self.schema), rows.ids[:0])
        if not (self.only_adds or self.batch_by):
            return concat_batches(
                [with_ids_of(rows.take(at), one.data, context) for at, one in done]
            )
        if any(len(at) != len(result.data) for at, result in done):
            option = "adds" if self.only_adds else "batch_by"
            raise DataError(
                f"step '{context.label}' has `{option}`, and so must give a row for each row."
            )
        positions = np.concatenate([at for at, _ in done])
        made = concat([result.data for _, result in done]).take(np.argsort(positions))
        kept = rows if len(positions) == rows.size else rows.take(np.sort(positions))
        return with_columns(
            kept, self.schema, dict(zip(made.schema.names, made.columns, strict=True))
        )


def _built(model: Model, files: Sequence[str], device: str | None) -> Callable[[Parcel], Any]:
    function = model.build(device, files)

    def call(parcel: Parcel) -> tuple[Parcel, Any]:
        data, truncated = function(parcel.open().data)
        return Parcel.of(Batch(data, parcel.ids)), truncated

    return call


def length_field(schema: pa.Schema, name: str) -> FieldPath:
    path = require_field(schema, name, "batch_by")
    kind = path.field(schema).type
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    if not (is_number or is_list(kind) or kind in (pa.string(), pa.binary())):
        reason = f"should be a text, bytes, a list or a number, not {type_name(kind)}."
        raise ConfigError(reason, key="batch_by")
    return path


def _lengths(values: pa.Array) -> NDArray[np.float64]:
    """A number is a length itself."""
    if is_list(values.type):
        values = pc.list_value_length(values)
    elif values.type in (pa.string(), pa.binary()):
        values = pc.binary_length(values)
    return np.asarray(values.cast(pa.float64(), safe=False).fill_null(0))
