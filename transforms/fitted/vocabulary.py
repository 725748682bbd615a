"""`Vocabulary`: values to ids, most frequent first.

Partitions count their values, the exchange brings equal values together, and one task sorts the
survivors on disk into the file.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from recordmill.batches import items, joined_bytes
from recordmill.engine import duck
from recordmill.engine._text_table import TextTable
from recordmill.engine.exchange.partitioning import ByHash
from recordmill.engine.flow import Flow, Side
from recordmill.engine.rows import (
    Rows,
    Stream,
    anonymous,
    coalesce,
    grouped,
)
from recordmill.engine.step import step
from recordmill.engine.tasks.partition import Partition
from recordmill.engine.tasks.task import Scope
from recordmill.errors import ConfigError
from recordmill.io_connectors import storage
from recordmill.schema import item_type
from recordmill.transforms.fitted.base import VALUES_FOLLOW, FittedStep, file_header
from recordmill.transforms.fitted.vocabulary_file import as_text, load_tables
from recordmill.transforms.lists import Mappers

_COUNTS = pa.schema([("column", pa.int32()), ("value", pa.string()), ("count", pa.int64())])
# Counting and summing take several times the room of what they are given.
_COUNT_BYTES, _COUNT_BYTES_PER_COLUMN = 64 << 20, 8 << 20
_SUM_BYTES = 32 << 20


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

    def _fit(self, flow: Flow, names: Sequence[str]) -> Side:
        kinds = [item_type(flow.schema.field(name).type) for name in names]
        numeric = [number for number, kind in enumerate(kinds) if pa.types.is_integer(kind)]
        fit = _Fit(names, numeric, self.min_count, self.top_k, self.order, self.unknown)
        totals = flow.map_partitions(fit.count, _COUNTS).map_partitions(fit.total, needs=ByHash())
        return totals.broadcast(fit.save, self._load)

    @staticmethod
    def _load(path: str) -> Mappers:
        return load_tables(path)


@dataclass(frozen=True)
class _Fit:
    names: Sequence[str]
    numeric: Sequence[int]
    """The columns whose ties are ordered by number, not as text."""
    min_count: int
    top_k: int | None
    order: str
    unknown: str

    def count(self, partition: Partition, _: Scope) -> Stream:
        narrow = (Rows(rows.batch.select(self.names), rows.ids) for rows in partition)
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
                yield Rows(batch, hashes.astype(np.uint64) << np.uint64(32))

    def total(self, counts: Partition, _: Scope) -> Stream:
        summed = _COUNTS.empty_table()
        for rows in coalesce(counts, _SUM_BYTES):
            both = pa.concat_tables([summed, pa.table(rows.batch)])
            pairs = both.group_by(["column", "value"], use_threads=False)
            summed = pairs.aggregate([("count", "sum")]).rename_columns(_COUNTS.names)
        kept = summed.filter(pc.greater_equal(summed["count"], self.min_count))
        return map(anonymous, kept.to_batches())

    def save(self, totals: Partition, scope: Scope, target: str) -> None:
        found = np.zeros(len(self.names), np.int64)

        def counted() -> Iterator[pa.RecordBatch]:
            for rows in totals:
                found[:] += np.bincount(rows.batch.column(0).to_numpy(), minlength=len(found))
                yield rows.batch

        sorted_lines = self._sorted_lines(counted())
        # A sort has read all its input before it gives a line, so only now are the sizes known.
        head = list(itertools.islice(sorted_lines, 1))
        sizes = np.minimum(found, self.top_k or found).tolist()
        columns = {name: {"size": size} for name, size in zip(self.names, sizes, strict=True)}
        header = json.dumps(file_header("vocabulary", columns, unknown=self.unknown))
        starts = np.cumsum([0, *found])
        with storage.create(target) as writer:
            writer.write((header[:-1] + VALUES_FOLLOW).encode())
            seen, first = 0, True
            for batch in itertools.chain(head, sorted_lines):
                numbers = batch.column(0).to_numpy()
                ranks = np.arange(seen, seen + batch.num_rows) - starts[numbers]
                lines = batch.column(1).filter(ranks < np.take(sizes, numbers))
                seen += batch.num_rows
                if len(lines):
                    # Each line begins with the comma that ends the one before.
                    writer.write(joined_bytes(lines.cast(pa.large_binary()))[int(first) :])
                    first = False
                scope.task.workspace.heartbeat()
            writer.write(b"\n]}\n")

    def _sorted_lines(self, counts: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        query = """
            SELECT "column", ',' || chr(10) ||
                to_json({'column': $names["column" + 1], 'value': value, 'count': "count"})
            FROM input
            ORDER BY "column", CASE WHEN $order = 'count' THEN "count" END DESC,
                CASE WHEN list_contains($numeric::INT[], "column") THEN value::HUGEINT END, value
        """
        arguments = {"names": list(self.names), "numeric": list(self.numeric), "order": self.order}
        with duck.Session() as session:
            yield from session.query(query, _COUNTS, counts, arguments)
