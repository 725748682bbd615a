"""`DeduplicateLines`: removes the lines or paragraphs that a corpus repeats.

The texts stay where they are. A 128-bit hash of each line crosses the exchange, and the places of
the surplus ones come back.
"""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic
from numpy.typing import NDArray

from recordmill import resources
from recordmill.batches import edges_of, list_offsets
from recordmill.engine.compute.batch import (
    Batch,
    Stream,
    coalesce,
    concat_batches,
    with_positions,
)
from recordmill.engine.compute.fields import FieldPath, with_replaced
from recordmill.engine.compute.hashing import key_hash
from recordmill.engine.compute.int64_keys import sorted_order
from recordmill.engine.logical.bound_step import BoundStep, reading
from recordmill.engine.logical.step import KEEPS_SOME, RowFacts, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.partitioning import HashPartitioning, PositionPartitioning
from recordmill.options import Location
from recordmill.randomness import Hashes, salt
from recordmill.transforms.rows.dropping import DroppingStep, Verdicts
from recordmill.transforms.rows.row_step import in_place
from recordmill.transforms.text.columns import text_field

_HASHES = pa.schema({"check": pa.uint64(), "place": pa.uint64(), "number": pa.uint32()})
_SURPLUS = pa.schema({"number": pa.uint32()})
_SEEDS = (salt("deduplicate_lines", 0), salt("deduplicate_lines", 1))
_REASON = "all_repeated"
_USUAL_LINE_BYTES = 100


@step
class DeduplicateLines(DroppingStep):
    """Removes each line that has come too often before, in its own document or an earlier one."""

    _wire_name = "DeduplicateLines"

    text: str = "text"
    """The column of documents. One that loses all its words is dropped."""
    by: Literal["line", "paragraph"] = "line"
    """What is compared, less the spaces around its lines. Blank lines part paragraphs. One with no
    letter, such as `}` or `---`, always stays."""
    max_repeats: pydantic.PositiveInt = 1
    """How often one may stand in the result. The first so many stay."""
    dropped: Location | None = None
    """A folder for the dropped rows, as Parquet with a column `reason`."""

    @property
    def _rows(self) -> RowFacts:
        return replace(KEEPS_SOME, depends_on="all", unshared_inputs=(0,), sees_all_parts=True)

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        path = text_field(inputs[0], self.text, "text")

        def build(_: BuildContext, builder: PlanBuilder) -> dict[str, PlanBuilder]:
            hashes = builder.map_partitions(functools.partial(_hashes, path, self.by), _HASHES)
            surplus = hashes.sized(builder.size / _USUAL_LINE_BYTES * 28).map_partitions(
                functools.partial(_surplus, self.max_repeats), _SURPLUS, needs=HashPartitioning()
            )

            def judge(verdicts: Verdicts) -> PlanBuilder:
                without = functools.partial(_without, path, self.by, verdicts)
                return builder.map_partitions(
                    without, verdicts.schema, beside=[surplus], needs=PositionPartitioning()
                )

            return self._dropping([_REASON], judge, builder)

        return BoundStep(
            schema=self._schemas(inputs[0]),
            reads=[reading([path.column])],
            columns=in_place([path.column], kind="rearranged"),
            drop_reason=_REASON,
            build=build,
        )


