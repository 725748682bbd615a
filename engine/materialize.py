"""Running a flow's waiting steps once and parking the rows, for steps that need them again."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa

from recordmill.batches import BATCH_BYTES
from recordmill.engine.chunk import Chunk, RowFunction, Rows, Stream, coalesce, pack
from recordmill.engine.flow import Flow, barrier, stage
from recordmill.engine.spill import PIECE, Pieces, Spilled, write_pieces
from recordmill.engine.task import Task

_PIECE_BYTES = BATCH_BYTES // 4


def spill_in_order(stream: Iterable[Rows], task: Task) -> Pieces:
    return write_pieces(task, ((0, rows) for rows in coalesce(stream, _PIECE_BYTES)))


def _spill_chunk(chunk: Chunk, task: Task) -> Pieces:
    return spill_in_order(chunk.read(task), task)


def rechunk(spills: Sequence[Pieces], schema: pa.Schema, chunk_bytes: int) -> list[Chunk]:
    """Chunks of one origin each, near-equal in size however uneven the spills were."""
    pieces = np.concatenate([np.empty(0, PIECE), *spills])
    # Arrow's columns take about twice the room of the text that they came from.
    groups = pack(range(len(pieces)), lambda number: pieces["size"][number], 2 * chunk_bytes)
    return [Chunk(i, (Spilled.whole(schema, pieces[group]),)) for i, group in enumerate(groups)]


def unsharded(flow: Flow, label: str) -> Flow:
    """The flow, for a step that regroups its rows."""
    if flow.sharded:
        flow.job.warn(
            f"step '{label}' regroups the rows, so of the assign_shards above it only the order "
            "remains. Put assign_shards after it to set the shards."
        )
    return flow.but(sharded=False, from_files=False)


def materialize(
    flow: Flow, label: str, spill: Callable[[Chunk, Task], Pieces] = _spill_chunk
) -> Flow:
    """The same rows as plain spills, whose counts are known."""
    if flow.spilled:
        return flow
    plan = functools.partial(rechunk, schema=flow.schema, chunk_bytes=flow.chunk_bytes)
    chunks = barrier([stage(flow.chunks, label, spill)], label, plan)
    return unsharded(flow, label).but(chunks=chunks, spilled=True)


def must_spill_to_share(flow: Flow) -> bool:
    keeps_its_origins = (
        flow.sharded or flow.assignment or (flow.from_files and flow.job.keeps_files)
    )
    return not (flow.spilled or keeps_its_origins)


def shared(flow: Flow, label: str) -> Flow:
    """A flow that several steps can read without parsing the input again."""
    return materialize(flow, label) if must_spill_to_share(flow) else flow


def materialize_apart(flow: Flow, label: str, parts: Sequence[RowFunction]) -> list[Flow]:
    """What each of `parts` keeps of the rows, spilled in one pass but to be read by itself."""
    spill = functools.partial(_spill_apart, parts=parts)
    whole = materialize(flow.but(spilled=False), label, spill)
    return [whole.with_chunks(functools.partial(_only_part, n)) for n in range(len(parts))]


def _spill_apart(chunk: Chunk, task: Task, parts: Sequence[RowFunction]) -> Pieces:
    stream, scope = coalesce(chunk.read(task), _PIECE_BYTES), task.scope()
    kept = ((n, keep(rows, scope)) for rows in stream for n, keep in enumerate(parts))
    return write_pieces(task, kept)


def _only_part(number: int, chunk: Chunk) -> Chunk:
    (origin,) = chunk.origins
    assert isinstance(origin, Spilled)
    own = origin.pieces[origin.pieces["bucket"] == number]
    return chunk.only([Spilled.whole(origin.schema, own)])


def with_first_row(flow: Flow, label: str, operation: Callable[..., Stream]) -> Flow:
    """Adds an operation that is told, as `first`, the number of its chunk's first row.

    Chunks that do not know their row count are read once to find it.
    """
    plan = functools.partial(_number_chunks, label=label, operation=operation)
    chunks = barrier([stage(flow.chunks, label, _count_rows)], label, plan)
    return unsharded(flow, label).but(chunks=chunks, spilled=False)


def _count_rows(chunk: Chunk, task: Task) -> tuple[Chunk, int]:
    known = chunk.rows
    return chunk, sum(rows.size for rows in chunk.read(task)) if known is None else known


def _number_chunks(
    counted: Sequence[tuple[Chunk, int]], label: str, operation: Callable[..., Stream]
) -> list[Chunk]:
    firsts = itertools.accumulate((rows for _, rows in counted), initial=0)
    return [
        chunk.only(chunk.origins).then(label, functools.partial(operation, first=first))
        for (chunk, _), first in zip(counted, firsts, strict=False)
    ]
