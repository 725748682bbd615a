"""`Vocabulary`: values to ids, most frequent first.

Chunks count their values, the exchange brings equal values together, and one task sorts the
survivors on disk into the file.
"""

from __future__ import annotations

import functools
import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from recordmill.batches import items, joined_bytes
from recordmill.engine import exchange
from recordmill.engine.chunk import Chunk, Rows, coalesce, grouped
from recordmill.engine.flow import Collection, Flow, barrier, stage
from recordmill.engine.materialize import spill_in_order
from recordmill.engine.spill import PIECE, Pieces, Spilled
from recordmill.engine.task import Task
from recordmill.errors import ConfigError
from recordmill.io_connectors import storage
from recordmill.schema import item_type
from recordmill.transforms.expressions import BareStream, connect
from recordmill.transforms.fitted._text_table import TextTable
from recordmill.transforms.fitted.base import VALUES_FOLLOW, FittedStep, file_header
from recordmill.transforms.fitted.vocabulary_file import as_text, load_tables
from recordmill.transforms.lists import Mappers
from recordmill.transforms.step import step

_COUNTS = pa.schema([("column", pa.int32()), ("value", pa.string()), ("count", pa.int64())])
# Counting and summing take several times the room of what they are given.
_COUNT_BYTES, _COUNT_BYTES_PER_COLUMN = 64 << 20, 8 << 20
_SUM_BYTES = 32 << 20
_SORT_MEMORY = "300MB"


@step
class Vocabulary(FittedStep):
    """Replaces each value, or each item of a list, with its id. Null stays null."""

    _kind = "vocabulary"
    _accepts = "text, integers and booleans"

    min_count: pydantic.PositiveInt = 1
    """A value seen fewer times is unknown."""
    top_k: pydantic.PositiveInt | None = None
    """Keep at most this many values for each column."""
    order: Literal["count", "value"] = "count"
    """Ids go by falling count and then by value, or by value alone, as for a label map."""
    unknown: Literal["first", "last", "error"] = "first"
    """`first`: unknown values are 0 and ids start at 1. Otherwise ids start at 0, and an unknown
    value gets the id after the last, or fails the run."""

    def __post_init__(self) -> None:
        if self.top_k and self.order == "value":
            raise ConfigError("needs `order: count`.", key="top_k")

    @staticmethod
    def _can_take(kind: pa.DataType) -> bool:
        return pa.types.is_integer(kind) or kind in (pa.string(), pa.binary(), pa.bool_())

    def _fit(self, flow: Flow, label: str, names: Sequence[str], target: str) -> Collection:
        kinds = [item_type(flow.schema.field(name).type) for name in names]
        numeric = [number for number, kind in enumerate(kinds) if pa.types.is_integer(kind)]
        buckets = exchange.bucket_count(flow.size)
        fit = _Fit(
            names, numeric, buckets, self.min_count, self.top_k, self.order, self.unknown, target
        )
        counts = exchange.exchange(flow.chunks, label, fit.count, _COUNTS, flow.size, buckets)
        groups = barrier([counts], label, functools.partial(exchange.bucket_chunks, schema=_COUNTS))
        return stage(barrier([stage(groups, label, fit.total)], label, _one_task), label, fit.save)

    @staticmethod
    def _load(path: str) -> Mappers:
        return load_tables(path)


@dataclass(frozen=True, eq=False)
class _Survivors:
    index: int
    pieces: Pieces
    sizes: list[int]


def _one_task(totals: Sequence[tuple[Pieces, Any]]) -> list[_Survivors]:
    pieces = np.concatenate([np.empty(0, PIECE), *(own for own, _ in totals)])
    return [_Survivors(0, pieces, np.sum([sizes for _, sizes in totals], axis=0).tolist())]


def _as_rows(batch: pa.RecordBatch) -> Rows:
    # Nothing is drawn at random for counts, so they need no positions of their own.
    return Rows(batch, np.zeros(batch.num_rows, np.uint64))


