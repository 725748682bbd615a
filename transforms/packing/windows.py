"""Packing one stream of tokens in parallel, with the same result wherever partitions end.

The stream is cut into windows of a fixed number of tokens. Each is packed by the partition in which
it begins, and later partitions send it their share.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordmill import resources
from recordmill.batches import edges_of, list_offsets
from recordmill.engine.compute.batch import Batch, Stream, anonymous, numbered
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.partition_spec import first_position_of
from recordmill.engine.runtime.task import TaskContext
from recordmill.randomness import salt, scramble
from recordmill.transforms.packing._best_fit import best_fit
from recordmill.transforms.packing.sequences import (
    Numbers,
    Sequences,
    as_lists,
    positions,
)
from recordmill.transforms.text.token_layout import IGNORED_LABEL

TOTALS = pa.schema([("tokens", pa.int64())])


def total_of(partition: Partition, _: TaskContext) -> Stream:
    total = sum(int(list_offsets(rows.data.column(0))[-1]) for rows in partition)
    yield anonymous(pa.record_batch([[total]], TOTALS))


def starts_of(totals: Partition, _: TaskContext) -> Numbers:
    """Where in the stream each partition starts."""
    return edges_of(np.concatenate([rows.data.column(0).to_numpy() for rows in totals]))


@dataclass(frozen=True)
class Windows:
    length: int
    keeps_rows_whole: bool
    keeps_remainder: bool
    columns: Sequence[str]
    schema: pa.Schema

    @property
    def size(self) -> int:
        """Packs follow from it: never change it. A window's last packs are its only loose ones."""
        if not self.keeps_rows_whole:
            return self.length
        sizes, usual = resources.sizes(), max(1024 * self.length, 1 << 20)
        return max(min(usual, sizes.pack_window_tokens), sizes.pack_window_packs * self.length)

    def _edge(self, own: Sequences, at: int) -> int:
        """Where a window that ends `at` tokens into these rows really ends."""
        at = min(max(at, 0), own.tokens)
        return int(own.edges[np.searchsorted(own.edges, at)]) if self.keeps_rows_whole else at

    def heads(self, partition: Partition, _: TaskContext, side: Numbers) -> Stream:
        """The partition's share of a window that began earlier, addressed to where it did."""
        start = int(side[partition.number])
        owner = int(np.searchsorted(side, start - start % self.size, "right")) - 1
        wanted = -start % self.size
        for rows in partition if wanted else ():
            own = Sequences.of(rows.data.columns)
            head = own.between(0, self._edge(own, wanted))
            places = np.full(len(head.lengths), first_position_of(owner), np.uint64)
            yield Batch(pa.RecordBatch.from_arrays(head.lists(), schema=rows.data.schema), places)
            if (wanted := wanted - own.tokens) <= 0:
                return

    def packs(
        self, partition: Partition, heads: Partition, context: TaskContext, side: Numbers
    ) -> Stream:
        start = int(side[partition.number])
        stream = (Sequences.of(rows.data.columns) for rows in itertools.chain(partition, heads))
        for first, own in self._windows(stream, start):
            packed = self._best_fit(own) if self.keeps_rows_whole else self._concat(own, context)
            if len(edges := packed[1]) > 1:
                context.count("packs", len(edges) - 1)
                context.count("tokens_out", packed[0].tokens)
                first_id = first if self.keeps_rows_whole else first // self.length
                yield Batch(
                    self._batch(*packed), scramble(numbered(first_id, len(edges) - 1), salt("pack"))
                )

    def _windows(self, stream: Iterable[Sequences], at: int) -> Iterator[tuple[int, Sequences]]:
        """The windows that begin after `at`, with their starts. Small ones come several at a
        time."""
        step = self.size * max(1, resources.sizes().packed_tokens // self.size)
        held: list[Sequences] = []
        end, first = at + -at % self.size, None
        for own in stream:
            used = 0
            while end <= at + own.tokens:
                edge = self._edge(own, end - at)
                if first is not None:
                    yield first, Sequences.joined([*held, own.between(used, edge)])
                held, used, first, end = [], edge, end, end + step
            if first is not None:
                held.append(own.between(used, own.tokens))
            at += own.tokens
        if first is not None and held:
            yield first, Sequences.joined(held)

    def _concat(self, own: Sequences, context: TaskContext) -> tuple[Sequences, Numbers]:
        """The members of the packs in turn, and where in their tokens each pack starts."""
        kept = own.tokens - (0 if self.keeps_remainder else own.tokens % self.length)
        context.count("tokens_left_over", own.tokens - kept)
        edges = np.append(np.arange(0, kept, self.length), kept)
        return own.between(0, kept).cut_at(edges), edges

    def _best_fit(self, own: Sequences) -> tuple[Sequences, Numbers]:
        lengths = own.lengths
        longest_first = np.argsort(-lengths, kind="stable")
        packs = np.empty_like(lengths)
        packs[longest_first] = best_fit(lengths[longest_first], self.length)
        # In the order of their first members, so that long rows do not all come first.
        packs = np.unique(packs, return_index=True)[1][packs]
        order = np.argsort(packs, kind="stable")
        members = own.take(order)
        return members, members.edges[
            np.append(np.unique(packs[order], return_index=True)[1], len(order))
        ]

    def _batch(self, members: Sequences, edges: Numbers) -> pa.RecordBatch:
        flat = dict(zip(self.columns, members.values, strict=True))
        if "labels" in flat and pa.types.is_signed_integer(flat["labels"].type):
            # Or a member's first token would be predicted from the member before it.
            labels = flat["labels"].fill_null(IGNORED_LABEL).to_numpy().copy()
            labels[members.edges[:-1]] = IGNORED_LABEL
            flat["labels"] = pa.array(labels)
        columns = []
        for field in self.schema:
            if field.name == "seq_lengths":
                lengths = pa.array(members.lengths, pa.int32())
                columns.append(as_lists(np.searchsorted(members.edges, edges), lengths))
                continue
            values = (
                flat[field.name]
                if field.name in flat
                else pa.array(positions(members.edges), pa.int32())
            )
            is_fixed = pa.types.is_fixed_size_list(field.type)
            columns.append(
                pa.FixedSizeListArray.from_arrays(values, self.length)
                if is_fixed
                else as_lists(edges, values)
            )
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)
