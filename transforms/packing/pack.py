"""`Pack`: rows of tokens into rows of a model's length."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
import pydantic

from recordmill.batches import list_offsets
from recordmill.engine.exchange.partitioning import ToPlaces
from recordmill.engine.flow import Flow, Site
from recordmill.engine.row_names import RowNames
from recordmill.engine.rows import Rows, anonymous
from recordmill.engine.step import Step, step
from recordmill.engine.tasks.ledger import FILTERED, Tally
from recordmill.engine.tasks.task import Scope
from recordmill.errors import ConfigError
from recordmill.options import ONE_OR_MORE, Names
from recordmill.schema import is_list, match_columns, type_name
from recordmill.transforms.packing import windows
from recordmill.transforms.packing.sequences import Sequences

DESCRIPTION = "_steps/pack.json"


@step
class Pack(Step):
    """Joins rows of tokens into packs of one length. Columns that are not packed are left out."""

    _wire_name = "Pack"

    length: Annotated[int, pydantic.Field(ge=1, le=1 << 21)]
    """How many tokens a pack holds."""
    columns: Names | None = None
    """The lists to pack, which are equally long in each row. By default `input_ids`. In a column
    `labels`, each member's first token becomes -100."""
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

    def _uses(self, schema: pa.Schema) -> Sequence[str]:
        names = match_columns(schema, self.columns or ["input_ids"], "columns")
        for name in names:
            if not is_list(kind := schema.field(name).type):
                reason = f"column '{name}' is {type_name(kind)}, not a list. Tokenize it first."
                raise ConfigError(reason, key="columns")
            if name in ("seq_lengths", *self.add):
                raise ConfigError(
                    f"'{name}' is made anew by `add`. Leave it out here.", key="columns"
                )
        return names

    def _needs(self, wanted: set[str], *inputs: pa.Schema) -> list[set[str]]:
        # Labels are read so that leaving them out can be warned of.
        return [{*self._uses(inputs[0]), *({"labels"} & set(inputs[0].names))}]

    def _made_from(self, schema: pa.Schema) -> dict[str, Sequence[str]]:
        return {name: [name] for name in self._uses(schema)}

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        width = self.length if (self.method, self.remainder) == ("concat", "drop") else -1
        items = {name: inputs[0].field(name).type.value_type for name in self._uses(inputs[0])}
        items |= dict.fromkeys(self.add, pa.int32())
        return pa.schema(
            (name, pa.list_(kind, -1 if name == "seq_lengths" else width))
            for name, kind in items.items()
        )

    def _build(self, site: Site, *inputs: Flow) -> Flow:
        (flow,) = inputs
        names, schema = self._uses(flow.schema), self._schema(flow.schema)
        whole = self.method == "best_fit"
        if "labels" in flow.schema.names and not self.columns:
            site.warn(f"step '{site.label}' leaves out 'labels'. List it in `columns` to keep it.")
        if pa.types.is_fixed_size_list(flow.schema.field(names[0]).type):
            site.warn(
                f"step '{site.label}' packs rows of one length. If that includes padding, "
                "tokenize with `pad: false`."
            )
        site.check(_Fill(site.label, self.length))
        lists = pa.schema((name, pa.list_(schema.field(name).type.value_type)) for name in names)
        too_long = self.too_long or ("error" if whole else "split")
        fit = _Fit(
            self.length, too_long if whole or too_long != "split" else None, site.row_names(), lists
        )
        fitted = flow.map_batches(fit, lists)
        starts = fitted.map_partitions(windows.total_of, windows.TOTALS).broadcast_value(
            windows.starts_of
        )
        own = windows.Windows(self.length, whole, self.remainder == "keep", names, schema)
        heads = fitted.map_partitions(own.heads, using=starts)
        packs = fitted.map_partitions(
            own.packs, schema, beside=[heads], needs=ToPlaces(), using=starts
        )
        facts = site.describe({"format_version": 1, "column": names[0], "length": self.length})
        earlier = (one for one in flow.lineage.attachments if one[0] != DESCRIPTION)
        return packs.with_lineage(attachments=(*earlier, (DESCRIPTION, facts)))


@dataclass(frozen=True)
class _Fit:
    """Leaves rows that have a token and, unless the stream is cut anyway, fit a pack."""

    length: int
    too_long: str | None
    names: RowNames
    schema: pa.Schema

    def __call__(self, rows: Rows, scope: Scope) -> Rows:
        columns = [rows.batch.column(name) for name in self.schema.names]
        own = Sequences.of(columns)
        lengths, long = own.lengths, own.lengths > self.length
        for name, column in zip(self.schema.names[1:], columns[1:], strict=True):
            if len(wrong := np.flatnonzero(np.diff(list_offsets(column)) != lengths)):
                reason = (
                    f"step '{scope.label}' needs a list as long as the row's "
                    f"'{self.schema.names[0]}'."
                )
                raise self.names.error(reason, rows.ids[wrong[0]], scope, name)
        if self.too_long == "error" and long.any():
            reason = (
                f"the row has {lengths[long][0]:,} tokens, and step '{scope.label}' packs to "
                f"{self.length:,}. Set `too_long` to truncate, split or drop."
            )
            raise self.names.error(reason, rows.ids[long][0], scope, self.schema.names[0])
        kept = (lengths > 0) & ~(long & (self.too_long == "drop"))
        fitted = own if kept.all() else own.take(np.flatnonzero(kept))
        if self.too_long in ("truncate", "split") and long.any():
            fitted, numbers = fitted.in_pieces(self.length)
            if self.too_long == "truncate":
                fitted = fitted.take(np.flatnonzero(numbers == 0))
        scope.count("rows_packed", int(kept.sum()))
        scope.count(FILTERED, int((~kept).sum()))
        scope.count("tokens_in", own.tokens)
        scope.count("tokens_dropped", own.tokens - fitted.tokens)
        if self.too_long and long.any():
            done = {"truncate": "truncated", "split": "split", "drop": "dropped"}[self.too_long]
            scope.warn(
                f"step '{scope.label}' {done} {{count}} row(s) of over {self.length:,} tokens.",
                int(long.sum()),
            )
        return anonymous(pa.RecordBatch.from_arrays(fitted.lists(), schema=self.schema))


@dataclass(frozen=True)
class _Fill:
    label: str
    length: int

    def __call__(self, tally: Tally) -> None:
        counts, label = tally.counts, self.label
        # Counted apart, since one count does not add up over stages.
        counts.update({(label, kind): 0 for kind in ("tokens_in", "tokens_out")})
        counts[label, "tokens_dropped"] += counts.pop((label, "tokens_left_over"), 0)
        if packs := counts[label, "packs"]:
            tally.facts[label, "fill"] = counts[label, "tokens_out"] / (packs * self.length)
