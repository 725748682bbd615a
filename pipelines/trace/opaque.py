"""Following rows through the user's row-wise function, which says nothing of what it keeps."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from recordmill.engine.compute.batch import Batch, Stream, anonymous, concat_batches, visible
from recordmill.engine.compute.hashing import key_hash
from recordmill.engine.physical.operators import Map
from recordmill.engine.physical.plan import PhysicalNode
from recordmill.engine.runtime.partition_spec import Operation
from recordmill.engine.runtime.task import TaskContext
from recordmill.pipelines.trace.link_records import MOST_UNCERTAIN, NO_LINKS, Wanted, links
from recordmill.pipelines.trace.probes import Probes, Records, is_among

_LINKS = pa.schema([("link", pa.binary(NO_LINKS.dtype.itemsize))])


def links_by_halving(probes: Probes, node: PhysicalNode, wanted: Wanted) -> Records:
    """The function gets the job's own batches, and then halves of those that matter."""
    assert isinstance(node.operator, Map)
    linking = functools.partial(_linking, node.operator.operation, wanted)
    probe = probes.beside(node.with_options(operation=linking), schema=_LINKS)
    return probes.collect(probe, _unpacked, NO_LINKS)


def _unpacked(rows: Batch) -> Records:
    return np.frombuffer(b"".join(rows.data.column(0).to_pylist()), NO_LINKS.dtype)


def _linking(operation: Operation, wanted: Wanted, stream: Stream, context: TaskContext) -> Stream:
    def apply(rows: Batch) -> Batch | None:
        made = [batch for batch in operation(iter([rows]), context) if batch.size]
        return concat_batches(made) if made else None

    for given in stream:
        if (wanted.are_children or is_among(given.ids, wanted.ids).any()) and (
            made := apply(given)
        ):
            is_one_to_one = np.array_equal(made.ids, given.ids)
            parts = (
                [_in_order(given, made)] if is_one_to_one else _halved(apply, wanted, given, made)
            )
            found = wanted.among(np.concatenate([NO_LINKS, *parts]))
            packed = pa.Array.from_buffers(
                _LINKS.types[0], len(found), [None, pa.py_buffer(found.tobytes())]
            )
            yield anonymous(pa.record_batch([packed], schema=_LINKS))


def _in_order(given: Batch, made: Batch) -> Records:
    """Row for row, unless the columns that it passes on show that it has moved the rows."""
    names = [n for n in visible(made.data.schema).names if n in given.data.schema.names]
    kept = [
        n
        for n in names
        if np.array_equal(np.sort(_hashes(given, [n])), np.sort(_hashes(made, [n])))
    ]
    before, after = (np.argsort(_hashes(rows, kept), kind="stable") for rows in (given, made))
    is_moved = np.array_equal(_hashes(given, kept)[before], _hashes(made, kept)[after])
    return links(given.ids[before], made.ids[after]) if is_moved else links(given.ids, made.ids)


def _hashes(rows: Batch, names: Any) -> Records:
    return key_hash([rows.data[name] for name in names], rows.size)


def _halved(apply: Any, wanted: Wanted, given: Batch, made: Batch) -> Iterator[Records]:
    """`made` is what became of `given`."""
    if not (made.size and is_among((made if wanted.are_children else given).ids, wanted.ids).any()):
        return
    if given.size == 1:
        yield links(given.ids.repeat(made.size), made.ids)
        return
    halves = given.slice(0, given.size // 2), given.slice(given.size // 2, given.size)
    if (sizes := _sizes_of_results(apply, halves, made)) is None:
        near, far = (made, given) if wanted.are_children else (given, made)
        ids = near.ids[is_among(near.ids, wanted.ids)]
        some = far.ids[:MOST_UNCERTAIN]
        yield wanted.links(ids.repeat(len(some)), np.tile(some, len(ids)), is_exact=False)
        return
    yield from _halved(apply, wanted, halves[0], made.slice(0, sizes[0]))
    yield from _halved(apply, wanted, halves[1], made.slice(sizes[0], sizes[1]))


def _sizes_of_results(apply: Any, halves: tuple[Batch, Batch], made: Batch) -> list[int] | None:
    """None unless the halves' results, one after the other, are that of the whole."""
    try:
        results = [apply(half) for half in halves]
    except Exception:
        return None
    names = visible(made.data.schema).names
    hashes = [_hashes(result, names) for result in results if result]
    is_alike = bool(hashes) and np.array_equal(np.concatenate(hashes), _hashes(made, names))
    return [result.size if result else 0 for result in results] if is_alike else None