@dataclass(frozen=True)
class _Fit:
    names: Sequence[str]
    numeric: Sequence[int]
    """The columns whose ties are ordered by number, not as text."""
    buckets: int
    min_count: int
    top_k: int | None
    order: str
    unknown: str
    target: str

    def count(self, chunk: Chunk, task: Task) -> tuple[exchange.Routed, None]:
        return self._counts(chunk, task), None

    def _counts(self, chunk: Chunk, task: Task) -> Iterator[tuple[Rows, Any]]:
        narrow = (Rows(rows.batch.select(self.names), rows.positions) for rows in chunk.read(task))
        distinct = [0] * len(self.names)
        block_bytes = min(_COUNT_BYTES, _COUNT_BYTES_PER_COLUMN * len(self.names))
        for block in grouped(narrow, block_bytes):
            for number, name in enumerate(self.names):
                table = TextTable(distinct[number])
                table.count([as_text(items(rows.batch.column(number)), name) for rows in block])
                texts, counts, hashes = table.entries()
                distinct[number] = len(texts)
                columns = [np.full(len(texts), number, np.int32), texts, counts]
                batch = pa.RecordBatch.from_arrays(columns, schema=_COUNTS)
                # The table gives its texts about in hash order, so each bucket's lie together.
                yield _as_rows(batch), hashes * np.uint64(self.buckets) >> np.uint64(32)

    def total(self, bucket: Chunk, task: Task) -> tuple[Pieces, Any]:
        summed = _COUNTS.empty_table()
        for rows in coalesce(bucket.read(task), _SUM_BYTES):
            both = pa.concat_tables([summed, pa.table(rows.batch)])
            pairs = both.group_by(["column", "value"], use_threads=False)
            summed = pairs.aggregate([("count", "sum")]).rename_columns(_COUNTS.names)
        kept = summed.filter(pc.greater_equal(summed["count"], self.min_count))
        sizes = np.bincount(kept["column"].to_numpy(), minlength=len(self.names))
        return spill_in_order(map(_as_rows, kept.to_batches()), task), sizes

    def save(self, survivors: _Survivors, task: Task) -> None:
        sizes = [min(size, self.top_k or size) for size in survivors.sizes]
        columns = {name: {"size": size} for name, size in zip(self.names, sizes, strict=True)}
        header = json.dumps(file_header("vocabulary", columns, unknown=self.unknown))
        starts = np.cumsum([0, *survivors.sizes])
        with storage.create(self.target) as writer:
            writer.write((header[:-1] + VALUES_FOLLOW).encode())
            seen, first = 0, True
            for batch in self._sorted_lines(survivors.pieces, task):
                numbers = batch.column(0).to_numpy()
                ranks = np.arange(seen, seen + batch.num_rows) - starts[numbers]
                lines = batch.column(1).filter(ranks < np.take(sizes, numbers))
                seen += batch.num_rows
                if len(lines):
                    # Each line begins with the comma that ends the one before.
                    writer.write(joined_bytes(lines.cast(pa.large_binary()))[int(first) :])
                    first = False
                task.workspace.pulse()
            writer.write(b"\n]}\n")

    def _sorted_lines(self, pieces: Pieces, task: Task) -> Iterator[pa.RecordBatch]:
        batches = (rows.batch for rows in Spilled.whole(_COUNTS, pieces).read(task))
        query = """
            SELECT "column", ',' || chr(10) ||
                to_json({'column': $names["column" + 1], 'value': value, 'count': "count"})
            FROM counts
            ORDER BY "column", CASE WHEN $order = 'count' THEN "count" END DESC,
                CASE WHEN list_contains($numeric::INT[], "column") THEN value::HUGEINT END, value
        """
        # DuckDB cannot reuse what counting left in Arrow's pool.
        pa.default_memory_pool().release_unused()
        with tempfile.TemporaryDirectory() as scratch:
            connection = connect(memory_limit=_SORT_MEMORY, temp_directory=scratch)
            with connection:
                counts = pa.RecordBatchReader.from_batches(_COUNTS, batches)
                connection.register("counts", BareStream(counts))
                arguments = {
                    "names": list(self.names),
                    "numeric": list(self.numeric),
                    "order": self.order,
                }
                yield from connection.execute(query, arguments).to_arrow_reader(1 << 16)
