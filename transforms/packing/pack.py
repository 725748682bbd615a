"""`Pack`: rows of tokens into rows of a model's length."""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
import pydantic
from numpy.typing import NDArray

from recordmill.batches import edges_of, list_offsets
from recordmill.engine.compute.batch import Batch, anonymous
from recordmill.engine.logical.bound_step import BoundStep, Column, reading
from recordmill.engine.logical.step import Step, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.metrics import FILTERED, Metrics
from recordmill.engine.runtime.row_names import RowNames
from recordmill.engine.runtime.task import TaskContext
from recordmill.engine.shuffle.partitioning import PositionPartitioning
from recordmill.errors import ConfigError
from recordmill.options import ONE_OR_MORE, Names
from recordmill.schema import is_list, match_columns, type_name
from recordmill.transforms.packing import windows
from recordmill.transforms.packing.sequences import Sequences

DESCRIPTION = "_steps/pack.json"
_MASKS = ("attention_mask", "input_mask")


@step
class Pack(Step):
    """Joins rows of tokens into packs of one length. Columns that are not packed are left out."""

    _wire_name = "Pack"
    _later_options = ("padding",)

    length: Annotated[int, pydantic.Field(ge=1, le=1 << 21)]
    """How many tokens a pack holds."""
    columns: Names | None = None
    """The lists to pack, which are equally long in each row. By default `input_ids`, and
    `labels` if there are any. There, each member's first token becomes -100."""
    method: Literal["concat", "best_fit"] = "concat"
    """`concat` cuts one stream into full packs. `best_fit` cuts no row that fits, and never
    pads."""
    remainder: Literal["drop", "keep"] = "drop"
    """What `concat` does with the last tokens, which fill no pack."""
    too_long: Literal["error", "truncate", "split", "drop"] | None = None
    """What happens to a longer row than `length`. By default `split` with `concat`, and `error`
    with `best_fit`."""
    add: Annotated[list[Literal["seq_lengths", "position_ids"]], ONE_OR_MORE] = field(
        default_factory=list
    )
    """`seq_lengths` has the length of each member. `position_ids` start at 0 in each."""
    padding: Literal["remove", "keep"] = "remove"
    """`remove` leaves out the tokens whose `attention_mask` or `input_mask` is 0, and refuses rows
    of one length that have neither. `keep` packs all that the lists hold."""

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        (given,) = inputs
        names = self._packed(given)
        removes_padding = self.padding == "remove" and "input_ids" in names
        mask = _integer_lists(given, _MASKS)[:1] if removes_padding else []
        may_be_padded = pa.types.is_fixed_size_list(given.field(names[0]).type)
        if may_be_padded and not mask and self.padding == "remove":
            raise ConfigError(
                f"every row's '{names[0]}' has one length, and no mask tells the padding. "
                "Tokenize with `pad: false`, or set `padding: keep` if there is none.",
                key="padding",
            )
        width = self.length if (self.method, self.remainder) == ("concat", "drop") else -1
        items = {name: given.field(name).type.value_type for name in names}
        items |= dict.fromkeys(self.add, pa.int32())
        gains_labels = not self.columns and "labels" in names
        cuts = ["truncate", "split"] if self.method == "best_fit" else ["truncate"]
        cuts_labels = "labels" in names and self.too_long in cuts
        return BoundStep(
            schema=pa.schema(
                (name, pa.list_(kind, -1 if name == "seq_lengths" else width))
                for name, kind in items.items()
            ),
            reads=[reading([*names, *mask])],
            columns={
                n: Column.of([n if n in names else names[0], *mask], kind="rearranged")
                for n in items
            },
            cuts_rows=self.method == "concat" or self.too_long == "split",
            revision=3 if cuts_labels else 2 if gains_labels or mask else 1,
            drop_reason="it is empty, too long, or among the last tokens, which fill no pack",
            build=functools.partial(self._build, names, mask),
        )

    def _build(
        self, names: Sequence[str], mask: Sequence[str], context: BuildContext, builder: PlanBuilder
    ) -> PlanBuilder:
        schema, whole = context.schema, self.method == "best_fit"
        context.check(_Fill(context.label, self.length))
        lists = pa.schema((name, pa.list_(schema.field(name).type.value_type)) for name in names)
        too_long = self.too_long or ("error" if whole else "split")
        limit = too_long if whole or too_long != "split" else None
        fit = _Fit(self.length, limit, context.row_names(), lists, mask)
        fitted = builder.map_batches(fit, lists)
        totals = fitted.map_partitions(windows.total_of, windows.TOTALS)
        starts = totals.broadcast_value(windows.starts_of)
        packing = windows.Windows(self.length, whole, self.remainder == "keep", names, schema)
        heads = fitted.map_partitions(packing.heads, using=starts)
        packs = fitted.map_partitions(
            packing.packs, schema, beside=[heads], needs=PositionPartitioning(), using=starts
        )
        facts = json.dumps({"format_version": 1, "column": names[0], "length": self.length})
        earlier = tuple(kept for kept in builder.lineage.attachments if kept.name != DESCRIPTION)
        description = context.ship_bytes(f"{facts}\n".encode())
        return packs.with_lineage(attachments=earlier).attaching(DESCRIPTION, description)

    def _packed(self, schema: pa.Schema) -> list[str]:
        usual = ["input_ids", *_integer_lists(schema, ["labels"])]
        names = match_columns(schema, self.columns or usual, "columns")
        for name in names:
            if not is_list(kind := schema.field(name).type):
                reason = f"column '{name}' is {type_name(kind)}, not a list. Tokenize it first."
                raise ConfigError(reason, key="columns")
            if name in ("seq_lengths", *self.add):
                raise ConfigError(
                    f"'{name}' is made anew by `add`. Leave it out here.", key="columns"
                )
        return names


