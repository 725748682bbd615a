"""`Limit`: the first rows, read without touching the rest."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import pydantic

from recordmill.engine.chunk import Chunk, Stream
from recordmill.engine.flow import Flow, barrier
from recordmill.engine.ledger import FILTERED
from recordmill.engine.materialize import materialize, unsharded
from recordmill.engine.task import Scope
from recordmill.transforms.step import Step, step


@step
class Limit(Step):
    """Keeps the first rows. One worker reads until it has them."""

    rows: pydantic.NonNegativeInt
    """How many to keep."""

    def _build(self, label: str, *flows: Flow) -> Flow:
        return first_rows(flows[0], label, self.rows, FILTERED)


def first_rows(flow: Flow, label: str, rows: int, surplus: str) -> Flow:
    """`surplus` is what to count rows as that were read along with the last ones kept."""
    head = functools.partial(_head, wanted=rows, surplus=surplus)
    single = unsharded(flow, label).but(chunks=barrier([flow.chunks], label, _as_one))
    return materialize(single.then(label, head), label)


def _as_one(chunks: Sequence[Chunk]) -> list[Chunk]:
    return [Chunk(0, tuple(chunks))]


def _head(stream: Stream, scope: Scope, wanted: int, surplus: str) -> Stream:
    scope.task.stops_early = True
    while wanted and (rows := next(stream, None)) is not None:
        kept = rows.slice(0, wanted)
        scope.count(surplus, rows.size - kept.size)
        wanted -= kept.size
        yield kept
