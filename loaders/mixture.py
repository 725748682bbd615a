"""Several datasets as one stream, in given shares."""

from __future__ import annotations

import functools
import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from recordmill.casts import cast
from recordmill.errors import ConfigError, suggestion
from recordmill.loaders.dataset import Dataset, open_dataset
from recordmill.loaders.streaming.stream import Stream, Streamed, StreamOptions
from recordmill.options import require_at_least
from recordmill.schema import common_floats, require_new_column, type_name


def mix_datasets(
    datasets: Mapping[str, Any],
    weights: Mapping[str, float] | Sequence[float] | None = None,
    *,
    rows_per_epoch: int | None = None,
    source_column: str | None = None,
) -> Mixture:
    """Mixes datasets or paths, by name, that have the same columns.

    `weights` are their shares of the rows, by default their sizes. An epoch has `rows_per_epoch`
    rows, by default as many as all hold. `source_column` is added with each row's dataset's name.
    """
    if not isinstance(datasets, Mapping) or not datasets:
        raise ConfigError("should be a dict of datasets by name.", key="datasets")
    opened = {
        name: given if isinstance(given, Dataset) else open_dataset(given)
        for name, given in datasets.items()
    }
    shares = _shares(opened, weights)
    used = {name: opened[name] for name in sorted(opened) if shares[name]}
    for name in (name for name, dataset in used.items() if not len(dataset)):
        raise ConfigError(f"'{name}' has no rows. Give it the weight 0.", key="weights")
    rows = sum(map(len, used.values())) if rows_per_epoch is None else rows_per_epoch
    require_at_least(1, rows_per_epoch=rows)
    return Mixture(used, [shares[name] for name in used], rows, source_column)


def _shares(datasets: Mapping[str, Dataset], weights: Any) -> dict[str, float]:
    if weights is None:
        weights = list(map(len, datasets.values()))
    if not isinstance(weights, Mapping):
        weights = dict(zip(datasets, weights, strict=True)) if len(weights) == len(datasets) else {}
    for name in (name for name in weights if name not in datasets):
        raise ConfigError(
            f"there is no dataset '{name}'. {suggestion(name, datasets)}", key="weights"
        )
    values = [float(weight) for weight in weights.values()]
    if len(values) != len(datasets) or not (min(values) >= 0 and 0 < sum(values) < math.inf):
        raise ConfigError(
            "should have a number from 0 for each dataset, and not only 0.", key="weights"
        )
    return {
        name: round(weight / math.fsum(values), 12)
        for name, weight in zip(weights, values, strict=True)
    }


class Mixture:
    """Each dataset goes through all its rows, shuffled anew, before it repeats one."""

    def __init__(
        self,
        datasets: Mapping[str, Dataset],
        weights: Sequence[float],
        rows: int,
        source_column: str | None,
    ) -> None:
        self._datasets, self._weights, self._rows = datasets, weights, rows
        (first, first_dataset), *others = datasets.items()
        kinds = {field.name: field.type for field in first_dataset.schema}
        for name, other in others:
            other_kinds = {field.name: field.type for field in other.schema}
            for column in kinds | other_kinds:
                is_shared = column in kinds and column in other_kinds
                if (
                    is_shared
                    and (kind := common_floats(kinds[column], other_kinds[column])) is not None
                ):
                    kinds[column] = kind
                    continue
                there, here = (
                    type_name(of[column]) if column in of else "missing"
                    for of in (kinds, other_kinds)
                )
                raise ConfigError(
                    f"column '{column}' is {there} in '{first}' and {here} in '{name}'. "
                    "Open each with `columns` that they share.",
                    key="datasets",
                )
        require_new_column(kinds, source_column, "source_column")
        self._source_column = source_column
        self.schema = pa.schema(kinds | ({source_column: pa.string()} if source_column else {}))

    def __len__(self) -> int:
        return self._rows

    def _finished(self, number: int, batch: pa.RecordBatch) -> pa.RecordBatch:
        name = str(list(self._datasets)[number])
        columns = [
            pa.repeat(name, len(batch)) if column == self._source_column else batch[column]
            for column in self.schema.names
        ]
        columns = list(map(cast, columns, self.schema.types))
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)

    @functools.cached_property
    def _streamed(self) -> Streamed:
        parts = [dataset._streamed for dataset in self._datasets.values()]
        facts = json.dumps([[part.identity for part in parts], self._weights, self._rows])
        accesses = [part.datasets[0] for part in parts]
        return Streamed(
            hashlib.sha256(facts.encode()).hexdigest(),
            self._rows,
            self.schema,
            accesses,
            self._weights,
            self._finished,
        )

    def stream(self, global_batch_size: int, **options: Any) -> Stream:
        """As `Dataset.stream`."""
        return Stream(self._streamed, StreamOptions(global_batch_size=global_batch_size, **options))
