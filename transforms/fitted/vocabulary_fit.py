"""Fitting a vocabulary.

Partitions count their values, the exchange brings equal values together, and one task sorts the
survivors into the file. An earlier file's values cross the exchange too, where they cancel
their counts, so that no task needs them all in memory.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recordmill.batches import items
from recordmill.engine.compute._text_table import TextTable
from recordmill.engine.compute.batch import Batch, Stream, anonymous, coalesce, grouped
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.by_columns import ByColumns
from recordmill.transforms.fitted import values_file
from recordmill.transforms.fitted.header import read_header, reporting_damage
from recordmill.transforms.fitted.vocabulary_file import KIND, Layout

COUNTS = pa.schema([("column", pa.int32()), ("value", pa.string()), ("count", pa.int64())])
_ENTRY = values_file.ENTRY.append(COUNTS.field("count"))
# Counting and summing take several times the room of what they are given.
_COUNT_BYTES, _COUNT_BYTES_PER_COLUMN = 64 << 20, 8 << 20
_SUM_BYTES = 32 << 20
_NUMBER = pa.field("number", pa.decimal128(20))
_TAKEN = -(1 << 56)


@dataclass(frozen=True)
class Fit:
    counted: Mapping[str, str]
    """By group, the column that is counted."""
    numeric: Sequence[int]
    """The groups whose ties are ordered by number, not as text."""
    min_count: int
    top_k: int | None
    order: str
    columnar: bool
    start: Layout
    """The vocabulary before anything is added."""
    earlier_file: str | None
    """Its name in the staging area."""
    earlier_groups: Mapping[str, str]
    """For each group of that file that goes on, its name now."""

    def count(self, partition: Partition, context: TaskContext) -> Stream:
        names = list(self.counted.values())
        narrow = (Batch(rows.data.select(names), rows.ids) for rows in partition)
        distinct = [0] * len(names)
        for block in grouped(narrow, min(_COUNT_BYTES, _COUNT_BYTES_PER_COLUMN * len(names))):
            for number, name in enumerate(names):
                texts = [values_file.as_text(items(r.data.column(number)), name) for r in block]
                rows = _counted(number, texts, distinct[number])
                distinct[number] = rows.size
                yield rows
        if not partition.number:
            yield from self._taken(context)

    def _taken(self, context: TaskContext) -> Stream:
        numbers = {group: number for number, group in enumerate(self.counted)}
        if self.start.tokens:
            tokens = pa.array(self.start.tokens, pa.string())
            yield from (_counted(n, [tokens], len(tokens), _TAKEN) for n in numbers.values())
        for group, entries in self._earlier(context):
            yield _counted(numbers[group], [entries["value"]], len(entries), _TAKEN)

    def _earlier(self, context: TaskContext) -> Iterator[tuple[str, pa.RecordBatch]]:
        if not self.earlier_file:
            return
        path, seen = context.task.staging_area.file(self.earlier_file), Counter[str]()
        header = read_header(path, KIND)
        with reporting_damage("vocabulary to extend"):
            for old, entries in values_file.read_values(path, header, _ENTRY):
                seen[old] += len(entries) - entries["value"].null_count
                if group := self.earlier_groups.get(old):
                    yield group, entries.set_column(0, "column", pa.repeat(group, len(entries)))
                context.task.staging_area.heartbeat()
            if seen != Counter(Layout.of(header).sizes):
                raise ValueError("its values do not match its first line")

    def total(self, counts: Partition, _: TaskContext) -> Stream:
        summed = COUNTS.empty_table()
        for rows in coalesce(counts, _SUM_BYTES):
            both = pa.concat_tables([summed, pa.table(rows.data)])
            pairs = both.group_by(["column", "value"], use_threads=False)
            summed = pairs.aggregate([("count", "sum")]).rename_columns(COUNTS.names)
        kept = summed.filter(pc.greater_equal(summed["count"], self.min_count))
        return map(anonymous, kept.to_batches())

    def save(self, totals: Partition, context: TaskContext, target: str) -> None:
        groups, found = list(self.counted), np.zeros(len(self.counted), np.int64)
        for rows in totals:
            found += np.bincount(rows.data.column(0).to_numpy(), minlength=len(found))
        before = np.array([self.start.sizes[group] for group in groups])
        added = np.minimum(found, np.maximum(self.top_k - before, 0)) if self.top_k else found
        sizes = dict(zip(groups, (before + added).tolist(), strict=True))
        entries = itertools.chain(
            (batch for _, batch in self._earlier(context)),
            _first_of_each(self._sorted(totals), groups, found, added, context),
        )
        header = dataclasses.replace(self.start, sizes=sizes).header(self.columnar)
        values_file.write_values(target, header, _ENTRY, entries, self.columnar)
        # The steps that follow can reuse little of what counting and sorting left behind.
        for pool in (pa.default_memory_pool(), pa.system_memory_pool()):
            pool.release_unused()

    def _sorted(self, totals: Partition) -> Iterator[pa.RecordBatch]:
        # Each term takes room in every row's key, so only those that can decide are there.
        terms = ["column", *(["count desc"] if self.order == "count" else [])]
        terms += [*([_NUMBER.name] if self.numeric else []), "value"]
        order = ByColumns.parse(terms, COUNTS.append(_NUMBER), "order")
        in_order = (
            totals.sorted(order, self._with_numbers) if self.numeric else totals.sorted(order)
        )
        return (rows.data.select(COUNTS.names) for rows in in_order)

    def _with_numbers(self, rows: Batch) -> Batch:
        is_number = pc.is_in(rows.data["column"], pa.array(self.numeric, pa.int32()))
        numbers = pc.if_else(is_number, rows.data["value"], "0").cast(_NUMBER.type)
        return Batch(rows.data.append_column(_NUMBER, numbers), rows.ids)


def _counted(number: int, arrays: Sequence[pa.Array], expected: int, count: int = 0) -> Batch:
    table = TextTable(expected, in_hash_order=True)
    table.count(arrays)
    texts, counts, hashes = table.entries()
    counts = np.full_like(counts, count) if count else counts
    columns = [np.full(len(texts), number, np.int32), texts, counts]
    # The table gives its texts about in hash order, so each bucket's lie together.
    ids = hashes.astype(np.uint64) << np.uint64(32)
    return Batch(pa.RecordBatch.from_arrays(columns, schema=COUNTS), ids)


def _first_of_each(
    in_order: Iterable[pa.RecordBatch],
    groups: Sequence[str],
    found: NDArray[np.int64],
    kept: NDArray[np.int64],
    context: TaskContext,
) -> Iterator[pa.RecordBatch]:
    starts, seen, names = np.cumsum([0, *found]), 0, pa.array(groups)
    for batch in in_order:
        numbers = batch.column(0).to_numpy()
        ranks = np.arange(seen, seen + batch.num_rows) - starts[numbers]
        seen += batch.num_rows
        yield batch.set_column(0, "column", names.take(numbers)).filter(ranks < kept[numbers])
        context.task.staging_area.heartbeat()