class _Pieces:
    """The lines or paragraphs of some texts. Each is a run of lines that are not blank."""

    def __init__(self, texts: pa.Array, by: str) -> None:
        lists = pc.split_pattern(texts.fill_null(""), "\n")
        self.lines, edges = lists.flatten(), list_offsets(lists)
        self.bare = pc.utf8_trim_whitespace(self.lines)
        self.line_owners = np.repeat(np.arange(len(texts)), np.diff(edges))
        self.is_filled = np.asarray(pc.binary_length(self.bare)) > 0
        is_first = np.append(True, ~self.is_filled[:-1])
        is_first[edges[:-1]] = True
        self.starts_paragraph = self.is_filled & is_first
        starts = self.is_filled if by == "line" else self.starts_paragraph
        self.of_lines = np.cumsum(starts) - 1
        self.owners = self.line_owners[starts]
        self.edges = np.searchsorted(self.owners, np.arange(len(texts) + 1))
        has_letter = np.asarray(pc.match_substring_regex(self.bare, r"\pL"))
        self.has_letter = np.bincount(self.of_lines[has_letter], minlength=len(self.owners)) > 0

    def hashes(self) -> list[Hashes]:
        edges = edges_of(np.bincount(self.of_lines[self.is_filled], minlength=len(self.owners)))
        lists = pa.ListArray.from_arrays(edges, self.bare.filter(self.is_filled))
        return [key_hash([lists], len(lists), seed) for seed in _SEEDS]

    def joined(self, stays: NDArray[np.bool_]) -> pa.Array:
        """The texts of the pieces that stay. A paragraph that goes takes its blank lines along."""
        kept = self.is_filled.copy()
        kept[kept] = stays[self.of_lines[kept]]
        paragraphs = np.cumsum(self.starts_paragraph)
        is_left = np.bincount(paragraphs[kept], minlength=paragraphs[-1] + 1) > 0
        firsts = np.searchsorted(self.line_owners, np.arange(len(self.edges)))

        def around(flags: NDArray[np.bool_]) -> list[NDArray[np.bool_]]:
            """Whether a line's text has such a line before it, and after it."""
            counts, owners = edges_of(flags), self.line_owners
            return [counts[1:] > counts[firsts[owners]], counts[1:] < counts[firsts[owners + 1]]]

        (has_before, has_after), (_, kept_after) = around(self.is_filled), around(kept)
        kept |= ~self.is_filled & (~has_before | ~has_after | (is_left[paragraphs] & kept_after))
        lists = pa.ListArray.from_arrays(edges_of(kept)[firsts], self.lines.filter(kept))
        return pc.binary_join(lists, "\n")


def _hashes(path: FieldPath, by: str, partition: Partition, _: TaskContext) -> Stream:
    for rows, positions in with_positions(partition, partition.first_position):
        pieces = _Pieces(path.values(rows.data), by)
        if len(wanted := pieces.has_letter.nonzero()[0]):
            (keys, checks), owners = pieces.hashes(), pieces.owners[wanted]
            numbers = (wanted - pieces.edges[owners]).astype(np.uint32)
            columns = [checks[wanted], positions[owners], numbers]
            yield Batch(pa.record_batch(columns, _HASHES), keys[wanted])


def _surplus(most: int, hashes: Partition, _: TaskContext) -> Stream:
    known: list[Batch] = []
    counts = np.empty(0, np.int64)
    # A block at a time, so that a line with a billion copies takes no more memory than others.
    for block in coalesce(hashes, resources.sizes().band_block):
        rows = concat_batches([*known, block])
        checks, places, numbers = map(np.asarray, rows.data.columns)
        order = sorted_order([rows.ids.view(np.int64), checks.view(np.int64)])
        is_new = np.append(True, (np.diff(rows.ids[order]) != 0) | (np.diff(checks[order]) != 0))
        weights = np.append(counts, np.ones(block.size, np.int64))[order]
        totals = np.cumsum(weights)
        so_far = totals - (totals - weights)[is_new][np.cumsum(is_new) - 1]
        known, counts = [rows.take(order[is_new])], so_far[np.append(is_new[1:], True)]
        if len(surplus := order[(so_far > most) & (order >= rows.size - block.size)]):
            yield Batch(pa.record_batch([numbers[surplus]], _SURPLUS), places[surplus])


def _without(
    path: FieldPath,
    by: str,
    verdicts: Verdicts,
    partition: Partition,
    surplus: Partition,
    context: TaskContext,
) -> Stream:
    none = Batch(pa.record_batch([np.empty(0, np.uint32)], _SURPLUS), np.empty(0, np.uint64))
    gone = concat_batches([none, *surplus])
    gone = gone.take(np.argsort(gone.ids))
    for rows, own in with_positions(partition, partition.first_position):
        first, last = np.searchsorted(gone.ids, own[0]), np.searchsorted(gone.ids, own[-1], "right")
        codes = np.zeros(rows.size, np.uint8)
        if last > first:
            pieces = _Pieces(given := path.values(rows.data), by)
            owners = (gone.ids[first:last] - own[0]).astype(np.intp)
            stays = np.ones(len(pieces.owners), bool)
            stays[pieces.edges[owners] + gone.data["number"].to_numpy()[first:last]] = False
            is_changed = np.bincount(owners, minlength=rows.size) > 0
            has_words = np.bincount(pieces.owners[stays & pieces.has_letter], minlength=rows.size)
            codes[is_changed & (has_words == 0)] = 1
            is_changed &= codes == 0
            context.count(f"{by}s_removed", int(last - first))
            context.count("rows_changed", int(is_changed.sum()))
            texts = pc.if_else(is_changed, pieces.joined(stays), given)
            rows = with_replaced(rows, rows.data.schema, {path: texts})
        yield verdicts.apply(rows, codes, context)
