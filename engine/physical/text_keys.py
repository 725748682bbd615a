"""A key that was inferred as text, though it mostly holds integers, stops the run.

One odd value has then changed the column's type, and with it the hash of every key.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from recordmill.engine.compute.batch import Batch
from recordmill.engine.logical.bound_step import Use
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.metrics import Metrics
from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import DataError

_VALUES, _INTEGERS = "values in ", "integers in "
_MOST_DIGITS = 18


def with_keys_checked(rows: PlanBuilder) -> PlanBuilder:
    """For a step's first input."""
    context, node = rows.context, rows.context.node
    uses = node.bound.reads_of(0)
    hashed = [n for n in uses if uses[n] is Use.HASHED and rows.schema.field(n).type == pa.string()]
    if not hashed:
        return rows
    origins = context.analysis.facts[node.inputs[0]].columns
    names = [name for name in hashed if origins[name].inferred_by]
    for name in names:
        source = origins[name].inferred_by
        column = min(column for reader, column in origins[name].roots if reader == source)
        context.check(_FewIntegers(node.name, node.label, name, source, column))
    return rows.map_batches(functools.partial(_counted, names)) if names else rows


def _counted(names: Sequence[str], rows: Batch, context: TaskContext) -> Batch:
    for name in names:
        values = rows.data[name]
        digits = values.filter(pc.ascii_is_decimal(values))
        lengths = pc.binary_length(digits).to_numpy()
        is_padded = pc.starts_with(digits, "0").to_numpy(zero_copy_only=False) & (lengths > 1)
        context.count(_VALUES + name, len(values) - values.null_count)
        context.count(_INTEGERS + name, int(((lengths <= _MOST_DIGITS) & ~is_padded).sum()))
    return rows


@dataclass(frozen=True)
class _FewIntegers:
    label: str
    step: str
    name: str
    source: str
    column: str

    def __call__(self, metrics: Metrics) -> None:
        values, integers = (
            metrics.counts.pop((self.label, kind + self.name), 0) for kind in (_VALUES, _INTEGERS)
        )
        if 2 * integers > values:
            raise DataError(
                f"step '{self.step}' hashes '{self.name}', whose type was inferred as text, though "
                f'{integers:,} of its {values:,} values are plain integers. 1 and "1" hash '
                "differently, so each key may go elsewhere than it did for input without the odd "
                f"values. Give '{self.source}' `schema: {{{self.column}: int64}}`, which keeps "
                f"those results, or `schema: {{{self.column}: string}}`."
            )
