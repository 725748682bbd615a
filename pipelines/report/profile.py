"""One pass over a dataset: exact counts, and a bounded random sample of each column."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from recordmill import resources
from recordmill.contracts import Context
from recordmill.engine.compute.distributions import measures_of
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.locating import locate
from recordmill.io_connectors.datasets.manifest import Manifest
from recordmill.io_connectors.detect import open_source
from recordmill.io_connectors.in_process import settle
from recordmill.options import absolute
from recordmill.pipelines.report.text import TextProfile
from recordmill.schema import item_type, type_name


class Sample:
    """An even random sample of all values added: those that drew the lowest numbers."""

    def __init__(self) -> None:
        self.seen = 0
        self._random = np.random.default_rng(0)
        self._parts: list[tuple[pa.Array, Any]] = []
        self._held = 0
        self._threshold = 1.0

    def add(self, values: pa.Array) -> None:
        self.seen += len(values)
        draws = self._random.random(len(values))
        low = draws < self._threshold
        self._parts.append((values.filter(low), draws[low]))
        self._held += int(low.sum())
        if self._held > 2 * resources.sizes().profiled_values or len(self._parts) > 256:
            self._thin()

    def _thin(self) -> None:
        values = pa.concat_arrays([values for values, _ in self._parts])
        draws = np.concatenate([draws for _, draws in self._parts])
        if len(draws) > (limit := resources.sizes().profiled_values):
            self._threshold = float(np.partition(draws, limit)[limit])
        low = draws < self._threshold
        self._parts, self._held = [(values.filter(low), draws[low])], int(low.sum())

    @property
    def values(self) -> pa.Array:
        if not self._parts:
            return pa.array([], pa.float64())
        self._thin()
        return self._parts[0][0]


@dataclass
class ColumnProfile:
    kind: pa.DataType
    nulls: int = 0
    not_finite: int = 0
    low: float = np.inf
    high: float = -np.inf
    total: float = 0.0
    numbers: Sample = field(default_factory=Sample)
    """Numbers, times in seconds, or the sizes of bytes values."""
    texts: Sample = field(default_factory=Sample)
    lengths: Sample = field(default_factory=Sample)
    """Of lists."""

    @property
    def type_name(self) -> str:
        return type_name(self.kind)

    @property
    def item_kind(self) -> pa.DataType:
        return item_type(self.kind)

    def add(self, column: pa.Array) -> None:
        self.nulls += column.null_count
        for part, values in measures_of(column).items():
            if part == "numbers":
                self._add_numbers(values.to_numpy())
            else:
                getattr(self, part).add(values)

    def _add_numbers(self, numbers: Any) -> None:
        finite = numbers[np.isfinite(numbers)]
        self.not_finite += len(numbers) - len(finite)
        self.low, self.high = finite.min(initial=self.low), finite.max(initial=self.high)
        self.total += finite.sum()
        self.numbers.add(pa.array(finite))


@dataclass
class Profile:
    path: str
    format: str
    columns: dict[str, ColumnProfile]
    text: TextProfile
    shard_rows: Counter[str] = field(default_factory=Counter)
    shard_bytes: dict[str, int] = field(default_factory=dict)
    rejects: Counter[str] = field(default_factory=Counter)
    """By column, or under an empty name where a whole row was bad."""
    first_rejects: list[dict[str, Any]] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return self.shard_rows.total()


def profile_of(path: str) -> Profile:
    format, source = open_source(path)
    plan = settle(source)
    columns = {field.name: ColumnProfile(field.type) for field in plan.schema}
    is_folder = storage.is_folder(absolute(path))
    dataset = locate(absolute(path)) if is_folder else None
    text = TextProfile.of(plan.schema, format, dataset)
    profile = Profile(storage.display(path).rstrip("/"), format, columns, text)
    for split in plan.splits:
        shard = split.file or ""
        profile.shard_bytes[shard] = split.input.size if hasattr(split, "input") else 0
        profile.shard_rows[shard] += 0
        for batch in source.read(split, plan.schema, Context()):
            profile.shard_rows[shard] += batch.num_rows
            text.add(batch)
            for column, values in zip(columns.values(), batch.columns, strict=True):
                column.add(values)
    if dataset:
        _add_rejects(profile, *dataset)
    return profile


def _add_rejects(profile: Profile, folder: str, manifest: Manifest) -> None:
    for stored in manifest.attachments:
        if stored.path.startswith("_rejects/"):
            with storage.open_read(f"{folder}/{stored.path}") as lines:
                for reject in map(json.loads, lines):
                    profile.rejects[reject.get("column", "")] += 1
                    if len(profile.first_rejects) < 5:
                        profile.first_rejects.append(reject)
