"""A total order: partitions that are rising ranges of a sort key, each sorted as it is read."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from recordmill.engine.exchange import buckets, ranges
from recordmill.engine.exchange.buckets import Grid, Outgoing, Side
from recordmill.engine.exchange.ordering import Order, load_of
from recordmill.engine.exchange.partitioning import Move, Partitioning, cell_by_cell
from recordmill.engine.rows import Rows
from recordmill.engine.tasks.chunk import MAX_TASKS, Chunk
from recordmill.engine.tasks.stages import Items, barrier
from recordmill.engine.tasks.task import Task
from recordmill.io_connectors import storage
from recordmill.randomness import Hashes

# Any bytes will do for an edge, and a key can be a whole document.
_EDGE_BYTES = 256


@dataclass(frozen=True)
class ByRange(Partitioning):
    """A row's place is part of its key, so a value that most rows have is spread as well."""

    order: Order

    exchanges = True
    needs_rest = True

    def __str__(self) -> str:
        return f"by sampled ranges of {self.order}"

    def arrange(self, move: Move) -> Items:
        (chunks,) = move.inputs
        samples = move.stages.run(chunks, move.label, functools.partial(self._sample, move.size))
        file = move.stages.workspace.file(f"{samples.stage}-edges")
        outgoing = barrier(functools.partial(self._choose_edges, file), chunks, samples)
        side = Side(outgoing, move.schemas[0], order=self.order)
        return move.exchange([side], cell_by_cell)

    def _sample(self, size: int, chunk: Chunk, task: Task) -> ranges.KeySample:
        rows = chunk.count(task)
        load = load_of(chunk.size, rows)
        count = min(_range_count(4 * load), 1 + load * MAX_TASKS // max(size, 1))
        some = ranges.sampled(chunk.read(task), chunk.first_place, rows, count)
        keys = [pc.binary_slice(self.order.keys(*own), 0, _EDGE_BYTES) for own in some]
        return ranges.KeySample(pa.concat_arrays([pa.array([], ranges.KEYS), *keys]), load)

    def _choose_edges(
        self, file: str, chunks: Sequence[Chunk], samples: Sequence[ranges.KeySample]
    ) -> list[Outgoing]:
        edges = ranges.edges_of(samples, _range_count(sum(sample.size for sample in samples)))
        storage.write_bytes(file, pickle.dumps(edges))
        grid, slot_of = Grid(slots=len(edges) + 1), functools.partial(self._range_of, file)
        return [Outgoing(chunk, grid, slot_of, chunk.first_place) for chunk in chunks]

    def _range_of(self, file: str, rows: Rows, places: Hashes, task: Task) -> Hashes:
        edges = task.workspace.once(file, lambda: pickle.loads(storage.read_bytes(file)))
        return ranges.range_of(self.order.keys(rows, places), edges)


def _range_count(load: int) -> int:
    return min(1 + load // buckets.CELL_BYTES, MAX_TASKS)
