"""Applying a vocabulary, and telling how many values it did not know."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from recordmill.engine.compute.batch import Batch
from recordmill.engine.compute.lists import replace_items
from recordmill.engine.runtime.metrics import Metrics
from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import DataError
from recordmill.transforms.fitted.vocabulary_file import Ids

_WARN_ABOVE = 0.01
_NAMED = 5


def encode_and_count(
    names: Sequence[str],
    schema: pa.Schema,
    rows: Batch,
    context: TaskContext,
    side: Mapping[str, Ids],
) -> Batch:
    def encode(name: str, values: pa.Array) -> pa.Array:
        ids, unknown = side[name].encode(values, name, counts=True)
        context.count(f"{name}: unknown", unknown)
        context.count(f"{name}: values", len(values) - values.null_count)
        return ids

    return replace_items({n: functools.partial(encode, n) for n in names}, schema, rows, context)


@dataclass(frozen=True)
class UnknownRates:
    """A check that puts the rates into the summary."""

    label: str
    names: Sequence[str]
    limit: float | None
    expected: Sequence[str]
    """The columns in which unknown values are no news."""

    def __call__(self, metrics: Metrics) -> None:
        rates = {}
        for name in self.names:
            unknown = metrics.counts.pop((self.label, f"{name}: unknown"), 0)
            rates[name] = unknown / (metrics.counts.pop((self.label, f"{name}: values"), 0) or 1)
        metrics.facts[self.label, "unknown_rates"] = rates
        if self.limit is not None:
            if found := _above(rates, self.limit):
                raise DataError(
                    f"step '{self.label}' does not know {found}, which is above max_unknown_rate "
                    f"({self.limit}). Nothing was published. Fit again, or `extend` the vocabulary."
                )
        elif found := _above({n: rates[n] for n in rates if n not in self.expected}, _WARN_ABOVE):
            message = (
                f"step '{self.label}' does not know {found}. Those values get the unknown id. "
                "Fit on newer rows, or accept a rate with `max_unknown_rate`."
            )
            metrics.warnings[self.label, message] = 1


def _above(rates: Mapping[str, float], limit: float) -> str:
    names = sorted((name for name in rates if rates[name] > limit), key=lambda name: -rates[name])
    more = f" and parts of {len(names) - _NAMED} more columns" if names[_NAMED:] else ""
    return ", ".join(f"{100 * rates[name]:.3g}% of '{name}'" for name in names[:_NAMED]) + more