def _integer_lists(schema: pa.Schema, names: Sequence[str]) -> list[str]:
    kinds = {name: schema.field(name).type for name in names if name in schema.names}
    return [
        n for n, kind in kinds.items() if is_list(kind) and pa.types.is_integer(kind.value_type)
    ]


@dataclass(frozen=True)
class _Fit:
    """Leaves rows that have a token and, unless the stream is cut anyway, fit a pack."""

    length: int
    too_long: str | None
    names: RowNames
    schema: pa.Schema
    mask: Sequence[str]

    def _unpadded(self, rows: Batch, context: TaskContext) -> Sequences:
        first, *others = self.schema.names
        sequences = Sequences.of([rows.data.column(name) for name in self.schema.names])
        for name in [*others, *self.mask]:
            lengths = np.diff(list_offsets(rows.data.column(name)))
            if len(wrong := np.flatnonzero(lengths != sequences.lengths)):
                reason = (
                    f"step '{context.label}' needs a list as long as the row's '{first}'. "
                    "If the column is not about its tokens, drop it with `select`."
                )
                raise self.names.error(reason, rows.ids[wrong[0]], context, name)
        for name in self.mask:
            sequences = sequences.where(
                rows.data.column(name).flatten().fill_null(1).to_numpy() != 0
            )
        return sequences

    def _cut(self, rows: Sequences, context: TaskContext) -> tuple[Sequences, NDArray[np.bool_]]:
        """The pieces that stay, and which rows have one. A cut may leave nothing to train on."""
        pieces, numbers = rows.in_pieces(self.length)
        parents = np.cumsum(numbers == 0) - 1
        kept = (numbers == 0) | (self.too_long == "split")
        if _integer_lists(self.schema, ["labels"]):
            labels = pieces.values[self.schema.names.index("labels")]
            totals = edges_of(labels.fill_null(0).to_numpy() >= 0)
            # A member's first token is never predicted.
            is_trained = totals[pieces.edges[1:]] > totals[pieces.edges[:-1] + 1]
            kept &= is_trained | (rows.lengths <= self.length)[parents]
        is_left = np.bincount(parents[kept], minlength=len(rows.lengths)) > 0
        context.warn(
            f"step '{context.label}' dropped {{count}} row(s) with nothing left to train on.",
            int((~is_left).sum()),
        )
        return pieces.take(np.flatnonzero(kept)), is_left

    def __call__(self, rows: Batch, context: TaskContext) -> Batch:
        own = self._unpadded(rows, context)
        lengths, long = own.lengths, own.lengths > self.length
        if self.too_long == "error" and long.any():
            reason = (
                f"the row has {lengths[long][0]:,} tokens, and step '{context.label}' packs to "
                f"{self.length:,}. Set `too_long` to truncate, split or drop."
            )
            raise self.names.error(reason, rows.ids[long][0], context, self.schema.names[0])
        kept = (lengths > 0) & ~(long & (self.too_long == "drop"))
        fitted = own if kept.all() else own.take(np.flatnonzero(kept))
        if self.too_long in ("truncate", "split") and long.any():
            fitted, is_left = self._cut(fitted, context)
            kept[kept] = is_left
        context.count("rows_packed", int(kept.sum()))
        context.count(FILTERED, int((~kept).sum()))
        context.count("tokens_in", own.tokens)
        context.count("tokens_dropped", own.tokens - fitted.tokens)
        if self.too_long and long.any():
            done = {"truncate": "truncated", "split": "split", "drop": "dropped"}[self.too_long]
            context.warn(
                f"step '{context.label}' {done} {{count}} row(s) of over {self.length:,} tokens.",
                int(long.sum()),
            )
        return anonymous(pa.RecordBatch.from_arrays(fitted.lists(), schema=self.schema))


@dataclass(frozen=True)
class _Fill:
    label: str
    length: int

    def __call__(self, metrics: Metrics) -> None:
        counts, label = metrics.counts, self.label
        # Counted apart, since one count does not add up over stages.
        counts.update({(label, kind): 0 for kind in ("tokens_in", "tokens_out")})
        counts[label, "tokens_dropped"] += counts.pop((label, "tokens_left_over"), 0)
        if packs := counts[label, "packs"]:
            metrics.facts[label, "fill"] = counts[label, "tokens_out"] / (packs * self.length)
